//! Fourier transforms along one axis. The gradient of each is another of them.

use super::vjp::InputGradients;
use super::{Tensor, eval};
use crate::Result;
use crate::layout::{Shape, around_axis};
use crate::plan::{Direction, Fourier, Plan};

/// A transform of f32 or f64. No input is longer along the axis than it reads, and a shorter one ends in zeros.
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

    pub fn inverse(self, re: &Tensor, im: &Tensor) -> Result<[Tensor; 2]> {
        self.forward(im, Some(re)).map(|[im, re]| [re, im])
    }

    /// At most the frequencies up to the middle one.
    pub fn of_real(self, x: &Tensor) -> Result<[Tensor; 2]> {
        if self.length.is_multiple_of(2) {
            return self.run(Direction::FromReal, x, None);
        }
        // Rounding must not give the mean a phase.
        self.forward(x, None).map(|[re, im]| [re, im.masked_fill_unchecked(&self.is_unpaired(&im), 0)])
    }

    /// The inverse, from the frequencies up to the middle one.
    pub fn to_real(self, re: &Tensor, im: &Tensor) -> Result<Tensor> {
        if self.length.is_multiple_of(2) {
            return self.run(Direction::ToReal, re, Some(im)).map(|[x, _]| x);
        }
        let im = im.masked_fill_unchecked(&self.is_unpaired(im), 0);
        self.inverse(&self.weigh_pairs(re, 2.0), &self.weigh_pairs(&im, 2.0)).map(|[x, _]| x)
    }

    /// Which frequencies are their own mirror images.
    fn is_unpaired(self, spectrum: &Tensor) -> Tensor {
        let mut shape = Shape::from_elem(1, spectrum.ndim() - self.axis);
        shape[0] = spectrum.shape()[self.axis];
        let doubled = Tensor::positions(&shape, spectrum.device()).mul_unchecked(2);
        doubled.eq_unchecked(0).bitor_unchecked(&doubled.eq_unchecked(self.length))
    }

    fn weigh_pairs(self, spectrum: &Tensor, weight: f64) -> Tensor {
        let weights = Tensor::full_unchecked(&[], weight.into(), spectrum.dtype(), spectrum.device());
        spectrum.mul_unchecked(&weights.masked_fill_unchecked(&self.is_unpaired(spectrum), 1))
    }

    /// A real result is given twice.
    fn run(self, direction: Direction, re: &Tensor, im: Option<&Tensor>) -> Result<[Tensor; 2]> {
        let [outer, count, inner] = around_axis(re.shape(), self.axis);
        let mut shape = Shape::from_slice(re.shape());
        shape[self.axis] = self.results;
        if re.numel() == 0 {
            return Ok([(); 2].map(|()| Tensor::zeros_unchecked(&shape, re.dtype(), re.device())));
        }
        let both = [direction.parts(), outer, self.results, inner];
        let both = Tensor::produce(&both, re.dtype(), re.device(), |output| {
            eval([re].into_iter().chain(im))?;
            let fold = |part: &Tensor| part.detach().reshape_unchecked(&[outer, count, inner]);
            let mut re = fold(re);
            let mut im = im.map(fold);
            if let Some(im) = im.as_mut().filter(|im| !im.layout().axes().eq(re.layout().axes())) {
                (re, *im) = (re.contiguous(), im.contiguous());
            }
            let Transform { length, results, scale, .. } = self;
            let backend = re.backend();
            let re = re.stored()?;
            let im = im.as_ref().map(Tensor::stored).transpose()?;
            backend.run(&Plan::Fourier(Fourier { direction, length, re, im, results, scale, output }))
        })?;
        let both = both.with_vjp(&[re.track(), im.unwrap_or(re).track()], |_| {
            let back = Transform { results: count, ..self };
            let shape = shape.clone();
            let has_im = im.is_some();
            move |gradient: Tensor, inputs: &mut InputGradients<'_>| {
                let [re, im] = parts(&gradient, &shape);
                let [re, im] = match direction {
                    Direction::Complex => back.inverse(&re, &im)?,
                    Direction::FromReal => {
                        [back.to_real(&back.weigh_pairs(&re, 0.5), &back.weigh_pairs(&im, 0.5))?, im]
                    }
                    Direction::ToReal => back.of_real(&re)?.map(|part| back.weigh_pairs(&part, 2.0)),
                };
                inputs.add(0, || Ok(re))?;
                if has_im { inputs.add(1, || Ok(im)) } else { Ok(()) }
            }
        });
        Ok(parts(&both, &shape))
    }
}

fn parts(both: &Tensor, shape: &[usize]) -> [Tensor; 2] {
    [0, both.shape()[0] - 1].map(|part| both.select_unchecked(0, part).reshape_unchecked(shape))
}
