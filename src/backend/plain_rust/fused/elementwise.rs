//! Runs one operation over blocks of lanes, with the table's Rust functions.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::DType;
use crate::backend::plain_rust::lanes::{Convert, map, with_lane, zip};
use crate::dtype::with_element;
use crate::ops::{Op, Outcome, Runner, random_words};

/// Blocks of lanes, as their bytes. An argument may be longer than the result.
type Arguments<'a> = [&'a [u8]; 3];

/// Computes `op` of arguments of dtype `from`, and rounds it to `to`. `scratch` is as long as `result`.
pub(super) fn apply(op: Op, from: DType, to: DType, arguments: Arguments<'_>, result: &mut [u8], scratch: &mut [u8]) {
    match op {
        Op::Cast => cast(from, to, Block { arguments, result }),
        Op::Unary(op) => op.run(from, Block { arguments, result }),
        Op::Binary(op) => op.run(from, Block { arguments, result }),
        Op::Select if to.computed_in().size() == 4 => select::<u32>(arguments, result),
        Op::Select => select::<u64>(arguments, result),
        Op::Random { second } => {
            let [positions, streams, seeds] = arguments.map(cast_slice::<u8, u64>);
            let stream = streams[0];
            let seed = seeds[0];
            map(positions, cast_slice_mut(result), |position| {
                let [first_word, second_word] = random_words(position, stream, seed);
                if second { second_word } else { first_word }
            });
        }
    }
    if to != to.computed_in() {
        with_element!(to, E => round::<E>(cast_slice_mut(result), cast_slice_mut(scratch)));
    }
}

fn round<E: Convert>(lanes: &mut [E::Lane], scratch: &mut [E::Stored]) {
    let stored = &mut scratch[..lanes.len()];
    E::narrow_all(lanes, stored);
    E::widen_all(stored, lanes);
}

/// Integers of one size share their loops wherever the sign makes no difference.
fn cast(from: DType, to: DType, block: Block<'_>) {
    use DType::{Bool, F32, F64, I32, I64, U32, U64};
    let source = from.computed_in();
    let target = to.computed_in();
    let narrow = || (*to.integer_range().start() as i32, *to.integer_range().end() as i32);
    match (source, target) {
        (F32, _) if to == Bool => block.map::<true, f32, _>(|x| x != 0.0),
        (F64, _) if to == Bool => block.map::<true, f64, _>(|x| x != 0.0),
        (I32 | U32, _) if to == Bool => block.map::<true, u32, _>(|x| x != 0),
        _ if to == Bool => block.map::<true, u64, _>(|x| x != 0),
        _ if source.wrapping() == target.wrapping() => {
            block.result.copy_from_slice(&block.arguments[0][..block.result.len()]);
        }
        (F32, F64) => block.map::<true, f32, _>(f64::from),
        (F64, F32) => block.map::<true, f64, _>(|x| x as f32),
        (F32, I32) => {
            let (min, max) = narrow();
            block.map::<true, f32, _>(|x| (x as i32).max(min).min(max));
        }
        (F64, I32) => {
            let (min, max) = narrow();
            block.map::<false, f64, _>(|x| (x as i32).max(min).min(max));
        }
        (F32, _) => with_lane!(@ to, To, block.map::<false, f32, _>(|x| x as To), U32 u32, I64 i64, U64 u64),
        (F64, _) => with_lane!(@ to, To, block.map::<false, f64, _>(|x| x as To), U32 u32, I64 i64, U64 u64),
        (I32, I64 | U64) => block.map::<true, i32, _>(i64::from),
        (U32, I64 | U64) => block.map::<true, u32, _>(u64::from),
        (I64 | U64, I32 | U32) => block.map::<true, u64, _>(|x| x as u32),
        (I32, _) => with_lane!(@ to, To, block.map::<true, i32, _>(|x| x as To), F32 f32, F64 f64),
        (U32, _) => with_lane!(@ to, To, block.map::<true, u32, _>(|x| x as To), F32 f32, F64 f64),
        (I64, _) => with_lane!(@ to, To, block.map::<false, i64, _>(|x| x as To), F32 f32, F64 f64),
        _ => with_lane!(@ to, To, block.map::<true, u64, _>(|x| x as To), F32 f32, F64 f64),
    }
}

fn select<T: Pod>([conditions, if_true, if_false]: Arguments<'_>, result: &mut [u8]) {
    let choices = cast_slice::<u8, T>(if_true).iter().zip(cast_slice::<u8, T>(if_false));
    let conditions = cast_slice::<u8, i32>(conditions);
    for ((result, &condition), (&yes, &no)) in cast_slice_mut::<u8, T>(result).iter_mut().zip(conditions).zip(choices) {
        *result = if condition != 0 { yes } else { no };
    }
}

/// The arguments of one operation, and the place for its results.
struct Block<'a> {
    arguments: Arguments<'a>,
    result: &'a mut [u8],
}

impl Runner for Block<'_> {
    fn map<const VECTORISES: bool, T: Pod, R: Outcome>(self, function: impl Fn(T) -> R) {
        let x = cast_slice(self.arguments[0]);
        let results = cast_slice_mut::<u8, R::Lane>(self.result);
        if VECTORISES {
            return map(
                x,
                results,
                #[inline(always)]
                |x| function(x).into(),
            );
        }
        for (result, &x) in results.iter_mut().zip(x) {
            *result = function(x).into();
        }
    }

    fn zip<const VECTORISES: bool, T: Pod, R: Outcome>(self, function: impl Fn(T, T) -> R) {
        let x = cast_slice(self.arguments[0]);
        let y = cast_slice(self.arguments[1]);
        let results = cast_slice_mut::<u8, R::Lane>(self.result);
        if VECTORISES {
            return zip(x, y, results, |x, y| function(x, y).into());
        }
        for ((result, &x), &y) in results.iter_mut().zip(x).zip(y) {
            *result = function(x, y).into();
        }
    }
}
