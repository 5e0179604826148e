//! Conversions between floats and levels.

use anyhow::{Context, Result, bail, ensure};
use cltensor::{Axes, DType, Tensor};

use crate::element::ElementType;
use crate::graph::{Attributes, Node};
use crate::ops::arguments::{along, axis, size};
use crate::ops::{Folding, Operator, op, with_outputs};
use crate::run::Call;

pub(super) const OPERATORS: &[Operator] = &[
    op("DequantizeLinear", dequantize_linear).checked_by(check_output_type).folding(Folding::Late),
    with_outputs("DynamicQuantizeLinear", dynamic_quantize_linear),
    op("QuantizeLinear", quantize_linear).checked_by(check_output_type),
    op("com.microsoft.DequantizeLinear", dequantize_linear).folding(Folding::Late),
    op("com.microsoft.QuantizeLinear", quantize_linear),
    op("cltensor.Center", center),
    with_outputs("cltensor.DynamicQuantize", dynamic_quantize_and_center),
];

fn check_output_type(node: &Node) -> Result<()> {
    element_type(&node.attributes, "precision")?.map(ElementType::dtype).transpose()?;
    element_type(&node.attributes, "output_dtype")?.map(ElementType::held_as).transpose()?;
    Ok(())
}

/// An attribute that names a type, unless it has the default of 0.
pub(crate) fn element_type(attributes: &Attributes, name: &str) -> Result<Option<ElementType>> {
    Ok(Some(attributes.int(name, 0)?).filter(|&number| number != 0).map(ElementType))
}

/// Which elements of a tensor share a scale and a zero point.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Granularity {
    PerTensor,
    PerAxis(usize),
    Blocked { axis: usize, block_len: usize },
}

impl Granularity {
    /// That of a `QuantizeLinear` or a `DequantizeLinear`, whose inputs it checks.
    pub fn of(attributes: &Attributes, x: &Tensor, scale: &Tensor, zero_point: Option<&Tensor>) -> Result<Granularity> {
        if let Some(zero_point) = zero_point {
            let fits = zero_point.shape() == scale.shape() || (zero_point.numel() == 1 && scale.numel() == 1);
            ensure!(
                fits,
                "the zero point {:?} must have the shape of the scale {:?}",
                zero_point.shape(),
                scale.shape()
            );
        }
        let block_len = size(attributes.int("block_size", 0)?)?;
        if scale.numel() == 1 && (block_len == 0 || scale.ndim() <= 1) {
            return Ok(Granularity::PerTensor);
        }
        let axis = axis(attributes.int("axis", 1)?, x.ndim())?;
        let (granularity, shape) = match block_len {
            0 => (Granularity::PerAxis(axis), vec![x.shape()[axis]]),
            _ => (Granularity::Blocked { axis, block_len }, shape_of_blocks(x.shape(), axis, block_len)),
        };
        ensure!(
            scale.shape() == shape,
            "the scale is {:?}, but the input {:?} needs {shape:?}",
            scale.shape(),
            x.shape()
        );
        Ok(granularity)
    }

    /// Makes scales or zero points broadcast against `x`. They have the shape that this granularity gives them.
    pub(super) fn spread(self, factors: &Tensor, x: &Tensor) -> Result<Tensor> {
        match self {
            Granularity::PerTensor => Ok(factors.reshape([])?),
            Granularity::PerAxis(axis) => along(factors, axis, x.ndim()),
            Granularity::Blocked { axis, block_len } => {
                let len = x.shape()[axis];
                Ok(factors.repeat_interleave(block_len.min(len), axis)?.narrow(axis, 0, len)?)
            }
        }
    }

    /// The levels as f32.
    pub(super) fn dequantize(self, levels: &Tensor, scale: &Tensor, zero_point: Option<&Tensor>) -> Result<Tensor> {
        let zero_point = zero_point.map(|zero_point| self.spread(zero_point, levels)).transpose()?;
        dequantize(levels, &self.spread(scale, levels)?, zero_point.as_ref())
    }
}

/// The shape of the scales of a tensor that has blocks along `axis`.
pub(super) fn shape_of_blocks(shape: &[usize], axis: usize, block_len: usize) -> Vec<usize> {
    let mut shape = shape.to_vec();
    shape[axis] = shape[axis].div_ceil(block_len);
    shape
}

/// `(levels - zero_point) * scale` in f32. The three broadcast.
pub(super) fn dequantize(levels: &Tensor, scale: &Tensor, zero_point: Option<&Tensor>) -> Result<Tensor> {
    // f32 would round an i32 before the subtraction.
    let dtype = if levels.dtype() == DType::I32 { DType::I32 } else { DType::F32 };
    let mut steps = levels.to_dtype(dtype)?;
    if let Some(zero_point) = zero_point {
        steps = steps.try_sub(zero_point.to_dtype(dtype)?)?;
    }
    Ok(steps.to_dtype(DType::F32)?.try_mul(scale.to_dtype(DType::F32)?)?)
}

/// The dtype that holds a quantised tensor, and how many of its bits are used.
#[derive(Clone, Copy)]
pub(super) struct LevelType {
    dtype: DType,
    bits: usize,
}

impl LevelType {
    pub fn of(dtype: DType) -> Result<LevelType> {
        let is_valid = dtype.is_integer() && dtype.size() <= 2;
        ensure!(is_valid, "the levels must be integers of at most 16 bits, not {dtype}");
        Ok(LevelType { dtype, bits: 8 * dtype.size() })
    }

    /// The nearest levels to numbers that have been divided by their scale. Ties go to even, before the zero point is added.
    pub fn round(self, steps: &Tensor, zero_point: Option<&Tensor>) -> Result<Tensor> {
        let mut levels = steps.to_dtype(DType::F32)?.round();
        if let Some(zero_point) = zero_point {
            ensure!(
                zero_point.dtype() == self.dtype,
                "the zero point must be {}, not {}",
                self.dtype,
                zero_point.dtype()
            );
            levels = levels.try_add(zero_point.to_dtype(DType::F32)?)?;
        }
        // The conversion saturates at the ends of the dtype.
        if self.bits < 8 {
            let count = 1i32 << self.bits;
            let lowest = if self.dtype == DType::I8 { -count / 2 } else { 0 };
            levels = levels.clamp(lowest, lowest + count - 1)?;
        }
        Ok(levels.to_dtype(self.dtype)?)
    }
}

fn quantize_linear(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let scale = call.input(1)?;
    let zero_point = call.optional(2)?;
    let granularity = Granularity::of(call, x, scale, zero_point)?;
    let level_type = match element_type(call, "output_dtype")? {
        None => LevelType::of(zero_point.map_or(DType::U8, Tensor::dtype))?,
        Some(named) => match named.sub_byte() {
            Some((bits, dtype)) => LevelType { dtype, bits },
            None => LevelType::of(named.dtype()?)?,
        },
    };
    let precision = element_type(call, "precision")?.map_or(Ok(scale.dtype()), ElementType::dtype)?;
    let precision = if precision.is_float() { precision } else { DType::F32 };
    let steps = x.to_dtype(precision)?.try_div(granularity.spread(scale, x)?.to_dtype(precision)?)?;
    let zero_point = zero_point.map(|zero_point| granularity.spread(zero_point, x)).transpose()?;
    level_type.round(&steps, zero_point.as_ref())
}

fn dequantize_linear(call: &Call<'_>) -> Result<Tensor> {
    let levels = call.input(0)?;
    let scale = call.input(1)?;
    let zero_point = call.optional(2)?;
    ensure!(levels.dtype().is_integer(), "the input must be integers, not {}", levels.dtype());
    check_zero_point(levels, zero_point)?;
    let dtype = dequantized_dtype(call, scale)?;
    Ok(Granularity::of(call, levels, scale, zero_point)?.dequantize(levels, scale, zero_point)?.to_dtype(dtype)?)
}

/// The dtype of the output of a `DequantizeLinear`.
pub(crate) fn dequantized_dtype(attributes: &Attributes, scale: &Tensor) -> Result<DType> {
    let dtype = element_type(attributes, "output_dtype")?.map_or(Ok(scale.dtype()), ElementType::dtype)?;
    ensure!(dtype.is_float() && scale.dtype().is_float(), "the scale and the output must be floats");
    Ok(dtype)
}

pub(super) fn check_zero_point(levels: &Tensor, zero_point: Option<&Tensor>) -> Result<()> {
    match zero_point {
        Some(zero_point) if zero_point.dtype() != levels.dtype() => {
            bail!("the levels are {}, but their zero point is {}", levels.dtype(), zero_point.dtype())
        }
        _ => Ok(()),
    }
}

/// Bytes less their zero point, in `dtype`. A vector of zero points goes along `vector_axis`, and others broadcast.
pub(crate) fn centered(bytes: &Tensor, zero_point: Option<&Tensor>, vector_axis: i64, dtype: DType) -> Result<Tensor> {
    ensure!(matches!(bytes.dtype(), DType::U8 | DType::I8), "the levels must be u8 or i8, not {}", bytes.dtype());
    check_zero_point(bytes, zero_point)?;
    let Some(zero_point) = zero_point else { return Ok(bytes.to_dtype(dtype)?) };
    let zero_point = broadcast_factors(zero_point, vector_axis, bytes).context("a zero point")?;
    Ok(bytes.to_dtype(dtype)?.try_sub(zero_point.to_dtype(dtype)?)?)
}

/// Scales or zero points, shaped to broadcast to `x`. A vector goes along `vector_axis`.
pub(crate) fn broadcast_factors(factors: &Tensor, vector_axis: i64, x: &Tensor) -> Result<Tensor> {
    let shaped = match factors.shape() {
        _ if factors.numel() == 1 => factors.reshape([])?,
        [_] => along(factors, axis(vector_axis, x.ndim())?, x.ndim())?,
        _ => factors.clone(),
    };
    ensure!(shaped.expand(x.shape()).is_ok(), "the shape {:?} does not suit {:?}", factors.shape(), x.shape());
    Ok(shaped)
}

/// [`centered`], in i16.
fn center(call: &Call<'_>) -> Result<Tensor> {
    centered(call.input(0)?, call.optional(1)?, call.required_int("axis")?, DType::I16)
}

/// A tensor that is quantised to u8 by its own range.
pub(super) struct Dynamic {
    levels: Tensor,
    pub scale: Tensor,
    zero_point: Tensor,
}

impl Dynamic {
    pub fn quantize(x: &Tensor) -> Result<Dynamic> {
        ensure!(x.dtype() == DType::F32, "the input must be f32, not {}", x.dtype());
        let [below, above] = reach(x)?;
        let range = above.try_add(&below)?;
        let scale = range.eq(0)?.where_cond(1.0, range.try_div(255.0)?)?;
        let zero_point = below.try_div(&scale)?.clamp(0, 255)?.round();
        // One launch makes both.
        cltensor::eval([&scale, &zero_point])?;
        let levels = x.try_div(&scale)?.round().try_add(&zero_point)?.to_dtype(DType::U8)?;
        Ok(Dynamic { levels, scale, zero_point: zero_point.to_dtype(DType::U8)? })
    }

    /// The levels less their zero point, in i16.
    pub fn centered(&self) -> Result<Tensor> {
        centered(&self.levels, Some(&self.zero_point), 0, DType::I16)
    }

    fn into_outputs(self) -> Vec<Tensor> {
        vec![self.levels, self.scale, self.zero_point]
    }
}

/// How far the elements reach below zero, and above it.
fn reach(x: &Tensor) -> Result<[Tensor; 2]> {
    if x.numel() == 0 {
        let zero = Tensor::zeros([], DType::F32, x.device())?;
        return Ok([zero.clone(), zero]);
    }
    // It is read three times.
    x.eval()?;
    // One reduction finds the largest of -x and of x.
    let x = if x.ndim() == 0 { x.flatten() } else { x.clone() };
    let signs = Tensor::from_slice(&[-1.0f32, 1.0], [2], x.device())?;
    let largest = along(&signs, 0, x.ndim() + 1)?.try_mul(&x)?.max(Axes::from_iter(1..=x.ndim()))?;
    Ok([largest.select(0, 0)?.maximum(0)?, largest.select(0, 1)?.maximum(0)?])
}

fn dynamic_quantize_linear(call: &Call<'_>) -> Result<Vec<Tensor>> {
    Ok(Dynamic::quantize(call.input(0)?)?.into_outputs())
}

/// `DynamicQuantizeLinear` with a fourth output: the levels less their zero point, which several products can share.
fn dynamic_quantize_and_center(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let dynamic = Dynamic::quantize(call.input(0)?)?;
    let centered = dynamic.centered()?;
    Ok([dynamic.into_outputs(), vec![centered]].concat())
}
