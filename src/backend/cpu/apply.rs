//! Runs one operation over blocks of lanes, with the table's Rust functions.

use bytemuck::{cast_slice, cast_slice_mut};

use super::lanes::{Convert, map, with_lane, zip};
use crate::DType;
use crate::dtype::with_element;
use crate::ops::math::{FloorDivision, Integer, Libm, VectorMath};
use crate::ops::table::{binary_table, unary_table};
use crate::ops::{Binary, Op, Unary, random_words};

/// Blocks of lanes, as their bytes. An argument may be longer than the result.
type Arguments<'a> = [&'a [u8]; 3];

/// Computes `op` of arguments of dtype `from`, and rounds it to `to`. `scratch` is as long as `result`.
pub(super) fn apply(op: Op, from: DType, to: DType, arguments: Arguments<'_>, result: &mut [u8], scratch: &mut [u8]) {
    match op {
        Op::Cast => cast(from, to, arguments[0], result),
        Op::Unary(op) => unary(op, from, arguments, result),
        Op::Binary(op) => binary(op, from, arguments, result),
        Op::Select if to.computed_in().size() == 4 => select::<u32>(arguments, result),
        Op::Select => select::<u64>(arguments, result),
        Op::Random { second } => {
            let [positions, streams, seeds] = arguments.map(cast_slice::<u8, u64>);
            let (stream, seed) = (streams[0], seeds[0]);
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

#[allow(clippy::unnecessary_cast, reason = "the macros also pair each type with itself")]
fn cast(from: DType, to: DType, source: &[u8], result: &mut [u8]) {
    with_lane!(from, From => {
        let source: &[From] = cast_slice(source);
        if to == DType::Bool {
            map(source, cast_slice_mut(result), |x| i32::from(x != 0 as From));
        } else if from.is_float() && to.is_integer() && to.size() < 4 {
            let (min, max) = to.integer_range().into_inner();
            map(source, cast_slice_mut(result), |x| (x as i32).clamp(min as i32, max as i32));
        } else {
            with_lane!(to, To => map(source, cast_slice_mut(result), |x| x as To));
        }
    });
}

fn select<T: bytemuck::Pod>([conditions, if_true, if_false]: Arguments<'_>, result: &mut [u8]) {
    let choices = cast_slice::<u8, T>(if_true).iter().zip(cast_slice::<u8, T>(if_false));
    let conditions = cast_slice::<u8, i32>(conditions);
    for ((result, &condition), (&yes, &no)) in cast_slice_mut::<u8, T>(result).iter_mut().zip(conditions).zip(choices) {
        *result = if condition != 0 { yes } else { no };
    }
}

/// What a table function returns: a lane, or a bool, which is held as i32.
trait Outcome {
    type Lane: bytemuck::Pod;
    fn lane(self) -> Self::Lane;
}

macro_rules! outcomes {
    ($($from:ty => $lane:ty),*) => {$(
        impl Outcome for $from {
            type Lane = $lane;

            #[inline(always)]
            fn lane(self) -> $lane {
                self.into()
            }
        }
    )*};
}
outcomes!(bool => i32, i32 => i32, u32 => u32, i64 => i64, u64 => u64, f32 => f32, f64 => f64);

fn run_unary<T: bytemuck::Pod, R: Outcome>([x, ..]: Arguments<'_>, result: &mut [u8], function: impl Fn(T) -> R) {
    map(cast_slice(x), cast_slice_mut(result), |x| function(x).lane());
}

fn run_binary<T: bytemuck::Pod, R: Outcome>([x, y, _]: Arguments<'_>, result: &mut [u8], function: impl Fn(T, T) -> R) {
    zip(cast_slice(x), cast_slice(y), cast_slice_mut(result), |x, y| function(x, y).lane());
}

macro_rules! dispatcher {
    ($name:ident $Op:ident $run:ident; $($(#[$doc:meta])* $variant:ident $visibility:vis $method:ident: $rule:ident $cost:literal,
        $(float($float:expr, $float_text:literal))? $(int($int:expr, $int_text:literal))?;)*) => {
        #[allow(clippy::unnecessary_cast, reason = "one row serves several types")]
        fn $name(op: $Op, dtype: DType, arguments: Arguments<'_>, result: &mut [u8]) {
            match (op, dtype.is_float()) {
                $(
                    $(($Op::$variant, true) => with_lane!(@ dtype, T,
                        $run::<T, dispatcher!(@result $rule)>(arguments, result, $float), F32 f32, F64 f64),)?
                    $(($Op::$variant, false) => with_lane!(@ dtype, T,
                        $run::<T, dispatcher!(@result $rule)>(arguments, result, $int), I32 i32, U32 u32, I64 i64, U64 u64),)?
                )*
                _ => unreachable!("the rule for {op:?} does not pick {dtype}"),
            }
        }
    };
    (@result Test) => { bool };
    (@result $rule:ident) => { T };
}
macro_rules! unary { ($($rows:tt)*) => { dispatcher!(unary Unary run_unary; $($rows)*); }; }
macro_rules! binary { ($($rows:tt)*) => { dispatcher!(binary Binary run_binary; $($rows)*); }; }
unary_table!(unary);
binary_table!(binary);
