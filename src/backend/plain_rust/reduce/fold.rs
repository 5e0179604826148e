//! What each reduction does with its values, apart from the order in which it meets them.

use std::marker::PhantomData;

use multiversion::multiversion;

use crate::backend::plain_rust::lanes::Lane;
use crate::dtype::sealed::Sealed;
use crate::plan::SquaringRange;

pub(super) trait Fold: Sized + Sync {
    type Value: Lane;
    type State: Copy + Send;

    /// The state of one value, which is the `index`-th of its result.
    fn lift(value: Self::Value, index: usize) -> Self::State;
    /// Associative and commutative, up to rounding.
    fn combine(left: Self::State, right: Self::State) -> Self::State;
    /// The result, as a word of the type that the output is computed in.
    fn finish(&self, state: Self::State) -> u64;

    /// The state of one result's values, of which there is at least one.
    fn along(values: &[Self::Value], first_index: usize) -> Self::State {
        fold_along::<Self>(values, first_index)
    }
}

/// Folds values in independent lanes and then as a tree.
#[multiversion(targets("x86_64+avx2"))]
fn fold_along<F: Fold>(values: &[F::Value], first_index: usize) -> F::State {
    const LANES: usize = 32;
    let (chunks, rest) = values.as_chunks::<LANES>();
    let lift_rest = |offset: usize| F::lift(rest[offset], first_index + chunks.len() * LANES + offset);
    let Some((first, later)) = chunks.split_first() else {
        return (1..rest.len()).map(lift_rest).fold(lift_rest(0), F::combine);
    };
    let mut states: [F::State; LANES] = std::array::from_fn(|lane| F::lift(first[lane], first_index + lane));
    for (number, chunk) in later.iter().enumerate() {
        for lane in 0..LANES {
            states[lane] = F::combine(states[lane], F::lift(chunk[lane], first_index + (number + 1) * LANES + lane));
        }
    }
    for (lane, state) in states.iter_mut().enumerate().take(rest.len()) {
        *state = F::combine(*state, lift_rest(lane));
    }
    for half in [16, 8, 4, 2, 1] {
        for lane in 0..half {
            states[lane] = F::combine(states[lane], states[lane + half]);
        }
    }
    states[0]
}

/// Adds the `index`-th value of each of several results to their states.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn fold_across<F: Fold>(states: &mut [F::State], values: &[F::Value], index: usize) {
    for (state, &value) in states.iter_mut().zip(values) {
        *state = F::combine(*state, F::lift(value, index));
    }
}

/// The types that sums and products are taken in.
pub(super) trait Arithmetic: Lane {
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn over(self, divisor: f64) -> Self;
}

macro_rules! arithmetic {
    ($($T:ty: $plus:expr, $times:expr, $over:expr;)*) => {$(
        impl Arithmetic for $T {
            #[inline(always)]
            fn plus(self, other: $T) -> $T {
                $plus(self, other)
            }

            #[inline(always)]
            fn times(self, other: $T) -> $T {
                $times(self, other)
            }

            fn over(self, divisor: f64) -> $T {
                $over(self, divisor)
            }
        }
    )*};
}
arithmetic! {
    f32: |x, y| x + y, |x, y| x * y, |x, divisor| x / divisor as f32;
    f64: |x, y| x + y, |x, y| x * y, |x, divisor| x / divisor;
    u64: u64::wrapping_add, u64::wrapping_mul, |x, _| x;
}

/// A sum or a product, over a divisor.
pub(super) struct Total<T, const PRODUCT: bool>(pub f64, pub PhantomData<T>);

impl<T: Arithmetic, const PRODUCT: bool> Fold for Total<T, PRODUCT> {
    type Value = T;
    type State = T;

    #[inline(always)]
    fn lift(value: T, _: usize) -> T {
        value
    }

    #[inline(always)]
    fn combine(left: T, right: T) -> T {
        if PRODUCT { left.times(right) } else { left.plus(right) }
    }

    fn finish(&self, state: T) -> u64 {
        state.over(self.0).to_word()
    }
}

/// A product of floats, as a significand and an exponent, so that no group of factors can overflow or underflow.
pub(super) struct Product<T>(pub PhantomData<T>);

macro_rules! products {
    ($($T:ty),*) => {$(
        impl Fold for Product<$T> {
            type Value = $T;
            type State = ($T, $T);

            /// The significand's magnitude is from 1 to 2, unless it is zero or not finite.
            #[inline(always)]
            fn lift(value: $T, _: usize) -> ($T, $T) {
                // `frexp` on the bits. A value below 1 is first raised by 2^64, so that no denormal is left.
                const ONE: $T = 1.0;
                let exponent_mask = <$T>::INFINITY.to_bits();
                let is_small = value.abs() < 1.0;
                let raised = if is_small { value * (1u128 << 64) as $T } else { value };
                let raised_by = if is_small { 64.0 } else { 0.0 };
                let biased_exponent =
                    |number: $T| ((number.to_bits() & exponent_mask) >> (<$T>::MANTISSA_DIGITS - 1)) as i32 as $T;
                let significand = <$T>::from_bits(raised.to_bits() & !exponent_mask | ONE.to_bits());
                let exponent = biased_exponent(raised) - biased_exponent(ONE) - raised_by;
                if raised.is_normal() { (significand, exponent) } else { (value, 0.0) }
            }

            #[inline(always)]
            fn combine(left: ($T, $T), right: ($T, $T)) -> ($T, $T) {
                let significand = left.0 * right.0;
                let exponent = left.1 + right.1;
                if significand.abs() >= 2.0 { (significand * 0.5, exponent + 1.0) } else { (significand, exponent) }
            }

            fn finish(&self, (significand, exponent): ($T, $T)) -> u64 {
                libm::Libm::<$T>::ldexp(significand, exponent as i32).to_word()
            }
        }
    )*};
}
products!(f32, f64);

/// A scaled sum of squares with three ranges, as in Blue's algorithm. Its state is the sum, and the scale that the
/// values were multiplied by, which is the one that suits the largest of them.
pub(super) struct Norm<T>(pub PhantomData<T>);

macro_rules! norms {
    ($($T:ty),*) => {$(
        impl Fold for Norm<$T> {
            type Value = $T;
            type State = ($T, $T);

            #[inline(always)]
            fn lift(value: $T, _: usize) -> ($T, $T) {
                let SquaringRange { small, large, scale } = const { SquaringRange::of(<$T>::STORED_AS) };
                let raised = if value.abs() < small as $T { scale as $T } else { 1.0 };
                let own = if value.abs() > large as $T { 1.0 / scale as $T } else { raised };
                (value * own * (value * own), own)
            }

            #[inline(always)]
            fn combine(left: ($T, $T), right: ($T, $T)) -> ($T, $T) {
                let step = const { SquaringRange::of(<$T>::STORED_AS) }.scale as $T;
                let ((larger, scale), (smaller, other)) = if left.1 <= right.1 { (left, right) } else { (right, left) };
                let ratio = if other == scale { 1.0 } else if other == scale * step { 1.0 / step } else { 0.0 };
                (larger + smaller * ratio * ratio, scale)
            }

            fn finish(&self, (squares, scale): ($T, $T)) -> u64 {
                (squares.sqrt() / scale).to_word()
            }
        }
    )*};
}
norms!(f32, f64);

/// The corrected two-pass algorithm. The values are distances from a rounded mean, and the state is their sum and that
/// of their squares.
pub(super) struct Variance<T> {
    pub count: f64,
    pub divisor: f64,
    pub lane: PhantomData<T>,
}

impl<T: Arithmetic + ndarray::NdFloat> Fold for Variance<T> {
    type Value = T;
    type State = (T, T);

    #[inline(always)]
    fn lift(value: T, _: usize) -> (T, T) {
        (value, value * value)
    }

    #[inline(always)]
    fn combine(left: (T, T), right: (T, T)) -> (T, T) {
        (left.0 + right.0, left.1 + right.1)
    }

    fn finish(&self, (sum, squares): (T, T)) -> u64 {
        let corrected = if squares.is_infinite() { squares } else { squares - sum.over(self.count) * sum };
        let corrected = if corrected < T::zero() { T::zero() } else { corrected };
        corrected.over(self.divisor).to_word()
    }
}

/// Whether `challenger` is strictly more extreme than `holder`. NaN is the most extreme.
#[inline(always)]
#[allow(clippy::eq_op, reason = "the test for NaN that also serves integers")]
fn beats<T: PartialOrd, const MAX: bool>(challenger: T, holder: T) -> bool {
    (if MAX { challenger > holder } else { challenger < holder }) | ((challenger != challenger) & (holder == holder))
}

/// `max` or `min`.
pub(super) struct Extreme<T, const MAX: bool>(pub PhantomData<T>);

impl<T: Lane, const MAX: bool> Fold for Extreme<T, MAX> {
    type Value = T;
    type State = T;

    #[inline(always)]
    fn lift(value: T, _: usize) -> T {
        value
    }

    #[inline(always)]
    fn combine(left: T, right: T) -> T {
        if beats::<T, MAX>(right, left) { right } else { left }
    }

    fn finish(&self, state: T) -> u64 {
        state.to_word()
    }
}

/// `argmax` or `argmin`. Of equal values, the earlier wins.
pub(super) struct ExtremeIndex<T, const MAX: bool>(pub PhantomData<T>);

impl<T: Lane, const MAX: bool> Fold for ExtremeIndex<T, MAX> {
    type Value = T;
    type State = (T, usize);

    #[inline(always)]
    fn lift(value: T, index: usize) -> (T, usize) {
        (value, index)
    }

    #[inline(always)]
    fn combine(left: (T, usize), right: (T, usize)) -> (T, usize) {
        let (first, second) = if left.1 < right.1 { (left, right) } else { (right, left) };
        if beats::<T, MAX>(second.0, first.0) { second } else { first }
    }

    fn finish(&self, state: (T, usize)) -> u64 {
        state.1 as u64
    }

    /// Pairs do not vectorise, so this finds the extreme first and then looks for it.
    fn along(values: &[T], first_index: usize) -> (T, usize) {
        let extreme = fold_along::<Extreme<T, MAX>>(values, 0);
        (extreme, first_index + first_unbeaten::<T, MAX>(values, extreme))
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn first_unbeaten<T: Lane, const MAX: bool>(values: &[T], extreme: T) -> usize {
    let is_beaten = |&value: &T| beats::<T, MAX>(extreme, value);
    let all_beaten = |chunk: &&[T; 32]| chunk.iter().fold(true, |all, value| all & is_beaten(value));
    let skipped = 32 * values.as_chunks().0.iter().take_while(all_beaten).count();
    skipped + values[skipped..].iter().take_while(|value| is_beaten(value)).count()
}
