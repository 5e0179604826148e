//! Sorts keys that are packed with their positions. No two are then equal, so an unstable sort gives the stable order.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use rayon::prelude::*;

use super::fused::{Interpreter, TASK};
use super::lanes::with_bits;
use super::map;
use super::memory::{read, scratch, write};
use super::tasks::{for_each_chunk, try_for_each_chunk, with_pool};
use super::walk::Walk;
use crate::plan::{Keys, Sort};
use crate::{Error, Result};

/// A key in the upper half, and a position in the lower.
trait Entry: Pod + Ord + Send + Sync {
    fn new(key: u64, position: usize) -> Self;
    fn position(self) -> usize;
}

macro_rules! entries {
    ($($T:ty: $Half:ty),*) => {$(
        impl Entry for $T {
            fn new(key: u64, position: usize) -> $T {
                <$T>::from(key) << <$Half>::BITS | position as $T
            }

            fn position(self) -> usize {
                self as $Half as usize
            }
        }
    )*};
}
entries!(u64: u32, u128: u64);

/// The elements of an expression that are computed before they are sorted, unless one row is longer.
const BATCH: usize = 1 << 18;

pub(super) fn run(plan: &Sort<'_>) -> Result<()> {
    let [rows, length] = plan.input.rows_and_length();
    let dtype = plan.input.dtype();
    let kept = plan.kept;
    let mut values = write(plan.values);
    let mut indices = write(plan.indices);
    let size = dtype.size();
    let values = &mut values.elements::<u8>()[..rows * kept * size];
    let indices = &mut indices.elements()[..rows * kept];
    let sort_rows = |input: &[u8], values: &mut [u8], indices: &mut [u64]| {
        with_bits!(dtype, T => match size_of::<T>() <= 4 && u32::try_from(length).is_ok() {
            true => sort::<T, u64>(plan, length, cast_slice(input), cast_slice_mut(values), indices),
            false => sort::<T, u128>(plan, length, cast_slice(input), cast_slice_mut(values), indices),
        })
    };
    if let Some(stored) = plan.input.as_stored().filter(|stored| stored.layout.is_contiguous()) {
        let memory = read(stored.buffer);
        return sort_rows(&memory.elements()[stored.layout.offset * size..][..stored.bytes()], values, indices);
    }
    let interpreter = Interpreter::new(&plan.input, Walk::new);
    let each = (BATCH / length).clamp(1, rows);
    let mut words = scratch::<u64>((each * length * size).div_ceil(8))?;
    let batches = values.chunks_mut(each * kept * size).zip(indices.chunks_mut(each * kept));
    for (first, (values, indices)) in (0..).step_by(each * length).zip(batches) {
        let count = indices.len() / kept * length;
        let input = &mut cast_slice_mut(&mut words)[..count * size];
        map::store_some(&interpreter, first..first + count, dtype, input);
        sort_rows(input, values, indices)?;
    }
    Ok(())
}

fn sort<T: Pod + Sync + Into<u64>, E: Entry>(
    plan: &Sort<'_>,
    length: usize,
    input: &[T],
    values: &mut [T],
    indices: &mut [u64],
) -> Result<()> {
    let kept = plan.kept;
    let rows_each = TASK.div_ceil(length);
    try_for_each_chunk(indices, rows_each * kept, |task, indices| {
        let mut entries = Vec::<E>::new();
        for (row, indices) in input.chunks(length).skip(task * rows_each).zip(indices.chunks_mut(kept)) {
            select(row, plan.keys, kept, &mut entries)?;
            if kept > TASK {
                with_pool(&mut |parallel| if parallel { entries.par_sort_unstable() } else { entries.sort_unstable() });
            } else {
                entries.sort_unstable()
            }
            indices.iter_mut().zip(&entries).for_each(|(index, entry)| *index = entry.position() as u64);
        }
        Ok(())
    })?;
    // Gather the values that the indices pick.
    for_each_chunk(values, TASK, |task, values| {
        let first = task * TASK;
        let mut start = first / kept * length;
        let mut rank = first % kept;
        for (value, &index) in values.iter_mut().zip(&indices[first..]) {
            *value = input[start + index as usize];
            (start, rank) = if rank + 1 == kept { (start + length, 0) } else { (start, rank + 1) };
        }
    });
    Ok(())
}

/// Leaves the entries of a row's `kept` smallest keys in `entries`, in no order. Threads share a long row in stretches.
fn select<T: Pod + Sync + Into<u64>, E: Entry>(row: &[T], keys: Keys, kept: usize, entries: &mut Vec<E>) -> Result<()> {
    let length = row.len();
    let stretch = TASK.max(16 * kept);
    let select_in_stretch = |first: usize, entries: &mut Vec<E>| -> Result<()> {
        let elements = row[first..].iter().take(stretch).zip(first..);
        let candidates = elements.map(|(&bits, position)| E::new(keys.of(bits.into()), position));
        entries.clear();
        reserve(entries, (length - first).min(stretch).min(capacity(kept)))?;
        keep_smallest(entries, candidates, kept);
        Ok(())
    };
    if length <= stretch {
        return select_in_stretch(0, entries);
    }
    let count = length / stretch * kept + kept.min(length % stretch);
    entries.clear();
    reserve(entries, count)?;
    entries.resize(count, E::zeroed());
    try_for_each_chunk(entries, kept, |number, share| {
        let mut best = Vec::new();
        select_in_stretch(number * stretch, &mut best)?;
        share.copy_from_slice(&best);
        Ok(())
    })?;
    cut(entries, kept);
    Ok(())
}

fn reserve<E>(entries: &mut Vec<E>, count: usize) -> Result<()> {
    entries.try_reserve_exact(count).map_err(|_| Error::host_is_full::<E>(count))
}

/// How many candidates gather before all but `kept` are dropped.
fn capacity(kept: usize) -> usize {
    2 * kept + 64
}

/// Leaves the `kept` smallest candidates in `entries`. Most cost one comparison, with the largest of those so far.
fn keep_smallest<E: Entry>(entries: &mut Vec<E>, mut candidates: impl Iterator<Item = E>, kept: usize) {
    let capacity = capacity(kept);
    entries.extend(candidates.by_ref().take(capacity));
    while entries.len() == capacity {
        cut(entries, kept);
        let last = entries[kept - 1];
        entries.extend(candidates.by_ref().filter(|&entry| entry < last).take(capacity - kept));
    }
    cut(entries, kept);
}

/// Drops all but the `kept` smallest. If it drops any, the largest of the rest comes last.
fn cut<E: Entry>(entries: &mut Vec<E>, kept: usize) {
    if entries.len() > kept {
        entries.select_nth_unstable(kept - 1);
        entries.truncate(kept);
    }
}
