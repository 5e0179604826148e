//! The checks of the kernels that work along an axis: reductions, softmax and the norms, scans and sorts.

use super::{Tolerance, compare, once, small_numbers};
use crate::backend::opencl::Runtime;
use crate::plan::{Keys, Normalize, Plan, Reduce, Reduction, Running, Scan, Sort};
use crate::{DType, Result};

/// Ones of either sign, with two threes in every 10,000, so that a product neither overflows nor rounds.
fn factors(count: usize) -> Vec<f32> {
    let factor = |(place, number): (usize, f32)| number.signum() * if place % 5000 == 7 { 3.0 } else { 1.0 };
    small_numbers(count, 0).into_iter().enumerate().map(factor).collect()
}

/// Small numbers, and now and then one that is larger in magnitude than all before it.
fn with_peaks(count: usize) -> Vec<f32> {
    let peak = |place: usize| (5 + place / 511) as f32 * if place.is_multiple_of(2) { 1.0 } else { -1.0 };
    let value = |(place, number): (usize, f32)| if place % 511 == 510 { peak(place) } else { number };
    small_numbers(count, 0).into_iter().enumerate().map(value).collect()
}

/// The second shape of each direction is long enough for a second launch to combine its tiles.
pub(crate) fn reduce(runtime: &Runtime, plan: &Reduce<'_>, along_columns: bool, sub_groups: bool) -> Result<()> {
    let &Reduce { reduction, dtype, .. } = plan;
    let values_dtype = plan.fused.dtype();
    let coarsest = if dtype == DType::F64 { values_dtype.computed_in() } else { dtype };
    let check = |shape: [usize; 2]| {
        let count = shape[0] * shape[1];
        let values = if reduction == Reduction::Prod { factors(count) } else { with_peaks(count) };
        compare(runtime, "reduce", Tolerance::Rounding(coarsest), |side| {
            let results = side.blank(&[shape[usize::from(!along_columns)]], dtype)?;
            let reduced = &[!along_columns, along_columns];
            side.array(&values, &shape, values_dtype)?.as_fused(|fused| {
                side.run(Plan::Reduce(Reduce {
                    fused,
                    reduction,
                    reduced,
                    divisor: 1.0,
                    output: &results.buffer,
                    dtype,
                }))
            })?;
            side.read(&[&results])
        })
    };
    let long = 2100 * 16 / values_dtype.size();
    let shapes = if along_columns { [[5, 67], [2, long + 3]] } else { [[7, 67], [530, 37]] };
    let variant = (reduction, values_dtype, dtype, along_columns, sub_groups);
    once(runtime, "reduce", variant, || shapes.into_iter().try_for_each(check))
}

/// `lengths` are those of rows that get the caller's program.
pub(crate) fn normalize(
    runtime: &Runtime,
    plan: &Normalize<'_>,
    affine: DType,
    lengths: [usize; 2],
    sub_groups: bool,
) -> Result<()> {
    let kind = plan.kind;
    let dtype = plan.input.dtype();
    let is_affine = plan.weight.is_some() || plan.bias.is_some();
    let check = |length: usize| {
        compare(runtime, kind.name(), Tolerance::Rounding(dtype), |side| {
            let row = |seed| is_affine.then(|| side.numbers(&[length], affine, seed)).transpose();
            let weights = row(1)?;
            let biases = row(2)?;
            let weight = weights.as_ref().map(|row| row.strided());
            let bias = biases.as_ref().map(|row| row.strided());
            let results = side.blank(&[3, length], dtype)?;
            side.numbers(&[3, length], dtype, 0)?.as_fused(|input| {
                side.run(Plan::Normalize(Normalize { kind, input, weight, bias, eps: 0.5, output: &results.buffer }))
            })?;
            side.read(&[&results])
        })
    };
    let variant = (dtype, affine, is_affine, lengths, sub_groups);
    once(runtime, kind.name(), variant, || lengths.into_iter().try_for_each(check))
}

/// Only lines of several tiles need the program that scans the tiles' totals, so they have a check of their own.
pub(crate) fn scan(runtime: &Runtime, plan: &Scan<'_>, tile: usize) -> Result<()> {
    let [_, length, inner] = plan.shape();
    let is_long = length > tile;
    let running = plan.running;
    let dtype = plan.input.dtype;
    let shape = match (inner, is_long) {
        (1, false) => [3, 301, 1],
        (1, true) => [2, tile + 301, 1],
        (_, false) => [2, 31, 11],
        (_, true) => [2, 75, 11],
    };
    once(runtime, plan.name(), (dtype, inner == 1, is_long), || {
        let count = shape.iter().product();
        let values = if running == Running::Product { factors(count) } else { with_peaks(count) };
        let result_dtype = if dtype.is_float() { dtype } else { DType::U64 };
        compare(runtime, plan.name(), Tolerance::Rounding(result_dtype), |side| {
            let input = side.array(&values, &shape, dtype)?;
            let results = side.blank(&shape, result_dtype)?;
            side.run(Plan::Scan(Scan { running, input: input.strided(), output: &results.buffer }))?;
            side.read(&[&results])
        })
    })
}

/// The kernel that sorts parts of at most `tile` keys of `size` bytes, or the one that merges those.
pub(crate) fn sort(runtime: &Runtime, size: usize, tile: usize, merges: bool) -> Result<()> {
    // Keys are sorted as bits, so f64 needs nothing of the device.
    let dtype = [DType::I8, DType::F16, DType::F32, DType::F64][size.ilog2() as usize];
    let check = |[rows, length, kept]: [usize; 3]| {
        let digits = small_numbers(2 * rows * length, 0);
        let keys = Vec::from_iter(digits.chunks(2).map(|digits| 9.0 * digits[0] + digits[1]));
        compare(runtime, "sort", Tolerance::EXACT, |side| {
            let values = side.blank(&[rows, kept], dtype)?;
            let indices = side.blank(&[rows, kept], DType::I64)?;
            side.array(&keys, &[rows, length], dtype)?.as_fused(|input| {
                let keys = Keys::new(dtype, kept < length);
                side.run(Plan::Sort(Sort { input, keys, kept, values: &values.buffer, indices: &indices.buffer }))
            })?;
            side.read(&[&values, &indices])
        })
    };
    let long = 2 * tile + 37;
    let jobs: &[_] = if merges { &[[1, long, long]] } else { &[[5, 37, 37], [1, tile - 3, tile - 3], [2, 600, 5]] };
    once(runtime, "sort", (dtype, merges), || jobs.iter().copied().try_for_each(check))
}
