//! A few rows times quantised weights, which are decoded as they are read, a panel at a time.

use std::array::from_fn;

use bytemuck::cast_slice;
use multiversion::multiversion;
use multiversion::target::target_cfg_f;

use crate::Result;
use crate::backend::plain_rust::memory::scratch;
use crate::backend::plain_rust::quantized::{Decoder, Factors, TASK};
use crate::backend::plain_rust::tasks::for_each_chunk;
use crate::plan::gemm::{A, Product};
use crate::quantization::{Format, PANEL, Packing, SLICE};

/// Up to this many rows of input, this is quicker than packing the weights for ndarray.
pub(super) const FEW_ROWS: usize = 16;
/// The weights of the shortest span.
const HALF: usize = SLICE / 2;

type Slices = [[f32; SLICE]];
/// Leaves the products of one panel in `sums`, which starts as zeros and has an entry for each row of the input.
type Kernel = fn(&Decoder<'_>, usize, &Slices, &mut [[f32; PANEL]]);

pub(super) fn multiply(product: &Product, format: Format, a: &[u64], packed: &[u32], out: &mut [f32]) -> Result<()> {
    let &Product { m, n, k, has_integer_a, .. } = product;
    let decoder = Decoder::new(format, [n, k], packed);
    let start = product.matrices[A].offset as usize;
    let mut converted = scratch::<f32>(if has_integer_a { m * k } else { 0 })?;
    converted.iter_mut().zip(&cast_slice::<_, i16>(a)[start..]).for_each(|(float, &integer)| *float = integer.into());
    let input = if has_integer_a { &converted } else { &cast_slice(a)[start..][..m * k] };

    let kernel = kernel_for(decoder.packing(), m);
    let each = TASK.div_ceil(PANEL * k);
    let mut sums = scratch::<[f32; PANEL]>(n.div_ceil(PANEL) * m)?;
    for_each_chunk(&mut sums, each * m, |task, sums| {
        for (panel, sums) in (task * each..).zip(sums.chunks_exact_mut(m)) {
            kernel(&decoder, panel, input.as_chunks().0, sums);
        }
    });
    for (row, line) in out.chunks_exact_mut(n).enumerate() {
        for (panel, to) in line.chunks_mut(PANEL).enumerate() {
            to.copy_from_slice(&sums[panel * m + row][..to.len()]);
        }
    }
    Ok(())
}

/// Decoding takes most of a lone row's time, so the formats of GGUF with even levels each have a kernel for that.
fn kernel_for(packing: &Packing, rows: usize) -> Kernel {
    if rows > 1 || packing.levels.is_some() {
        return any_rows;
    }
    match (packing.bits, packing.has_offset) {
        (2, true) => one_row::<2, true>,
        (3, false) => one_row::<3, false>,
        (4, false) => one_row::<4, false>,
        (4, true) => one_row::<4, true>,
        (5, false) => one_row::<5, false>,
        (5, true) => one_row::<5, true>,
        (6, false) => one_row::<6, false>,
        (8, false) => one_row::<8, false>,
        _ => any_rows,
    }
}

/// Decodes each slice once, for all the rows.
#[multiversion(targets("x86_64+avx2"))]
fn any_rows(decoder: &Decoder<'_>, panel: usize, input: &Slices, sums: &mut [[f32; PANEL]]) {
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

/// Decodes in registers, with every shift a constant.
#[multiversion(targets("x86_64+avx2+fma"))]
fn one_row<const BITS: usize, const HAS_OFFSET: bool>(
    decoder: &Decoder<'_>,
    panel: usize,
    input: &Slices,
    sums: &mut [[f32; PANEL]],
) {
    const HAS_FMA: bool = target_cfg_f!(any(target_feature = "fma", target_arch = "aarch64"));
    let packing = decoder.packing();
    let lanes = decoder.lanes::<PANEL>(panel * PANEL);
    let mut total = [0.0; PANEL];
    let mut block = lanes.block_factors(0);
    let mut factors = block;
    let mut block_number = 0;
    let mut advance = |factors: &mut Factors<PANEL>, first: usize| {
        if first == (block_number + 1) * packing.block {
            block_number += 1;
            block = lanes.block_factors(block_number);
        }
        *factors = lanes.span_factors(&block, if packing.span == HALF { first / HALF } else { first / SLICE });
    };
    for (slice, values) in input.iter().enumerate() {
        let words: [[u32; PANEL]; BITS] = from_fn(|word| lanes.word(slice * BITS + word));
        advance(&mut factors, slice * SLICE);
        add_half::<BITS, HAS_OFFSET, HAS_FMA, 0>(&mut total, &words, &factors, values);
        if packing.span == HALF {
            advance(&mut factors, slice * SLICE + HALF);
        }
        add_half::<BITS, HAS_OFFSET, HAS_FMA, HALF>(&mut total, &words, &factors, values);
    }
    sums[0] = total;
}

/// Adds the products of half a slice, from weight `FIRST` on. Without an offset, the scale is applied once to their sum.
#[inline(always)]
fn add_half<const BITS: usize, const HAS_OFFSET: bool, const HAS_FMA: bool, const FIRST: usize>(
    total: &mut [f32; PANEL],
    words: &[[u32; PANEL]; BITS],
    Factors { scale, offset, zero }: &Factors<PANEL>,
    values: &[f32; SLICE],
) {
    let mul_add = |x: f32, y: f32, z: f32| if HAS_FMA { x.mul_add(y, z) } else { x * y + z };
    // The compiler unrolls the inner loop, and vectorises this one.
    for lane in 0..PANEL {
        // Two sums, so that an addition need not wait for the one before it.
        let mut parts = [0.0; 2];
        for k in FIRST..FIRST + HALF {
            let word = k * BITS / 32;
            let shift = k * BITS % 32;
            let mut code = words[word][lane] >> shift;
            if shift + BITS > 32 {
                code |= words[word + 1][lane] << (32 - shift);
            }
            let code = (code & ((1 << BITS) - 1)) as i32;
            let factor =
                if HAS_OFFSET { mul_add(code as f32, scale[lane], offset[lane]) } else { (code - zero[lane]) as f32 };
            parts[k % 2] = mul_add(factor, values[k], parts[k % 2]);
        }
        let sum = parts[0] + parts[1];
        total[lane] = if HAS_OFFSET { total[lane] + sum } else { mul_add(sum, scale[lane], total[lane]) };
    }
}
