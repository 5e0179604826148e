//! Attention, a tile of scores at a time, with an online softmax as in FlashAttention.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Mutex;

use bytemuck::{cast_slice, cast_slice_mut};

use super::gemm::{FEW_ROWS, Method, Operand, Run, Scratch, Sum, WORK_PER_THREAD};
use super::memory::{read, write};
use super::normalize::{Real, exponentiate, largest};
use super::tasks::{for_each_brief, for_each_stretch};
use crate::DType;
use crate::layout::Layout;
use crate::plan::gemm::Matrix;
use crate::plan::{Attend, AttentionSizes, Dropout};
use crate::sync::lock;

const TILE_ROWS: usize = 128;
/// The scores of a tile, which stay in the second-level cache. With fewer rows, it takes more keys at a time.
const TILE_SCORES: usize = 1 << 16;
/// The multiplications that are worth handing to a thread that is awake, as one is while tokens are decoded.
const BRIEF_WORK: usize = 1 << 13;

pub(super) fn run(plan: &Attend<'_>) {
    if plan.queries.dtype == DType::F64 { run_as::<f64>(plan) } else { run_as::<f32>(plan) }
}

fn run_as<S: Sum + Real>(plan: &Attend<'_>) {
    let sizes @ AttentionSizes { batches, heads, gqa_factor, query_count, key_count, head_dim, .. } = plan.sizes();
    let queries = read(plan.queries.buffer);
    let keys = read(plan.keys.buffer);
    let values = read(plan.values.buffer);
    let mask = plan.mask.as_ref().map(|mask| read(mask.buffer));
    let mut output = write(plan.output);
    let solver = Solver {
        plan,
        sizes,
        queries: queries.elements(),
        keys: keys.elements(),
        values: values.elements(),
        mask: mask.as_ref().map_or(&[], |mask| mask.elements()),
        output: Mutex::new(output.elements()),
    };

    let kv_heads = heads / gqa_factor;
    let rows = gqa_factor * query_count;
    let tiles_per_head = rows.div_ceil(TILE_ROWS);
    let work_per_tile = (rows.min(TILE_ROWS) * head_dim).saturating_mul(key_count);
    let tiles = batches * kv_heads * tiles_per_head;
    let solve = |numbers: Range<usize>| {
        let mut scratch = Scratch::<S>::default();
        for number in numbers {
            let batch_head = number / tiles_per_head;
            let first_row = number % tiles_per_head * TILE_ROWS;
            let tile = Tile {
                batch: batch_head / kv_heads,
                kv_head: batch_head % kv_heads,
                rows: first_row..rows.min(first_row + TILE_ROWS),
            };
            solver.solve(&tile, &mut scratch);
        }
    };
    if query_count == 1 && rows <= FEW_ROWS {
        let each = BRIEF_WORK.div_ceil(work_per_tile);
        for_each_brief((0..tiles).step_by(each), |first| solve(first..tiles.min(first + each)));
    } else {
        for_each_stretch(tiles, WORK_PER_THREAD.div_ceil(work_per_tile), &solve);
    }
}

/// Rows that share a KV head. Row `r` is query `r / gqa_factor` of the group's head `r % gqa_factor`.
struct Tile {
    batch: usize,
    kv_head: usize,
    rows: Range<usize>,
}

/// A plan, with its buffers open.
struct Solver<'a> {
    plan: &'a Attend<'a>,
    sizes: AttentionSizes,
    queries: &'a [u64],
    keys: &'a [u64],
    values: &'a [u64],
    mask: &'a [u64],
    output: Mutex<&'a mut [u8]>,
}

impl Solver<'_> {
    fn solve<S: Sum + Real>(&self, tile: &Tile, scratch: &mut Scratch<S>) {
        let Attend { keys, values, band, .. } = self.plan;
        let AttentionSizes { gqa_factor, key_count, head_dim, value_dim, .. } = self.sizes;
        let dtype = keys.dtype;
        let rows = tile.rows.len();
        let seen = band.keys_of(tile.rows.start / gqa_factor..tile.rows.end.div_ceil(gqa_factor), key_count);
        let tile_keys = TILE_SCORES / rows;
        let (score_method, value_method) =
            if rows > FEW_ROWS { (Method::Packed, Method::Packed) } else { (Method::Dot, Method::Axpy) };

        let queries = self.widened_queries::<S>(tile);
        let mut weights = zeroed_words::<S>(rows * seen.len().min(tile_keys));
        let zero = S::from(0.0);
        let minus_infinity = S::from(f32::NEG_INFINITY);
        let mut row_max = vec![minus_infinity; rows];
        let mut row_sum = vec![zero; rows];
        let mut acc = vec![zero; rows * value_dim];
        for first_key in seen.clone().step_by(tile_keys) {
            let some_keys = first_key..seen.end.min(first_key + tile_keys);
            let count = some_keys.len();

            // Queries times keys.
            let key_rows = head_rows(self.keys, dtype, &keys.layout, tile, &some_keys);
            score_method.multiply(dense(&queries, dtype, rows, head_dim), key_rows.transposed(), scratch);

            // The online softmax: scores become weights, and what was summed under a smaller maximum is rescaled.
            let weight_rows = cast_slice_mut::<_, S>(&mut weights).chunks_exact_mut(count);
            for (row, (weights, products)) in weight_rows.zip(scratch.sums.chunks_exact(count)).enumerate() {
                self.scale_and_mask(tile, tile.rows.start + row, &some_keys, products, weights);
                let new_max = largest(weights, row_max[row]);
                let shift = if new_max == minus_infinity { zero } else { new_max };
                let rescale = (row_max[row] - shift).vector_exp();
                row_max[row] = new_max;
                row_sum[row] = row_sum[row] * rescale + exponentiate(weights, shift);
                self.drop_weights(tile, tile.rows.start + row, &some_keys, weights);
                acc[row * value_dim..][..value_dim].iter_mut().for_each(|acc| *acc = *acc * rescale);
            }

            // Weights times values. A NaN under a sum that is a number came from a value, perhaps a hidden one.
            let value_rows = head_rows(self.values, dtype, &values.layout, tile, &some_keys);
            value_method.multiply(dense(&weights, dtype, rows, count), value_rows, scratch);
            let weight_rows = cast_slice::<_, S>(&weights).chunks_exact(count).take(rows);
            for (row, (weights, sums)) in weight_rows.zip(scratch.sums.chunks_exact_mut(value_dim)).enumerate() {
                if has_nan(sums) && !row_sum[row].into().is_nan() {
                    self.sum_seen_values(tile, tile.rows.start + row, &some_keys, weights, sums);
                }
            }
            acc.iter_mut().zip(&scratch.sums).for_each(|(acc, &sum)| *acc = *acc + sum);
        }

        let keep_probability = S::rounded(self.plan.dropout.map_or(1.0, Dropout::keep_probability));
        for (acc, sum) in acc.chunks_exact_mut(value_dim).zip(row_sum) {
            let sum = sum * keep_probability;
            acc.iter_mut().for_each(|acc| *acc = if sum == zero { zero } else { *acc / sum });
        }
        self.store(tile, &acc);
    }

    /// Where a row starts in the queries, the mask or the output.
    fn row_start(&self, layout: &Layout, tile: &Tile, row: usize) -> usize {
        let gqa_factor = self.sizes.gqa_factor;
        let head = tile.kv_head * gqa_factor + row % gqa_factor;
        layout.position(&[tile.batch, head, row / gqa_factor, 0])
    }

    /// A tile's queries, as a dense matrix of `S`.
    fn widened_queries<S: Sum>(&self, tile: &Tile) -> Vec<u64> {
        let queries = &self.plan.queries;
        let head_dim = self.sizes.head_dim;
        let mut words = zeroed_words::<S>(tile.rows.len() * head_dim);
        for (row, to) in tile.rows.clone().zip(cast_slice_mut::<_, S>(&mut words).chunks_exact_mut(head_dim)) {
            let start = self.row_start(&queries.layout, tile, row) as isize;
            S::widen(Run { words: self.queries, dtype: queries.dtype, start, step: 1 }, to);
        }
        words
    }

    /// Makes scores of one row's dot products with some keys. A hidden key's is `-inf`.
    fn scale_and_mask<S: Sum + Real>(
        &self,
        tile: &Tile,
        row: usize,
        keys: &Range<usize>,
        products: &[S],
        scores: &mut [S],
    ) {
        let Attend { mask, band, scale, softcap, .. } = self.plan;
        let hidden = f32::NEG_INFINITY.into();
        let mut scale = S::rounded(*scale);
        let mut products = Cow::Borrowed(products);
        if let Some(cap) = softcap.map(S::rounded) {
            products = products.iter().map(|&product| (product * scale / cap).through_f64(f64::tanh)).collect();
            scale = cap;
        }
        let products = &products[..];
        match mask {
            None => scores.iter_mut().zip(products).for_each(|(score, &product)| *score = product * scale),
            Some(mask) => {
                let step = mask.layout.strides[3];
                let start = self.row_start(&mask.layout, tile, row) as isize + keys.start as isize * step;
                if mask.dtype == DType::Bool {
                    let is_seen = |key: isize| cast_slice::<_, u8>(self.mask)[(start + key * step) as usize] != 0;
                    (0..).zip(scores.iter_mut().zip(products)).for_each(|(key, (score, &product))| {
                        *score = if is_seen(key) { product * scale } else { hidden };
                    });
                } else {
                    S::widen(Run { words: self.mask, dtype: mask.dtype, start, step }, scores);
                    scores.iter_mut().zip(products).for_each(|(score, &product)| {
                        *score = if *score == hidden { hidden } else { product * scale + *score };
                    });
                }
            }
        }
        let query = row / self.sizes.gqa_factor;
        let seen = band.keys_of(query..query + 1, keys.end);
        scores[..seen.start.saturating_sub(keys.start)].fill(hidden);
        scores[seen.end.saturating_sub(keys.start)..].fill(hidden);
    }

    /// Zeroes those of a row's weights for some keys that dropout drops.
    fn drop_weights<S: Sum + Real>(&self, tile: &Tile, row: usize, keys: &Range<usize>, weights: &mut [S]) {
        const BLOCK: usize = Dropout::KEYS_PER_BLOCK;
        let Some(dropout) = self.plan.dropout else { return };
        let AttentionSizes { heads, gqa_factor, query_count, key_count, .. } = self.sizes;
        let head = tile.kv_head * gqa_factor + row % gqa_factor;
        let row_of_all = (tile.batch * heads + head) * query_count + row / gqa_factor;
        let first_block = row_of_all as u64 * key_count.div_ceil(BLOCK) as u64;
        for block in keys.start / BLOCK..keys.end.div_ceil(BLOCK) {
            for (key, is_dropped) in (block * BLOCK..).zip(dropout.drops(first_block + block as u64)) {
                if keys.contains(&key) {
                    let weight = &mut weights[key - keys.start];
                    *weight = *weight * S::from(f32::from(u8::from(!is_dropped)));
                }
            }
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
        let values = &self.plan.values;
        let zero = S::from(0.0);
        let mut biases = vec![zero; keys.len()];
        self.scale_and_mask(tile, row, keys, &vec![zero; keys.len()], &mut biases);
        let mut value = vec![zero; sums.len()];
        sums.fill(zero);
        for ((key, &weight), bias) in keys.clone().zip(weights).zip(biases) {
            if bias != f32::NEG_INFINITY.into() {
                let start = values.layout.position(&[tile.batch, tile.kv_head, key, 0]) as isize;
                S::widen(Run { words: self.values, dtype: values.dtype, start, step: 1 }, &mut value);
                sums.iter_mut().zip(&value).for_each(|(sum, &value)| *sum = *sum + weight * value);
            }
        }
    }

    fn store<S: Sum>(&self, tile: &Tile, results: &[S]) {
        let dtype = self.plan.queries.dtype;
        let value_dim = self.sizes.value_dim;
        let layout = self.plan.output_layout();
        let mut output = lock(&self.output);
        for (row, results) in tile.rows.clone().zip(results.chunks_exact(value_dim)) {
            let start = self.row_start(&layout, tile, row) * dtype.size();
            S::narrow(results, dtype, &mut output[start..][..value_dim * dtype.size()]);
        }
    }
}

/// Room for `count` of `S`, in the words that an [`Operand`] reads.
fn zeroed_words<S>(count: usize) -> Vec<u64> {
    vec![0; (count * size_of::<S>()).div_ceil(8)]
}

/// A row-major matrix of the type in which `dtype` is computed.
fn dense(words: &[u64], dtype: DType, rows: usize, columns: usize) -> Operand<'_> {
    let matrix = Matrix { offset: 0, row: columns as isize, column: 1 };
    Operand { words, dtype: dtype.computed_in(), matrix, rows, columns, window: None, blocks: None }
}

/// Some of the keys or values of a tile's KV head, where they lie.
fn head_rows<'a>(words: &'a [u64], dtype: DType, layout: &Layout, tile: &Tile, keys: &Range<usize>) -> Operand<'a> {
    let offset = layout.position(&[tile.batch, tile.kv_head, keys.start, 0]) as isize;
    let matrix = Matrix { offset, row: layout.strides[2], column: 1 };
    Operand { words, dtype, matrix, rows: keys.len(), columns: layout.shape[3], window: None, blocks: None }
}

/// It has no early exit, so that it vectorises.
fn has_nan<S: Real>(values: &[S]) -> bool {
    values.iter().fold(false, |has_nan, value| has_nan | value.partial_cmp(value).is_none())
}
