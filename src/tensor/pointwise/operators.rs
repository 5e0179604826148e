//! Rust's operators. Each panics, at the caller's line, where its method returns an error: `try_add`, or `bitwise_left_shift`.

use std::ops::{
    Add, AddAssign, BitAnd, BitAndAssign, BitOr, BitOrAssign, BitXor, BitXorAssign, Div, DivAssign, Mul, MulAssign,
    Neg, Not, Shl, ShlAssign, Shr, ShrAssign, Sub, SubAssign,
};

use crate::error::{Result, bail};
use crate::ops::{Binary, Rule};
use crate::{DType, Operand, Tensor};

#[track_caller]
pub(crate) fn or_panic<T>(result: Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}

macro_rules! infix {
    ($($op:ident $method:ident $assign:ident $assign_method:ident $try_assign:ident $symbol:literal;)*) => {$(
        infix!(@ $op $method [R: Into<Operand>] Tensor, R);
        infix!(@ $op $method [R: Into<Operand>] &Tensor, R);
        // With more scalar types on the left, `(2.0 * &x).exp()` would not infer its type.
        infix!(@ $op $method [] f64, Tensor);
        infix!(@ $op $method [] f64, &Tensor);
        infix!(@ $op $method [] i64, Tensor);
        infix!(@ $op $method [] i64, &Tensor);

        impl Tensor {
            #[doc = concat!("`self ", $symbol, " other`, with an error where the operator panics.")]
            ///
            /// The shape and dtype of `self` are kept, and after an error so is its value.
            pub fn $try_assign(&mut self, other: impl Into<Operand>) -> Result<()> {
                self.update(stringify!($assign_method), Binary::$op, other.into())
            }
        }

        impl<R: Into<Operand>> $assign<R> for Tensor {
            #[track_caller]
            fn $assign_method(&mut self, other: R) {
                or_panic(self.$try_assign(other));
            }
        }
    )*};
    (@ $op:ident $method:ident [$($generics:tt)*] $left:ty, $right:ty) => {
        impl<$($generics)*> $op<$right> for $left {
            type Output = Tensor;

            #[track_caller]
            fn $method(self, other: $right) -> Tensor {
                or_panic(Tensor::binary(Binary::$op, self.into(), other.into()))
            }
        }
    };
}

infix! {
    Add add AddAssign add_assign try_add_assign "+=";
    Sub sub SubAssign sub_assign try_sub_assign "-=";
    Mul mul MulAssign mul_assign try_mul_assign "*=";
    Div div DivAssign div_assign try_div_assign "/=";
    BitAnd bitand BitAndAssign bitand_assign try_bitand_assign "&=";
    BitOr bitor BitOrAssign bitor_assign try_bitor_assign "|=";
    BitXor bitxor BitXorAssign bitxor_assign try_bitxor_assign "^=";
    Shl shl ShlAssign shl_assign try_shl_assign "<<=";
    Shr shr ShrAssign shr_assign try_shr_assign ">>=";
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

/// # Unary operators that return errors
impl Tensor {
    /// `-self`, with an error where the operator panics: for bools.
    pub fn try_neg(&self) -> Result<Tensor> {
        Rule::NoBool.check("neg", self.dtype())?;
        Ok(self.negate())
    }

    /// `!self`, with an error where the operator panics: for floats. It inverts a bool, or an integer's bits.
    pub fn try_not(&self) -> Result<Tensor> {
        Rule::Bits.check("not", self.dtype())?;
        Ok(if self.dtype() == DType::Bool { self.logical_not() } else { self.invert_bits() })
    }

    /// An assigning operator. It stays lazy: the kernel that evaluates it reuses the old buffer if nothing else needs it.
    fn update(&mut self, name: &'static str, op: Binary, other: Operand) -> Result<()> {
        let result = Tensor::binary(op, self.into(), other)?;
        self.replace_by(name, result)
    }

    /// Takes a result that has this tensor's shape, and no higher kind of dtype.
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
