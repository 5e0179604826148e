//! Quantised files. A quantised number is `(level - zero_point) * scale`.
//!
//! | File | Operators |
//! |---|---|
//! | `convert` | Between floats and levels |
//! | `integer` | Products and convolutions of levels |
//! | `qlinear` | Float operators with quantised inputs and outputs |
//! | `blockwise` | Products and lookups with weights that are quantised in blocks |
//! | `packing` | Codes of less than a byte |
//!
//! `passes/quantized.rs` gives those with constant weights the attribute `weight`, in place of the weights' inputs.

pub(crate) mod blockwise;
pub(crate) mod convert;
pub(super) mod integer;
mod packing;
mod qlinear;

use super::Operator;

pub(super) const OPERATORS: &[&[Operator]] =
    &[convert::OPERATORS, integer::OPERATORS, qlinear::OPERATORS, blockwise::OPERATORS, packing::OPERATORS];
