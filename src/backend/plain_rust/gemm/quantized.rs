//! A few rows times quantised weights, which are decoded as they are read, a panel at a time.

use std::array::from_fn;

use bytemuck::cast_slice;
use multiversion::multiversion;

use super::lone_row::LoneRow;
use crate::Result;
use crate::backend::plain_rust::memory::scratch;
use crate::backend::plain_rust::quantized::{Decoder, TASK};
use crate::backend::plain_rust::tasks::for_each_brief;
use crate::plan::gemm::{A, Product};
use crate::quantization::{Format, PANEL, SLICE};

/// Up to this many rows of input, this is quicker than packing the weights for ndarray.
pub(super) const FEW_ROWS: usize = 16;

pub(super) fn multiply(product: &Product, format: Format, a: &[u64], packed: &[u32], out: &mut [f32]) -> Result<()> {
    let &Product { m, n, k, has_integer_a, .. } = product;
    let decoder = Decoder::new(format, [n, k], packed);
    let start = product.matrices[A].offset as usize;
    let mut converted = scratch::<f32>(if has_integer_a { m * k } else { 0 })?;
    converted.iter_mut().zip(&cast_slice::<_, i16>(a)[start..]).for_each(|(float, &integer)| *float = integer.into());
    let input = if has_integer_a { &converted } else { &cast_slice(a)[start..][..m * k] };

    let each = TASK.div_ceil(PANEL * k);
    let mut sums = scratch::<[f32; PANEL]>(n.div_ceil(PANEL) * m)?;
    let input = input.as_chunks().0;
    let lone_row = if m == 1 { LoneRow::new(decoder.packing(), input)? } else { None };
    for_each_brief(sums.chunks_mut(each * m).enumerate(), |(task, sums)| {
        for (panel, sums) in (task * each..).zip(sums.chunks_exact_mut(m)) {
            match &lone_row {
                Some(row) => sums[0] = row.times(&decoder, panel),
                None => any_rows(&decoder, panel, input, sums),
            }
        }
    });
    for (row, line) in out.chunks_exact_mut(n).enumerate() {
        for (panel, to) in line.chunks_mut(PANEL).enumerate() {
            to.copy_from_slice(&sums[panel * m + row][..to.len()]);
        }
    }
    Ok(())
}

/// Adds the products of one panel to `sums`, which has an entry for each row. It decodes each slice once.
#[multiversion(targets("x86_64+avx2"))]
fn any_rows(decoder: &Decoder<'_>, panel: usize, input: &[[f32; SLICE]], sums: &mut [[f32; PANEL]]) {
    let lanes = decoder.lanes(panel * PANEL);
    let slices = input.len() / sums.len();
    let mut weights = [[0.0; PANEL]; SLICE];
    for slice in 0..slices {
        lanes.decode(slice, &mut weights);
        for (row, sums) in sums.iter_mut().enumerate() {
            let mut parts = [0.0; PANEL];
            for (weights, value) in weights.iter().zip(&input[row * slices + slice]) {
                parts = from_fn(|lane| parts[lane] + weights[lane] * value);
            }
            *sums = from_fn(|lane| sums[lane] + parts[lane]);
        }
    }
}
