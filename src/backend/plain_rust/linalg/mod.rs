//! The steps of factorisations, in their textbook forms, on copies in f64.

mod diagonalize;
mod factors;
mod matrix;
mod merge;
mod secular;

use super::memory::{read, scratch, write};
use super::tasks::{threads, try_for_each_chunk};
use crate::Result;
use crate::plan::{Factor, Stage, Strided};
use diagonalize::diagonalize;
use matrix::Matrix;

/// The elements that are worth a task.
const TASK: usize = 1 << 13;
/// The elements that are copied in before any result is stored.
const TOGETHER: usize = 1 << 20;

pub(super) fn run(plan: &Factor<'_>) -> Result<()> {
    let batches = plan.shape(0)[0];
    // The copy of one batch holds a matrix of each operand, end to end.
    let each = plan.operands.iter().map(matrix_len).sum::<usize>();
    let together = TOGETHER.div_ceil(each).max(threads()).min(batches);
    let in_a_task = TASK.div_ceil(each);
    let changed = match plan.stage {
        Stage::Substitute { .. } | Stage::Swap { .. } => &plan.operands[..1],
        _ => plan.operands,
    };
    let mut copies = scratch::<f64>(together * each)?;
    for first in (0..batches).step_by(together) {
        let copies = &mut copies[..together.min(batches - first) * each];
        try_for_each_chunk(copies, in_a_task * each, |task, copies| {
            for (batch, copy) in (first + task * in_a_task..).zip(copies.chunks_mut(each)) {
                work(plan.stage, &mut copy_in(plan.operands, batch, copy))?;
            }
            Ok(())
        })?;
        copy_out(changed, first, copies, each);
    }
    Ok(())
}

fn matrix_len(operand: &Strided<'_>) -> usize {
    operand.layout.shape[1] * operand.layout.shape[2]
}

/// Fills `copy` with one batch of the operands, and gives its matrices.
fn copy_in<'a>(operands: &[Strided<'_>], batch: usize, mut copy: &'a mut [f64]) -> Vec<Matrix<'a>> {
    let mut matrices = Vec::new();
    for operand @ Strided { buffer, dtype, layout } in operands {
        let elements = copy.split_off_mut(..matrix_len(operand)).expect("each has room");
        let memory = read(buffer);
        let rows = layout.shape[1];
        for (column, values) in elements.chunks_mut(rows).enumerate() {
            memory.floats(*dtype, layout.position(&[batch, 0, column]), layout.strides[1], values.iter_mut());
        }
        matrices.push(Matrix::new(elements, rows));
    }
    matrices
}

/// Stores the leading operands from the copies of the batches from `first` on. A copy has `each` elements.
fn copy_out(operands: &[Strided<'_>], first: usize, copies: &[f64], each: usize) {
    let mut start = 0;
    for operand @ Strided { buffer, dtype, layout } in operands {
        let mut memory = write(buffer);
        for (batch, copy) in (first..).zip(copies.chunks(each)) {
            for (column, values) in copy[start..][..matrix_len(operand)].chunks(layout.shape[1]).enumerate() {
                memory.floats(*dtype, layout.position(&[batch, 0, column]), layout.strides[1], values);
            }
        }
        start += matrix_len(operand);
    }
}

fn work(stage: Stage, matrices: &mut [Matrix<'_>]) -> Result<()> {
    match (stage, matrices) {
        (Stage::Cholesky, [a]) => factors::cholesky(a),
        (Stage::Substitute { is_unit }, [b, triangle]) => factors::triangular_solve(b, triangle, is_unit),
        (Stage::Eliminate, [a, pivots]) => factors::lu(a, pivots.column_mut(0)),
        (Stage::Swap { undoes }, [a, pivots]) => factors::swap_rows(a, pivots.column(0), undoes),
        (Stage::Reflect, [a, reflectors]) => factors::qr(a, reflectors),
        (Stage::Tridiagonalize, [a, bands, reflectors]) => factors::tridiagonalize(a, bands, reflectors)?,
        (Stage::Bidiagonalize, [a, bands, left, right]) => factors::bidiagonalize(a, bands, left, right)?,
        (Stage::Diagonalize { is_symmetric }, [bands, sides @ ..]) => diagonalize(bands, sides, is_symmetric),
        (Stage::Merge { .. }, [bands, edges, sides @ ..]) => merge::merge(bands, edges, sides),
        _ => unreachable!("{stage:?} has other operands"),
    }
    Ok(())
}
