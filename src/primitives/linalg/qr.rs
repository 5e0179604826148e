//! Blocked Householder QR, and TSQR for very tall matrices.

use super::triangular::{Triangle, substitute};
use super::work_matrix::{WorkMatrix, flatten_batch, run_stage, split_point, unflatten_batch};
use crate::Result;
use crate::plan::Stage;
use crate::primitives::{Tensor, cat};

/// The most columns that one kernel factors.
const LEAF: usize = 16;
/// The most reflectors that are applied together.
const BLOCK: usize = 64;
/// TSQR's slabs have at least this many rows, and at least `MIN_SLAB_ASPECT` rows for each column.
const MIN_SLAB_ROWS: usize = 4096;
const MIN_SLAB_ASPECT: usize = 8;

/// The reduced factors. Q is formed only if it is wanted.
pub(crate) fn qr(a: &Tensor, wants_q: bool) -> Result<(Option<Tensor>, Tensor)> {
    let (q, r) = batched_qr(&flatten_batch(a), wants_q)?;
    Ok((q.map(|q| unflatten_batch(&q, a)), unflatten_batch(&r, a)))
}

fn batched_qr(a: &Tensor, wants_q: bool) -> Result<(Option<Tensor>, Tensor)> {
    let &[_, rows, columns] = a.shape() else { unreachable!("there is one batch axis") };
    let slabs = rows / MIN_SLAB_ROWS.max(MIN_SLAB_ASPECT * columns);
    if slabs > 1 && a.numel() > 0 {
        return tsqr(a, slabs, wants_q);
    }
    let count = rows.min(columns);
    let work = WorkMatrix::column_major(a)?;
    let reflectors = work.new_zeros(rows, count)?;
    for start in (0..count).step_by(BLOCK) {
        let end = count.min(start + BLOCK);
        let v = reflectors.block(start.., start..end);
        factor_panel(&work.block(start.., start..end), &v)?;
        apply_reflectors(&v, &work.block(start.., end..), true)?;
    }
    let q = wants_q.then(|| form_q(&reflectors, 0)).transpose()?;
    let r = work.block(..count, ..).0;
    // A small R should not keep the whole tall matrix alive.
    let r = if rows > columns { r.copy() } else { r };
    Ok((q.map(|q| q.0), r))
}

/// Tall-skinny QR: factors slabs of rows as one batch, and then the stack of their Rs.
fn tsqr(a: &Tensor, slabs: usize, wants_q: bool) -> Result<(Option<Tensor>, Tensor)> {
    let &[batches, rows, columns] = a.shape() else { unreachable!("there is one batch axis") };
    let slab_rows = rows.div_ceil(slabs);
    let padded_shape = [batches, slabs * slab_rows, columns];
    // Rows of zeros fill the last slab. No reflector mixes them in.
    let zeros = Tensor::zeros_unchecked(&[batches, slabs * slab_rows - rows, columns], a.dtype(), a.device());
    let padded = cat(&[a, &zeros], 1, &padded_shape, a.dtype())?;
    let (slab_qs, slab_rs) = batched_qr(&padded.reshape_unchecked(&[batches * slabs, slab_rows, columns]), wants_q)?;
    drop(padded);
    let (stack_q, r) = batched_qr(&slab_rs.reshape_unchecked(&[batches, slabs * columns, columns]), wants_q)?;
    let Some((slab_qs, stack_q)) = slab_qs.zip(stack_q) else { return Ok((None, r)) };
    let q = slab_qs.matmul_unchecked(&stack_q.reshape_unchecked(&[batches * slabs, columns, columns]))?;
    Ok((Some(q.reshape_unchecked(&padded_shape).narrow_unchecked(1, 0, rows)), r))
}

/// Turns a panel into its R, and writes its reflectors to the columns of `v`.
fn factor_panel(a: &WorkMatrix, v: &WorkMatrix) -> Result<()> {
    let leaf = a.leaf_width(LEAF, |_| a.rows());
    if a.columns() <= leaf {
        return run_stage(Stage::Reflect, &[a, v]);
    }
    let split = split_point(a.columns(), leaf);
    factor_panel(&a.block(.., ..split), &v.block(.., ..split))?;
    apply_reflectors(&v.block(.., ..split), &a.block(.., split..), true)?;
    factor_panel(&a.block(split.., split..), &v.block(split.., split..))
}

/// Multiplies `c` by the product of the reflectors in the columns of `v`, or by that product's transpose.
///
/// In compact WY form the product is `I - V T V'`. T is never formed: its inverse is the unit upper triangle of `V' V`.
fn apply_reflectors(v: &WorkMatrix, c: &WorkMatrix, is_transposed: bool) -> Result<()> {
    if c.0.numel() == 0 {
        return Ok(());
    }
    let w = v.t().matmul(c)?;
    let triangle = if is_transposed { Triangle::UNIT_LOWER } else { Triangle::UNIT_UPPER };
    substitute(&v.t().matmul(v)?, triangle, &w)?;
    c.sub_matmul(v, &w)
}

/// The first columns of the product of reflectors that start `offset` rows below the diagonal: LAPACK's `orgqr`.
pub(super) fn form_q(reflectors: &WorkMatrix, offset: usize) -> Result<WorkMatrix> {
    let q = reflectors.new_eye(reflectors.rows(), reflectors.columns())?;
    for (top, v) in blocks_from_the_last(reflectors, offset) {
        apply_reflectors(&v, &q.block(top.., top..), false)?;
    }
    Ok(q)
}

/// What [`form_q`] gives, times the square matrix `c`, without forming it: LAPACK's `ormqr`.
pub(super) fn multiply_by_q(reflectors: &WorkMatrix, offset: usize, c: &WorkMatrix) -> Result<WorkMatrix> {
    let product = reflectors.new_uninitialized(reflectors.rows(), c.columns())?;
    product.block(..c.rows(), ..).assign(&c.0)?;
    product.block(c.rows().., ..).clear()?;
    for (top, v) in blocks_from_the_last(reflectors, offset) {
        apply_reflectors(&v, &product.block(top.., ..), false)?;
    }
    Ok(product)
}

/// The blocks of reflectors that are applied together, each with the row at which it starts.
fn blocks_from_the_last(reflectors: &WorkMatrix, offset: usize) -> impl Iterator<Item = (usize, WorkMatrix)> {
    let count = reflectors.columns().saturating_sub(offset);
    (0..count).step_by(BLOCK).rev().map(move |start| {
        let top = start + offset;
        (top, reflectors.block(top.., start..count.min(start + BLOCK)))
    })
}
