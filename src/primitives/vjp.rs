//! Joins `Tensor` to the engine in `autograd`: how a primitive attaches its VJP, and what VJPs have in common.
//!
//! ```ignore
//! result.with_vjp(&[input.track()], |result| {
//!     let saved = result.clone();                // runs in the forward pass, and only if an input is tracked
//!     move |gradient, inputs| inputs.add(0, || Ok(gradient.mul_unchecked(&saved)))
//! })
//! ```

use std::sync::Arc;

use super::{ReducedAxes, Tensor, reduce};
pub(super) use crate::autograd::Vjp;
use crate::autograd::{self, Differentiable};
use crate::error::{Result, bail};
use crate::layout::Shape;
use crate::plan::Reduction;
use crate::{DType, Device};

pub(crate) type Tape = autograd::Tape<Tensor>;
pub(super) type Track = autograd::Track<Tensor>;
pub(crate) type InputGradients<'a> = autograd::InputGradients<'a, Tensor>;

impl Differentiable for Tensor {
    fn can_be_tracked(&self) -> bool {
        self.dtype().is_float() && self.numel() > 0
    }

    fn track_mut(&mut self) -> &mut Track {
        &mut self.track
    }

    fn accumulate(&self, gradient: &Tensor) -> Tensor {
        self.add_unchecked(gradient)
    }

    fn eval(&self) -> Result<()> {
        Tensor::eval(self)
    }
}

/// The track of an input that may be absent, such as a bias.
pub(super) fn track_of(input: Option<&Tensor>) -> Track {
    input.map_or_else(Track::default, |input| input.track.clone())
}

/// # Stopping gradients
impl Tensor {
    /// The same values, through which no gradient flows.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor, value_and_grad};
    /// let x = Tensor::from_vec(vec![3.0f32], [1], &Device::cpu())?;
    /// let (_, gradient) = value_and_grad(&x, |x| Ok(x * x.detach()))?;
    /// assert_eq!(gradient.item::<f32>()?, 3.0);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("no_grad", "stop_gradient"))]
    #[inline(never)]
    pub fn detach(&self) -> Tensor {
        Tensor::from_view(self.view.clone(), &self.device)
    }

    pub(crate) fn track(&self) -> &Track {
        &self.track
    }

    /// Whether this tensor is on an open tape: PyTorch's `requires_grad`.
    pub(crate) fn is_tracked(&self) -> bool {
        self.track.is_open()
    }

    /// Saves this tensor for the gradient of `input`. If `input` needs no gradient, nothing is kept alive.
    pub(crate) fn saved_for(&self, input: &Tensor) -> Option<Tensor> {
        input.is_tracked().then(|| self.clone())
    }

    /// Records that this tensor was made from `inputs`.
    ///
    /// `make_vjp` is called only if an input is tracked. It is given the tracked result, which it may save.
    #[inline]
    pub(crate) fn with_vjp<V: Vjp<Tensor>>(mut self, inputs: &[&Track], make_vjp: impl FnOnce(&Tensor) -> V) -> Tensor {
        self.set_vjp(inputs, make_vjp);
        self
    }

    /// [`Tensor::with_vjp`], for a tensor that was written in place.
    #[inline]
    pub(super) fn set_vjp<V: Vjp<Tensor>>(&mut self, inputs: &[&Track], make_vjp: impl FnOnce(&Tensor) -> V) {
        if inputs.iter().any(|input| input.is_open()) && self.can_be_tracked() {
            self.track = Track::of_result(inputs);
            self.track.set_vjp(Arc::new(make_vjp(self)));
        }
    }

    /// Records that several outputs, such as the factors of a matrix, were made from this tensor alone.
    ///
    /// `vjp` is given an output's number, that output's gradient, and all the outputs, tracked. It gives that output's
    /// term of this tensor's gradient.
    pub(crate) fn with_output_vjps<const N: usize>(
        &self,
        mut outputs: [Tensor; N],
        vjp: fn(usize, Tensor, &[Tensor; N]) -> Result<Tensor>,
    ) -> [Tensor; N] {
        for output in &mut outputs {
            if self.is_tracked() && output.can_be_tracked() {
                output.track = Track::of_result(&[&self.track]);
            }
        }
        for (number, output) in outputs.iter().enumerate() {
            if output.is_tracked() {
                let saved = outputs.clone();
                output.track.set_vjp(Arc::new(move |gradient, inputs: &mut InputGradients<'_>| {
                    inputs.add(0, || vjp(number, gradient, &saved))
                }));
            }
        }
        outputs
    }

    /// For a result that has no VJP. A gradient that reaches it is an error, and is never dropped in silence.
    pub(crate) fn without_vjp(self, inputs: &[&Track], op: &'static str, detail: &'static str) -> Tensor {
        self.detach().with_vjp(inputs, |_| move |_, _| bail!(Unsupported, op, "{detail}"))
    }
}

/// A tensor's shape and dtype. A VJP saves this in place of an input whose values it does not read.
#[derive(Clone)]
pub(crate) struct Spec {
    pub shape: Shape,
    pub dtype: DType,
}

impl Spec {
    pub fn zeros(&self, device: &Device) -> Tensor {
        Tensor::zeros_unchecked(&self.shape, self.dtype, device)
    }
}

impl Tensor {
    pub(crate) fn spec(&self) -> Spec {
        Spec { shape: Shape::from_slice(self.shape()), dtype: self.dtype() }
    }

    /// The VJP of a broadcast and a cast: sums this gradient to the input's shape, and converts it to the input's
    /// dtype.
    pub(crate) fn sum_to(&self, input: &Spec) -> Result<Tensor> {
        if self.numel() == input.shape.iter().product::<usize>() {
            return Ok(self.reshape_unchecked(&input.shape).cast(input.dtype));
        }
        let added_axes = self.ndim() - input.shape.len();
        let was_broadcast = |&axis: &usize| axis < added_axes || input.shape[axis - added_axes] == 1;
        let axes: Shape = (0..self.ndim()).filter(was_broadcast).collect();
        let sums = reduce(self, &ReducedAxes::new(self.shape(), &axes, false), Reduction::Sum, 1.0, self.dtype())?;
        Ok(sums.reshape_unchecked(&input.shape).cast(input.dtype))
    }
}
