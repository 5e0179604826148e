//! Products and lookups with weights that are quantised in blocks.
//!
//! Where the weights are constants, a rewrite nearly always makes them a `Weight`, and one of the two internal operators
//! runs. The others are the general forms, which dequantise in each run.

use anyhow::{Context, Result, ensure};
use cltensor::{DType, Device, Quantization, Tensor, Weight};

use super::convert::{Granularity, check_zero_point, dequantize, element_type, shape_of_blocks};
use super::packing::regroup;
use crate::error::Quoted;
use crate::graph::{Attributes, Node};
use crate::ops::arguments::{axis, product, size, sizes};
use crate::ops::gather::with_indices;
use crate::ops::{Folding, Operator, op};
use crate::run::Call;

pub(super) const OPERATORS: &[Operator] = &[
    op("DequantizePacked", dequantize_packed).checked_by(check_gguf_format).folding(Folding::Late),
    op("com.microsoft.GatherBlockQuantized", gather_block_quantized).superlinear().checked_by(check_bits),
    op("com.microsoft.MatMulNBits", matmul_nbits).superlinear().checked_by(check_matmul_nbits),
    op("cltensor.WeightGather", weight_gather),
    op("cltensor.WeightMatMul", |call| Ok(call.input(0)?.linear(weight_of(call)?, call.optional(1)?)?)),
];

fn weight_of<'a>(call: &'a Call<'_>) -> Result<&'a Weight> {
    call.weight("weight")?.context("it has no weight")
}

/// The indices are input 1, as in `Gather`, and the output has the dtype of input 0.
fn weight_gather(call: &Call<'_>) -> Result<Tensor> {
    let table = weight_of(call)?;
    let rows = with_indices(call, table.shape()[0], |indices| indices.embedding(table))?;
    Ok(rows.to_dtype(call.peek(0)?.dtype())?)
}

/// A tensor with a level in each element. Its scales and zero points have its rank, and one element for each block.
pub(crate) struct Blocks {
    pub levels: Tensor,
    pub scales: Tensor,
    pub zero_points: Tensor,
    pub bits: usize,
    /// The axis that is cut into blocks.
    pub axis: usize,
    pub block_len: usize,
}

impl Blocks {
    fn dequantize(&self) -> Result<Tensor> {
        let granularity = Granularity::Blocked { axis: self.axis, block_len: self.block_len };
        granularity.dequantize(&self.levels, &self.scales, Some(&self.zero_points))
    }
}

fn bits_of(attributes: &Attributes) -> Result<usize> {
    let bits = attributes.int("bits", 4)?;
    ensure!(matches!(bits, 2 | 4 | 8), "{bits} bits");
    size(bits)
}

fn check_bits(node: &Node) -> Result<()> {
    bits_of(&node.attributes).map(drop)
}

fn check_matmul_nbits(node: &Node) -> Result<()> {
    ensure!(!node.attributes.flag("weight_prepacked", false)?, "weights that are prepacked for CUDA");
    check_bits(node)
}

/// The zero point of unsigned levels that are given none.
fn middle_level(bits: usize, like: &Tensor) -> Result<Tensor> {
    Ok(Tensor::full(like.shape(), 1 << (bits - 1), DType::U8, like.device())?)
}

/// Bytes with the shape `shape` once their last axis is unpacked. They may be given in any shape of the same size.
fn unpacked(bytes: &Tensor, bits: usize, shape: &[usize]) -> Result<Tensor> {
    ensure!(bytes.dtype() == DType::U8, "they must be u8, not {}", bytes.dtype());
    let last = shape.len() - 1;
    let packed_shape = shape_of_blocks(shape, last, 8 / bits);
    ensure!(bytes.numel() == product(&packed_shape)?, "they are {:?}, where {packed_shape:?} is needed", bytes.shape());
    regroup(&bytes.reshape(packed_shape)?, 8, bits, shape[last])
}

/// The weights of a `MatMulNBits` as `[N, K]`. The zero points are floats if the file's are.
pub(crate) fn nbits_blocks(
    attributes: &Attributes,
    b: &Tensor,
    scales: &Tensor,
    zero_points: Option<&Tensor>,
) -> Result<Blocks> {
    let n = attributes.count("N")?;
    let k = attributes.count("K")?;
    let bits = bits_of(attributes)?;
    let block_len = attributes.count("block_size")?;
    ensure!(block_len >= 16 && block_len.is_power_of_two(), "the block_size {block_len} is no power of two from 16 on");
    let blocks = k.div_ceil(block_len);
    let levels = unpacked(b, bits, &[n, product(&[blocks, block_len])?]).context("the weights")?.narrow(1, 0, k)?;
    let scales = scales.reshape([n, blocks]).context("the scales")?;
    let zero_points = match zero_points {
        None => middle_level(bits, &scales)?,
        Some(floats) if floats.dtype().is_float() => floats.reshape([n, blocks]).context("the zero points")?,
        Some(bytes) => unpacked(bytes, bits, &[n, blocks]).context("the zero points")?,
    };
    Ok(Blocks { levels, scales, zero_points, bits, axis: 1, block_len })
}

fn matmul_nbits(call: &Call<'_>) -> Result<Tensor> {
    let a = call.input(0)?;
    let bias = call.optional(5)?;
    if call.peek(1)?.numel() == 0 {
        // That stands for a projection that is left out, so not even a NaN in A reaches the result.
        let k = call.count("K")?;
        ensure!(a.shape().last() == Some(&k), "A is {:?}, but K is {k}", a.shape());
        let no_weights = Tensor::zeros([call.count("N")?, 0], a.dtype(), a.device())?;
        return Ok(a.narrow(-1, 0, 0)?.linear(no_weights, bias)?);
    }
    let blocks = nbits_blocks(call, call.input(1)?, call.input(2)?, call.optional(3)?)?;
    let weights = match call.optional(4)? {
        None => blocks.dequantize()?,
        // It names the block of each column.
        Some(block_indices) => {
            let block_indices = block_indices.narrow(0, 0, blocks.levels.size(1)?).context("g_idx")?;
            let scales = blocks.scales.index_select(1, &block_indices)?;
            dequantize(&blocks.levels, &scales, Some(&blocks.zero_points.index_select(1, &block_indices)?))?
        }
    };
    Ok(a.linear(weights, bias)?)
}

/// The table of a `GatherBlockQuantized`. A lowering gives the node an `element_type` if that has less than a byte.
pub(crate) fn table_blocks(
    attributes: &Attributes,
    data: &Tensor,
    scales: &Tensor,
    zero_points: Option<&Tensor>,
) -> Result<Blocks> {
    let axis = axis(attributes.int("quantize_axis", 1)?, data.ndim())?;
    let block_len = size(attributes.int("block_size", 128)?)?;
    ensure!(block_len > 0, "the block_size must be positive");
    check_zero_point(data, zero_points)?;
    let sub_byte = element_type(attributes, "element_type")?.and_then(|element_type| element_type.sub_byte());
    let bits = sub_byte.map_or_else(|| bits_of(attributes), |(bits, _)| Ok(bits))?;

    let mut shape = data.shape().to_vec();
    if sub_byte.is_none() {
        shape[data.ndim() - 1] = product(&[data.size(-1)?, 8 / bits])?;
    }
    let per_block = shape_of_blocks(&shape, axis, block_len);
    ensure!(scales.shape() == per_block, "the scales are {:?}, where {per_block:?} is needed", scales.shape());
    let levels = if sub_byte.is_some() { data.clone() } else { unpacked(data, bits, &shape).context("the data")? };
    let zero_points = match (zero_points, sub_byte) {
        (None, Some(_)) => Tensor::zeros(&per_block, data.dtype(), scales.device())?,
        (None, None) => middle_level(bits, scales)?,
        (Some(given), Some(_)) => given.reshape(&per_block).context("the zero points")?,
        (Some(bytes), None) => unpacked(bytes, bits, &per_block).context("the zero points")?,
    };
    Ok(Blocks { levels, scales: scales.clone(), zero_points, bits, axis, block_len })
}

fn gather_block_quantized(call: &Call<'_>) -> Result<Tensor> {
    let blocks = table_blocks(call, call.input(0)?, call.input(2)?, call.optional(3)?)?;
    let shape = blocks.levels.shape();
    let axis = axis(call.int("gather_axis", 0)?, shape.len())?;
    let picked = |x: &Tensor| with_indices(call, shape[axis], |indices| x.index_select(axis, &indices.flatten()));
    let rows = if axis == blocks.axis {
        picked(&blocks.dequantize()?)?
    } else {
        let levels = picked(&blocks.levels)?;
        let scales = picked(&blocks.scales)?;
        Blocks { levels, scales, zero_points: picked(&blocks.zero_points)?, ..blocks }.dequantize()?
    };
    let shape = [&shape[..axis], call.peek(1)?.shape(), &shape[axis + 1..]].concat();
    Ok(rows.to_dtype(blocks.scales.dtype())?.reshape(shape)?)
}

fn gguf_format(attributes: &Attributes) -> Result<Quantization> {
    let name = attributes.find_string("format")?.context("no format")?;
    let is_named = |format: &Quantization| name == format!("gguf:{format}").to_lowercase();
    Quantization::ALL.iter().copied().find(is_named).with_context(|| format!("the format {}", Quoted(name)))
}

fn check_gguf_format(node: &Node) -> Result<()> {
    gguf_format(&node.attributes).map(drop)
}

/// The shape and the dtype of the output of a `DequantizePacked`.
pub(crate) fn gguf_output(attributes: &Attributes) -> Result<(Vec<usize>, DType)> {
    let dtype = attributes.dtype("output_dtype")?.unwrap_or(DType::F32);
    ensure!(dtype.is_float(), "the output must be floats, not {dtype}");
    Ok((sizes(attributes.ints("shape")?.context("the attribute shape is missing")?)?, dtype))
}

/// The input of a `DequantizePacked`, with its outer axes as one. The host repacks it, and so waits for it.
pub(crate) fn gguf_weight(attributes: &Attributes, bytes: &Tensor, device: &Device) -> Result<Weight> {
    let format = gguf_format(attributes)?;
    let (shape, _) = gguf_output(attributes)?;
    let (&columns, outer) = shape.split_last().context("the shape has no axes")?;
    ensure!(bytes.dtype() == DType::U8 && bytes.ndim() == 1, "the input must be a vector of u8");
    Ok(Weight::from_blocks(&bytes.to_bytes()?, [product(outer)?, columns], format, device)?)
}

fn dequantize_packed(call: &Call<'_>) -> Result<Tensor> {
    let (shape, dtype) = gguf_output(call)?;
    Ok(gguf_weight(call, call.peek(0)?, call.device())?.to_tensor(dtype)?.reshape(shape)?)
}
