//! Householder's reflectors, and the QR factorisation that is made of them.

use super::triangular::substitute;
use super::work_matrix::{WorkMatrix, half, run, stacked, unstacked};
use crate::Result;
use crate::plan::Stage;
use crate::primitives::matmul::product;
use crate::primitives::{Tensor, cat};

/// The most columns that one kernel factors, and the most reflectors that are applied together.
const LEAF: usize = 16;
const BLOCK: usize = 64;
/// A matrix with several times this many rows is cut into slabs, which are factored side by side.
const SLAB: usize = 4096;

/// Multiplies `c` by the product of the reflectors in the columns of `v`, or by its transpose.
///
/// That product is `I - V T V'`, and the inverse of T is the unit upper triangle of `V' V`.
fn apply(v: &WorkMatrix, c: &WorkMatrix, is_transposed: bool) -> Result<()> {
    if c.0.numel() == 0 {
        return Ok(());
    }
    let weights = v.t().matmul(c)?;
    substitute(&v.t().matmul(v)?, &weights, !is_transposed, true)?;
    c.subtract_product(v, &weights)
}

/// The first columns of the product of reflectors, which start `offset` rows below the diagonal.
pub(super) fn multiply_out(reflectors: &WorkMatrix, offset: usize) -> Result<WorkMatrix> {
    let [rows, columns] = reflectors.sizes();
    let q = reflectors.identity(rows, columns)?;
    let count = columns.saturating_sub(offset);
    for start in (0..count).step_by(BLOCK).rev() {
        let top = start + offset;
        apply(&reflectors.block(top.., start..count.min(start + BLOCK)), &q.block(top.., top..), false)?;
    }
    Ok(q)
}

fn reflect_panel(a: &WorkMatrix, v: &WorkMatrix) -> Result<()> {
    let [_, columns] = a.sizes();
    if columns <= LEAF {
        return run(Stage::Reflect, &[a, v]);
    }
    let cut = half(columns, LEAF);
    reflect_panel(&a.block(.., ..cut), &v.block(.., ..cut))?;
    apply(&v.block(.., ..cut), &a.block(.., cut..), true)?;
    reflect_panel(&a.block(cut.., cut..), &v.block(cut.., cut..))
}

/// The reduced factors. Q is worked out only if it is wanted.
pub(crate) fn qr(a: &Tensor, wants_q: bool) -> Result<(Option<Tensor>, Tensor)> {
    let (q, r) = of_stack(&stacked(a), wants_q)?;
    Ok((q.map(|q| unstacked(&q, a)), unstacked(&r, a)))
}

fn of_stack(a: &Tensor, wants_q: bool) -> Result<(Option<Tensor>, Tensor)> {
    let &[batches, rows, columns] = a.shape() else { unreachable!("the matrices are stacked") };
    let slabs = rows / SLAB.max(8 * columns);
    let count = rows.min(columns);
    if slabs > 1 && a.numel() > 0 {
        return in_slabs(a, [batches, rows, columns], slabs, wants_q);
    }
    let sheet = WorkMatrix::of(a)?;
    let reflectors = sheet.zeros(rows, count)?;
    for start in (0..count).step_by(BLOCK) {
        let end = count.min(start + BLOCK);
        let v = reflectors.block(start.., start..end);
        reflect_panel(&sheet.block(start.., start..end), &v)?;
        apply(&v, &sheet.block(start.., end..), true)?;
    }
    let q = wants_q.then(|| multiply_out(&reflectors, 0)).transpose()?;
    let r = sheet.block(..count, ..).0;
    // A small R should not keep the whole sheet alive.
    Ok((q.map(|q| q.0), if rows > columns { r.copy() } else { r }))
}

/// Factors each slab, and then the stack of their triangles. Rows of zeros fill the last slab, and no reflector mixes them in.
fn in_slabs(a: &Tensor, sizes: [usize; 3], slabs: usize, wants_q: bool) -> Result<(Option<Tensor>, Tensor)> {
    let [batches, rows, columns] = sizes;
    let each = sizes[1].div_ceil(slabs);
    let filling = Tensor::zeros_unchecked(&[batches, slabs * each - rows, columns], a.dtype(), a.device());
    let filled = cat(&[a, &filling], 1, &[batches, slabs * each, columns], a.dtype())?;
    let (first, triangles) = of_stack(&filled.reshape_unchecked(&[batches * slabs, each, columns]), wants_q)?;
    drop(filled);
    let (second, r) = of_stack(&triangles.reshape_unchecked(&[batches, slabs * columns, columns]), wants_q)?;
    let Some((first, second)) = first.zip(second) else { return Ok((None, r)) };
    let q = product(&first, &second.reshape_unchecked(&[batches * slabs, columns, columns]), 1.into())?;
    Ok((Some(q.reshape_unchecked(&[batches, slabs * each, columns]).narrow_unchecked(1, 0, rows)), r))
}
