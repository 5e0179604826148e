//! The checks of Fourier transforms, and of the steps of factorisations.

use super::side::Array;
use super::{Side, Tolerance, compare, once, small_numbers};
use crate::backend::opencl::Runtime;
use crate::plan::{Direction, Factor, Fourier, Plan, Stage};
use crate::{DType, Result};

/// Transforms the lines `[outer, length, inner]`.
fn transform(runtime: &Runtime, dtype: DType, direction: Direction, [outer, length, inner]: [usize; 3]) -> Result<()> {
    let points = if direction == Direction::ToReal { length / 2 + 1 } else { length };
    let results = if direction == Direction::FromReal { length / 2 + 1 } else { length };
    compare(runtime, "fft", Tolerance::Rounding(dtype), |side| {
        let real_parts = side.numbers(&[outer, points, inner], dtype, 0)?;
        let imaginary_parts = side.numbers(&[outer, points, inner], dtype, 1)?;
        let spectrum = side.blank(&[direction.parts(), outer, results, inner], dtype)?;
        let re = real_parts.strided();
        let im = (direction != Direction::FromReal).then(|| imaginary_parts.strided());
        side.run(Plan::Fourier(Fourier { direction, length, re, im, results, scale: 0.5, output: &spectrum.buffer }))?;
        side.read(&[&spectrum])
    })
}

/// Every radix, both real transforms, Bluestein's convolution, and a strided line that takes several passes.
pub(crate) fn fft(runtime: &Runtime, dtype: DType) -> Result<()> {
    let jobs = [
        (Direction::Complex, [3, 112, 1]),
        (Direction::FromReal, [70, 60, 1]),
        (Direction::ToReal, [2, 48, 9]),
        (Direction::Complex, [2, 11, 1]),
        (Direction::Complex, [1, 630, 2]),
    ];
    once(runtime, "fft", dtype, || {
        jobs.into_iter().try_for_each(|(direction, shape)| transform(runtime, dtype, direction, shape))
    })
}

/// The kernel that folds a real transform in a launch of its own, as one of twice a large prime needs.
pub(crate) fn fft_fold(runtime: &Runtime, dtype: DType) -> Result<()> {
    once(runtime, "fft_fold", dtype, || {
        transform(runtime, dtype, Direction::FromReal, [13, 22, 2])?;
        transform(runtime, dtype, Direction::ToReal, [13, 22, 2])
    })
}

/// More rows than a GPU's small team takes.
const TALL: usize = 133;
/// More columns than one launch reduces to bands.
const SIDE: usize = 19;

/// Runs one step on well-conditioned matrices: a lone one, whose work is shared among work-groups, and a batch.
pub(crate) fn factor(runtime: &Runtime, plan: &Factor<'_>) -> Result<()> {
    let stage = plan.stage;
    let dtype = plan.operands[0].dtype;
    let check = |batches: usize| {
        compare(runtime, plan.name(), Tolerance::Rounding(dtype), |side| {
            let operands = operands(side, stage, dtype, batches)?;
            let strided = Vec::from_iter(operands.iter().map(Array::strided));
            side.run(Plan::Factor(Factor { stage, operands: &strided }))?;
            results(side, stage, &operands, batches)
        })
    };
    once(runtime, plan.name(), (dtype, stage), || [1, 3].into_iter().try_for_each(check))
}

/// What a step has made, as far as that has one right answer.
fn results(side: &Side<'_>, stage: Stage, operands: &[Array], batches: usize) -> Result<Vec<f64>> {
    let read = |operand: usize| side.read(&[&operands[operand]]);
    match stage {
        // The pivots show in the factors.
        Stage::Cholesky | Stage::Substitute { .. } | Stage::Eliminate | Stage::Swap { .. } => read(0),
        Stage::Reflect => side.read(&[&operands[0], &operands[1]]),
        // These spoil their first operand, and leave the last element of the second band undefined.
        Stage::Tridiagonalize | Stage::Bidiagonalize => {
            let mut results = side.read(&Vec::from_iter(&operands[1..]))?;
            (1..=batches).for_each(|batch| results[2 * SIDE * batch - 1] = 0.0);
            Ok(results)
        }
        Stage::Diagonalize { .. } => Ok(multiplied_out(&read(0)?, &read(1)?, &read(operands.len() - 1)?)),
    }
}

/// The operands that [`Stage`] lists for a step.
fn operands(side: &Side<'_>, stage: Stage, dtype: DType, batches: usize) -> Result<Vec<Array>> {
    let matrices = |rows: usize, columns: usize, element: &dyn Fn(usize, usize, usize) -> f32| {
        let at = |place: usize| element(place / (rows * columns), place % rows, place / rows % columns);
        let elements = Vec::from_iter((0..batches * columns * rows).map(at));
        side.array(&elements, &[batches, columns, rows], dtype).map(Array::transposed)
    };
    let numbers = small_numbers(batches * TALL * SIDE, 0);
    let noise = |batch: usize, row: usize, column: usize| numbers[(batch * TALL + row) * SIDE + column] / 32.0;
    let zeros = |rows, columns| matrices(rows, columns, &|_, _, _| 0.0);
    // Large neighbours of the diagonal keep each reflector far from the point where its sign changes.
    let banded = |batch, row: usize, column: usize| {
        let band = [4.0, 1.5].get(row.abs_diff(column)).unwrap_or(&0.0);
        band + noise(batch, row.max(column), row.min(column)) / 4.0
    };
    // Each column has one large element, which is its pivot.
    let pivoted =
        |batch, row, column| noise(batch, row, column) + if row == (7 * column + 5) % TALL { 3.0 } else { 0.0 };
    let identity = || matrices(SIDE, SIDE, &|_, row, column| f32::from(row == column));
    match stage {
        Stage::Cholesky => vec![matrices(SIDE, SIDE, &banded)],
        Stage::Substitute { .. } => {
            vec![
                matrices(SIDE, SIDE, &noise),
                matrices(SIDE, SIDE, &|batch, row, column| banded(batch, row, column) / 2.0),
            ]
        }
        Stage::Eliminate => vec![matrices(TALL, SIDE, &pivoted), zeros(SIDE, 1)],
        Stage::Swap { .. } => {
            vec![matrices(TALL, SIDE, &noise), matrices(SIDE, 1, &|batch, row, _| ((5 * row + batch) % 11) as f32)]
        }
        Stage::Reflect => vec![matrices(TALL, SIDE, &banded), zeros(TALL, SIDE)],
        Stage::Tridiagonalize => vec![matrices(SIDE, SIDE, &banded), zeros(SIDE, 2), zeros(SIDE, SIDE)],
        Stage::Bidiagonalize => {
            vec![matrices(TALL, SIDE, &banded), zeros(SIDE, 2), zeros(TALL, SIDE), zeros(SIDE, SIDE)]
        }
        Stage::Diagonalize { is_symmetric } => {
            let bands = matrices(SIDE, 2, &|batch, row, band| 8.0 * noise(batch, row, band));
            [bands, identity()].into_iter().chain((!is_symmetric).then(identity)).collect()
        }
    }
    .into_iter()
    .collect()
}

/// `left * diag(values) * right'` for each batch, which does not depend on the order or the signs of the vectors.
fn multiplied_out(bands: &[f64], left: &[f64], right: &[f64]) -> Vec<f64> {
    let element = |place: usize| {
        let batch = place / (SIDE * SIDE);
        let at = |vectors: &[f64], row: usize, column: usize| vectors[(batch * SIDE + column) * SIDE + row];
        let term =
            |k: usize| at(left, place / SIDE % SIDE, k) * bands[2 * SIDE * batch + k] * at(right, place % SIDE, k);
        (0..SIDE).map(term).sum()
    };
    (0..left.len()).map(element).collect()
}
