//! A method for each binary row of `src/ops/table.rs`, such as `maximum` and `lt`.
//!
//! The unary rows, such as `exp` and `relu`, check nothing. Their methods are in `src/primitives/elementwise.rs`.

use crate::ops::{Binary, binary_methods};
use crate::{Operand, Result, Tensor};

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
