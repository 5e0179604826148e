//! Turns quantised constants into a `Weight`, which stays small on the device and is read by the GEMM as it is.
//!
//! Each function gives `None` for what it does not understand. If that is invalid, the operator says so when it runs.

use std::collections::HashMap;

use anyhow::{Context, Result, bail};
use cltensor::{Affine, DType, Device, Error, Tensor, Weight};

use super::sweep::Sweep;
use crate::element::ElementType;
use crate::graph::{Node, ValueId};
use crate::ops::quantized::blockwise::{Blocks, gguf_output, gguf_weight, nbits_blocks, table_blocks};
use crate::ops::quantized::convert::{Granularity, broadcast_factors, dequantized_dtype};

/// The weights that have been made, so that nodes which share constants share a `Weight` too.
pub(super) struct Weights {
    made: HashMap<Key, Option<Weight>>,
    /// The bytes that more weights may take. A small file could otherwise ask for any number of them.
    allowance: usize,
}

impl Weights {
    pub fn new(allowance: usize) -> Weights {
        Weights { made: HashMap::new(), allowance }
    }
}

/// All that a weight depends on.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    Dequantized { value: ValueId, is_transposed: bool },
    Levels { inputs: [Option<ValueId>; 2], is_transposed: bool },
    Blocks { operator: &'static str, inputs: [Option<ValueId>; 3], attributes: [Option<i64>; 5] },
}

fn once(sweep: &mut Sweep<'_>, key: Key, make: impl FnOnce(&Sweep<'_>) -> Result<Weight>) -> Result<Option<Weight>> {
    if let Some(weight) = sweep.weights.made.get(&key) {
        return Ok(weight.clone());
    }
    if sweep.weights.allowance == 0 {
        return Ok(None);
    }
    let is_fatal = |error: &anyhow::Error| {
        matches!(error.downcast_ref(), Some(Error::OutOfMemory { .. } | Error::DeviceLost { .. }))
    };
    let weight = match make(sweep) {
        Err(error) if is_fatal(&error) => return Err(error),
        outcome => outcome.ok(),
    };
    sweep.weights.allowance = sweep.weights.allowance.saturating_sub(weight.as_ref().map_or(0, Weight::bytes));
    sweep.weights.made.insert(key, weight.clone());
    Ok(weight)
}

/// An input that is a constant or is omitted.
fn optional(sweep: &Sweep<'_>, node: &Node, input: usize) -> Result<Option<Tensor>> {
    node.input(input).map(|id| sweep.constant(id).context("it is no constant")).transpose()
}

fn required(sweep: &Sweep<'_>, node: &Node, input: usize) -> Result<Tensor> {
    optional(sweep, node, input)?.context("it is omitted")
}

/// The matrix that `value` is, or with `is_transposed` its transpose, if a node dequantises it from constants. It
/// comes with the dtype of `value`.
pub(super) fn dequantized(
    sweep: &mut Sweep<'_>,
    value: ValueId,
    is_transposed: bool,
) -> Result<Option<(Weight, DType)>> {
    let swaps_axes = |node: &Node| matches!(node.attributes.ints("perm"), Ok(None | Some([1, 0])));
    let (value, is_transposed) = match sweep.made_by(value, "Transpose").filter(|node| swaps_axes(node)) {
        Some(transpose) => (transpose.input(0).unwrap_or(value), !is_transposed),
        None => (value, is_transposed),
    };
    let Some(node) = sweep.producer(value).filter(|node| node.output(0) == Some(value)) else { return Ok(None) };
    let key = Key::Dequantized { value, is_transposed };
    if is_dequantize_linear(&node) {
        let dtype = required(sweep, &node, 1).and_then(|scale| dequantized_dtype(&node.attributes, &scale));
        return Ok(once(sweep, key, |sweep| affine(sweep, &node, is_transposed))?.zip(dtype.ok()));
    }
    let is_gguf = node.is("DequantizePacked") && !is_transposed;
    match is_gguf.then(|| gguf_output(&node.attributes)) {
        Some(Ok((shape, dtype))) if shape.len() == 2 => {
            let make = |sweep: &Sweep<'_>| gguf_weight(&node.attributes, &required(sweep, &node, 0)?, sweep.device);
            Ok(once(sweep, key, make)?.map(|weight| (weight, dtype)))
        }
        _ => Ok(None),
    }
}

pub(super) fn is_dequantize_linear(node: &Node) -> bool {
    node.is("DequantizeLinear") || node.is("com.microsoft.DequantizeLinear")
}

/// The result of a `DequantizeLinear`, or its transpose.
fn affine(sweep: &Sweep<'_>, node: &Node, is_transposed: bool) -> Result<Weight> {
    let levels = required(sweep, node, 0)?;
    let scale = required(sweep, node, 1)?;
    let zero_point = optional(sweep, node, 2)?;
    let sub_byte = node.input(0).and_then(|id| sweep.element_type(id)).and_then(ElementType::sub_byte);
    let per_row = Affine::new(sub_byte.map_or(8, |(bits, _)| bits));
    let row_axis = usize::from(is_transposed);
    let oriented = |matrix: &Tensor| if is_transposed { matrix.transpose(0, -1) } else { Ok(matrix.clone()) };
    let as_column = |factors: &Tensor| factors.reshape([factors.numel(), 1]);
    let (affine, shaped): (_, &dyn Fn(&Tensor) -> _) =
        match Granularity::of(&node.attributes, &levels, &scale, zero_point.as_ref())? {
            Granularity::PerTensor => (per_row, &as_column),
            Granularity::PerAxis(axis) if axis == row_axis => (per_row, &as_column),
            Granularity::Blocked { axis, block_len } if axis != row_axis => (per_row.block_len(block_len), &oriented),
            _ => bail!("its scales differ from one input to the next"),
        };
    let zero_point = zero_point.as_ref().map(shaped).transpose()?;
    Ok(Weight::from_levels(&oriented(&levels)?, &shaped(&scale)?, zero_point.as_ref(), affine, sweep.device)?)
}

/// For a product of integers: the input `b` less the input `zero_point`, as `[N, K]`, with scales of 1.
pub(super) fn centered_levels(
    sweep: &mut Sweep<'_>,
    node: &Node,
    [b, zero_point]: [usize; 2],
) -> Result<Option<Weight>> {
    let is_transposed = node.is("com.microsoft.QGemm") && node.attributes.flag("transB", false)?;
    let key = Key::Levels { inputs: [node.input(b), node.input(zero_point)], is_transposed };
    once(sweep, key, |sweep| {
        let b = required(sweep, node, b)?;
        let b = if is_transposed { b.transpose(0, -1)? } else { b };
        let as_column = |zero_point: Tensor| -> Result<Tensor> {
            let per_output = broadcast_factors(&zero_point, -1, &b)?.expand([1, b.size(-1)?])?;
            Ok(per_output.transpose(0, 1)?)
        };
        let zero_point = optional(sweep, node, zero_point)?.map(as_column).transpose()?;
        let one = Tensor::ones([], DType::F32, &Device::cpu())?;
        Ok(Weight::from_levels(&b.transpose(0, -1)?, &one, zero_point.as_ref(), Affine::new(8), sweep.device)?)
    })
}

/// The weights of a `MatMulNBits`, or the table of a `GatherBlockQuantized`.
pub(super) fn blockwise(sweep: &mut Sweep<'_>, node: &Node) -> Result<Option<Weight>> {
    let is_product = node.is("com.microsoft.MatMulNBits");
    let levels = usize::from(is_product);
    let attribute = |name| node.attributes.find_int(name).ok()?.copied();
    let key = Key::Blocks {
        operator: node.operator.name,
        inputs: [levels, 2, 3].map(|input| node.input(input)),
        attributes: ["N", "K", "bits", "block_size", "quantize_axis"].map(attribute),
    };
    once(sweep, key, |sweep| {
        let read = if is_product { nbits_blocks } else { table_blocks };
        let zero_points = optional(sweep, node, 3)?;
        match read(&node.attributes, &required(sweep, node, levels)?, &required(sweep, node, 2)?, zero_points.as_ref())?
        {
            Blocks { levels, scales, zero_points, bits, axis: 1, block_len } => {
                let affine = Affine::new(bits).block_len(block_len);
                Ok(Weight::from_levels(&levels, &scales, Some(&zero_points), affine, sweep.device)?)
            }
            _ => bail!("its blocks do not go along its rows"),
        }
    })
}
