//! One layer of an LSTM or a GRU, in one direction, over a whole sequence.
//!
//! Only the product with the hidden state must wait for the step before. So one GEMM projects the input for all steps,
//! and the backward pass ends in one GEMM for each weight. The whole sequence is one entry on the tape.
//!
//! | File | Job |
//! |---|---|
//! | `steps` | The loops over time, forwards and backwards, on no tape. |
//! | `composed` | The same layer from ordinary operations, for second derivatives. |

mod composed;
mod steps;

use super::vjp::{InputGradients, Spec, track_of};
use super::{Reuse, Tensor, linear};
use crate::Result;
use crate::layout::Shape;
use crate::plan::Cell;

/// The numbers of the operands on a tape. A projection's bias follows its weight.
const INPUT: usize = 0;
const INPUT_WEIGHT: usize = 1;
const HIDDEN_WEIGHT: usize = 3;
const FIRST_STATE: usize = 5;

/// A weight `[gates * hidden, inputs]` of any float dtype, and a bias in the dtype of the input.
#[derive(Clone)]
pub(crate) struct Projection {
    pub weight: Tensor,
    pub bias: Option<Tensor>,
}

impl Projection {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let mut shape = Shape::from_slice(x.shape());
        shape[x.ndim() - 1] = self.weight.shape()[0];
        linear(x, &self.weight, self.bias.as_ref(), &shape)
    }

    /// The gradient of the input, from that of the result. Both are matrices.
    fn input_gradient(&self, gradient: &Tensor) -> Result<Tensor> {
        linear(gradient, &self.weight.t(), None, &[gradient.shape()[0], self.weight.shape()[1]])
    }

    /// Adds the gradients of the weight, which has this `number`, and of the bias.
    fn add_gradients(&self, x: &Tensor, gradient: &Tensor, number: usize, to: &mut InputGradients<'_>) -> Result<()> {
        let &[rows, outputs] = gradient.shape() else { unreachable!("the gradient is a matrix") };
        to.add(number, || {
            let x = x.reshape_unchecked(&[rows, self.weight.shape()[1]]);
            Ok(gradient.t().matmul_unchecked(&x)?.cast(self.weight.dtype()))
        })?;
        to.add(number + 1, || gradient.sum_to(&Spec { shape: Shape::from_slice(&[outputs]), dtype: gradient.dtype() }))
    }
}

/// A layer with its input. No tensor is empty.
#[derive(Clone)]
pub(crate) struct RecurrentLayer {
    pub cell: Cell,
    /// `[length, batch, inputs]`, of a float dtype.
    pub input: Tensor,
    pub input_projection: Projection,
    pub hidden_projection: Projection,
    /// The hidden state and an LSTM's cell state, each `[batch, hidden]` in the dtype of the input.
    pub first_state: Vec<Tensor>,
}

impl RecurrentLayer {
    /// All the states, `[length + cell.states(), batch, hidden]`: the hidden state before each step, and then the
    /// final state. They are one tensor so that one VJP gets all their gradients.
    pub fn run(self) -> Result<Tensor> {
        let tracks = self.operands().map(track_of);
        let is_tracked = tracks.iter().any(|track| track.is_open());
        let reuse = Reuse::of(&self.hidden_projection.weight);
        let (states, saved) = steps::forward(&self.detach(), is_tracked, reuse)?;
        let Some(saved) = saved else { return Ok(states) };
        Ok(states.with_vjp(&tracks.each_ref(), |states| {
            let states = states.detach();
            move |gradient: Tensor, inputs: &mut InputGradients<'_>| {
                // The tape that calls this is closed, so only an outer one can track anything.
                if gradient.is_tracked() || self.operands().into_iter().flatten().any(Tensor::is_tracked) {
                    return composed::backward(self.clone(), gradient, inputs);
                }
                self.backward(&states, &saved, gradient, inputs)
            }
        }))
    }

    fn backward(&self, states: &Tensor, saved: &Tensor, gradient: Tensor, to: &mut InputGradients<'_>) -> Result<()> {
        let gradients = steps::backward(self, states, saved, gradient)?;
        for (part, gradient) in gradients.first_state.iter().enumerate() {
            // A view would keep the gradients of all the states alive.
            to.add(FIRST_STATE + part, || Ok(gradient.copy()))?;
        }
        let old_states = states.narrow_unchecked(0, 0, self.length());
        self.hidden_projection.add_gradients(&old_states, &gradients.hidden_gates, HIDDEN_WEIGHT, to)?;
        self.input_projection.add_gradients(&self.input, &gradients.input_gates, INPUT_WEIGHT, to)?;
        to.add(INPUT, || {
            Ok(self.input_projection.input_gradient(&gradients.input_gates)?.reshape_unchecked(self.input.shape()))
        })
    }

    fn length(&self) -> usize {
        self.input.shape()[0]
    }

    fn batch(&self) -> usize {
        self.input.shape()[1]
    }

    fn hidden(&self) -> usize {
        self.hidden_projection.weight.shape()[1]
    }

    /// In the order of their numbers.
    fn operands(&self) -> [Option<&Tensor>; 7] {
        [
            Some(&self.input),
            Some(&self.input_projection.weight),
            self.input_projection.bias.as_ref(),
            Some(&self.hidden_projection.weight),
            self.hidden_projection.bias.as_ref(),
            self.first_state.first(),
            self.first_state.get(1),
        ]
    }

    fn operands_mut(&mut self) -> [Option<&mut Tensor>; 7] {
        let mut first_state = self.first_state.iter_mut();
        [
            Some(&mut self.input),
            Some(&mut self.input_projection.weight),
            self.input_projection.bias.as_mut(),
            Some(&mut self.hidden_projection.weight),
            self.hidden_projection.bias.as_mut(),
            first_state.next(),
            first_state.next(),
        ]
    }

    fn detach(&self) -> RecurrentLayer {
        let mut layer = self.clone();
        layer.operands_mut().into_iter().flatten().for_each(|operand| *operand = operand.detach());
        layer
    }
}
