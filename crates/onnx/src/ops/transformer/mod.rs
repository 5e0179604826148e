//! The operators of transformers, and the fused ones that ONNX Runtime's optimisers write.
//!
//! Each attention operator checks its own inputs, brings them to `[batch, heads, positions, head_dim]`, and describes
//! its masks to `sdpa.rs`. Those of `com.microsoft` have no reference but ONNX Runtime, so they follow its CPU kernels.

mod attention;
mod causal_conv;
mod fused;
mod group_query;
mod grouped_matmul;
mod heads;
mod kv_cache;
mod linear_attention;
mod multi_head;
mod per_sequence;
mod rotary;
mod sdpa;
mod skip_norm;

use anyhow::{Context, Result, ensure};
use cltensor::Tensor;

use super::Operator;
use crate::graph::Node;
use crate::run::Call;

pub(super) const OPERATORS: &[&[Operator]] = &[
    attention::OPERATORS,
    multi_head::OPERATORS,
    group_query::OPERATORS,
    rotary::OPERATORS,
    kv_cache::OPERATORS,
    linear_attention::OPERATORS,
    causal_conv::OPERATORS,
    grouped_matmul::OPERATORS,
    skip_norm::OPERATORS,
    fused::OPERATORS,
];

/// The sizes of an operand that must have `N` axes. An error calls it `name`.
fn dims<const N: usize>(name: &str, x: &Tensor) -> Result<[usize; N]> {
    x.dims().ok().with_context(|| format!("{name} must have {N} axes, but has the shape {:?}", x.shape()))
}

fn check_shape(name: &str, x: &Tensor, needed: &[usize]) -> Result<()> {
    ensure!(x.shape() == needed, "{name} has the shape {:?}, where {needed:?} is needed", x.shape());
    Ok(())
}

/// Takes an input away from the call. At its last use, it can then be written in place, or fused and never stored.
fn take_input(call: &mut Call<'_>, index: usize) -> Result<Tensor> {
    call.take(index).into_tensor(call.device()).with_context(|| format!("input {index}"))
}

/// Refuses a node that sets one of these integer attributes to anything but the default beside it.
fn refuse_attributes(node: &Node, defaults: &[(&str, i64)]) -> Result<()> {
    for &(name, default) in defaults {
        let given = node.attributes.int(name, default)?;
        ensure!(given == default, "{name} = {given}");
    }
    Ok(())
}

/// Refuses a node that has one of these inputs.
fn refuse_inputs(node: &Node, inputs: &[(&str, usize)]) -> Result<()> {
    for &(name, index) in inputs {
        ensure!(node.input(index).is_none(), "the input {name}");
    }
    Ok(())
}
