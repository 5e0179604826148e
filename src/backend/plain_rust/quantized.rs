//! Decodes quantised weights, and multiplies a few rows by them. `src/quantization/packing.rs` explains their form.

use std::array::from_fn;

use bytemuck::{cast, cast_slice};
use half::{bf16, f16};
use multiversion::multiversion;

use super::halves::Half;
use super::memory::{read, scratch, write};
use super::tasks::for_each_chunk;
use crate::plan::gemm::{Gemm, Product};
use crate::plan::{Expand, Rows};
use crate::quantization::{Format, PANEL, Packing, Planes, SLICE, Scales};
use crate::{DType, Result};

/// Weights that are worth a task.
const TASK: usize = 1 << 16;
/// Up to this many rows of input, `multiply` is quicker than packing the weights for ndarray.
pub(super) const FEW_ROWS: usize = 16;

pub(super) struct Decoder<'a> {
    words: &'a [u32],
    packing: Packing,
    planes: Planes,
}

impl<'a> Decoder<'a> {
    pub fn new(format: Format, [rows, columns]: [usize; 2], words: &'a [u32]) -> Decoder<'a> {
        Decoder { words, packing: format.packing(), planes: format.packing().planes(rows, columns) }
    }

    /// Decodes one slice of `N` neighbouring rows of a panel. Lanes past the last row hold anything.
    #[inline(always)]
    fn decode<const N: usize>(&self, row: usize, slice: usize, weights: &mut [[f32; N]; SLICE]) {
        let Decoder { words, packing, .. } = self;
        let ([first_word, first_float, first_byte], step) = self.planes.line(row);
        // These three read an item of each row from the plane of codes, of integers, and of floats.
        let word = |item: usize| lanes::<_, N>(words, first_word + (slice * packing.bits + item) * step);
        let byte = |item: usize| lanes::<u8, N>(cast_slice(words), first_byte + item * step);
        let float = |item: usize| {
            let start = first_float + item * step;
            match packing.float {
                DType::F16 => each(lanes::<f16, N>(cast_slice(words), start), Half::widen),
                DType::BF16 => each(lanes::<bf16, N>(cast_slice(words), start), Half::widen),
                _ => lanes::<f32, N>(cast_slice(words), start),
            }
        };
        let bits = packing.bits as u32;
        for (span, weights) in weights.chunks_exact_mut(packing.span).enumerate() {
            let place = slice * SLICE / packing.span + span;
            let block = place * packing.span / packing.block;
            let scale = float(block * packing.floats_per_block());
            // With no offset it adds -0, which changes nothing, not even the sign of a zero.
            let offset = if packing.has_offset { float(2 * block + 1) } else { [-0.0; N] };
            let zero = match packing.scales {
                Scales::ZeroPoints => each(byte(block), i32::from),
                _ => [packing.zero() as i32; N],
            };
            let integers = match packing.scales {
                Scales::None | Scales::ZeroPoints => [[1.0; N]; 2],
                Scales::Signed => [each(byte(place), |byte| (byte as i8).into()), [1.0; N]],
                Scales::Pairs => [each(byte(2 * place), f32::from), each(byte(2 * place + 1), f32::from)],
                Scales::Nibbles => {
                    [each(byte(place), |byte| (byte & 15).into()), each(byte(place), |byte| (byte >> 4).into())]
                }
            };
            let scale: [f32; N] = from_fn(|lane| scale[lane] * integers[0][lane]);
            let offset: [f32; N] = from_fn(|lane| offset[lane] * integers[1][lane]);
            // Four codes at a time, since those fit a word. They may straddle two words of the stream.
            for (four, weights) in (span * packing.span / 4..).zip(weights.as_chunks_mut::<4>().0) {
                let start = 4 * four * packing.bits;
                let end = 4 * (four + 1) * packing.bits - 1;
                let low = word(start / 32);
                let high = word(end / 32);
                let shift = start as u32 % 32;
                let mut codes: [u32; N] = from_fn(|lane| (low[lane] >> shift) | (high[lane] << 1 << (31 - shift)));
                for weights in weights {
                    let levels = match packing.levels {
                        Some(levels) => each(codes, |code| level_in(levels, code)),
                        None => from_fn(|lane| (codes[lane] & ((1 << bits) - 1)) as i32 - zero[lane]),
                    };
                    *weights = from_fn(|lane| scale[lane] * levels[lane] as f32 + offset[lane]);
                    codes = each(codes, |codes| codes >> bits);
                }
            }
        }
    }
}

/// An array's `map`, inlined. The compiler would leave the standard one as a call.
#[inline(always)]
fn each<T: Copy, R, const N: usize>(lanes: [T; N], function: impl Fn(T) -> R) -> [R; N] {
    from_fn(|lane| function(lanes[lane]))
}

/// The level of the code in the low four bits. Choices and shifts vectorise, where an index would not.
#[inline(always)]
fn level_in(levels: &[i8; 16], code: u32) -> i32 {
    let [a, b, c, d] = cast::<_, [i32; 4]>(*levels).map(i32::from_le);
    let (low, high) = if code & 4 == 0 { (a, c) } else { (b, d) };
    (if code & 8 == 0 { low } else { high }) << ((!code & 3) << 3) >> 24
}

#[inline(always)]
fn lanes<T: Copy, const N: usize>(plane: &[T], start: usize) -> [T; N] {
    *plane[start..].first_chunk().expect("a narrow panel has room behind it")
}

pub(super) fn expand(&Expand { ref part, ref rows, count, ref slices, output }: &Expand<'_>) {
    let packed = read(part.buffer);
    let width = slices.len() * SLICE;
    let decoder = Decoder::new(part.format, [part.rows, part.columns], packed.elements());
    let each = TASK.div_ceil(width);
    let (from, indices) = match rows {
        Rows::From(from) => (*from, None),
        Rows::Picked(indices) => (0, Some((read(indices.buffer), indices.dtype.size()))),
    };
    let row_at = |place: usize| match &indices {
        None => from + place,
        Some((indices, 1)) => indices.elements::<u8>()[place].into(),
        Some((indices, 2)) => indices.elements::<u16>()[place].into(),
        Some((indices, 4)) => indices.elements::<u32>()[place] as usize,
        Some((indices, _)) => indices.elements::<u64>()[place] as usize,
    };
    for_each_chunk(&mut write(output).elements::<[f32; 1]>()[..count * width], each * width, |task, lines| {
        for (place, line) in (task * each..).zip(lines.chunks_exact_mut(width)) {
            let Some(row) = row_at(place).checked_sub(part.first).filter(|&row| row < part.rows) else { continue };
            slices.clone().zip(line.as_chunks_mut().0).for_each(|(slice, to)| decoder.decode(row, slice, to));
        }
    });
}

/// Writes the transpose of the weights from `corner` on, which counts in floats and starts a panel and a slice. `to`
/// has whole slices of lines, each of `width` floats.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn expand_transposed(decoder: &Decoder<'_>, corner: usize, width: usize, to: &mut [f32]) {
    let columns = decoder.planes.items[0] / decoder.packing.bits * SLICE;
    let mut weights = [[0.0; PANEL]; SLICE];
    for (slice, lines) in (corner % columns / SLICE..).zip(to.chunks_exact_mut(SLICE * width)) {
        for first in (0..width).step_by(PANEL) {
            let count = PANEL.min(width - first);
            decoder.decode(corner / columns + first, slice, &mut weights);
            for (line, weights) in lines.chunks_exact_mut(width).zip(&weights) {
                line[first..first + count].copy_from_slice(&weights[..count]);
            }
        }
    }
}

/// Stores a product of a few rows. An epilogue is left to the caller.
pub(super) fn multiply(gemm: &Gemm<'_>, format: Format) -> Result<()> {
    let Product { m, n, k, .. } = gemm.product.clone();
    let packed = read(gemm.b);
    let input = read(gemm.a);
    let decoder = Decoder::new(format, [n, k], packed.elements());
    let mut converted = scratch::<f32>(if gemm.product.has_integer_a { m * k } else { 0 })?;
    converted.iter_mut().zip(input.elements::<i16>()).for_each(|(float, &integer)| *float = integer.into());
    let input = if gemm.product.has_integer_a { &converted } else { &input.elements()[..m * k] };
    let each = TASK.div_ceil(PANEL * k);
    let mut sums = scratch::<[f32; PANEL]>(n.div_ceil(PANEL) * m)?;
    for_each_chunk(&mut sums, each * m, |task, sums| {
        for (panel, sums) in (task * each..).zip(sums.chunks_exact_mut(m)) {
            multiply_panel(&decoder, panel, input.as_chunks().0, sums);
        }
    });
    for (row, line) in write(gemm.out).elements::<f32>().chunks_exact_mut(n).take(m).enumerate() {
        for (panel, to) in line.chunks_mut(PANEL).enumerate() {
            to.copy_from_slice(&sums[panel * m + row][..to.len()]);
        }
    }
    Ok(())
}

/// Adds to `sums`, which has an entry for each row of the input.
#[multiversion(targets("x86_64+avx2"))]
fn multiply_panel(decoder: &Decoder<'_>, panel: usize, input: &[[f32; SLICE]], sums: &mut [[f32; PANEL]]) {
    let slices = input.len() / sums.len();
    let mut weights = [[0.0; PANEL]; SLICE];
    for slice in 0..slices {
        decoder.decode(panel * PANEL, slice, &mut weights);
        for (row, sums) in sums.iter_mut().enumerate() {
            let mut parts = [0.0; PANEL];
            for (weights, value) in weights.iter().zip(&input[row * slices + slice]) {
                parts = from_fn(|lane| parts[lane] + weights[lane] * value);
            }
            *sums = from_fn(|lane| sums[lane] + parts[lane]);
        }
    }
}
