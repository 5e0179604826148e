//! The gated delta rule, as one kernel and as ordinary operations. The backward pass differentiates the latter.

use super::{InputGradients, Tape, Tensor, cat, eval};
use crate::Result;
use crate::plan::{DeltaRule, Plan};

/// The axis along which the operands have their positions.
const POSITIONS: usize = 2;
/// A work-group cannot be cut short, so a longer scan takes several launches.
const POSITIONS_PER_LAUNCH: usize = 1 << 13;

/// As [`DeltaRule`] describes them, but with any strides and any length of key. None is empty.
#[derive(Clone)]
pub(crate) struct DeltaRuleOperands {
    /// The queries, the keys, the values, the logarithms of the decays, and the betas.
    pub tokens: [Tensor; 5],
    pub state: Option<Tensor>,
}

impl DeltaRuleOperands {
    /// The results and the last state.
    pub fn run(self) -> Result<[Tensor; 2]> {
        if self.state_shape()[2] > DeltaRule::MAX_KEY_DIM {
            return self.composed();
        }
        let tracks = Vec::from_iter(self.tokens.iter().chain(&self.state).map(Tensor::track));
        let [results, state] = self.in_launches()?;
        let with_vjp = |output: Tensor, number: usize| {
            output.with_vjp(&tracks, |_| {
                let operands = self.clone();
                move |gradient: Tensor, inputs: &mut InputGradients<'_>| {
                    operands.clone().backward(number, gradient, inputs)
                }
            })
        };
        Ok([with_vjp(results, 0), with_vjp(state, 1)])
    }

    fn values(&self) -> &Tensor {
        &self.tokens[2]
    }

    fn state_shape(&self) -> [usize; 4] {
        let values = self.values().shape();
        [values[0], values[1], self.tokens[1].shape()[3], values[3]]
    }

    /// On no tape.
    fn in_launches(&self) -> Result<[Tensor; 2]> {
        let tokens = self.tokens.each_ref().map(|operand| operand.detach().with_contiguous_rows());
        eval(&tokens)?;
        let positions = self.values().shape()[POSITIONS];
        let mut state = self.state.as_ref().map(|state| state.detach().dense()).transpose()?;
        let mut results = Vec::new();
        for first in (0..positions).step_by(POSITIONS_PER_LAUNCH) {
            let count = POSITIONS_PER_LAUNCH.min(positions - first);
            let tokens = tokens.each_ref().map(|operand| operand.narrow_unchecked(POSITIONS, first, count));
            let [result, new_state] = DeltaRuleOperands { tokens, state }.launch()?;
            results.push(result);
            state = Some(new_state);
        }
        Ok([self.joined(results)?, state.expect("there is a position")])
    }

    fn launch(&self) -> Result<[Tensor; 2]> {
        let [queries, keys, values, log_decays, betas] = &self.tokens;
        let output = Tensor::uninitialized(&[values.numel()], values.dtype(), values.device())?;
        let new_state = Tensor::uninitialized(&self.state_shape(), values.dtype(), values.device())?;
        let plan = DeltaRule {
            queries: queries.stored()?,
            keys: keys.stored()?,
            values: values.stored()?,
            log_decays: log_decays.stored()?,
            betas: betas.stored()?,
            state: self.state.as_ref().map(Tensor::stored).transpose()?.map(|state| state.buffer),
            output: output.stored()?.buffer,
            new_state: new_state.stored()?.buffer,
        };
        values.backend().run(&Plan::DeltaRule(&plan))?;
        Ok([output.with_layout(plan.output_layout()), new_state.detach()])
    }

    fn joined(&self, mut results: Vec<Tensor>) -> Result<Tensor> {
        match results.len() {
            1 => Ok(results.remove(0)),
            _ => cat(&Vec::from_iter(&results), POSITIONS, self.values().shape(), self.values().dtype()),
        }
    }

    /// What [`run`](Self::run) gives, one position at a time.
    fn composed(&self) -> Result<[Tensor; 2]> {
        let state_shape @ [batches, heads, key_dim, _] = self.state_shape();
        // Each operand with a head for each of the values'.
        let tokens = self.tokens.each_ref().map(|operand| {
            let &[_, own_heads, positions, width] = operand.shape() else { unreachable!("it has four axes") };
            let repeated = [batches, own_heads, heads / own_heads, positions, width];
            operand
                .unsqueeze_unchecked(2)
                .expand_unchecked(&repeated)
                .reshape_unchecked(&[batches, heads, positions, width])
        });
        let zeros = || Tensor::zeros_unchecked(&state_shape, self.values().dtype(), self.values().device());
        let mut state = self.state.clone().unwrap_or_else(zeros);
        let mut results = Vec::new();
        for position in 0..self.values().shape()[POSITIONS] {
            let [query, key, value, log_decay, beta] =
                tokens.each_ref().map(|operand| operand.narrow_unchecked(POSITIONS, position, 1));
            let decayed = state.mul_unchecked(&log_decay.exp());
            let update = value.sub_unchecked(&key.matmul_unchecked(&decayed)?).mul_unchecked(&beta);
            state = decayed.add_unchecked(&key.t().mul_unchecked(&update));
            results.push(query.matmul_unchecked(&state)?.mul_unchecked((key_dim as f64).sqrt().recip()));
        }
        Ok([self.joined(results)?, state])
    }

    /// Runs the composed form on a tape of its own, and then that tape's backward pass from one of its two outputs.
    fn backward(mut self, output: usize, gradient: Tensor, inputs: &mut InputGradients<'_>) -> Result<()> {
        let operands = self.tokens.iter_mut().chain(&mut self.state).enumerate();
        let (numbers, mut watched): (Vec<_>, Vec<_>) = operands.filter(|(number, _)| inputs.wants(*number)).unzip();
        let tape = Tape::watching(&mut watched);
        let outputs = self.composed()?;
        for (number, gradient) in numbers.into_iter().zip(tape.backward(outputs[output].track(), gradient)?) {
            if let Some(gradient) = gradient {
                inputs.add(number, || Ok(gradient))?;
            }
        }
        Ok(())
    }
}
