//! Max pooling of NHWC images, and its backward pass.

use super::gemm::{Run, Sum};
use super::memory::{read, scratch, write};
use super::tasks::try_for_each_chunk;
use crate::plan::{MaxPool, Unpool};
use crate::{DType, Result};

/// Elements that are worth a task.
const TASK: usize = 1 << 14;

pub(super) fn run(plan: &MaxPool<'_>) -> Result<()> {
    if plan.input.dtype == DType::F64 { pool(plan, f64::NEG_INFINITY) } else { pool(plan, f32::NEG_INFINITY) }
}

fn pool<S: Sum + PartialOrd>(&MaxPool { window, ref input, values, winners }: &MaxPool<'_>, lowest: S) -> Result<()> {
    let memory = read(input.buffer);
    let dtype = input.dtype;
    let channels = window.channels;
    let words = memory.elements();
    let each = TASK.div_ceil(channels * window.taps()).max(16);
    // Gives the values and the winners of `count` elements of a task.
    let find_winners = |task: usize, count: usize| -> Result<_> {
        let mut largest = scratch::<S>(count)?;
        let mut winners = scratch::<i32>(count)?;
        let mut line = scratch::<S>(channels)?;
        largest.fill(lowest);
        winners.fill(-1);
        let positions: Vec<_> = (task * each..).take(count / channels).map(|place| window.position(place)).collect();
        for tap in (0..window.taps()).map(|tap| window.tap(tap)) {
            let results = largest.chunks_exact_mut(channels).zip(winners.chunks_exact_mut(channels));
            for (position, (largest, winners)) in positions.iter().zip(results) {
                let Some(offset) = window.find(position, &tap) else { continue };
                S::widen(Run { words, dtype, start: input.layout.offset as isize + offset, step: 1 }, &mut line);
                let pixel = window.pixel(position, &tap) as i32;
                for ((largest, winner), &value) in largest.iter_mut().zip(winners).zip(&line) {
                    // The first of equal values wins, and the last NaN. The choices have no branch, so that they
                    // vectorise.
                    let wins = (value > *largest) | value.partial_cmp(&value).is_none() | (*winner < 0);
                    *largest = if wins { value } else { *largest };
                    *winner = if wins { pixel } else { *winner };
                }
            }
        }
        Ok((largest, winners))
    };
    let count = window.positions() * channels;
    let size = dtype.size();
    try_for_each_chunk(&mut write(values).elements::<u8>()[..count * size], each * channels * size, |task, out| {
        find_winners(task, out.len() / size).map(|(largest, _)| S::narrow(&largest, dtype, out))
    })?;
    if let Some(winners) = winners {
        try_for_each_chunk(&mut write(winners).elements::<i32>()[..count], each * channels, |task, out| {
            find_winners(task, out.len()).map(|(_, winners)| out.copy_from_slice(&winners))
        })?;
    }
    Ok(())
}

/// The backward pass: adds each value to the pixel that won its window.
pub(super) fn unpool(plan: &Unpool<'_>) -> Result<()> {
    if plan.dtype == DType::F64 { unpool_in::<f64>(plan) } else { unpool_in::<f32>(plan) }
}

/// Each task adds to whole images.
fn unpool_in<S: Sum>(&Unpool { window, dtype, values, winners, output }: &Unpool<'_>) -> Result<()> {
    let values = read(values);
    let winners = read(winners);
    let channels = window.channels;
    let words = values.elements();
    let winners = winners.elements::<i32>();
    // The elements of one image, before and after pooling.
    let inputs = window.pixels() / window.images * channels;
    let results = window.positions() / window.images * channels;
    let each = TASK.div_ceil(inputs);
    let size = dtype.size();
    let mut output = write(output);
    let output = &mut output.elements::<u8>()[..window.images * inputs * size];
    try_for_each_chunk(output, each * inputs * size, |task, out| {
        let mut sums = scratch::<S>(out.len() / size)?;
        let mut values = scratch::<S>(results)?;
        for (image, sums) in (task * each..).zip(sums.chunks_exact_mut(inputs)) {
            S::widen(Run { words, dtype, start: (image * results) as isize, step: 1 }, &mut values);
            let pairs = values.iter().zip(&winners[image * results..]);
            for ((&value, &winner), channel) in pairs.zip((0..channels).cycle()) {
                // A window that holds only padding has the winner -1.
                if let Ok(pixel) = usize::try_from(winner) {
                    sums[pixel * channels + channel] = sums[pixel * channels + channel] + value;
                }
            }
        }
        S::narrow(&sums, dtype, out);
        Ok(())
    })
}
