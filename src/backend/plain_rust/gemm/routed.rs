//! A grouped GEMM, as an ordinary product for each expert's rows.

use std::ops::Range;

use bytemuck::cast_slice;

use super::{Inputs, WORK_PER_THREAD, run_on};
use crate::Result;
use crate::backend::plain_rust::tasks::join;
use crate::plan::gemm::{A, B, Gemm, Product, Routes};

/// Neighbouring rows that take one expert.
struct Group {
    expert: usize,
    rows: Range<usize>,
}

pub(super) fn run(gemm: &Gemm<'_>, routes: Routes, inputs: Inputs<'_>, out: &mut [u8]) -> Result<()> {
    let table: &[i64] = cast_slice(inputs.addend.expect("the table is in the addend's place"));
    let entry = |index: usize| table[index] as usize;
    let groups = if routes.is_grouped {
        Vec::from_iter((0..routes.experts).map(|expert| Group { expert, rows: entry(expert)..entry(expert + 1) }))
    } else {
        Vec::from_iter((0..gemm.product.m).map(|row| Group { expert: entry(row), rows: row..row + 1 }))
    };
    multiply_groups(gemm, routes, Inputs { addend: None, ..inputs }, &groups, out)
}

/// `out` has the rows of these groups, of which there is at least one.
fn multiply_groups(
    gemm: &Gemm<'_>,
    routes: Routes,
    inputs: Inputs<'_>,
    groups: &[Group],
    out: &mut [u8],
) -> Result<()> {
    if let [group] = groups {
        return multiply_group(gemm, routes, inputs, group, out);
    }
    let row_bytes = gemm.product.n * gemm.dtype.size();
    let is_worth_threads = (out.len() / gemm.dtype.size()).saturating_mul(gemm.product.k) >= 2 * WORK_PER_THREAD;
    let (front, back) = groups.split_at(groups.len() / 2);
    let (front_out, back_out) = out.split_at_mut((back[0].rows.start - front[0].rows.start) * row_bytes);
    let mut first = || multiply_groups(gemm, routes, inputs, front, front_out);
    let mut second = || multiply_groups(gemm, routes, inputs, back, back_out);
    let (first, second) = if is_worth_threads { join(first, second) } else { (first(), second()) };
    first.and(second)
}

fn multiply_group(
    gemm: &Gemm<'_>,
    routes: Routes,
    mut inputs: Inputs<'_>,
    group: &Group,
    out: &mut [u8],
) -> Result<()> {
    let Some(expert) = group.expert.checked_sub(routes.first).filter(|&expert| expert < routes.held) else {
        return Ok(());
    };
    if group.rows.is_empty() {
        return Ok(());
    }
    let mut product = Product { m: group.rows.len(), routes: None, ..gemm.product.clone() };
    product.matrices[A].offset += group.rows.start as isize * product.matrices[A].row;
    let start = expert as isize * routes.stride;
    if product.blocks.is_some() {
        // Packed weights start their buffer. An expert's are an even number of u32.
        inputs.b = &inputs.b[start as usize / 2..];
    } else {
        product.matrices[B].offset += start;
    }
    run_on(&Gemm { product, addend: None, ..gemm.clone() }, inputs, out)
}
