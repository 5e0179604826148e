//! FFTs along one axis. The VJP of each is another of them.
//!
//! A complex tensor is a pair `[re, im]`. In the spectrum of a real signal, each frequency stands for itself and its
//! mirror image. Only two are *unpaired*: the zero frequency, and for an even length the Nyquist frequency.

use super::vjp::{InputGradients, Vjp};
use super::{Tensor, eval};
use crate::Result;
use crate::layout::{Shape, around_axis};
use crate::plan::{Direction, Fourier, Plan};

/// A transform of f32 or f64. An input may be shorter along the axis than the transform reads, and is padded with
/// zeros.
#[derive(Clone, Copy)]
pub(crate) struct Transform {
    pub axis: usize,
    pub length: usize,
    /// How many results are wanted, from the first.
    pub results: usize,
    pub scale: f64,
}

impl Transform {
    pub fn forward(self, re: &Tensor, im: Option<&Tensor>) -> Result<[Tensor; 2]> {
        self.run(Direction::Complex, re, im)
    }

    /// The inverse is the forward transform with the real and imaginary parts swapped, before and after.
    pub fn inverse(self, re: &Tensor, im: &Tensor) -> Result<[Tensor; 2]> {
        let [im, re] = self.forward(im, Some(re))?;
        Ok([re, im])
    }

    /// `rfft`: at most the frequencies up to the Nyquist frequency.
    pub fn of_real(self, x: &Tensor) -> Result<[Tensor; 2]> {
        if self.length.is_multiple_of(2) {
            return self.run(Direction::FromReal, x, None);
        }
        // Rounding must not give the zero frequency an imaginary part.
        let [re, im] = self.forward(x, None)?;
        Ok([re, im.masked_fill_unchecked(&self.is_unpaired(&im), 0)])
    }

    /// `irfft`: the inverse, from the frequencies up to the Nyquist frequency.
    pub fn to_real(self, re: &Tensor, im: &Tensor) -> Result<Tensor> {
        if self.length.is_multiple_of(2) {
            let [x, _] = self.run(Direction::ToReal, re, Some(im))?;
            return Ok(x);
        }
        // The missing mirror images add as much to the real part again.
        let im = im.masked_fill_unchecked(&self.is_unpaired(im), 0);
        let [x, _] = self.inverse(&self.scale_paired(re, 2.0), &self.scale_paired(&im, 2.0))?;
        Ok(x)
    }

    /// A mask of the unpaired frequencies, which broadcasts to the spectrum.
    fn is_unpaired(self, spectrum: &Tensor) -> Tensor {
        let mut shape = Shape::from_elem(1, spectrum.ndim() - self.axis);
        shape[0] = spectrum.shape()[self.axis];
        let doubled = Tensor::positions(&shape, spectrum.device()).mul_unchecked(2);
        doubled.eq_unchecked(0).bitor_unchecked(&doubled.eq_unchecked(self.length))
    }

    /// Multiplies every frequency but the unpaired ones by `factor`.
    fn scale_paired(self, spectrum: &Tensor, factor: f64) -> Tensor {
        let factor = Tensor::full_unchecked(&[], factor.into(), spectrum.dtype(), spectrum.device());
        spectrum.mul_unchecked(&factor.masked_fill_unchecked(&self.is_unpaired(spectrum), 1))
    }

    /// Runs one plan. A real result is given as both parts.
    fn run(self, direction: Direction, re: &Tensor, im: Option<&Tensor>) -> Result<[Tensor; 2]> {
        let Transform { axis, length, results, scale } = self;
        let [outer, input_length, inner] = around_axis(re.shape(), axis);
        let mut shape = Shape::from_slice(re.shape());
        shape[axis] = results;
        if re.numel() == 0 {
            let zeros = || Tensor::zeros_unchecked(&shape, re.dtype(), re.device());
            return Ok([zeros(), zeros()]);
        }

        // Both parts of the result lie in one node, which has one VJP.
        let stacked_shape = [direction.parts(), outer, results, inner];
        let stacked = Tensor::produce(&stacked_shape, re.dtype(), re.device(), |output| {
            eval([re].into_iter().chain(im))?;
            let as_three_axes = |part: &Tensor| part.detach().reshape_unchecked(&[outer, input_length, inner]);
            let mut re = as_three_axes(re);
            let mut im = im.map(as_three_axes);
            // The plan needs both parts to have the same strides.
            if let Some(im) = &mut im
                && !im.layout().axes().eq(re.layout().axes())
            {
                re = re.contiguous();
                *im = im.contiguous();
            }
            let backend = re.backend();
            let re = re.stored()?;
            let im = im.as_ref().map(Tensor::stored).transpose()?;
            backend.run(&Plan::Fourier(Fourier { direction, length, re, im, results, scale, output }))
        })?;
        let stacked = stacked.with_vjp(&[re.track(), im.unwrap_or(re).track()], |_| {
            let adjoint = Transform { results: input_length, ..self };
            fourier_vjp(adjoint, direction, shape.clone(), im.is_some())
        });
        Ok(unstack_parts(&stacked, &shape))
    }
}

/// `adjoint` has the sizes of the transform that leads back to the input.
fn fourier_vjp(adjoint: Transform, direction: Direction, result_shape: Shape, has_im: bool) -> impl Vjp<Tensor> {
    move |gradient: Tensor, inputs: &mut InputGradients<'_>| {
        let [re, im] = unstack_parts(&gradient, &result_shape);
        let [re, im] = match direction {
            Direction::Complex => adjoint.inverse(&re, &im)?,
            // `irfft` counts each paired frequency twice, and `rfft` gave it once. The input had no imaginary part.
            Direction::FromReal => {
                [adjoint.to_real(&adjoint.scale_paired(&re, 0.5), &adjoint.scale_paired(&im, 0.5))?, im]
            }
            Direction::ToReal => adjoint.of_real(&re)?.map(|part| adjoint.scale_paired(&part, 2.0)),
        };
        inputs.add(0, || Ok(re))?;
        if has_im {
            inputs.add(1, || Ok(im))?;
        }
        Ok(())
    }
}

/// The first and the last slice of `stacked`, each in `shape`.
fn unstack_parts(stacked: &Tensor, shape: &[usize]) -> [Tensor; 2] {
    [0, stacked.shape()[0] - 1].map(|part| stacked.select_unchecked(0, part).reshape_unchecked(shape))
}
