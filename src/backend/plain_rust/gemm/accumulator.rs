//! The four types of accumulator, and how stored elements become sums and results.
//!
//! Only the short loops here exist once per dtype. The rest of a product is compiled once per type of accumulator.

use std::convert::identity;
use std::num::Wrapping;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use ndarray::LinalgScalar;

use crate::DType;
use crate::backend::plain_rust::halves::Half;

/// Elements of a buffer, `step` apart from the one at `start` on.
#[derive(Clone, Copy)]
pub(crate) struct Run<'a> {
    pub words: &'a [u64],
    pub dtype: DType,
    pub start: isize,
    pub step: isize,
}

impl<'a> Run<'a> {
    /// The first `len`, where they lie, if they are neighbours of this type's size.
    #[inline]
    pub fn in_place<T: Pod>(self, len: usize) -> Option<&'a [T]> {
        let is_slice = (self.step == 1 || len == 1) && self.dtype.size() == size_of::<T>();
        is_slice.then(|| &cast_slice(self.words)[self.start as usize..][..len])
    }

    fn convert<T: Pod, S>(self, to: &mut [S], widen: impl Fn(T) -> S) {
        let all = cast_slice::<u64, T>(self.words);
        let at = |place| (self.start + place as isize * self.step) as usize;
        match self.in_place(to.len()) {
            Some(elements) => to.iter_mut().zip(elements).for_each(|(sum, &element)| *sum = widen(element)),
            None => to.iter_mut().enumerate().for_each(|(place, sum)| *sum = widen(all[at(place)])),
        }
    }
}

/// An accumulator: f32, f64, or a wrapping u32 or u64.
pub(crate) trait Sum: LinalgScalar + Pod + Send + Sync {
    /// Whether ndarray has a fast product for it.
    const IS_FLOAT: bool;

    /// Reads one of a plan's factors.
    fn factor(word: u64) -> Self;

    /// Fills `to` from a run of any dtype that is summed in this type.
    fn widen(from: Run<'_>, to: &mut [Self]);

    /// Stores sums as elements of such a dtype.
    fn narrow(sums: &[Self], _: DType, to: &mut [u8]) {
        to.copy_from_slice(cast_slice(sums));
    }
}

fn store<S: Copy, T: Pod>(sums: &[S], to: &mut [u8], narrow: impl Fn(S) -> T) {
    cast_slice_mut(to).iter_mut().zip(sums).for_each(|(element, &sum)| *element = narrow(sum));
}

impl Sum for f32 {
    const IS_FLOAT: bool = true;

    fn factor(word: u64) -> f32 {
        f32::from_bits(word as u32)
    }

    fn widen(from: Run<'_>, to: &mut [f32]) {
        match (from.dtype, from.in_place::<f16>(to.len())) {
            (DType::F16, Some(halves)) => halves.convert_to_f32_slice(to),
            (DType::F16, None) => from.convert(to, f16::to_f32),
            (DType::BF16, _) => from.convert(to, bf16::widen),
            (DType::I16, _) => from.convert::<i16, _>(to, f32::from),
            _ => from.convert(to, identity),
        }
    }

    fn narrow(sums: &[f32], dtype: DType, to: &mut [u8]) {
        match dtype {
            DType::F16 => cast_slice_mut::<u8, f16>(to).convert_from_f32_slice(sums),
            DType::BF16 => store(sums, to, bf16::from_f32),
            _ => to.copy_from_slice(cast_slice(sums)),
        }
    }
}

impl Sum for f64 {
    const IS_FLOAT: bool = true;

    fn factor(word: u64) -> f64 {
        f64::from_bits(word)
    }

    fn widen(from: Run<'_>, to: &mut [f64]) {
        from.convert(to, identity);
    }
}

/// Signed integers wrap as the unsigned ones of their size do.
impl Sum for Wrapping<u32> {
    const IS_FLOAT: bool = false;

    fn factor(word: u64) -> Self {
        Wrapping(word as u32)
    }

    fn widen(from: Run<'_>, to: &mut [Self]) {
        match from.dtype.size() {
            1 => from.convert(to, |element: u8| Wrapping(element.into())),
            2 => from.convert(to, |element: u16| Wrapping(element.into())),
            _ => from.convert(to, identity),
        }
    }

    fn narrow(sums: &[Self], dtype: DType, to: &mut [u8]) {
        match dtype.size() {
            1 => store(sums, to, |sum| sum.0 as u8),
            2 => store(sums, to, |sum| sum.0 as u16),
            _ => to.copy_from_slice(cast_slice(sums)),
        }
    }
}

impl Sum for Wrapping<u64> {
    const IS_FLOAT: bool = false;

    fn factor(word: u64) -> Self {
        Wrapping(word)
    }

    fn widen(from: Run<'_>, to: &mut [Self]) {
        from.convert(to, identity);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_f16_widens_to_its_value() {
        for half in (0..=u16::MAX).map(f16::from_bits) {
            let wide = half.widen();
            let expected = half.to_f32();
            assert!(wide.to_bits() == expected.to_bits() || (wide.is_nan() && expected.is_nan()), "{half}");
        }
    }
}
