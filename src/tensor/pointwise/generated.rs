//! A method for each row of `src/ops/table.rs`, such as `exp`, `relu`, `maximum` and `lt`.

use crate::ops::{Binary, Unary, binary_methods, unary_methods};
use crate::{Operand, Result, Tensor};

macro_rules! of_one {
    ($($(#[$doc:meta])* $variant:ident $visibility:vis $method:ident;)*) => {
        /// # Functions of one tensor
        ///
        /// These cannot fail: where the result is a float, integers and bools become f32.
        ///
        /// ```
        /// # use cltensor::{Device, Tensor};
        /// let x = Tensor::from_vec(vec![-4, 9], [2], &Device::cpu())?;
        /// assert_eq!(x.abs().sqrt().to_vec::<f32>()?, [2.0, 3.0]);
        /// assert_eq!(x.sqrt().isnan().to_vec::<bool>()?, [true, false]);
        /// # Ok::<(), cltensor::Error>(())
        /// ```
        impl Tensor {$(
            $(#[$doc])*
            $visibility fn $method(&self) -> Tensor {
                self.unary(Unary::$variant)
            }
        )*}
    };
}

unary_methods!(of_one);

macro_rules! of_two {
    ($($(#[$doc:meta])* $variant:ident $visibility:vis $method:ident;)*) => {
        /// # Functions of two operands
        ///
        /// The other operand is a tensor or a scalar. Shapes broadcast and dtypes promote as in PyTorch.
        ///
        /// ```
        /// # use cltensor::{Device, Tensor};
        /// let x = Tensor::from_vec(vec![7, -7], [2], &Device::cpu())?;
        /// assert_eq!(x.remainder(3)?.to_vec::<i32>()?, [1, 2]);
        /// assert_eq!(x.gt(x.unsqueeze(1)?)?.to_vec::<bool>()?, [false, false, true, false]);
        /// # Ok::<(), cltensor::Error>(())
        /// ```
        impl Tensor {$(
            $(#[$doc])*
            $visibility fn $method(&self, other: impl Into<Operand>) -> Result<Tensor> {
                Tensor::binary(Binary::$variant, self.into(), other.into())
            }
        )*}
    };
}

binary_methods!(of_two);
