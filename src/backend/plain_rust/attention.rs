//! Attention, a tile of scores at a time. Each query keeps its largest score so far, and rescales its sums when that grows.

use std::ops::Range;
use std::sync::Mutex;

use bytemuck::{cast_slice, cast_slice_mut};

use super::gemm::{FEW_ROWS, Method, Operand, Run, Scratch, Sum, WORK_PER_THREAD};
use super::memory::{read, write};
use super::normalize::{Real, exponentiate, largest};
use super::tasks::for_each_stretch;
use crate::DType;
use crate::layout::Layout;
use crate::plan::Attend;
use crate::plan::gemm::Matrix;
use crate::sync::lock;

/// The queries of a tile, and its scores, which stay in the second-level cache.
const ROWS: usize = 128;
const SCORES: usize = 1 << 16;

pub(super) fn run(plan: &Attend<'_>) {
    if plan.queries.dtype == DType::F64 { attend_as::<f64>(plan) } else { attend_as::<f32>(plan) }
}

struct Solver<'a> {
    plan: &'a Attend<'a>,
    /// The buffers of the queries, the keys and the values.
    words: [&'a [u64]; 3],
    mask: &'a [u64],
    /// The heads of queries that share a head of keys.
    group: usize,
    output: Mutex<&'a mut [u8]>,
}

/// Rows that share their keys. They count through a group's heads first, and then its queries.
struct Tile {
    batch: usize,
    key_head: usize,
    rows: Range<usize>,
}

fn attend_as<S: Sum + Real>(plan: &Attend<'_>) {
    let (&[batches, heads, queries, width], &[_, key_heads, keys, _]) =
        (&plan.queries.layout.shape[..], &plan.keys.layout.shape[..])
    else {
        unreachable!("they have four axes");
    };
    let memory = [&plan.queries, &plan.keys, &plan.values].map(|operand| read(operand.buffer));
    let mask = plan.mask.as_ref().map(|mask| read(mask.buffer));
    let mut output = write(plan.output);
    let solver = Solver {
        plan,
        words: memory.each_ref().map(|memory| memory.elements()),
        mask: mask.as_ref().map_or(&[], |mask| mask.elements()),
        group: heads / key_heads,
        output: Mutex::new(output.elements()),
    };
    let rows = solver.group * queries;
    let tiles = rows.div_ceil(ROWS);
    let work = (rows.min(ROWS) * width).saturating_mul(keys);
    for_each_stretch(batches * key_heads * tiles, WORK_PER_THREAD.div_ceil(work), &|numbers| {
        let mut scratch = Scratch::<S>::default();
        for (head, first) in numbers.map(|number| (number / tiles, number % tiles * ROWS)) {
            let tile =
                Tile { batch: head / key_heads, key_head: head % key_heads, rows: first..rows.min(first + ROWS) };
            solver.solve(&tile, &mut scratch);
        }
    });
}

/// A contiguous matrix of sums.
fn dense(words: &[u64], dtype: DType, rows: usize, columns: usize) -> Operand<'_> {
    let matrix = Matrix { offset: 0, row: columns as isize, column: 1 };
    Operand { words, dtype: dtype.computed_in(), matrix, rows, columns, window: None, blocks: None }
}

/// It has no early exit, so that it vectorises.
fn has_nan<S: Real>(values: &[S]) -> bool {
    values.iter().fold(false, |has_nan, value| has_nan | value.partial_cmp(value).is_none())
}

impl Solver<'_> {
    /// Where a row starts in the queries, the mask or the output.
    fn start(&self, layout: &Layout, tile: &Tile, row: usize) -> usize {
        layout.position(&[tile.batch, tile.key_head * self.group + row % self.group, row / self.group, 0])
    }

    /// Some of a tile's keys or values, as rows.
    fn head(&self, words: usize, layout: &Layout, tile: &Tile, keys: &Range<usize>) -> Operand<'_> {
        let offset = layout.position(&[tile.batch, tile.key_head, keys.start, 0]) as isize;
        let matrix = Matrix { offset, row: layout.strides[2], column: 1 };
        let dtype = self.plan.keys.dtype;
        Operand { matrix, dtype, ..dense(self.words[words], dtype, keys.len(), layout.shape[3]) }
    }

    fn solve<S: Sum + Real>(&self, tile: &Tile, scratch: &mut Scratch<S>) {
        let Attend { queries, keys, values, band, .. } = self.plan;
        let dtype = queries.dtype;
        let rows = tile.rows.len();
        let [width, value_width] = [queries, values].map(|operand| operand.layout.shape[3]);
        let seen = band.keys_of(tile.rows.start / self.group..tile.rows.end.div_ceil(self.group), keys.layout.shape[2]);
        let words = |count: usize| vec![0u64; (rows * count * size_of::<S>()).div_ceil(8)];
        let mut widened = words(width);
        let mut weights = words(seen.len().min(SCORES / rows));
        for (row, to) in tile.rows.clone().zip(cast_slice_mut::<_, S>(&mut widened).chunks_exact_mut(width)) {
            let start = self.start(&queries.layout, tile, row) as isize;
            S::widen(Run { words: self.words[0], dtype, start, step: 1 }, to);
        }
        let zero = S::from(0.0);
        let none = S::from(f32::NEG_INFINITY);
        let mut peaks = vec![none; rows];
        let mut totals = vec![zero; rows];
        let mut sums = vec![zero; rows * value_width];
        let methods = if rows > FEW_ROWS { [Method::Packed; 2] } else { [Method::ByColumns, Method::ByRows] };
        for first in seen.clone().step_by(SCORES / rows) {
            let some = first..seen.end.min(first + SCORES / rows);
            let turned = self.head(1, &keys.layout, tile, &some).transposed();
            methods[0].multiply(dense(&widened, dtype, rows, width), turned, scratch);
            let lines = cast_slice_mut::<_, S>(&mut weights).chunks_exact_mut(some.len());
            for (row, (line, products)) in lines.zip(scratch.sums.chunks_exact(some.len())).enumerate() {
                self.score(tile, tile.rows.start + row, &some, products, line);
                let peak = largest(line, peaks[row]);
                let shift = if peak == none { zero } else { peak };
                let decay = (std::mem::replace(&mut peaks[row], peak) - shift).vector_exp();
                totals[row] = totals[row] * decay + exponentiate(line, shift);
                sums[row * value_width..][..value_width].iter_mut().for_each(|sum| *sum = *sum * decay);
            }
            let some_values = self.head(2, &values.layout, tile, &some);
            methods[1].multiply(dense(&weights, dtype, rows, some.len()), some_values, scratch);
            let lines = cast_slice::<_, S>(&weights).chunks_exact(some.len());
            for (row, (line, sums)) in lines.zip(scratch.sums.chunks_exact_mut(value_width)).take(rows).enumerate() {
                if has_nan(sums) && !totals[row].into().is_nan() {
                    self.sum_seen_values(tile, tile.rows.start + row, &some, line, sums);
                }
            }
            sums.iter_mut().zip(&scratch.sums).for_each(|(sum, &more)| *sum = *sum + more);
        }
        for (sums, total) in sums.chunks_exact_mut(value_width).zip(totals) {
            sums.iter_mut().for_each(|sum| *sum = if total == zero { zero } else { *sum / total });
        }
        let layout = self.plan.output_layout();
        let mut output = lock(&self.output);
        for (row, sums) in tile.rows.clone().zip(sums.chunks_exact(value_width)) {
            let to = &mut output[self.start(&layout, tile, row) * dtype.size()..];
            S::narrow(sums, dtype, &mut to[..value_width * dtype.size()]);
        }
    }

    /// Sums a row's weighted values again, without those of hidden keys. A weight of zero does not hide a NaN.
    fn sum_seen_values<S: Sum + Real>(
        &self,
        tile: &Tile,
        row: usize,
        keys: &Range<usize>,
        weights: &[S],
        sums: &mut [S],
    ) {
        let Attend { values, .. } = self.plan;
        let zero = S::from(0.0);
        let mut offsets = vec![zero; keys.len()];
        self.score(tile, row, keys, &vec![zero; keys.len()], &mut offsets);
        let mut value = vec![zero; sums.len()];
        sums.fill(zero);
        for ((key, &weight), offset) in keys.clone().zip(weights).zip(offsets) {
            if offset != f32::NEG_INFINITY.into() {
                let start = values.layout.position(&[tile.batch, tile.key_head, key, 0]) as isize;
                S::widen(Run { words: self.words[2], dtype: values.dtype, start, step: 1 }, &mut value);
                sums.iter_mut().zip(&value).for_each(|(sum, &value)| *sum = *sum + weight * value);
            }
        }
    }

    /// Scales and masks a row's products with some keys.
    fn score<S: Sum + Real>(&self, tile: &Tile, row: usize, keys: &Range<usize>, products: &[S], scores: &mut [S]) {
        let Attend { mask, band, scale, .. } = self.plan;
        let query = row / self.group;
        let none = f32::NEG_INFINITY.into();
        let scale = S::rounded(*scale);
        let pairs = |scores| std::iter::zip::<&mut [S], _>(scores, products);
        match mask {
            None => pairs(scores).for_each(|(score, &product)| *score = product * scale),
            Some(mask) => {
                let step = mask.layout.strides[3];
                let start = self.start(&mask.layout, tile, row) as isize + keys.start as isize * step;
                if mask.dtype == DType::Bool {
                    let is_seen = |key: isize| cast_slice::<_, u8>(self.mask)[(start + key * step) as usize] != 0;
                    (0..).zip(pairs(scores)).for_each(|(key, (score, &product))| {
                        *score = if is_seen(key) { product * scale } else { none };
                    });
                } else {
                    S::widen(Run { words: self.mask, dtype: mask.dtype, start, step }, scores);
                    pairs(scores).for_each(|(score, &product)| {
                        *score = if *score == none { none } else { product * scale + *score };
                    });
                }
            }
        }
        let seen = band.keys_of(query..query + 1, keys.end);
        scores[..seen.start.saturating_sub(keys.start)].fill(none);
        scores[seen.end.saturating_sub(keys.start)..].fill(none);
    }
}
