//! The limits of each dtype.

use crate::{DType, bf16, f16};

/// What a float dtype can hold, from [`DType::finfo`].
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct FloatLimits {
    /// The most negative finite value.
    pub min: f64,
    /// The largest finite value.
    pub max: f64,
    /// The machine epsilon: the gap between 1 and the next value.
    pub eps: f64,
    /// The smallest positive normal value.
    pub smallest_normal: f64,
    /// The smallest positive value.
    pub smallest_subnormal: f64,
}

/// What an integer dtype can hold, from [`DType::iinfo`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct IntegerLimits {
    /// The least value.
    pub min: i64,
    /// The largest value.
    pub max: u64,
}

impl DType {
    /// The limits of a float dtype, and `None` for any other.
    ///
    /// ```
    /// use cltensor::DType;
    ///
    /// let half = DType::F16.finfo().unwrap();
    /// assert_eq!((half.min, half.max, half.eps), (-65504.0, 65504.0, 1.0 / 1024.0));
    /// assert_eq!((half.smallest_normal, half.smallest_subnormal), (0.5f64.powi(14), 0.5f64.powi(24)));
    /// assert_eq!(DType::I32.finfo(), None);
    /// ```
    pub fn finfo(self) -> Option<FloatLimits> {
        let [max, eps, smallest_normal] = match self {
            DType::F16 => [f16::MAX, f16::EPSILON, f16::MIN_POSITIVE].map(f64::from),
            DType::BF16 => [bf16::MAX, bf16::EPSILON, bf16::MIN_POSITIVE].map(f64::from),
            DType::F32 => [f32::MAX, f32::EPSILON, f32::MIN_POSITIVE].map(f64::from),
            DType::F64 => [f64::MAX, f64::EPSILON, f64::MIN_POSITIVE],
            _ => return None,
        };
        Some(FloatLimits { min: -max, max, eps, smallest_normal, smallest_subnormal: smallest_normal * eps })
    }

    /// The limits of an integer dtype, and `None` for any other.
    ///
    /// ```
    /// use cltensor::DType;
    ///
    /// assert_eq!(DType::I8.iinfo().map(|limits| (limits.min, limits.max)), Some((-128, 127)));
    /// assert_eq!(DType::U64.iinfo().map(|limits| (limits.min, limits.max)), Some((0, u64::MAX)));
    /// assert_eq!(DType::Bool.iinfo(), None);
    /// ```
    pub fn iinfo(self) -> Option<IntegerLimits> {
        let (min, max) = self.integer_range().into_inner();
        self.is_integer().then_some(IntegerLimits { min: min as i64, max: max as u64 })
    }
}
