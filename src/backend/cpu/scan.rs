//! Running sums and products: the tiles' totals, a scan of those, and then the tiles.

use bytemuck::Pod;

use super::interpreter::TASK;
use super::lanes::Convert;
use super::memory::{read, write};
use super::tasks::for_each_chunk;
use crate::plan::Scan;
use crate::{DType, bf16, f16};

/// Rows join a block's total, and blocks a tile's, so that no chain of roundings is long.
const BLOCK: usize = 64;

/// A type that totals are kept in.
trait Total: Pod + Sync + From<u8> {
    fn join(self, later: Self, multiplies: bool) -> Self;
}

macro_rules! totals {
    ($($T:ty: $add:path, $multiply:path;)*) => {$(
        impl Total for $T {
            fn join(self, later: $T, multiplies: bool) -> $T {
                if multiplies { $multiply(self, later) } else { $add(self, later) }
            }
        }
    )*};
}
totals! {
    f32: std::ops::Add::add, std::ops::Mul::mul;
    f64: std::ops::Add::add, std::ops::Mul::mul;
    u64: u64::wrapping_add, u64::wrapping_mul;
}

pub(super) fn run(plan: &Scan<'_>) {
    macro_rules! by_dtype {
        ($($float:ident $F:ty),*; $($integer:ident $I:ty),*) => {
            match plan.input.dtype {
                $(DType::$float => run_as(plan, <$F>::widen, <$F>::narrow),)*
                $(DType::$integer => run_as(plan, |stored| <$I>::widen(stored) as u64, same),)*
                DType::I64 | DType::U64 => run_as(plan, same::<u64>, same),
            }
        };
    }
    by_dtype!(F16 f16, BF16 bf16, F32 f32, F64 f64; Bool bool, U8 u8, I8 i8, U16 u16, I16 i16, U32 u32, I32 i32);
}

fn same<T>(value: T) -> T {
    value
}

fn run_as<I: Pod + Sync, T: Total, O: Pod>(
    plan: &Scan<'_>,
    widen: impl Fn(I) -> T + Sync,
    narrow: impl Fn(T) -> O + Sync,
) {
    let (input, mut output, count) = (read(plan.input.buffer), write(plan.output), plan.input.layout.numel());
    let (input, output) = (&input.elements()[plan.input.layout.offset..][..count], &mut output.elements()[..count]);
    let [_, length, inner] = plan.shape();
    scan(Lines { length, inner, multiplies: plan.multiplies }, input, output, widen, narrow);
}

#[derive(Clone, Copy)]
struct Lines {
    length: usize,
    inner: usize,
    multiplies: bool,
}

fn scan<I: Copy + Sync, T: Total, O: Pod>(
    lines: Lines,
    input: &[I],
    output: &mut [O],
    widen: impl Fn(I) -> T + Sync,
    narrow: impl Fn(T) -> O + Sync,
) {
    let Lines { length, inner, multiplies } = lines;
    let (identity, tile) = (T::from(multiplies.into()), (TASK / inner).clamp(8 * BLOCK, BLOCK * BLOCK).min(length));
    let (tiles, tiles_each) = (length.div_ceil(tile), TASK.div_ceil(tile * inner));
    // Scans neighbouring tiles, each from its own row of `starts` if there are any.
    let scan_tiles = |input: &[I], starts: &[T], output: &mut [O]| {
        for_each_chunk(output, tiles_each * tile * inner, |task, output| {
            let mut scratch = vec![identity; 2 * inner];
            for (number, output) in (task * tiles_each..).zip(output.chunks_mut(tile * inner)) {
                match starts.get(number * inner..(number + 1) * inner) {
                    Some(start) => scratch[..inner].copy_from_slice(start),
                    None => scratch.fill(identity),
                }
                let input = &input[number * tile * inner..][..output.len()];
                scan_tile(lines, input, &mut scratch, &widen, |place, total| output[place] = narrow(total));
            }
        });
    };
    if tiles == 1 {
        return scan_tiles(input, &[], output);
    }
    for_each_chunk(output, length * inner, |outer, output| {
        let input = &input[outer * output.len()..][..output.len()];
        let (mut totals, mut starts) = (vec![identity; tiles * inner], vec![identity; (tiles + 1) * inner]);
        for_each_chunk(&mut totals, tiles_each * inner, |task, totals| {
            for (input, totals) in input.chunks(tile * inner).skip(task * tiles_each).zip(totals.chunks_mut(inner)) {
                let mut scratch = vec![identity; 2 * inner];
                scan_tile(lines, input, &mut scratch, &widen, |_, _| ());
                totals.copy_from_slice(&scratch[..inner]);
            }
        });
        scan(Lines { length: tiles, ..lines }, &totals, &mut starts[inner..], same, same);
        scan_tiles(input, &starts, output);
    });
}

/// The first half of `scratch` holds each line's total before the tile, and is left holding that after it.
fn scan_tile<I: Copy, T: Total>(
    Lines { inner, multiplies, .. }: Lines,
    input: &[I],
    scratch: &mut [T],
    widen: impl Fn(I) -> T,
    mut emit: impl FnMut(usize, T),
) {
    let ((before, within), identity) = (scratch.split_at_mut(inner), T::from(multiplies.into()));
    for (first, block) in (0..).step_by(BLOCK * inner).zip(input.chunks(BLOCK * inner)) {
        if let [before] = before {
            let mut within = identity;
            for (place, &element) in (first..).zip(block) {
                within = within.join(widen(element), multiplies);
                emit(place, before.join(within, multiplies));
            }
            *before = before.join(within, multiplies);
            continue;
        }
        within.fill(identity);
        for (first, row) in (first..).step_by(inner).zip(block.chunks(inner)) {
            for (line, ((before, within), &element)) in before.iter().zip(&mut *within).zip(row).enumerate() {
                *within = within.join(widen(element), multiplies);
                emit(first + line, before.join(*within, multiplies));
            }
        }
        before.iter_mut().zip(&*within).for_each(|(before, &within)| *before = before.join(within, multiplies));
    }
}
