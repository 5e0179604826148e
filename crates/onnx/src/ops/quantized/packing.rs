//! Codes of less than a byte. A row of them is one stream of bits, which starts at the lowest bit of its first word.

use anyhow::{Context, Result, bail, ensure};
use cltensor::{DType, Edge, Tensor};

use crate::graph::Attributes;
use crate::ops::arguments::{axis, product, size};
use crate::ops::{Operator, op};
use crate::run::Call;

pub(super) const OPERATORS: &[Operator] = &[op("Pack", pack), op("Unpack", unpack).data_inputs(1)];

/// Reads the last axis as a stream of fields of `from` bits, and cuts that into `count` fields of `to` bits. Zeros
/// follow the stream's end. The widths are from 1 to 63, and the result has some integer dtype that is wide enough.
pub(super) fn regroup(fields: &Tensor, from: usize, to: usize, count: usize) -> Result<Tensor> {
    // Both kinds of field are whole units.
    let unit = (1..=from.min(to)).rfind(|unit| from.is_multiple_of(*unit) && to.is_multiple_of(*unit)).unwrap_or(1);
    let dtype = if from.max(to) <= 8 { DType::U8 } else { DType::I64 };
    let shifts = |bits: usize| Tensor::arange(0, bits, unit, dtype, fields.device());
    let mut units = fields.to_dtype(dtype)?;
    if unit < from {
        units = ungrouped(&units.unsqueeze(-1)?.bitwise_right_shift(shifts(from)?)?.try_bitand((1i64 << unit) - 1)?)?;
    }
    if unit == to {
        return resized(&units, count);
    }
    Ok(grouped(&units, count, to / unit)?.bitwise_left_shift(shifts(to)?)?.sum(-1)?)
}

/// The last axis cut to `len`, or lengthened with zeros.
fn resized(x: &Tensor, len: usize) -> Result<Tensor> {
    match len.checked_sub(x.size(-1)?) {
        None | Some(0) => Ok(x.narrow(-1, 0, len)?),
        Some(missing) => Ok(x.pad_with(&[[0, missing.try_into()?]], Edge::Constant(0.into()))?),
    }
}

/// The last axis as two: `count` groups of `len`.
fn grouped(x: &Tensor, count: usize, len: usize) -> Result<Tensor> {
    let x = resized(x, product(&[count, len])?)?;
    Ok(x.reshape([&x.shape()[..x.ndim() - 1], &[count, len]].concat())?)
}

/// The last two axes as one.
fn ungrouped(x: &Tensor) -> Result<Tensor> {
    let (outer, inner) = x.shape().split_at(x.ndim() - 2);
    Ok(x.reshape([outer, &[product(inner)?]].concat())?)
}

/// A group of codes is stored as one number, whose digits in the base `radix` they are.
struct Groups {
    radix: i64,
    /// The value of each digit's place, from the lowest.
    places: Vec<i64>,
    /// The bits of one such number.
    bits: usize,
}

impl Groups {
    fn of(attributes: &Attributes) -> Result<Groups> {
        let given = [attributes.find_int("bits")?, attributes.find_int("radix")?, attributes.find_int("group_size")?];
        let (radix, len) = match given {
            [Some(&bits @ 1..=8), None, None] => (1 << bits, 1),
            [None, Some(&radix @ 2..=256), Some(&len @ 1..=62)] => (radix, len as u32),
            _ => bail!("it needs either bits from 1 to 8, or a radix from 2 to 256 and a group_size from 1 to 62"),
        };
        let end = i64::checked_pow(radix, len).with_context(|| format!("{radix} to the power {len} is too large"))?;
        let places = (0..len).map(|digit| radix.pow(digit)).collect();
        Ok(Groups { radix, places, bits: (end - 1).ilog2() as usize + 1 })
    }

    fn count(&self, codes: usize) -> usize {
        codes.div_ceil(self.places.len())
    }

    fn words(&self, codes: usize, word_bits: usize) -> Result<usize> {
        Ok(product(&[self.count(codes), self.bits])?.div_ceil(word_bits))
    }

    fn places(&self, call: &Call<'_>) -> Result<Tensor> {
        Ok(Tensor::from_slice(&self.places, [self.places.len()], call.device())?)
    }
}

fn word_bits(dtype: DType) -> Result<usize> {
    ensure!(matches!(dtype, DType::U8 | DType::U32), "the words must be u8 or u32, not {dtype}");
    Ok(8 * dtype.size())
}

fn pack(call: &Call<'_>) -> Result<Tensor> {
    let codes = call.input(0)?;
    ensure!(codes.dtype() == DType::U8, "the codes must be u8, not {}", codes.dtype());
    let groups = Groups::of(call)?;
    let dtype = call.dtype("output_type")?.unwrap_or(DType::U8);
    let word_bits = word_bits(dtype)?;
    let axis = axis(call.int("axis", -1)?, codes.ndim())?;
    let count = codes.shape()[axis];

    let mut numbers = codes.movedim(axis, -1)?;
    if groups.places.len() > 1 {
        let digits = grouped(&numbers, groups.count(count), groups.places.len())?;
        numbers = digits.to_dtype(DType::I64)?.try_mul(groups.places(call)?)?.sum(-1)?;
    }
    let words = regroup(&numbers, groups.bits, word_bits, groups.words(count, word_bits)?)?;
    Ok(words.to_dtype(dtype)?.movedim(-1, axis)?)
}

fn unpack(call: &Call<'_>) -> Result<Tensor> {
    let words = call.input(0)?;
    let count = size(call.read_int(1)?)?;
    let groups = Groups::of(call)?;
    let word_bits = word_bits(words.dtype())?;
    let axis = axis(call.int("axis", -1)?, words.ndim())?;
    let needed = groups.words(count, word_bits)?;
    ensure!(words.shape()[axis] == needed, "{count} codes take {needed} words, not {}", words.shape()[axis]);

    let mut codes = regroup(&words.movedim(axis, -1)?, word_bits, groups.bits, groups.count(count))?;
    if groups.places.len() > 1 {
        let numbers = codes.to_dtype(DType::I64)?.unsqueeze(-1)?;
        let digits = numbers.floor_divide(groups.places(call)?)?.remainder(groups.radix)?;
        codes = resized(&ungrouped(&digits.to_dtype(DType::U8)?)?, count)?;
    }
    Ok(codes.to_dtype(DType::U8)?.movedim(-1, axis)?)
}
