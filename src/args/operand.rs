//! What an operation takes where either a tensor or a number will do.

use half::{bf16, f16};

use crate::{Scalar, Tensor};

/// A tensor, a reference to one, or a scalar.
///
/// ```
/// use cltensor::{DType, Device, Tensor};
///
/// let x = Tensor::arange(0, 3, 1, DType::I32, &Device::cpu())?;
/// assert_eq!(x.maximum(1)?.to_vec::<i32>()?, [1, 1, 2]);
/// assert_eq!(x.maximum(x.flip(0)?)?.to_vec::<i32>()?, [2, 1, 2]);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Operand(pub(crate) Value);

#[derive(Debug, Clone)]
pub(crate) enum Value {
    Tensor(Tensor),
    Scalar(Scalar),
}

macro_rules! operands {
    ($variant:ident $convert:expr, $($from:ty),*) => {$(
        impl From<$from> for Operand {
            fn from(value: $from) -> Operand {
                Operand(Value::$variant($convert(value)))
            }
        }
    )*};
}
operands!(Scalar Scalar::from, bool, u8, i8, u16, i16, u32, i32, u64, i64, usize, f16, bf16, f32, f64, Scalar);
operands!(Tensor std::convert::identity, Tensor);
operands!(Tensor Tensor::clone, &Tensor, &mut Tensor);
