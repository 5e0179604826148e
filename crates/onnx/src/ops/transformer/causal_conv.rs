//! The short causal convolution of Mamba and Gated DeltaNet, whose state is the last few inputs.

use anyhow::{Result, ensure};
use cltensor::{Conv, Tensor};

use super::{check_shape, dims, refuse_attributes};
use crate::graph::Node;
use crate::ops::arguments::{along, product, size, widened};
use crate::ops::{Operator, all_superlinear, with_outputs};
use crate::run::Call;

pub(super) const OPERATORS: &[Operator] = &all_superlinear([
    with_outputs("CausalConvWithState", causal_conv),
    with_outputs("com.microsoft.CausalConvWithState", causal_conv).checked_by(check_options),
]);

/// A kernel of up to this many taps is a sum of shifted views, which fuses with its activation.
const MAX_FUSED_TAPS: usize = 4;

fn check_options(node: &Node) -> Result<()> {
    let layouts = [("ndim", 1), ("channels_last", 0), ("input_channels", 0), ("input_channel_offset", 0)];
    let states = [("state_window", 0), ("state_length", 0), ("state_channels_last", -1), ("state_update_capacity", 0)];
    refuse_attributes(node, &layouts).and(refuse_attributes(node, &states))
}

fn causal_conv(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let x = call.input(0)?;
    let weight = call.input(1)?;
    let bias = call.optional(2)?;
    let [batch, channels, len] = dims("the input", x)?;
    let [_, _, taps] = dims("the weight", weight)?;
    check_shape("the weight", weight, &[channels, 1, taps.max(1)])?;
    bias.map(|bias| check_shape("the bias", bias, &[channels])).transpose()?;
    let dilation = size(call.int("dilation", 1)?)?;
    ensure!(dilation > 0, "the attribute dilation must be positive");
    let has_silu = call.choice("activation", &[("none", false), ("silu", true), ("swish", true)])?;

    let history = product(&[taps - 1, dilation])?;
    let joined = match call.optional(3)? {
        Some(state) => {
            check_shape("past_state", state, &[batch, channels, history])?;
            Tensor::cat(&[state, x], 2)?
        }
        None => x.pad(2, history, 0, 0)?,
    };
    let y = if taps <= MAX_FUSED_TAPS || x.numel() == 0 {
        let mut sum = match bias {
            Some(bias) => along(&widened(bias)?, 1, 3)?.expand(x.shape())?,
            None => widened(&x.zeros_like())?,
        };
        for tap in 0..taps.min(MAX_FUSED_TAPS) {
            let shifted = widened(&joined.narrow(2, tap * dilation, len)?)?;
            sum = sum.try_add(shifted.try_mul(widened(&weight.select(2, tap)?)?)?)?;
        }
        sum.to_dtype(x.dtype())?
    } else {
        joined.conv1d(weight, bias, Conv::default().dilation(dilation).groups(channels))?
    };
    // A copy, since a view of the state would keep a whole prompt alive.
    let state = joined.narrow(2, len, history)?;
    Ok(vec![if has_silu { y.silu() } else { y }, if len > history { state.copy() } else { state }])
}
