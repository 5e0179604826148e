//! The types that products are stored in, and those that their sums are kept in.

use std::convert::identity;
use std::num::Wrapping;

use bytemuck::Pod;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use ndarray::{ArrayView2, LinalgScalar};

pub(super) trait Sum: LinalgScalar + Pod + Send + Sync {}
impl<S: LinalgScalar + Pod + Send + Sync> Sum for S {}

pub(super) trait Number: Pod + Send + Sync {
    type Sum: Sum;
    /// Whether ndarray has a fast product for `Sum`.
    const IS_FLOAT: bool;
    /// Whether `Sum` has the same bits, so that elements can be used where they lie.
    const IS_SUM: bool = size_of::<Self>() == size_of::<Self::Sum>();

    fn widen(self) -> Self::Sum;
    fn narrow(sum: Self::Sum) -> Self;
    /// Reads one of a plan's factors.
    fn factor(word: u64) -> Self::Sum;

    /// The same matrix, where `Sum` is this very type.
    fn as_sums(_: ArrayView2<'_, Self>) -> Option<ArrayView2<'_, Self::Sum>> {
        None
    }

    fn widen_all(from: &[Self], to: &mut [Self::Sum]) {
        to.iter_mut().zip(from).for_each(|(sum, element)| *sum = element.widen());
    }
}

macro_rules! numbers {
    ($($stored:ty, $sum:ty, $is_float:literal, $widen:expr, $narrow:expr, $factor:expr $(, { $faster:item })?;)*) => {$(
        impl Number for $stored {
            type Sum = $sum;
            const IS_FLOAT: bool = $is_float;

            #[inline(always)]
            fn widen(self) -> $sum {
                $widen(self)
            }

            #[inline(always)]
            fn narrow(sum: $sum) -> $stored {
                $narrow(sum)
            }

            fn factor(word: u64) -> $sum {
                $factor(word)
            }

            $($faster)?
        }
    )*};
}

type Word = Wrapping<u32>;

fn single(word: u64) -> f32 {
    f32::from_bits(word as u32)
}

fn low_word(value: impl Into<u64>) -> Word {
    Wrapping(value.into() as u32)
}

numbers! {
    f16,  f32,  true,  f16::to_f32,  f16::from_f32,  single, {
        fn widen_all(from: &[f16], to: &mut [f32]) { from.convert_to_f32_slice(to) }
    };
    bf16, f32,  true,  |x: bf16| f32::from_bits(u32::from(x.to_bits()) << 16), bf16::from_f32, single;
    f32,  f32,  true,  identity, identity, single, {
        fn as_sums(matrix: ArrayView2<'_, f32>) -> Option<ArrayView2<'_, f32>> { Some(matrix) }
    };
    f64,  f64,  true,  identity, identity, f64::from_bits, {
        fn as_sums(matrix: ArrayView2<'_, f64>) -> Option<ArrayView2<'_, f64>> { Some(matrix) }
    };
    u8,   Word, false, low_word, |sum: Word| sum.0 as u8,  low_word;
    u16,  Word, false, low_word, |sum: Word| sum.0 as u16, low_word;
    u32,  Word, false, Wrapping, |sum: Word| sum.0,        low_word;
    u64,  Wrapping<u64>, false, Wrapping, |sum: Wrapping<u64>| sum.0, Wrapping;
}
