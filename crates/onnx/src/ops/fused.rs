//! The operators that rewrites make.
//!
//! A rewrite knows no shapes. So each of these gives the answer of the nodes that it replaced for any shapes, and calls
//! its kernel where they suit that.

use anyhow::Result;
use cltensor::Tensor;

use super::arguments::{axes, widened};
use super::fused_attention::attention;
use super::normalization::Norm;
use super::{Operator, op};
use crate::run::Call;

pub(super) const OPERATORS: &[Operator] = &[
    op("cltensor.Attention", attention).superlinear(),
    op("cltensor.Norm", norm),
    op("cltensor.Scale", |call| Ok(call.input(0)?.try_mul(call.float("factor", 1.0)?)?)),
];

fn norm(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let axes = axes(call.ints("axes")?.unwrap_or_default(), x.ndim())?;
    let norm = Norm { axes: &axes, is_centred: call.flag("centred", true)?, epsilon: call.float("epsilon", 0.0)? };
    let dtype = call.dtype("to")?.unwrap_or(x.dtype());
    // The scale and the bias follow the cast, so they must have at least its range and precision.
    let x = if x.dtype() == dtype { x } else { &widened(x)? };
    Ok(norm.apply(x, call.optional(1)?, call.optional(2)?)?.to_dtype(dtype)?)
}
