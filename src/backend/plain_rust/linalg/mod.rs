//! The steps of factorisations, in their textbook forms, on copies in f64.

mod factors;
mod iterate;
mod matrix;

use super::memory::{read, scratch, write};
use super::tasks::{threads, try_for_each_chunk};
use crate::Result;
use crate::plan::{Factor, Stage, Strided};
use matrix::Matrix;

/// The elements that are worth a task, and those that are copied before any is stored again.
const TASK: usize = 1 << 13;
const TOGETHER: usize = 1 << 20;

pub(super) fn run(plan: &Factor<'_>) -> Result<()> {
    let size = |operand: &Strided<'_>| operand.layout.shape[1] * operand.layout.shape[2];
    let batches = plan.shape(0)[0];
    let each = plan.operands.iter().map(size).sum::<usize>();
    let together = TOGETHER.div_ceil(each).max(threads()).min(batches);
    let in_a_task = TASK.div_ceil(each);
    let changed =
        if matches!(plan.stage, Stage::Substitute { .. } | Stage::Swap { .. }) { 1 } else { plan.operands.len() };
    let mut copies = scratch::<f64>(together * each)?;
    for first in (0..batches).step_by(together) {
        let copies = &mut copies[..together.min(batches - first) * each];
        try_for_each_chunk(copies, in_a_task * each, |task, copies| {
            (first + task * in_a_task..).zip(copies.chunks_mut(each)).try_for_each(|(batch, mut rest)| {
                let mut matrices = Vec::new();
                for operand @ Strided { buffer, dtype, layout } in plan.operands {
                    let elements = rest.split_off_mut(..size(operand)).expect("each has room");
                    let memory = read(buffer);
                    for (column, values) in elements.chunks_mut(layout.shape[1]).enumerate() {
                        memory.floats(
                            *dtype,
                            layout.position(&[batch, 0, column]),
                            layout.strides[1],
                            values.iter_mut(),
                        );
                    }
                    matrices.push(Matrix::new(elements, layout.shape[1]));
                }
                work(plan.stage, &mut matrices)
            })
        })?;
        let mut start = 0;
        for operand @ Strided { buffer, dtype, layout } in &plan.operands[..changed] {
            let mut memory = write(buffer);
            for (batch, copy) in (first..).zip(copies.chunks(each)) {
                for (column, values) in copy[start..][..size(operand)].chunks(layout.shape[1]).enumerate() {
                    memory.floats(*dtype, layout.position(&[batch, 0, column]), layout.strides[1], values);
                }
            }
            start += size(operand);
        }
    }
    Ok(())
}

fn work(stage: Stage, matrices: &mut [Matrix<'_>]) -> Result<()> {
    match (stage, matrices) {
        (Stage::Cholesky, [a]) => factors::cholesky(a),
        (Stage::Substitute { is_unit }, [b, triangle]) => factors::substitute(b, triangle, is_unit),
        (Stage::Eliminate, [a, pivots]) => factors::eliminate(a, pivots.column_mut(0)),
        (Stage::Swap { undoes }, [a, pivots]) => factors::swap_rows(a, pivots.column(0), undoes),
        (Stage::Reflect, [a, reflectors]) => factors::reflect(a, reflectors),
        (Stage::Tridiagonalize, [a, bands, reflectors]) => factors::tridiagonalize(a, bands, reflectors)?,
        (Stage::Bidiagonalize, [a, bands, left, right]) => factors::bidiagonalize(a, bands, left, right)?,
        (Stage::Diagonalize { is_symmetric }, [bands, sides @ ..]) => iterate::diagonalize(bands, sides, is_symmetric),
        _ => unreachable!("{stage:?} has other operands"),
    }
    Ok(())
}
