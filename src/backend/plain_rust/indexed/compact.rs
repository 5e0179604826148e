//! Stream compaction: counts or lists a mask's true elements.

use crate::backend::plain_rust::fused::TASK;
use crate::backend::plain_rust::memory::{read, write};
use crate::backend::plain_rust::tasks::{for_each_chunk, join};
use crate::plan::Compact;

const TILES_EACH: usize = TASK.div_ceil(Compact::TILE);

pub(crate) fn run(plan: &Compact<'_>) {
    let mask = read(plan.mask);
    let mut output = write(plan.output);
    let mask = &mask.elements::<u8>()[..plan.length];
    let output = output.elements::<u64>();
    let tiles = plan.length.div_ceil(Compact::TILE);
    let Some(ends) = plan.ends.map(read) else {
        return for_each_chunk(&mut output[..tiles], TILES_EACH, |task, counts| {
            for (count, tile) in counts.iter_mut().zip(mask.chunks(Compact::TILE).skip(task * TILES_EACH)) {
                *count = tile.iter().filter(|&&byte| byte != 0).count() as u64;
            }
        });
    };
    let ends = &ends.elements::<u64>()[..tiles];
    list(mask, 0, ends, &mut output[..ends[tiles - 1] as usize]);
}

/// Fills `output` with the positions in the tiles that have these `ends`, the first of which starts at `start`.
fn list(mask: &[u8], start: usize, ends: &[u64], output: &mut [u64]) {
    if ends.len() > TILES_EACH {
        let (front, back) = ends.split_at(ends.len() / 2);
        let later = (back[back.len() - 1] - front[front.len() - 1]) as usize;
        let (first, second) = output.split_at_mut(output.len() - later);
        join(|| list(mask, start, front, first), || list(mask, start + front.len() * Compact::TILE, back, second));
        return;
    }
    // Branchless, since a branch could not be predicted: each position is written, and if its element is false, the
    // next one overwrites it.
    let mut rank = 0;
    for (position, &byte) in (start..).zip(&mask[start..]) {
        let Some(slot) = output.get_mut(rank) else { break };
        *slot = position as u64;
        rank += usize::from(byte != 0);
    }
}
