//! The four operations, their operators, and products of matrices.

use std::ops::{Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Sub, SubAssign};

use super::operand::{Parts, broadcastable, paired};
use super::{Complex, ComplexOperand, largest};
use crate::error::{Result, bail};
use crate::tensor::pointwise::operators::or_panic;
use crate::{DType, Tensor};

fn add(operands: [ComplexOperand; 2]) -> Result<Complex> {
    let ([x, y], dtype) = broadcastable("add", operands)?;
    Ok(Complex { re: &x.re + &y.re, im: x.im_or_zeros() + y.im_or_zeros() }.rounded(dtype))
}

fn sub(operands: [ComplexOperand; 2]) -> Result<Complex> {
    let ([x, y], dtype) = broadcastable("sub", operands)?;
    Ok(Complex { re: &x.re - &y.re, im: x.im_or_zeros() - y.im_or_zeros() }.rounded(dtype))
}

fn mul(operands: [ComplexOperand; 2]) -> Result<Complex> {
    product(broadcastable("mul", operands)?, |x, y| x.try_mul(y))
}

fn product(
    ([x, y], dtype): ([Parts; 2], DType),
    times: impl Fn(&Tensor, &Tensor) -> Result<Tensor>,
) -> Result<Complex> {
    let re = times(&x.re, &y.re)?;
    let (re, im) = match (&x.im, &y.im) {
        (Some(x_im), Some(y_im)) => {
            (re.try_sub(times(x_im, y_im)?)?, times(&x.re, y_im)?.try_add(times(x_im, &y.re)?)?)
        }
        (Some(x_im), None) => (re, times(x_im, &y.re)?),
        (None, _) => (re, times(&x.re, &y.im_or_zeros())?),
    };
    Ok(Complex { re, im }.rounded(dtype))
}

/// Smith's method: both sides are divided by the divisor's larger part, so nothing is squared.
fn div(operands: [ComplexOperand; 2]) -> Result<Complex> {
    let ([x, y], dtype) = broadcastable("div", operands)?;
    let x_im = x.im_or_zeros();
    let Some(y_im) = &y.im else {
        return Ok(Complex { re: &x.re / &y.re, im: x_im / &y.re }.rounded(dtype));
    };
    let is_wide = y.re.abs().ge(y_im.abs())?;
    let sorted =
        |re: &Tensor, im: &Tensor| -> Result<_> { Ok((is_wide.where_cond(re, im)?, is_wide.where_cond(im, re)?)) };
    let (large, small) = sorted(&y.re, y_im)?;
    let (first, second) = sorted(&x.re, &x_im)?;
    let ratio = &small / large.masked_fill(&large.eq(0.0)?, 1.0)?;
    // The sum of two parts may overflow where the quotient does not.
    let peak = large.abs().maximum(first.abs())?.maximum(second.abs())?;
    let scale = peak.gt(largest(peak.dtype()) / 2.0)?.where_cond(0.5, 1.0)?;
    let [large, small, first, second] = [large, small, first, second].map(|part| part * &scale);
    let divisor = large + small * &ratio;
    let turned = &first * &ratio;
    let im = is_wide.where_cond(&second - &turned, turned - &second)? / &divisor;
    Ok(Complex { re: (first + second * ratio) / divisor, im }.rounded(dtype))
}

macro_rules! infix {
    ($($op:ident $method:ident $try:ident, $assign:ident $assign_method:ident $try_assign:ident, $symbol:literal;)*) => {$(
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

/// Products. The other side may be real, which halves the work. Dtypes promote.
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
        product(paired("matmul", [self.into(), other.into()])?, Tensor::matmul)
    }

    /// The sum of the products of two vectors' elements. Neither is conjugated.
    pub fn dot(&self, other: impl Into<ComplexOperand>) -> Result<Complex> {
        product(paired("dot", [self.into(), other.into()])?, Tensor::dot)
    }

    /// The inner product: [`dot`](Complex::dot), with this vector conjugated.
    pub fn vdot(&self, other: impl Into<ComplexOperand>) -> Result<Complex> {
        let (parts, dtype) = paired("vdot", [self.checked("vdot")?.conj()?.into(), other.into()])?;
        let [left, right] = parts.each_ref().map(|parts| parts.re.shape());
        if left.len() != 1 || left != right {
            bail!(Shape, "vdot", "needs two vectors of one size, but the shapes are {left:?} and {right:?}");
        }
        product((parts, dtype), Tensor::dot)
    }

    /// Each element of this vector times each of the other. Neither is conjugated.
    pub fn outer(&self, other: impl Into<ComplexOperand>) -> Result<Complex> {
        product(paired("outer", [self.into(), other.into()])?, Tensor::outer)
    }

    /// Any other product, from the real one: a function that is linear in each of two tensors, such as `kron`, an
    /// `einsum` or a convolution with no bias. It is called up to four times.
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
        times: impl Fn(&Tensor, &Tensor) -> Result<Tensor>,
    ) -> Result<Complex> {
        product(paired("bilinear", [self.into(), other.into()])?, times)
    }
}

impl Complex {
    /// `-self`, with an error where the operator panics.
    pub fn try_neg(&self) -> Result<Complex> {
        self.each_part("neg", Tensor::try_neg)
    }

    fn replace(&mut self, op: &'static str, result: Complex) -> Result<()> {
        let own = self.checked(op)?;
        if result.shape() != own.shape() {
            bail!(Shape, op, "the result has the shape {:?}, which is not {:?}", result.shape(), own.shape());
        }
        let Complex { re, im } = result.rounded(own.dtype());
        self.re.set_values(re);
        self.im.set_values(im);
        Ok(())
    }
}
