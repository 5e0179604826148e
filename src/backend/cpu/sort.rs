//! Sorts keys that are packed with their positions. No two are then equal, so an unstable sort gives the stable order.

use bytemuck::Pod;
use rayon::prelude::*;

use super::interpreter::TASK;
use super::lanes::with_bits;
use super::memory::{read, write};
use super::tasks::{for_each_chunk, try_for_each_chunk, with_pool};
use crate::plan::Sort;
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

pub(super) fn run(plan: &Sort<'_>) -> Result<()> {
    let narrow = plan.input.dtype.size() <= 4 && u32::try_from(plan.input.layout.shape[1]).is_ok();
    with_bits!(plan.input.dtype, T => if narrow { sort::<T, u64>(plan) } else { sort::<T, u128>(plan) })
}

fn sort<T: Pod + Sync + Into<u64>, E: Entry>(plan: &Sort<'_>) -> Result<()> {
    let (layout, keys, kept) = (&plan.input.layout, plan.keys, plan.kept);
    let (input, mut values, mut indices) = (read(plan.input.buffer), write(plan.values), write(plan.indices));
    let (input, rows, length) = (&input.elements::<T>()[layout.offset..], layout.shape[0], layout.shape[1]);
    let (indices, rows_each) = (&mut indices.elements::<u64>()[..rows * kept], TASK.div_ceil(length));
    let stretch = TASK.max(16 * kept);
    try_for_each_chunk(indices, rows_each * kept, |task, indices| {
        let mut entries = Vec::new();
        for (row, indices) in input.chunks(length).skip(task * rows_each).zip(indices.chunks_mut(kept)) {
            let best_from = |first: usize, entries: &mut Vec<E>| {
                let candidates = row[first..].iter().take(stretch).zip(first..);
                entries.clear();
                reserve(entries, (length - first).min(stretch).min(room(kept)))?;
                keep_smallest(
                    entries,
                    candidates.map(|(&bits, position)| E::new(keys.of(bits.into()), position)),
                    kept,
                );
                Ok::<_, Error>(())
            };
            if length <= stretch {
                best_from(0, &mut entries)?;
            } else {
                let count = length / stretch * kept + kept.min(length % stretch);
                entries.clear();
                reserve(&mut entries, count)?;
                entries.resize(count, E::zeroed());
                try_for_each_chunk(&mut entries, kept, |number, share| {
                    let mut best = Vec::new();
                    best_from(number * stretch, &mut best)?;
                    share.copy_from_slice(&best);
                    Ok(())
                })?;
                cut(&mut entries, kept);
            }
            if kept > TASK {
                with_pool(&mut |parallel| if parallel { entries.par_sort_unstable() } else { entries.sort_unstable() });
            } else {
                entries.sort_unstable()
            }
            indices.iter_mut().zip(&entries).for_each(|(index, entry)| *index = entry.position() as u64);
        }
        Ok(())
    })?;
    for_each_chunk(&mut values.elements::<T>()[..rows * kept], TASK, |task, values| {
        let first = task * TASK;
        let (mut start, mut rank) = (first / kept * length, first % kept);
        for (value, &index) in values.iter_mut().zip(&indices[first..]) {
            *value = input[start + index as usize];
            (start, rank) = if rank + 1 == kept { (start + length, 0) } else { (start, rank + 1) };
        }
    });
    Ok(())
}

fn reserve<E>(entries: &mut Vec<E>, count: usize) -> Result<()> {
    entries.try_reserve_exact(count).map_err(|_| Error::host_is_full::<E>(count))
}

/// How many candidates gather before all but `kept` are dropped.
fn room(kept: usize) -> usize {
    2 * kept + 64
}

/// Leaves the `kept` smallest candidates in `entries`. Most cost one comparison, with the largest of those so far.
fn keep_smallest<E: Entry>(entries: &mut Vec<E>, mut candidates: impl Iterator<Item = E>, kept: usize) {
    let room = room(kept);
    entries.extend(candidates.by_ref().take(room));
    while entries.len() == room {
        cut(entries, kept);
        let last = entries[kept - 1];
        entries.extend(candidates.by_ref().filter(|&entry| entry < last).take(room - kept));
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
