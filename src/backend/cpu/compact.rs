//! Counts or lists a mask's true elements.

use rayon::prelude::*;

use super::interpreter::TASK;
use super::memory::{read, write};
use crate::plan::Compact;

pub(super) fn run(plan: &Compact<'_>) {
    let (mask, mut output) = (read(plan.mask), write(plan.output));
    let (mask, mut output) = (&mask.elements::<u8>()[..plan.length], output.elements::<u64>());
    let tiles = mask.par_chunks(Compact::TILE).with_min_len(TASK.div_ceil(Compact::TILE));
    let Some(ends) = plan.ends.map(read) else {
        return tiles
            .zip(output)
            .for_each(|(tile, count)| *count = tile.iter().filter(|&&byte| byte != 0).count() as u64);
    };
    let (mut before, ends) = (0, &ends.elements::<u64>()[..tiles.len()]);
    let counts = ends.iter().map(|&end| (end - std::mem::replace(&mut before, end)) as usize);
    let shares: Vec<_> = counts.filter_map(|count| output.split_off_mut(..count)).collect();
    tiles.zip(shares).enumerate().for_each(|(number, (tile, share))| {
        // Every position is written, and the next overwrites it unless it was true: a branch could not be predicted.
        let mut rank = 0;
        for (position, &byte) in (number * Compact::TILE..).zip(tile) {
            let Some(slot) = share.get_mut(rank) else { break };
            *slot = position as u64;
            rank += usize::from(byte != 0);
        }
    });
}
