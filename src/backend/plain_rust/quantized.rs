//! Decodes quantised weights. `src/quantization/packing.rs` explains their form.

use std::array::from_fn;

use bytemuck::{cast, cast_slice};
use half::{bf16, f16};
use multiversion::multiversion;

use super::halves::Half;
use super::memory::{prefetch, read, write};
use super::tasks::for_each_chunk;
use crate::DType;
use crate::plan::{Expand, Rows};
use crate::quantization::{Format, PANEL, Packing, Planes, SLICE, Scales};

/// Weights that are worth a task.
pub(super) const TASK: usize = 1 << 16;

pub(super) struct Decoder<'a> {
    words: &'a [u32],
    packing: Packing,
    planes: Planes,
}

impl<'a> Decoder<'a> {
    pub fn new(format: Format, [rows, columns]: [usize; 2], words: &'a [u32]) -> Decoder<'a> {
        Decoder { words, packing: format.packing(), planes: format.packing().planes(rows, columns) }
    }

    pub fn packing(&self) -> &Packing {
        &self.packing
    }

    /// The neighbouring rows of a panel from `row` on.
    #[inline(always)]
    pub fn lanes<const N: usize>(&self, row: usize) -> Lanes<'_, N> {
        let (starts, step) = self.planes.line(row);
        Lanes { words: self.words, packing: &self.packing, starts, step }
    }
}

/// `N` neighbouring rows of a panel, one in each lane. Lanes past the last row hold anything.
pub(super) struct Lanes<'a, const N: usize> {
    words: &'a [u32],
    packing: &'a Packing,
    /// The first item of the first row, in each plane.
    starts: [usize; 3],
    step: usize,
}

/// What turns a span's codes into weights: `scale * (code - zero) + offset`, unless a table gives the levels.
#[derive(Clone, Copy)]
pub(super) struct Factors<const N: usize> {
    pub scale: [f32; N],
    pub offset: [f32; N],
    pub zero: [i32; N],
}

impl<const N: usize> Lanes<'_, N> {
    #[inline(always)]
    pub fn word(&self, item: usize) -> [u32; N] {
        lanes(self.words, self.starts[0] + item * self.step)
    }

    /// Asks for an item of the codes, or for whatever would follow the row's last.
    #[inline(always)]
    pub fn prefetch_word(&self, item: usize) {
        prefetch(self.words.as_ptr().wrapping_add(self.starts[0] + item * self.step));
    }

    #[inline(always)]
    fn float(&self, item: usize) -> [f32; N] {
        let start = self.starts[1] + item * self.step;
        match self.packing.float {
            DType::F16 => each(lanes::<f16, N>(cast_slice(self.words), start), Half::widen),
            DType::BF16 => each(lanes::<bf16, N>(cast_slice(self.words), start), Half::widen),
            _ => lanes(cast_slice(self.words), start),
        }
    }

    #[inline(always)]
    fn byte(&self, item: usize) -> [u8; N] {
        lanes(cast_slice(self.words), self.starts[2] + item * self.step)
    }

    /// The factors that a block's spans share.
    #[inline(always)]
    pub fn block_factors(&self, block: usize) -> Factors<N> {
        let packing = self.packing;
        Factors {
            scale: self.float(block * packing.floats_per_block()),
            // With no offset it adds -0, which changes nothing, not even the sign of a zero.
            offset: if packing.has_offset { self.float(2 * block + 1) } else { [-0.0; N] },
            zero: match packing.scales {
                Scales::ZeroPoints => each(self.byte(block), i32::from),
                _ => [packing.zero() as i32; N],
            },
        }
    }

    /// Those of a span, from those of its block. Spans count from the start of the row.
    #[inline(always)]
    pub fn span_factors(&self, block: &Factors<N>, span: usize) -> Factors<N> {
        let [for_scale, for_offset] = match self.packing.scales {
            Scales::None | Scales::ZeroPoints => return *block,
            Scales::Signed => [each(self.byte(span), |byte| (byte as i8).into()), [1.0; N]],
            Scales::Pairs => [each(self.byte(2 * span), f32::from), each(self.byte(2 * span + 1), f32::from)],
            Scales::Nibbles => {
                let byte = self.byte(span);
                [each(byte, |byte| (byte & 15).into()), each(byte, |byte| (byte >> 4).into())]
            }
        };
        Factors {
            scale: from_fn(|lane| block.scale[lane] * for_scale[lane]),
            offset: from_fn(|lane| block.offset[lane] * for_offset[lane]),
            zero: block.zero,
        }
    }

    /// Decodes one slice.
    #[inline(always)]
    pub fn decode(&self, slice: usize, weights: &mut [[f32; N]; SLICE]) {
        let packing = self.packing;
        let bits = packing.bits as u32;
        for (span, weights) in weights.chunks_exact_mut(packing.span).enumerate() {
            let place = slice * SLICE / packing.span + span;
            let block = self.block_factors(place * packing.span / packing.block);
            let Factors { scale, offset, zero } = self.span_factors(&block, place);
            // Four codes at a time, since those fit a word. They may straddle two words of the stream.
            for (four, weights) in (span * packing.span / 4..).zip(weights.as_chunks_mut::<4>().0) {
                let start = 4 * four * packing.bits;
                let end = 4 * (four + 1) * packing.bits - 1;
                let low = self.word(slice * packing.bits + start / 32);
                let high = self.word(slice * packing.bits + end / 32);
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
fn each<T: Copy, R: Copy + Default, const N: usize>(lanes: [T; N], function: impl Fn(T) -> R) -> [R; N] {
    let mut results = [R::default(); N];
    for lane in 0..N {
        results[lane] = function(lanes[lane]);
    }
    results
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
            slices.clone().zip(line.as_chunks_mut().0).for_each(|(slice, to)| decoder.lanes(row).decode(slice, to));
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
            decoder.lanes(corner / columns + first).decode(slice, &mut weights);
            for (line, weights) in lines.chunks_exact_mut(width).zip(&weights) {
                line[first..first + count].copy_from_slice(&weights[..count]);
            }
        }
    }
}
