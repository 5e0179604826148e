//! The Rust types that a tensor's elements are read and written as.

use std::fmt;

use half::{bf16, f16};

use super::Operand;
use crate::dtype::sealed;
use crate::{DType, Scalar};

/// The Rust type of a [`DType`]. This trait is sealed.
///
/// ```
/// use cltensor::{DType, Element};
///
/// assert_eq!(f32::DTYPE, DType::F32);
/// ```
pub trait Element:
    Copy + fmt::Debug + PartialOrd + Send + Sync + 'static + Into<Scalar> + Into<Operand> + sealed::Sealed
{
    /// The dtype of a tensor that holds this type.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($rust:ty),*) => {$(
        impl Element for $rust {
            const DTYPE: DType = <$rust as sealed::Sealed>::STORED_AS;
        }
    )*};
}
elements!(bool, u8, i8, u16, i16, u32, i32, u64, i64, f16, bf16, f32, f64);
