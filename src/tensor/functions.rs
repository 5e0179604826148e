//! A method for each row of the table of elementwise operations.

use crate::ops::table::{binary_table, unary_table};
use crate::ops::{Binary, Unary};
use crate::{Operand, Result, Tensor};

macro_rules! unary_methods {
    ($($(#[$doc:meta])* $variant:ident $visibility:vis $method:ident: $rule:ident $cost:literal, $($kind:ident $code:tt)+;)*) => {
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
unary_table!(unary_methods);

macro_rules! binary_methods {
    ($($(#[$doc:meta])* $variant:ident $visibility:vis $method:ident: $rule:ident $cost:literal, $($kind:ident $code:tt)+;)*) => {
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
binary_table!(binary_methods);
