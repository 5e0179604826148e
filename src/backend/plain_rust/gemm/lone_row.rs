//! One row times quantised weights, as in decoding a token. Each weight costs a mask, a conversion and an FMA.
//!
//! A code is masked where it lies in its word. That leaves it too large by a power of two, which the input is divided
//! by beforehand. The zero point and the offset are applied once for a span, to the sum of its inputs.

use std::ops::Range;

use multiversion::multiversion;
use multiversion::target::target_cfg_f;

use crate::Result;
use crate::backend::plain_rust::memory::scratch;
use crate::backend::plain_rust::quantized::{Decoder, Factors};
use crate::quantization::{PANEL, Packing, SLICE};

/// The weights of the shortest span.
const HALF: usize = SLICE / 2;
/// How many words of a row the prefetch runs ahead: a page. The CPU's own stops at the end of each.
const AHEAD: usize = 64;
/// A smaller input would underflow when it is divided. A larger one could overflow before the zero point is subtracted.
const ORDINARY: Range<f32> = 1e-28..1e28;

/// The inputs of half a slice, each divided for its code, and then their undivided sum.
type HalfSlice = [f32; HALF + 1];
type Kernel = fn(&Decoder<'_>, usize, &[[HalfSlice; 2]]) -> [f32; PANEL];

pub(super) struct LoneRow {
    slices: Vec<[HalfSlice; 2]>,
    kernel: Kernel,
}

impl LoneRow {
    /// `None` unless the format is one of GGUF's with even levels, and every input is zero or ordinary.
    pub fn new(packing: &Packing, input: &[[f32; SLICE]]) -> Result<Option<LoneRow>> {
        let kernel = match (packing.bits, packing.has_offset) {
            _ if packing.levels.is_some() || packing.block < SLICE => return Ok(None),
            (2, true) => multiply::<2, true>,
            (3, false) => multiply::<3, false>,
            (4, false) => multiply::<4, false>,
            (4, true) => multiply::<4, true>,
            (5, false) => multiply::<5, false>,
            (5, true) => multiply::<5, true>,
            (6, false) => multiply::<6, false>,
            (8, false) => multiply::<8, false>,
            _ => return Ok(None),
        };
        let is_ordinary = |value: &f32| (*value == 0.0) | ORDINARY.contains(&value.abs());
        if !input.iter().all(|slice| slice.iter().fold(true, |all, value| all & is_ordinary(value))) {
            return Ok(None);
        }
        let factors: [f32; SLICE] = std::array::from_fn(|k| 1.0 / (1u32 << kept_shift(k, packing.bits)) as f32);
        let mut slices = scratch::<[HalfSlice; 2]>(input.len())?;
        let halves = slices.as_flattened_mut().iter_mut().zip(input.as_flattened().as_chunks::<HALF>().0);
        for ((half, values), factors) in halves.zip(factors.as_chunks::<HALF>().0.iter().cycle()) {
            half.iter_mut().zip(values).zip(factors).for_each(|((to, value), factor)| *to = value * factor);
            half[HALF] = values.iter().sum();
        }
        Ok(Some(LoneRow { slices, kernel }))
    }

    /// Its products with the rows of one panel.
    pub fn times(&self, decoder: &Decoder<'_>, panel: usize) -> [f32; PANEL] {
        (self.kernel)(decoder, panel, &self.slices)
    }
}

/// How far up in its word code `k` of a slice is left. One that reaches the sign bit or the next word is shifted down.
const fn kept_shift(k: usize, bits: usize) -> usize {
    let shift = k * bits % 32;
    if shift + bits < 32 { shift } else { 0 }
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn multiply<const BITS: usize, const HAS_OFFSET: bool>(
    decoder: &Decoder<'_>,
    panel: usize,
    input: &[[HalfSlice; 2]],
) -> [f32; PANEL] {
    const HAS_FMA: bool = target_cfg_f!(any(target_feature = "fma", target_arch = "aarch64"));
    let &Packing { block, span, .. } = decoder.packing();
    let lanes = decoder.lanes::<PANEL>(panel * PANEL);
    let mut total = [0.0; PANEL];
    for (number, slices) in input.chunks(block / SLICE).enumerate() {
        let of_block = lanes.block_factors(number);
        for (slice, [first, second]) in (number * (block / SLICE)..).zip(slices) {
            let mut words = [[0; PANEL]; BITS];
            for (item, word) in (slice * BITS..).zip(&mut words) {
                lanes.prefetch_word(item + AHEAD);
                *word = lanes.word(item);
            }
            let mut factors = lanes.span_factors(&of_block, if span == HALF { 2 * slice } else { slice });
            add_half::<BITS, HAS_OFFSET, HAS_FMA, 0>(&mut total, &words, &factors, first);
            if span == HALF {
                factors = lanes.span_factors(&of_block, 2 * slice + 1);
            }
            add_half::<BITS, HAS_OFFSET, HAS_FMA, HALF>(&mut total, &words, &factors, second);
        }
    }
    total
}

/// Adds the products of half a slice, from weight `FIRST` on.
#[inline(always)]
fn add_half<const BITS: usize, const HAS_OFFSET: bool, const HAS_FMA: bool, const FIRST: usize>(
    total: &mut [f32; PANEL],
    words: &[[u32; PANEL]; BITS],
    Factors { scale, offset, zero }: &Factors<PANEL>,
    values: &HalfSlice,
) {
    // Two sums, so that an addition need not wait for the one before it.
    let mut parts = [[0.0; PANEL]; 2];
    // The compiler would not unroll a loop over the weights.
    macro_rules! add_weights {
        ($($place:literal)*) => {$(
            let k = FIRST + $place;
            let word = k * BITS / 32;
            let shift = k * BITS % 32;
            let kept = kept_shift(k, BITS);
            for lane in 0..PANEL {
                let high = if shift + BITS > 32 { words[(word + 1) % BITS][lane] << 1 << (31 - shift) } else { 0 };
                let code = (words[word][lane] >> (shift - kept) | high) & (((1 << BITS) - 1) << kept);
                parts[k % 2][lane] = mul_add::<HAS_FMA>(code as i32 as f32, values[$place], parts[k % 2][lane]);
            }
        )*};
    }
    add_weights!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
    let input_sum = values[HALF];
    for lane in 0..PANEL {
        let mut sum = parts[0][lane] + parts[1][lane];
        if HAS_OFFSET {
            total[lane] = mul_add::<HAS_FMA>(offset[lane], input_sum, total[lane]);
        } else {
            sum = mul_add::<HAS_FMA>(-(zero[lane] as f32), input_sum, sum);
        }
        total[lane] = mul_add::<HAS_FMA>(sum, scale[lane], total[lane]);
    }
}

/// Without the instruction, a fused one would be a slow call.
#[inline(always)]
fn mul_add<const HAS_FMA: bool>(x: f32, y: f32, z: f32) -> f32 {
    if HAS_FMA { x.mul_add(y, z) } else { x * y + z }
}
