//! The depthwise convolution and the gradient of its weights. Each column of the product is a channel.

use multiversion::multiversion;

use super::super::memory::{read, scratch, write};
use super::super::tasks::try_for_each_chunk;
use super::WORK_PER_THREAD;
use super::accumulator::Sum;
use super::operand::Operand;
use crate::Result;
use crate::plan::Spot;
use crate::plan::gemm::{A, ADDEND, B, Gemm, Matrix, Product};

/// Positions of k whose weights are converted at a time. Their sum is formed apart, which keeps a long one accurate.
const DEPTH: usize = 128;

pub(super) fn run<S: Sum>(gemm: &Gemm<'_>) -> Result<()> {
    let &Product { n, k, matrices, ref windowed, .. } = &gemm.product;
    let dtype = gemm.dtype;
    let windowed = windowed.as_ref().expect("a depthwise product has a window");
    let window = &windowed.window;
    let spot =
        |number: usize, is_position: bool| if is_position { window.position(number) } else { window.tap(number) };
    let a = read(gemm.a);
    let b = read(gemm.b);
    let addend = gemm.addend.map(read);
    let mut out = write(gemm.out);
    let operand = |words, matrix, rows| Operand { words, dtype, matrix, rows, columns: n, window: None, blocks: None };
    let row_bytes = n * dtype.size();
    let rows_per_task = WORK_PER_THREAD.div_ceil(n * k);
    let a = a.elements();
    let b = b.elements();
    let addend = addend.as_ref().map(|addend| addend.elements());
    let out = &mut out.elements::<u8>()[..gemm.product.results() * dtype.size()];
    try_for_each_chunk(out, rows_per_task * row_bytes, |task, out| {
        let mut totals = scratch::<S>(out.len() / dtype.size())?;
        let mut sums = scratch::<S>(n)?;
        let mut weights = scratch::<S>(k.min(DEPTH) * n)?;
        let mut copy = scratch::<S>(n)?;
        for first in (0..k).step_by(DEPTH) {
            let spots: Vec<Spot> = (first..k.min(first + DEPTH)).map(|k| spot(k, windowed.sums_positions)).collect();
            operand(b, matrices[B], k).take_rows(first, DEPTH).copy_rows(&mut weights);
            for (row, totals) in (task * rows_per_task..).zip(totals.chunks_exact_mut(n)) {
                let row_spot = spot(row, !windowed.sums_positions);
                sums.fill(S::zero());
                for (spot, weights) in spots.iter().zip(weights.chunks_exact(n)) {
                    let Some(pixel) = window.find(&row_spot, spot) else { continue };
                    let pixel = operand(a, Matrix { offset: matrices[A].offset + pixel, row: 0, column: 1 }, 1);
                    add_products(&mut sums, pixel.line(0, &mut copy), weights);
                }
                totals.iter_mut().zip(&sums).for_each(|(total, &sum)| *total = *total + sum);
            }
        }
        if let Some(addend) = addend {
            let bias: &[S] = operand(addend, matrices[ADDEND], 1).line(0, &mut copy);
            totals.iter_mut().zip(bias.iter().cycle()).for_each(|(total, &bias)| *total = *total + bias);
        }
        S::narrow(&totals, dtype, out);
        Ok(())
    })
}

#[multiversion(targets("x86_64+avx2"))]
fn add_products<S: Sum>(sums: &mut [S], left: &[S], right: &[S]) {
    for (sum, (&left, &right)) in sums.iter_mut().zip(left.iter().zip(right)) {
        *sum = *sum + left * right;
    }
}
