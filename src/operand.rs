//! What an operation takes where either a tensor or a number will do.

use half::{bf16, f16};

use crate::Scalar;

/// A tensor, a reference to one, or a scalar.
#[derive(Debug, Clone)]
pub struct Operand(Scalar);

macro_rules! scalar_operands {
    ($($from:ty),*) => {$(
        impl From<$from> for Operand {
            fn from(value: $from) -> Operand {
                Operand(value.into())
            }
        }
    )*};
}
scalar_operands!(bool, u8, i8, u16, i16, u32, i32, u64, i64, usize, f16, bf16, f32, f64);
