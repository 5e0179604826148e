//! Elementwise functions of complex numbers. On a branch cut, the sign of a zero chooses the side, as in C.

use std::f64::consts::LN_2;

use super::{Complex, largest};
use crate::{Result, Tensor};

/// Its argument has been checked, and has parts of f32 or f64.
type ComplexFunction = fn(&Complex) -> Result<Complex>;

/// # Elementwise functions
impl Complex {
    /// The numbers of these magnitudes and angles, which broadcast.
    ///
    /// ```
    /// use cltensor::{Complex, Device, Tensor};
    ///
    /// let number = |value: f64| Tensor::from_vec(vec![value], [], &Device::cpu());
    /// let z = Complex::polar(&number(2.0)?, &number(0.5)?)?;
    /// assert!(z.abs()?.allclose(&number(2.0)?, 1e-14, 0.0)? && z.angle()?.allclose(&number(0.5)?, 1e-14, 0.0)?);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn polar(abs: &Tensor, angle: &Tensor) -> Result<Complex> {
        let pair = Complex { re: abs.clone(), im: angle.clone() }.checked("polar")?;
        let abs = pair.re.widened();
        let angle = pair.im.widened();
        Ok(Complex { re: &abs * angle.cos(), im: abs * angle.sin() }.cast(pair.dtype()))
    }

    /// The conjugates.
    #[doc(alias = "conjugate")]
    pub fn conj(&self) -> Result<Complex> {
        let Complex { re, im } = self.checked("conj")?;
        Ok(Complex { re, im: -im })
    }

    /// The magnitudes, which overflow only if they do not fit. As in PyTorch, the gradient at zero is zero.
    pub fn abs(&self) -> Result<Tensor> {
        self.checked("abs")?.with_zero_gradient_at_origin(|re, im| re.hypot(im))
    }

    /// The squared magnitudes, as in a power spectrum. This costs far less than the square of [`abs`](Complex::abs).
    pub fn abs_square(&self) -> Result<Tensor> {
        let Complex { re, im } = self.checked("abs_square")?;
        Ok((re.widened().square() + im.widened().square()).cast(re.dtype()))
    }

    /// The angles, from -π to π. As in PyTorch, the gradient at zero is zero.
    pub fn angle(&self) -> Result<Tensor> {
        self.checked("angle")?.with_zero_gradient_at_origin(|re, im| im.atan2(re))
    }

    /// The exponential.
    pub fn exp(&self) -> Result<Complex> {
        self.checked("exp")?.holomorphic(exp, Complex::exp)
    }

    /// The natural logarithm, whose imaginary part is the [`angle`](Complex::angle).
    pub fn log(&self) -> Result<Complex> {
        self.checked("log")?.holomorphic(log, |z| Ok(1.0 / z))
    }

    /// The square root whose real part is not negative.
    pub fn sqrt(&self) -> Result<Complex> {
        self.checked("sqrt")?.holomorphic(sqrt, |z| Ok(0.5 / z.sqrt()?))
    }

    fn with_zero_gradient_at_origin(&self, function: fn(&Tensor, &Tensor) -> Result<Tensor>) -> Result<Tensor> {
        if !self.re.is_tracked() && !self.im.is_tracked() {
            return function(&self.re, &self.im);
        }
        let is_zero = self.re.eq(0.0)? & self.im.eq(0.0)?;
        let elsewhere = function(&self.re.masked_fill(&is_zero, 1.0)?, &self.im.masked_fill(&is_zero, 1.0)?)?;
        is_zero.where_cond(function(&self.re.detach(), &self.im.detach())?, elsewhere)
    }

    /// Applies a holomorphic function, with a VJP made from its derivative. Differentiating the function's own steps
    /// would give NaN at zero, from the branches that are not taken.
    fn holomorphic(&self, function: ComplexFunction, derivative: ComplexFunction) -> Result<Complex> {
        let z = self.cast(self.dtype().computed_in());
        let Complex { re, im } = function(&z.detach())?;
        let with_vjp = |part: Tensor, is_real: bool| {
            part.with_vjp(&[z.re.track(), z.im.track()], |_| {
                let z = z.clone();
                move |gradient: Tensor, inputs| {
                    let Complex { re, im } = derivative(&z)?;
                    let [by_re, by_im] = if is_real { [re, -im] } else { [im, re] };
                    inputs.add(0, || gradient.try_mul(by_re))?;
                    inputs.add(1, || gradient.try_mul(by_im))
                }
            })
        };
        Ok(Complex { re: with_vjp(re, true), im: with_vjp(im, false) }.cast(self.dtype()))
    }
}

fn exp(Complex { re, im }: &Complex) -> Result<Complex> {
    // Where the magnitude alone would overflow, it is applied in two halves.
    let is_large = re.gt(largest(re.dtype()).ln() - 1.0)?;
    let first = is_large.where_cond(re * 0.5, re)?.exp();
    let second = is_large.where_cond(&first, 1.0)?;
    let scaled = |part: Tensor| part * &first * &second;
    Ok(Complex { re: scaled(im.cos()), im: im.eq(0.0)?.where_cond(im, scaled(im.sin()))? })
}

/// Numbers that are scaled by an even power of two, so that their magnitudes neither overflow nor lose digits.
struct Scaled {
    re: Tensor,
    im: Tensor,
    is_huge: Tensor,
    is_tiny: Tensor,
}

impl Scaled {
    const POWER: i32 = 64;

    fn of(Complex { re, im }: &Complex) -> Result<Scaled> {
        let peak = re.abs().maximum(im.abs())?;
        let limit = largest(re.dtype()) / 8.0;
        let is_huge = peak.gt(limit)?;
        let is_tiny = peak.lt(1.0 / limit)?;
        let mut scaled = Scaled { re: re.clone(), im: im.clone(), is_huge, is_tiny };
        let factor = scaled.choose(2f64.powi(-Scaled::POWER), 2f64.powi(Scaled::POWER), 1.0)?;
        scaled.re = re * &factor;
        scaled.im = im * factor;
        Ok(scaled)
    }

    fn choose(&self, if_huge: f64, if_tiny: f64, otherwise: f64) -> Result<Tensor> {
        let usual = Tensor::full_unchecked(&[], otherwise.into(), self.re.dtype(), self.re.device());
        self.is_huge.where_cond(if_huge, self.is_tiny.where_cond(if_tiny, usual)?)
    }
}

fn log(z @ Complex { re, im }: &Complex) -> Result<Complex> {
    let scaled = Scaled::of(z)?;
    let shift = f64::from(Scaled::POWER) * LN_2;
    let far = scaled.re.hypot(&scaled.im)?.log() + scaled.choose(shift, -shift, 0.0)?;
    // Near the unit circle, rounding the magnitude would lose most of its logarithm.
    let large = re.abs().maximum(im.abs())?;
    let small = re.abs().minimum(im.abs())?;
    let near = ((&large - 1.0) * (&large + 1.0) + small.square()).log1p() * 0.5;
    Ok(Complex { re: (large.gt(0.5)? & large.lt(2.0)?).where_cond(near, far)?, im: im.atan2(re)? })
}

fn sqrt(z @ Complex { re, im }: &Complex) -> Result<Complex> {
    let scaled = Scaled::of(z)?;
    let back = 2f64.powi(Scaled::POWER / 2);
    let root =
        ((scaled.re.abs() + scaled.re.hypot(&scaled.im)?) * 0.5).sqrt() * scaled.choose(back, 1.0 / back, 1.0)?;
    let small = im.abs() / (root.masked_fill(&root.eq(0.0)?, 1.0)? * 2.0);
    let infinite_where_im_is = |part: Tensor| part.masked_fill(&im.isinf(), f64::INFINITY);
    let large = infinite_where_im_is(root)?;
    let small = infinite_where_im_is(small)?;
    let is_left = re.lt(0.0)?;
    let height = is_left.where_cond(&large, &small)?;
    let is_below = im.lt(0.0)? | im.reciprocal().lt(0.0)?;
    Ok(Complex { re: is_left.where_cond(small, large)?, im: is_below.where_cond(-&height, &height)? })
}
