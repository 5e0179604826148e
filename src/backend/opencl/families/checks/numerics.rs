//! The checks of Fourier transforms, and of the steps of factorisations.

use super::side::Array;
use super::{Side, Tolerance, compare, once, small_numbers};
use crate::backend::Backend;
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
/// More columns than one launch reduces to bidiagonal form.
const SIDE: usize = 19;
/// More columns than one launch reduces to tridiagonal form, and than a small team has items. A merge needs it even.
const WIDE: usize = 70;

/// Runs one step on well-conditioned matrices: a lone one, whose work is shared among work-groups, and a batch.
///
/// `is_local` says which of its two programs to check, if the step has one that works in local memory.
pub(crate) fn factor(runtime: &Runtime, plan: &Factor<'_>, is_local: Option<bool>) -> Result<()> {
    let stage = plan.stage;
    let dtype = plan.operands[0].dtype;
    let check = |batches: usize| {
        let shape = shape(runtime, stage, dtype, is_local);
        compare(runtime, plan.name(), Tolerance::Rounding(dtype), |side| {
            let operands = operands(side, stage, dtype, batches, shape)?;
            let strided = Vec::from_iter(operands.iter().map(Array::strided));
            side.run(Plan::Factor(Factor { stage, operands: &strided }))?;
            results(side, stage, &operands, batches, shape[1])
        })
    };
    once(runtime, plan.name(), (dtype, stage, is_local), || [1, 3].into_iter().try_for_each(check))
}

/// The rows and the columns of the matrices that a step is checked with.
fn shape(runtime: &Runtime, stage: Stage, dtype: DType, is_local: Option<bool>) -> [usize; 2] {
    let fits = |shape| Factor::bytes_in_local_memory(shape, dtype, runtime.info().local_memory).is_some();
    match (stage, is_local) {
        (Stage::Eliminate | Stage::Reflect, Some(true)) => {
            [TALL, (1..=SIDE).rfind(|&columns| fits([TALL, columns])).unwrap_or(1)]
        }
        (Stage::Eliminate | Stage::Reflect, Some(false)) => {
            [(TALL..).find(|&rows| !fits([rows, SIDE])).expect("local memory has an end"), SIDE]
        }
        (Stage::Eliminate | Stage::Reflect | Stage::Bidiagonalize, _) => [TALL, SIDE],
        (Stage::Swap { .. }, _) => [TALL, WIDE],
        (Stage::Tridiagonalize | Stage::Merge { .. }, _) => [WIDE, WIDE],
        (Stage::Cholesky | Stage::Substitute { .. } | Stage::Diagonalize { .. }, _) => [SIDE, SIDE],
    }
}

/// What a step has made, as far as that has one right answer.
fn results(side: &Side<'_>, stage: Stage, operands: &[Array], batches: usize, n: usize) -> Result<Vec<f64>> {
    let read = |operand: usize| side.read(&[&operands[operand]]);
    match stage {
        // The pivots show in the factors.
        Stage::Cholesky | Stage::Substitute { .. } | Stage::Eliminate | Stage::Swap { .. } => read(0),
        Stage::Reflect => side.read(&[&operands[0], &operands[1]]),
        // These spoil their first operand, and leave the last element of the second band undefined.
        Stage::Tridiagonalize | Stage::Bidiagonalize => {
            let mut results = side.read(&Vec::from_iter(&operands[1..]))?;
            (1..=batches).for_each(|batch| results[2 * n * batch - 1] = 0.0);
            Ok(results)
        }
        Stage::Diagonalize { .. } => Ok(multiplied_out(&read(0)?, &read(1)?, &read(operands.len() - 1)?, n)),
        Stage::Merge { .. } => Ok(multiplied_out(&read(0)?, &read(2)?, &read(operands.len() - 1)?, n)),
    }
}

/// The operands that [`Stage`] lists for a step.
fn operands(side: &Side<'_>, stage: Stage, dtype: DType, batches: usize, [m, n]: [usize; 2]) -> Result<Vec<Array>> {
    let matrices = |rows: usize, columns: usize, element: &dyn Fn(usize, usize, usize) -> f32| {
        let at = |place: usize| element(place / (rows * columns), place % rows, place / rows % columns);
        let elements = Vec::from_iter((0..batches * columns * rows).map(at));
        side.array(&elements, &[batches, columns, rows], dtype).map(Array::transposed)
    };
    let numbers = small_numbers(batches * m * n, 0);
    let noise = |batch: usize, row: usize, column: usize| numbers[(batch * m + row) * n + column] / 32.0;
    let zeros = |rows, columns| matrices(rows, columns, &|_, _, _| 0.0);
    // Large neighbours of the diagonal keep each reflector far from the point where its sign changes.
    let banded = |batch, row: usize, column: usize| {
        let band = [4.0, 1.5].get(row.abs_diff(column)).unwrap_or(&0.0);
        band + noise(batch, row.max(column), row.min(column)) / 4.0
    };
    // Rounding errors grow with each step of a reduction, so a long one starts close to its result.
    let nearly_tridiagonal = |batch, row: usize, column: usize| match row.abs_diff(column) {
        0 | 1 => banded(batch, row, column),
        _ => banded(batch, row, column) / 8.0,
    };
    // Each column has one large element, which is its pivot.
    let pivoted =
        |batch, row, column| noise(batch, row, column) + if row == (7 * column + 5) % TALL { 3.0 } else { 0.0 };
    let identity = || matrices(n, n, &|_, row, column| f32::from(row == column));
    match stage {
        Stage::Cholesky => vec![matrices(n, n, &banded)],
        Stage::Substitute { .. } => {
            vec![matrices(n, n, &noise), matrices(n, n, &|batch, row, column| banded(batch, row, column) / 2.0)]
        }
        Stage::Eliminate => vec![matrices(m, n, &pivoted), zeros(n, 1)],
        Stage::Swap { .. } => {
            vec![matrices(m, n, &noise), matrices(n, 1, &|batch, row, _| ((5 * row + batch) % 11) as f32)]
        }
        Stage::Reflect => vec![matrices(m, n, &banded), zeros(m, n)],
        Stage::Tridiagonalize => vec![matrices(n, n, &nearly_tridiagonal), zeros(n, 2), zeros(n, n)],
        Stage::Bidiagonalize => vec![matrices(m, n, &banded), zeros(n, 2), zeros(m, n), zeros(n, n)],
        Stage::Diagonalize { is_symmetric } => {
            let bands = matrices(n, 2, &|batch, row, band| 8.0 * noise(batch, row, band));
            [bands, identity()].into_iter().chain((!is_symmetric).then(identity)).collect()
        }
        Stage::Merge { is_symmetric } => {
            // Some values repeat and some edges are zero, which gives both kinds of deflation. Each half ends with the
            // zero of a null vector.
            let bands = matrices(n, 3, &|batch, row, band| match band {
                0 if (row + 1) % (n / 2) == 0 => 0.0,
                0 => noise(batch, row, 0) * (1 + row % 9) as f32,
                _ => 8.0 * noise(batch, row, band),
            });
            let edges = matrices(n / 2, 2, &|batch, row, half| f32::from(row % 8 != 3) * noise(batch, row, 3 + half));
            [bands, edges, identity()].into_iter().chain((!is_symmetric).then(identity)).collect()
        }
    }
    .into_iter()
    .collect()
}

/// `left * diag(values) * right'` for each batch, which does not depend on the order or the signs of the vectors. The
/// values are the first column of the bands.
fn multiplied_out(bands: &[f64], left: &[f64], right: &[f64], n: usize) -> Vec<f64> {
    let batches = left.len() / (n * n);
    let element = |place: usize| {
        let batch = place / (n * n);
        let values = &bands[bands.len() / batches * batch..];
        let at = |vectors: &[f64], row: usize, column: usize| vectors[(batch * n + column) * n + row];
        (0..n).map(|k| at(left, place / n % n, k) * values[k] * at(right, place % n, k)).sum()
    };
    (0..left.len()).map(element).collect()
}
