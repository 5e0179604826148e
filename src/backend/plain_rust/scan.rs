//! Running sums, products and maxima, by reduce-then-scan: the tiles' totals, a scan of those, and then the tiles.
//!
//! Every float is scanned as f64 and every integer as u64, so only the conversions are compiled for each dtype.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use super::fused::TASK;
use super::lanes::{Convert, map};
use super::memory::{read, scratch, write};
use super::tasks::try_for_each_chunk;
use crate::plan::{Running, Scan};
use crate::{DType, Result, bf16, f16};

/// Rows go into a block's total, and blocks into a tile's, so that no chain of roundings is long.
const BLOCK: usize = 64;
/// The elements that are converted at a time.
const BATCH: usize = 1024;

/// The sum, the product or the maximum of a stretch of a line.
trait Total: Pod + Sync {
    type Value: Pod;
    const IDENTITY: Self;
    fn of(value: Self::Value) -> Self;
    fn combine(self, later: Self) -> Self;
    fn value(self) -> Self::Value;
}

macro_rules! totals {
    ($($name:ident($T:ty): $identity:expr, $combine:path;)*) => {$(
        #[derive(Clone, Copy, Pod, Zeroable)]
        #[repr(transparent)]
        struct $name($T);

        impl Total for $name {
            type Value = $T;
            const IDENTITY: $name = $name($identity);

            fn of(value: $T) -> $name {
                $name(value)
            }

            fn combine(self, later: $name) -> $name {
                $name($combine(self.0, later.0))
            }

            fn value(self) -> $T {
                self.0
            }
        }
    )*};
}
totals! {
    Sum(f64): 0.0, std::ops::Add::add;
    WrappingSum(u64): 0, u64::wrapping_add;
    WrappingProduct(u64): 1, u64::wrapping_mul;
    Maximum(f64): f64::NEG_INFINITY, f64::max;
    UnsignedMaximum(u64): 0, u64::max;
}

/// `factor * 2^exponent`, which neither overflows nor underflows.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Product {
    factor: f64,
    exponent: i64,
}

impl Total for Product {
    type Value = f64;
    const IDENTITY: Product = Product { factor: 1.0, exponent: 0 };

    fn of(factor: f64) -> Product {
        Product { factor, exponent: 0 }
    }

    fn combine(self, later: Product) -> Product {
        let factor = self.factor * later.factor;
        let exponent = self.exponent + later.exponent;
        if factor.is_normal() || self.factor == 0.0 {
            return Product { factor, exponent };
        }
        let [(x, x_exponent), (y, y_exponent)] = [self.factor, later.factor].map(libm::frexp);
        Product { factor: x * y, exponent: exponent + i64::from(x_exponent + y_exponent) }
    }

    fn value(self) -> f64 {
        if self.exponent == 0 {
            self.factor
        } else {
            libm::scalbn(self.factor, self.exponent.clamp(-4096, 4096) as i32)
        }
    }
}

pub(super) fn run(plan: &Scan<'_>) -> Result<()> {
    let dtype = plan.input.dtype;
    let [_, length, inner] = plan.shape();
    let count = plan.input.layout.numel();
    let input_size = dtype.size();
    let output_size = if dtype.is_float() { dtype.size() } else { size_of::<u64>() };
    let input = read(plan.input.buffer);
    let mut output = write(plan.output);
    let input = &input.elements()[plan.input.layout.offset * input_size..][..count * input_size];
    let output = &mut output.elements()[..count * output_size];
    let tile = (TASK / inner).clamp(8 * BLOCK, BLOCK * BLOCK).min(length);
    let lines = Lines { length, inner, tile, input_size, output_size };

    if !dtype.is_float() {
        let narrow = |values: &[u64], bytes: &mut [u8]| bytes.copy_from_slice(cast_slice(values));
        let scan = match plan.running {
            Running::Sum => scan::<WrappingSum>,
            Running::Product => scan::<WrappingProduct>,
            Running::Maximum => scan::<UnsignedMaximum>,
        };
        return scan(Job { lines, widen: &integer_reader(dtype), narrow: &narrow }, input, output);
    }
    let (widen, narrow) = float_conversions(dtype);
    if plan.running != Running::Sum || dtype != DType::F64 {
        let scan = match plan.running {
            Running::Sum => scan::<Sum>,
            Running::Product => scan::<Product>,
            Running::Maximum => scan::<Maximum>,
        };
        return scan(Job { lines, widen: &widen, narrow: &narrow }, input, output);
    }
    sum_f64(lines, (widen, narrow), input, output)
}

/// Some neighbouring terms can add up to infinity where no running sum does, and f64 has no wider type to be scanned
/// in. So if a result is not finite, the scan runs again on smaller terms, and mends those results.
fn sum_f64(lines: Lines, (widen, narrow): (Widen<f64>, Narrow<f64>), input: &[u8], output: &mut [u8]) -> Result<()> {
    const HEADROOM: f64 = (1u128 << 64) as f64;
    let overflowed = AtomicBool::new(false);
    let watch = |values: &[f64], bytes: &mut [u8]| {
        if values.iter().fold(false, |found, value| found | !value.is_finite()) {
            overflowed.store(true, Relaxed);
        }
        narrow(values, bytes);
    };
    scan::<Sum>(Job { lines, widen: &widen, narrow: &watch }, input, output)?;
    if !overflowed.into_inner() {
        return Ok(());
    }
    let shrink = |bytes: &[u8], values: &mut [f64]| map(cast_slice(bytes), values, |x: f64| x / HEADROOM);
    let mend = |values: &[f64], bytes: &mut [u8]| {
        let results = cast_slice_mut::<u8, f64>(bytes).iter_mut().zip(values);
        results.filter(|(result, _)| !result.is_finite()).for_each(|(result, value)| *result = value * HEADROOM);
    };
    scan::<Sum>(Job { lines, widen: &shrink, narrow: &mend }, input, output)
}

type Widen<V> = fn(&[u8], &mut [V]);
type Narrow<V> = fn(&[V], &mut [u8]);

fn integer_reader(dtype: DType) -> Widen<u64> {
    macro_rules! readers {
        ($($variant:ident $I:ty),*) => {
            match dtype {
                $(DType::$variant => |bytes, values| map(cast_slice(bytes), values, |x| <$I>::widen(x) as u64),)*
                _ => |bytes, values| values.copy_from_slice(cast_slice(bytes)),
            }
        };
    }
    readers!(Bool bool, U8 u8, I8 i8, U16 u16, I16 i16, U32 u32, I32 i32)
}

fn float_conversions(dtype: DType) -> (Widen<f64>, Narrow<f64>) {
    fn through_f32<F: Convert<Lane = f32>>() -> (Widen<f64>, Narrow<f64>) {
        (
            |bytes, values| map(cast_slice(bytes), values, |x| F::widen(x).into()),
            |values, bytes| map(values, cast_slice_mut(bytes), |x| F::narrow(x as f32)),
        )
    }
    match dtype {
        DType::F16 => through_f32::<f16>(),
        DType::BF16 => through_f32::<bf16>(),
        DType::F32 => through_f32::<f32>(),
        _ => (
            |bytes, values| values.copy_from_slice(cast_slice(bytes)),
            |values, bytes| bytes.copy_from_slice(cast_slice(values)),
        ),
    }
}

#[derive(Clone, Copy)]
struct Lines {
    length: usize,
    inner: usize,
    /// The rows in a tile.
    tile: usize,
    /// The bytes in an element of the input.
    input_size: usize,
    output_size: usize,
}

#[derive(Clone, Copy)]
struct Job<'a, V> {
    lines: Lines,
    widen: &'a (dyn Fn(&[u8], &mut [V]) + Sync),
    narrow: &'a (dyn Fn(&[V], &mut [u8]) + Sync),
}

fn scan<T: Total>(job: Job<'_, T::Value>, input: &[u8], output: &mut [u8]) -> Result<()> {
    let Lines { length, inner, tile, input_size: from, output_size: to } = job.lines;
    let tiles = length.div_ceil(tile);
    let tiles_each = TASK.div_ceil(tile * inner);
    let stretch = tiles_each * tile * inner;
    let scan_tiles = |input: &[u8], starts: &[T], output: &mut [u8]| {
        try_for_each_chunk(output, stretch * to, |task, output| {
            let starts = starts.get(task * tiles_each * inner..).unwrap_or_default();
            walk(job, &input[task * stretch * from..][..output.len() / to * from], starts, &mut [], output)
        })
    };
    if tiles == 1 {
        return scan_tiles(input, &[], output);
    }
    try_for_each_chunk(output, length * inner * to, |outer, output| {
        let input = &input[outer * length * inner * from..][..length * inner * from];
        let mut starts = scratch::<T>(tiles * inner)?;
        let (first, totals) = starts.split_at_mut(inner);
        first.fill(T::IDENTITY);
        // The last tile's total starts nothing.
        try_for_each_chunk(totals, tiles_each * inner, |task, totals| {
            walk(job, &input[task * stretch * from..][..totals.len() * tile * from], &[], totals, &mut [])
        })?;
        scan_pairwise(totals, inner);
        scan_tiles(input, &starts, output)
    })
}

/// The Brent-Kung scan of rows, in place: up a binary tree, and then down.
fn scan_pairwise<T: Total>(totals: &mut [T], inner: usize) {
    let rows = totals.len() / inner;
    let mut sweep = |gap: usize, first: usize| {
        for row in (first..rows).step_by(2 * gap) {
            for place in row * inner..(row + 1) * inner {
                totals[place] = totals[place - gap * inner].combine(totals[place]);
            }
        }
    };
    let gaps = (0..=rows.ilog2()).map(|level| 1usize << level);
    gaps.clone().for_each(|gap| sweep(gap, 2 * gap - 1));
    gaps.rev().for_each(|gap| sweep(gap, 3 * gap - 1));
}

/// Scans neighbouring tiles, each from its own row of `starts`. It fills `totals` with a row for each tile, and
/// `output` with the results. Any of the three may be empty.
fn walk<T: Total>(
    job: Job<'_, T::Value>,
    input: &[u8],
    starts: &[T],
    totals: &mut [T],
    output: &mut [u8],
) -> Result<()> {
    let Lines { inner, tile, input_size: from, output_size: to, .. } = job.lines;
    let batch = (BATCH.div_ceil(inner) * inner).min(input.len() / from);
    let mut values = scratch::<T::Value>(batch)?;
    let mut state = scratch::<T>(2 * inner)?;
    let (before, within) = state.split_at_mut(inner);
    let mut starts = starts.chunks(inner);
    let mut totals = totals.chunks_mut(inner);
    let mut outputs = output.chunks_mut(batch * to);
    let mut row = 0;
    within.fill(T::IDENTITY);
    for input in input.chunks(batch * from) {
        let values = &mut values[..input.len() / from];
        (job.widen)(input, values);
        let mut rest = &mut *values;
        while !rest.is_empty() {
            // A tile starts.
            if row == 0 {
                match starts.next() {
                    Some(start) => before.copy_from_slice(start),
                    None => before.fill(T::IDENTITY),
                }
            }
            // Scan up to the end of the block, the tile or the batch, whichever comes first.
            let mut rows = (BLOCK - row % BLOCK).min(tile - row);
            if rows * inner > rest.len() {
                rows = rest.len() / inner;
            }
            let block;
            (block, rest) = rest.split_at_mut(rows * inner);
            scan_block(block, before, within);
            row += rows;
            if row % BLOCK == 0 || row == tile {
                for (before, within) in before.iter_mut().zip(&mut *within) {
                    *before = before.combine(std::mem::replace(within, T::IDENTITY));
                }
            }
            if row == tile {
                row = 0;
                if let Some(total) = totals.next() {
                    total.copy_from_slice(before);
                }
            }
        }
        if let Some(output) = outputs.next() {
            (job.narrow)(values, output);
        }
    }
    Ok(())
}

/// Scans rows in place. Each line has its total `before` the block, and that of the rows so far `within` it.
#[inline]
fn scan_block<T: Total>(block: &mut [T::Value], before: &[T], within: &mut [T]) {
    let (&[before], [within]) = (before, &mut *within) else {
        for row in block.chunks_mut(before.len()) {
            for ((value, before), within) in row.iter_mut().zip(before).zip(&mut *within) {
                *within = within.combine(T::of(*value));
                *value = before.combine(*within).value();
            }
        }
        return;
    };
    // A single line goes in fours, whose additions do not wait for those of the four before.
    let mut so_far = *within;
    let mut scan_few = |values: &mut [T::Value]| {
        let start = before.combine(so_far);
        let mut total = T::of(values[0]);
        values[0] = start.combine(total).value();
        for value in &mut values[1..] {
            total = total.combine(T::of(*value));
            *value = start.combine(total).value();
        }
        so_far = so_far.combine(total);
    };
    let (fours, rest) = block.as_chunks_mut::<4>();
    fours.iter_mut().for_each(|four| scan_few(four));
    if !rest.is_empty() {
        scan_few(rest);
    }
    *within = so_far;
}
