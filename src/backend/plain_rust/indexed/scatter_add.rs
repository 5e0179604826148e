//! Scatter-add: adds a list to the places in a table that its indices pick.
//!
//! One walk over the indices serves every dtype, and hands the additions to a [`Sums`] in batches.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::gather_scatter::runs;
use crate::backend::plain_rust::lanes::with_bits;
use crate::backend::plain_rust::memory::{read, scratch, write};
use crate::backend::plain_rust::tasks::try_for_each_chunk;
use crate::buffer::Buffer;
use crate::layout::Layout;
use crate::plan::{Indexed, ScatterAdd, Sharing};
use crate::{DType, Result, bf16, f16};

const BATCH: usize = 256;

/// The most additions that a long walk makes straight to one element. A walk of twice this many steps is long.
const HOT_THRESHOLD: usize = 1024;
/// The multipliers of two hashes.
const VISITS: u64 = 0x9E37_79B9_7F4A_7C15;
const SLOTS: u64 = 0xBF58_476D_1CE4_E5B9;

/// A position in the table, and one in the list.
type Pair = (usize, usize);

/// The arithmetic of a table and a list.
trait Sums: Sync {
    fn add_each(&self, table: &mut [u8], pairs: &[Pair]);
    /// Adds `len` neighbours to as many.
    fn add_row(&self, table: &mut [u8], pair: Pair, len: usize);
}

struct Typed<'a, T, L, F> {
    list: &'a [L],
    add: F,
    table: std::marker::PhantomData<fn(T)>,
}

impl<T: Pod, L: Pod + Sync, F: Fn(T, L) -> T + Sync> Sums for Typed<'_, T, L, F> {
    fn add_each(&self, table: &mut [u8], pairs: &[Pair]) {
        let table = cast_slice_mut::<u8, T>(table);
        // Read before any is written: a CPU may hold back each read until it knows where the earlier writes go.
        let (fours, rest) = pairs.as_chunks::<4>();
        for &four in fours {
            four.into_iter().for_each(|(to, from)| table[to] = (self.add)(table[to], self.list[from]));
        }
        rest.iter().for_each(|&(to, from)| table[to] = (self.add)(table[to], self.list[from]));
    }

    fn add_row(&self, table: &mut [u8], (to, from): Pair, len: usize) {
        let row = &mut cast_slice_mut::<u8, T>(table)[to..][..len];
        row.iter_mut().zip(&self.list[from..]).for_each(|(x, &y)| *x = (self.add)(*x, y));
    }
}

fn sums<'a, T: Pod, L: Pod + Sync>(list: &'a [u8], add: impl Fn(T, L) -> T + Sync + 'a) -> Box<dyn Sums + 'a> {
    Box::new(Typed { list: cast_slice(list), add, table: std::marker::PhantomData })
}

pub(crate) fn run(plan: &ScatterAdd<'_>) -> Result<()> {
    let operands = &plan.operands;
    let list = read(plan.operands.list.buffer);
    let list = list.elements::<u8>();
    let dtype = operands.list.dtype;
    let parts = match plan.sharing {
        Sharing::Parts(parts) => parts,
        Sharing::Sorted { order } => return add_runs(operands, list, order),
    };
    let sums = match dtype {
        DType::F16 => sums(list, |x: f32, y: f16| x + y.to_f32()),
        DType::BF16 => sums(list, |x: f32, y: bf16| x + y.to_f32()),
        DType::F32 => sums(list, |x: f32, y: f32| x + y),
        DType::F64 => sums(list, |x: f64, y: f64| x + y),
        DType::Bool => sums(list, |x: u8, y: u8| u8::from(x | y != 0)),
        _ => with_bits!(dtype, T => sums(list, T::wrapping_add)),
    };
    let mut table = write(operands.table.buffer);
    let indices = read(operands.index.buffer);
    let table = table.elements::<u8>();
    let [outer, count, inner] = operands.shape();
    // Each part of the walk has a private copy of the table.
    let copy = if parts == 1 { table.len() } else { operands.table.bytes() };
    let each = count.div_ceil(parts);
    try_for_each_chunk(&mut table[..parts * copy], copy, |part, table| {
        let is_long = dtype.is_float() && each >= 2 * HOT_THRESHOLD;
        let hot_sums = is_long.then(|| HotSums::new(operands, list, each)).transpose()?;
        let mut walk = Walk { plan: operands, indices: indices.elements(), sums: &*sums, table, hot_sums };
        if parts == 1 && !is_long {
            walk.add(0..outer * count * inner);
            return Ok(());
        }
        for line in (0..outer).map(|outer| outer * count) {
            walk.add((line + part * each) * inner..(line + count.min((part + 1) * each)) * inner);
        }
        Ok(())
    })
}

struct Walk<'a> {
    plan: &'a Indexed<'a>,
    indices: &'a [u8],
    sums: &'a dyn Sums,
    table: &'a mut [u8],
    hot_sums: Option<HotSums<'a>>,
}

impl Walk<'_> {
    /// Adds some of the list's elements, counted in row-major order.
    fn add(&mut self, elements: Range<usize>) {
        with_bits!(self.plan.index.dtype, I => self.add_by::<I>(elements));
        if let Some(hot_sums) = &mut self.hot_sums {
            hot_sums.flush(self.table);
            hot_sums.visits.fill(0);
        }
    }

    fn add_by<I: Pod + Into<u64>>(&mut self, elements: Range<usize>) {
        let indices = cast_slice::<u8, I>(self.indices);
        let mut batch = [(0, 0); BATCH];
        let mut len = 0;
        runs(self.plan, elements, |run| {
            if let Some(pair) = run.side_by_side(indices) {
                return self.add_row(pair, run.len);
            }
            let mut pairs = run.pairs(indices);
            loop {
                // Fills the rest of the batch, or uses up the run.
                len += batch[len..].iter_mut().zip(&mut pairs).map(|(slot, pair)| *slot = pair).count();
                if len < BATCH {
                    break;
                }
                self.add_each(&mut batch[..std::mem::take(&mut len)]);
            }
        });
        self.add_each(&mut batch[..len]);
    }

    #[inline(never)]
    fn add_row(&mut self, pair: Pair, len: usize) {
        if !self.hot_sums.as_mut().is_some_and(|hot_sums| hot_sums.takes(self.table, pair)) {
            self.sums.add_row(self.table, pair, len);
        }
    }

    #[inline(never)]
    fn add_each(&mut self, pairs: &mut [Pair]) {
        let left = self.hot_sums.as_mut().map_or(pairs.len(), |hot_sums| hot_sums.sift(self.table, pairs));
        self.sums.add_each(self.table, &pairs[..left]);
    }
}

/// Kahan sums for the hot places, which a walk visits often, so that no element of the table is rounded many times.
/// `kernels/indexed/scatter_add.cl` explains the bound.
struct HotSums<'a> {
    list: &'a [u8],
    list_dtype: DType,
    table_dtype: DType,
    /// The elements that a place stands for: a whole row, or one.
    width: usize,
    /// The visits to each place, counted by its hash. A collision can only make a place hot sooner.
    visits: Vec<u16>,
    /// An open-addressed map from one more than a place to `width` sums.
    keys: Vec<usize>,
    sums: Vec<KahanSum>,
    taken: usize,
}

impl<'a> HotSums<'a> {
    fn new(plan: &Indexed<'_>, list: &'a [u8], steps: usize) -> Result<HotSums<'a>> {
        let inner = plan.shape()[2];
        let strides = [&plan.table, &plan.index, &plan.list].map(|x| x.layout.strides[2]);
        let width = if strides == [1, 0, 1] { inner } else { 1 };
        let slots = (2 * steps * (inner / width) / HOT_THRESHOLD).next_power_of_two().max(16);
        let visits = scratch(slots)?;
        let keys = scratch(slots)?;
        let sums = scratch(slots * width)?;
        Ok(HotSums {
            list,
            list_dtype: plan.list.dtype,
            table_dtype: plan.table.dtype,
            width,
            visits,
            keys,
            sums,
            taken: 0,
        })
    }

    fn hash(&self, place: usize, multiplier: u64) -> usize {
        ((place as u64).wrapping_mul(multiplier) >> (64 - self.keys.len().trailing_zeros())) as usize
    }

    /// Takes the additions to hot places, moves the rest to the front, and gives their number.
    fn sift(&mut self, table: &mut [u8], pairs: &mut [Pair]) -> usize {
        // Eight at a time while none is hot, so that no count waits for the one before it.
        let mut left = 0;
        for eight in pairs.as_chunks::<8>().0 {
            let buckets = eight.map(|(to, _)| self.hash(to, VISITS));
            if buckets.iter().fold(0, |seen, &bucket| seen | self.visits[bucket]) >= HOT_THRESHOLD as u16 {
                break;
            }
            buckets.iter().for_each(|&bucket| self.visits[bucket] += 1);
            left += 8;
        }
        let unsifted = left..pairs.len();
        for next in unsifted {
            if !self.takes(table, pairs[next]) {
                pairs[left] = pairs[next];
                left += 1;
            }
        }
        left
    }

    /// Counts a visit, and takes the addition if the place is hot.
    #[inline]
    fn takes(&mut self, table: &mut [u8], pair: Pair) -> bool {
        let bucket = self.hash(pair.0, VISITS);
        let is_hot = usize::from(self.visits[bucket]) >= HOT_THRESHOLD;
        if is_hot {
            self.add(table, pair);
        } else {
            self.visits[bucket] += 1;
        }
        is_hot
    }

    fn add(&mut self, table: &mut [u8], (to, from): Pair) {
        let mut slot = self.hash(to, SLOTS);
        while self.keys[slot] != 0 && self.keys[slot] != to + 1 {
            slot = (slot + 1) & (self.keys.len() - 1);
        }
        self.taken += usize::from(std::mem::replace(&mut self.keys[slot], to + 1) == 0);
        for (sum, from) in self.sums[slot * self.width..][..self.width].iter_mut().zip(from..) {
            sum.add(float_at(self.list, self.list_dtype, from));
        }
        if 2 * self.taken == self.keys.len() {
            self.flush(table);
        }
    }

    /// Moves the sums into the table.
    fn flush(&mut self, table: &mut [u8]) {
        for (key, sums) in self.keys.iter_mut().zip(self.sums.chunks_mut(self.width)).filter(|(key, _)| **key != 0) {
            for (sum, to) in sums.iter_mut().zip(std::mem::take(key) - 1..) {
                add_float_at(table, self.table_dtype, to, std::mem::take(sum).sum);
            }
        }
        self.taken = 0;
    }
}

/// Kahan summation: the sum, and what its roundings have lost.
#[derive(Clone, Copy, Default, Pod, bytemuck::Zeroable)]
#[repr(C)]
struct KahanSum {
    sum: f64,
    lost: f64,
}

impl KahanSum {
    fn add(&mut self, value: f64) {
        let term = value + self.lost;
        let before = self.sum;
        self.sum += term;
        self.lost = if self.sum.is_finite() { term - (self.sum - before) } else { 0.0 };
    }
}

#[inline]
fn float_at(bytes: &[u8], dtype: DType, position: usize) -> f64 {
    match dtype {
        DType::F16 => cast_slice::<u8, f16>(bytes)[position].into(),
        DType::BF16 => cast_slice::<u8, bf16>(bytes)[position].into(),
        DType::F32 => cast_slice::<u8, f32>(bytes)[position].into(),
        DType::F64 => cast_slice(bytes)[position],
        _ => unreachable!("on a CPU, {dtype} is added directly"),
    }
}

fn add_float_at(bytes: &mut [u8], dtype: DType, position: usize, value: f64) {
    let sum = float_at(bytes, dtype, position) + value;
    match dtype {
        DType::F16 => cast_slice_mut(bytes)[position] = f16::from_f32(sum as f32),
        DType::BF16 => cast_slice_mut(bytes)[position] = bf16::from_f32(sum as f32),
        DType::F32 => cast_slice_mut(bytes)[position] = sum as f32,
        _ => cast_slice_mut(bytes)[position] = sum,
    }
}

/// A segmented sum: adds up each run of equal indices, and rounds once. On a CPU, only f16 and bf16 are sorted.
fn add_runs(plan: &Indexed<'_>, list: &[u8], order: &Buffer) -> Result<()> {
    let mut table = write(plan.table.buffer);
    let indices = read(plan.index.buffer);
    let order = read(order);
    let [outer, count, inner] = plan.shape();
    let mut totals = scratch::<f64>(inner)?;
    for (o, j) in (0..outer).flat_map(|o| (0..count).map(move |j| (o, j))) {
        for (i, total) in totals.iter_mut().enumerate() {
            let at = |layout: &Layout, j: usize| layout.position(&[o, j, i]);
            let index =
                |j| with_bits!(plan.index.dtype, I => indices.elements::<I>()[at(&plan.index.layout, j)] as usize);
            let from = order.elements::<u64>()[at(&plan.index.layout, j)] as usize;
            *total += float_at(list, plan.list.dtype, at(&plan.list.layout, from));
            if j + 1 == count || index(j + 1) != index(j) {
                let place = at(&plan.table.layout, index(j));
                add_float_at(table.elements(), plan.table.dtype, place, std::mem::take(total));
            }
        }
    }
    Ok(())
}
