//! Complex addition, subtraction, multiplication and division, with their operators, and matrix products.

use std::ops::{Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Sub, SubAssign};

use super::operand::{Parts, broadcast_operands, promote_operands};
use super::{Complex, ComplexOperand, largest};
use crate::error::{Result, bail};
use crate::tensor::pointwise::operators::or_panic;
use crate::{DType, Tensor};

fn add(operands: [ComplexOperand; 2]) -> Result<Complex> {
    let ([x, y], dtype) = broadcast_operands("add", operands)?;
    Ok(Complex { re: &x.re + &y.re, im: x.im_or_zeros() + y.im_or_zeros() }.cast(dtype))
}

fn sub(operands: [ComplexOperand; 2]) -> Result<Complex> {
    let ([x, y], dtype) = broadcast_operands("sub", operands)?;
    Ok(Complex { re: &x.re - &y.re, im: x.im_or_zeros() - y.im_or_zeros() }.cast(dtype))
}

fn mul(operands: [ComplexOperand; 2]) -> Result<Complex> {
    product(broadcast_operands("mul", operands)?, |x, y| x.try_mul(y))
}

/// A complex product from up to four real ones.
fn product(
    ([x, y], dtype): ([Parts; 2], DType),
    multiply: impl Fn(&Tensor, &Tensor) -> Result<Tensor>,
) -> Result<Complex> {
    let re = multiply(&x.re, &y.re)?;
    let (re, im) = match (&x.im, &y.im) {
        (Some(x_im), Some(y_im)) => {
            (re.try_sub(multiply(x_im, y_im)?)?, multiply(&x.re, y_im)?.try_add(multiply(x_im, &y.re)?)?)
        }
        (Some(x_im), None) => (re, multiply(x_im, &y.re)?),
        (None, _) => (re, multiply(&x.re, &y.im_or_zeros())?),
    };
    Ok(Complex { re, im }.cast(dtype))
}

/// Smith's method: both sides are divided by the divisor's larger part, so nothing is squared.
fn div(operands: [ComplexOperand; 2]) -> Result<Complex> {
    let ([x, y], dtype) = broadcast_operands("div", operands)?;
    let x_im = x.im_or_zeros();
    let Some(y_im) = &y.im else {
        return Ok(Complex { re: &x.re / &y.re, im: x_im / &y.re }.cast(dtype));
    };
    let re_is_larger = y.re.abs().ge(y_im.abs())?;
    let swap_unless_re_is_larger = |re: &Tensor, im: &Tensor| -> Result<_> {
        Ok((re_is_larger.where_cond(re, im)?, re_is_larger.where_cond(im, re)?))
    };
    let (large, small) = swap_unless_re_is_larger(&y.re, y_im)?;
    let (first, second) = swap_unless_re_is_larger(&x.re, &x_im)?;
    let ratio = &small / large.masked_fill(&large.eq(0.0)?, 1.0)?;
    // The sum of two parts may overflow where the quotient does not.
    let peak = large.abs().maximum(first.abs())?.maximum(second.abs())?;
    let scale = peak.gt(largest(peak.dtype()) / 2.0)?.where_cond(0.5, 1.0)?;
    let [large, small, first, second] = [large, small, first, second].map(|part| part * &scale);
    let divisor = large + small * &ratio;
    let cross_term = &first * &ratio;
    let im = re_is_larger.where_cond(&second - &cross_term, cross_term - &second)? / &divisor;
    Ok(Complex { re: (first + second * ratio) / divisor, im }.cast(dtype))
}

macro_rules! infix {
    ($(
        $op:ident $method:ident $try:ident, $assign:ident $assign_method:ident $try_assign:ident, $symbol:literal;
    )*) => {$(
        infix!(@ $op $method [R: Into<ComplexOperand>] Complex, R);
        infix!(@ $op $method [R: Into<ComplexOperand>] &Complex, R);
        infix!(@ $op $method [] Tensor, Complex);
        infix!(@ $op $method [] Tensor, &Complex);
        infix!(@ $op $method [] &Tensor, Complex);
        infix!(@ $op $method [] &Tensor, &Complex);
        infix!(@ $op $method [] f64, Complex);
        infix!(@ $op $method [] f64, &Complex);

        impl Complex {
            #[doc = concat!("`self ", $symbol, " other`, with an error where the operator panics.")]
            pub fn $try(&self, other: impl Into<ComplexOperand>) -> Result<Complex> {
                $method([self.into(), other.into()])
            }

            #[doc = concat!("`self ", $symbol, "= other`, with an error where the operator panics.")]
            ///
            /// The shape and dtype of `self` are kept, and after an error so is its value.
            pub fn $try_assign(&mut self, other: impl Into<ComplexOperand>) -> Result<()> {
                self.replace(stringify!($assign_method), self.$try(other)?)
            }
        }

        impl<R: Into<ComplexOperand>> $assign<R> for Complex {
            #[track_caller]
            fn $assign_method(&mut self, other: R) {
                or_panic(self.$try_assign(other));
            }
        }
    )*};
    (@ $op:ident $method:ident [$($generics:tt)*] $left:ty, $right:ty) => {
        impl<$($generics)*> $op<$right> for $left {
            type Output = Complex;

            #[track_caller]
            fn $method(self, other: $right) -> Complex {
                or_panic($method([self.into(), other.into()]))
            }
        }
    };
}
infix! {
    Add add try_add, AddAssign add_assign try_add_assign, "+";
    Sub sub try_sub, SubAssign sub_assign try_sub_assign, "-";
    Mul mul try_mul, MulAssign mul_assign try_mul_assign, "*";
    Div div try_div, DivAssign div_assign try_div_assign, "/";
}

impl Neg for &Complex {
    type Output = Complex;

    #[track_caller]
    fn neg(self) -> Complex {
        or_panic(self.try_neg())
    }
}

impl Neg for Complex {
    type Output = Complex;

    #[track_caller]
    fn neg(self) -> Complex {
        -&self
    }
}

/// # Products
///
/// The other operand may be real, which halves the work. Dtypes promote.
impl Complex {
    /// The matrix product, with the shapes of [`Tensor::matmul`].
    ///
    /// ```
    /// use cltensor::{Complex, DType, Device, Tensor};
    ///
    /// let z = Complex::from(Tensor::eye(2, DType::F32, &Device::cpu())?) * (3.0, 4.0);
    /// assert_eq!(z.adjoint()?.matmul(&z)?.re.to_vec::<f32>()?, [25.0, 0.0, 0.0, 25.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn matmul(&self, other: impl Into<ComplexOperand>) -> Result<Complex> {
        product(promote_operands("matmul", [self.into(), other.into()])?, Tensor::matmul)
    }

    /// The sum of the products of two vectors' elements. Neither is conjugated.
    pub fn dot(&self, other: impl Into<ComplexOperand>) -> Result<Complex> {
        product(promote_operands("dot", [self.into(), other.into()])?, Tensor::dot)
    }

    /// The inner product: [`dot`](Complex::dot), with this vector conjugated.
    pub fn vdot(&self, other: impl Into<ComplexOperand>) -> Result<Complex> {
        let (parts, dtype) = promote_operands("vdot", [self.checked("vdot")?.conj()?.into(), other.into()])?;
        let [left, right] = parts.each_ref().map(|parts| parts.re.shape());
        if left.len() != 1 || left != right {
            bail!(Shape, "vdot", "needs two vectors of one size, but the shapes are {left:?} and {right:?}");
        }
        product((parts, dtype), Tensor::dot)
    }

    /// The outer product of two vectors. Neither is conjugated.
    pub fn outer(&self, other: impl Into<ComplexOperand>) -> Result<Complex> {
        product(promote_operands("outer", [self.into(), other.into()])?, Tensor::outer)
    }

    /// Extends a real product to complex numbers. `multiply` must be linear in each of its two tensors, as `kron`,
    /// `einsum` and a convolution without bias are. It is called up to four times.
    ///
    /// ```
    /// use cltensor::{Complex, Conv, DType, Device, Tensor};
    ///
    /// let z = Complex::from(Tensor::ones([1, 1, 3], DType::F32, &Device::cpu())?) * (0.0, 1.0);
    /// let filtered = z.bilinear(&z, |signal, taps| signal.conv1d(taps, None, Conv::default()))?;
    /// assert_eq!(filtered.re.item::<f32>()?, -3.0);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn bilinear(
        &self,
        other: impl Into<ComplexOperand>,
        multiply: impl Fn(&Tensor, &Tensor) -> Result<Tensor>,
    ) -> Result<Complex> {
        product(promote_operands("bilinear", [self.into(), other.into()])?, multiply)
    }
}

impl Complex {
    /// `-self`, with an error where the operator panics.
    pub fn try_neg(&self) -> Result<Complex> {
        self.each_part("neg", Tensor::try_neg)
    }

    /// Assigns the result of an assigning operator, which must keep this shape.
    fn replace(&mut self, op: &'static str, result: Complex) -> Result<()> {
        let own = self.checked(op)?;
        if result.shape() != own.shape() {
            bail!(Shape, op, "the result has the shape {:?}, which is not {:?}", result.shape(), own.shape());
        }
        let Complex { re, im } = result.cast(own.dtype());
        self.re.set_values(re);
        self.im.set_values(im);
        Ok(())
    }
}
