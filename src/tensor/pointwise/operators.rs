//! Rust's operators, and `Sum`. An operator panics, at the caller's line, where its `try_` twin returns an error.
//!
//! The twins of the infix operators, such as `try_add` and `bitwise_left_shift`, are rows of `src/ops/table.rs`.

use std::iter::Sum;
use std::ops::{
    Add, AddAssign, BitAnd, BitAndAssign, BitOr, BitOrAssign, BitXor, BitXorAssign, Div, DivAssign, Mul, MulAssign,
    Neg, Not, Rem, RemAssign, Shl, ShlAssign, Shr, ShrAssign, Sub, SubAssign,
};

use crate::error::{Result, bail};
use crate::ops::{Binary, DTypeRule};
use crate::{DType, Device, Operand, Tensor};

#[track_caller]
pub(crate) fn or_panic<T>(result: Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}

/// Each row is: the operator's trait and method; those of its assigning form, with its twin; and its row of the table.
macro_rules! infix {
    ($($op:ident $method:ident, $assign:ident $assign_method:ident $twin:ident $symbol:literal, $row:ident;)*) => {
        /// # Assigning operators that return errors
        ///
        /// These keep the shape and dtype of `self`. After an error, its values are unchanged too.
        impl Tensor {$(
            #[doc = concat!("`self ", $symbol, " other`, with an error where the operator panics.")]
            pub fn $twin(&mut self, other: impl Into<Operand>) -> Result<()> {
                self.update(stringify!($assign_method), Binary::$row, other.into())
            }
        )*}

        $(
            infix!(@ $op $method $row [R: Into<Operand>] Tensor, R);
            infix!(@ $op $method $row [R: Into<Operand>] &Tensor, R);
            // With more scalar types on the left, `(2.0 * &x).exp()` would not infer its type.
            infix!(@ $op $method $row [] f64, Tensor);
            infix!(@ $op $method $row [] f64, &Tensor);
            infix!(@ $op $method $row [] i64, Tensor);
            infix!(@ $op $method $row [] i64, &Tensor);

            impl<R: Into<Operand>> $assign<R> for Tensor {
                #[track_caller]
                fn $assign_method(&mut self, other: R) {
                    or_panic(self.$twin(other));
                }
            }
        )*
    };
    (@ $op:ident $method:ident $row:ident [$($generics:tt)*] $left:ty, $right:ty) => {
        impl<$($generics)*> $op<$right> for $left {
            type Output = Tensor;

            #[track_caller]
            fn $method(self, other: $right) -> Tensor {
                or_panic(Tensor::binary(Binary::$row, self.into(), other.into()))
            }
        }
    };
}
infix! {
    Add add, AddAssign add_assign try_add_assign "+=", Add;
    Sub sub, SubAssign sub_assign try_sub_assign "-=", Sub;
    Mul mul, MulAssign mul_assign try_mul_assign "*=", Mul;
    Div div, DivAssign div_assign try_div_assign "/=", Div;
    Rem rem, RemAssign rem_assign try_rem_assign "%=", Remainder;
    BitAnd bitand, BitAndAssign bitand_assign try_bitand_assign "&=", BitAnd;
    BitOr bitor, BitOrAssign bitor_assign try_bitor_assign "|=", BitOr;
    BitXor bitxor, BitXorAssign bitxor_assign try_bitxor_assign "^=", BitXor;
    Shl shl, ShlAssign shl_assign try_shl_assign "<<=", Shl;
    Shr shr, ShrAssign shr_assign try_shr_assign ">>=", Shr;
}

macro_rules! prefix {
    ($($op:ident $method:ident $try:ident $operand:ty;)*) => {$(
        impl $op for $operand {
            type Output = Tensor;

            #[track_caller]
            fn $method(self) -> Tensor {
                or_panic(self.$try())
            }
        }
    )*};
}

prefix! {
    Neg neg try_neg Tensor;
    Neg neg try_neg &Tensor;
    Not not try_not Tensor;
    Not not try_not &Tensor;
}

/// Adds the tensors from left to right with `+`, so they broadcast, promote and fuse, and a mismatch panics. For an
/// error instead, fold with [`try_add`](Tensor::try_add). The time is linear in the number of tensors.
///
/// An empty iterator names no device, so its sum is an f32 zero with no axes on [`Device::cpu`]. If the result must
/// meet tensors on another device, start a `fold` from zeros of your own.
///
/// ```
/// # use cltensor::{Device, Tensor};
/// let x = Tensor::from_vec(vec![1.0f32, 2.0], [2], &Device::cpu())?;
/// let total: Tensor = (1..=3).map(|factor| &x * factor).sum();
/// assert_eq!(total.to_vec::<f32>()?, [6.0, 12.0]);
/// assert_eq!([x, total].iter().sum::<Tensor>().to_vec::<f32>()?, [7.0, 14.0]);
/// # Ok::<(), cltensor::Error>(())
/// ```
impl Sum for Tensor {
    fn sum<I: Iterator<Item = Tensor>>(mut terms: I) -> Tensor {
        // Starting from a zero would turn -0.0 into 0.0, and could change the dtype.
        match terms.next().map(|first| first.unchanged()) {
            Some(first) => terms.fold(first, Add::add),
            None => Tensor::zeros_unchecked(&[], DType::F32, &Device::cpu()),
        }
    }
}

/// The same sum as for owned tensors.
impl<'a> Sum<&'a Tensor> for Tensor {
    fn sum<I: Iterator<Item = &'a Tensor>>(terms: I) -> Tensor {
        terms.cloned().sum()
    }
}

/// # Other operators that return errors
impl Tensor {
    /// `self % other`, with an error where the operator panics.
    ///
    /// This is [`remainder`](Self::remainder): the result has the divisor's sign, as in Python and PyTorch. Rust's `%`
    /// on numbers, and `%` in [`from_expr`](Self::from_expr), are [`fmod`](Self::fmod).
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![7, -7], [2], &Device::cpu())?;
    /// assert_eq!((&x % 3).to_vec::<i32>()?, [1, 2]);
    /// assert_eq!(x.try_rem(-3)?.to_vec::<i32>()?, [-2, -1]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn try_rem(&self, other: impl Into<Operand>) -> Result<Tensor> {
        self.remainder(other)
    }

    /// `-self`, with an error where the operator panics: for bools.
    #[doc(alias("neg", "neg_", "negative"))]
    pub fn try_neg(&self) -> Result<Tensor> {
        DTypeRule::NoBool.check("neg", self.dtype())?;
        Ok(self.negate())
    }

    /// `!self`, with an error where the operator panics: for floats. It inverts a bool, or an integer's bits.
    #[doc(alias("bitwise_not", "bitwise_invert", "invert"))]
    pub fn try_not(&self) -> Result<Tensor> {
        DTypeRule::Bits.check("not", self.dtype())?;
        Ok(if self.dtype() == DType::Bool { self.logical_not() } else { self.invert_bits() })
    }

    /// An assigning operator. It stays lazy: the kernel that evaluates it reuses the old buffer if nothing else needs
    /// it.
    fn update(&mut self, name: &'static str, op: Binary, other: Operand) -> Result<()> {
        let result = Tensor::binary(op, self.into(), other)?;
        self.replace_by(name, result)
    }

    /// Replaces this tensor's values by `result`, which must have its shape, and a dtype of no higher kind.
    pub(crate) fn replace_by(&mut self, name: &'static str, result: Tensor) -> Result<()> {
        let from = result.dtype();
        let to = self.dtype();
        if result.shape() != self.shape() {
            bail!(Shape, name, "the result has the shape {:?}, and must keep {:?}", result.shape(), self.shape());
        }
        if (from.is_float() && !to.is_float()) || (from != DType::Bool && to == DType::Bool) {
            bail!(DType, name, "the result is {from}, which cannot be stored in {to}; convert with to_dtype first");
        }
        self.set_values(result.cast(to));
        Ok(())
    }
}
