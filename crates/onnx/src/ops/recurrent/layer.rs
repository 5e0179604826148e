//! One direction of a recurrent node, forwards in time.
//!
//! The usual LSTM and GRU are cltensor's own, which take many steps in a launch. Any other is written out: one GEMM
//! projects the whole input, and then a step is one launch for an RNN, two for an LSTM, and two or three for a GRU.

use anyhow::Result;
use cltensor::{DType, Tensor};

use super::Cell;
use super::activation::Activation;
use super::weights::Weights;

pub(super) struct Layer<'a> {
    pub cell: Cell,
    pub weights: Weights,
    /// ONNX's `f`, `g` and `h`, as far as the cell has them.
    pub activations: &'a [Activation],
    pub clip: Option<f64>,
    /// An LSTM's weights from its cell state to its input, output and forget gates, as `[3, units]`.
    pub peepholes: Option<Tensor>,
    /// Whether an LSTM's forget gate is one minus its input gate.
    pub input_forget: bool,
    pub linear_before_reset: bool,
}

/// Each part is `[batch, units]`. Only an LSTM uses the cell state.
pub(super) struct State {
    pub hidden: Tensor,
    pub cell: Tensor,
}

impl Layer<'_> {
    /// The hidden states `[time, batch, units]` for an input `[time, batch, inputs]`, and the last cell state. The cell
    /// state does not change where `is_padding`, which is `[time, batch, 1]`.
    pub fn run(&self, x: &Tensor, first: State, is_padding: Option<&Tensor>) -> Result<(Tensor, Tensor)> {
        let Weights { input, hidden, input_bias, hidden_bias } = &self.weights;
        let biases = [input_bias.as_ref(), hidden_bias.as_ref()];
        let is_usual = self.activations == self.cell.default_activations() && self.clip.is_none();
        match self.cell {
            Cell::Lstm if is_usual && self.peepholes.is_none() && !self.input_forget => {
                let (x, input) = match is_padding {
                    Some(is_padding) => self.with_padding_feature(x, is_padding)?,
                    None => (x.clone(), input.clone()),
                };
                let (outputs, (_, cell)) = x.lstm([&input, hidden], biases, Some((&first.hidden, &first.cell)))?;
                Ok((outputs, cell))
            }
            Cell::Gru if is_usual && self.linear_before_reset => {
                Ok((x.gru([input, hidden], biases, Some(&first.hidden))?.0, first.cell))
            }
            _ => self.run_in_steps(x, first, is_padding),
        }
    }

    fn units(&self) -> usize {
        self.weights.hidden.shape()[1]
    }

    /// The input and its weight with one more feature, which is 1 in the padding. Its weights drive an LSTM's input
    /// gate to exactly 0 and its forget gate to exactly 1, so the fused kernel carries the cell state through unchanged.
    fn with_padding_feature(&self, x: &Tensor, is_padding: &Tensor) -> Result<(Tensor, Tensor)> {
        let weight = &self.weights.input;
        let large = if [x.dtype(), weight.dtype()].contains(&DType::F16) { 3e4 } else { 1e30 };
        let row = Tensor::arange(0, 4 * self.units(), 1, DType::I64, x.device())?.unsqueeze(1)?;
        let sign = row.lt(self.units())?.where_cond(-1, row.lt(2 * self.units())?.to_dtype(DType::I64)?)?;
        let column = sign.to_dtype(weight.dtype())? * large;
        Ok((Tensor::cat(&[x, &is_padding.to_dtype(x.dtype())?], 2)?, Tensor::cat(&[weight, &column], 1)?))
    }

    fn run_in_steps(&self, x: &Tensor, mut state: State, is_padding: Option<&Tensor>) -> Result<(Tensor, Tensor)> {
        let projected = x.linear(&self.weights.input, self.weights.input_bias.as_ref())?;
        projected.eval()?;
        let mut outputs = Vec::new();
        for time in 0..x.shape()[0] {
            let inputs = projected.select(0, time)?;
            match self.cell {
                Cell::Rnn => state.hidden = self.activate(0, self.product(&state.hidden, 0, 1)? + inputs)?,
                Cell::Gru => state.hidden = self.gru_step(&inputs, &state.hidden)?,
                Cell::Lstm => {
                    let is_padding = is_padding.map(|mask| mask.select(0, time)).transpose()?;
                    state = self.lstm_step(&inputs, state, is_padding)?;
                    cltensor::eval([&state.hidden, &state.cell])?;
                }
            }
            state.hidden.eval()?;
            outputs.push(state.hidden.clone());
        }
        Ok((Tensor::stack(&outputs, 0)?, state.cell))
    }

    /// The product of a state with the hidden weights of `count` gates from `first` on, with their biases.
    fn product(&self, state: &Tensor, first: usize, count: usize) -> Result<Tensor> {
        let rows = |x: &Tensor| x.narrow(0, first * self.units(), count * self.units());
        let bias = self.weights.hidden_bias.as_ref().map(rows).transpose()?;
        Ok(state.linear(&rows(&self.weights.hidden)?, bias.as_ref())?)
    }

    /// `count` gates from `first` on, of all that lie side by side in a matrix.
    fn gates(&self, all: &Tensor, first: usize, count: usize) -> Result<Tensor> {
        Ok(all.narrow(1, first * self.units(), count * self.units())?)
    }

    fn activate(&self, function: usize, sum: Tensor) -> Result<Tensor> {
        let clipped = match self.clip {
            Some(clip) => sum.clamp(-clip, clip)?,
            None => sum,
        };
        self.activations[function].apply(&clipped)
    }

    fn gru_step(&self, inputs: &Tensor, old: &Tensor) -> Result<Tensor> {
        let gates = self.activate(0, self.product(old, 0, 2)? + self.gates(inputs, 0, 2)?)?;
        gates.eval()?;
        let reset = self.gates(&gates, 0, 1)?;
        let update = self.gates(&gates, 1, 1)?;
        let recalled = match self.linear_before_reset {
            true => self.product(old, 2, 1)? * reset,
            false => self.product(&(reset * old), 2, 1)?,
        };
        let candidate = self.activate(1, recalled + self.gates(inputs, 2, 1)?)?;
        Ok(update * (old - &candidate) + candidate)
    }

    fn lstm_step(&self, inputs: &Tensor, old: State, is_padding: Option<Tensor>) -> Result<State> {
        let sums = self.product(&old.hidden, 0, 4)? + inputs;
        sums.eval()?;
        let gate = |number: usize, peephole: usize, cell: &Tensor| {
            let mut sum = self.gates(&sums, number, 1)?;
            if let Some(peepholes) = &self.peepholes {
                sum += peepholes.select(0, peephole)? * cell;
            }
            self.activate(0, sum)
        };
        let input_gate = gate(0, 0, &old.cell)?;
        let forget_gate = if self.input_forget { 1.0 - &input_gate } else { gate(1, 2, &old.cell)? };
        let candidate = self.activate(1, self.gates(&sums, 2, 1)?)?;
        let mut cell = forget_gate * &old.cell + input_gate * candidate;
        if let Some(is_padding) = is_padding {
            cell = is_padding.where_cond(&old.cell, cell)?;
        }
        // As in ONNX Runtime, the cell state is not clipped.
        let hidden = gate(3, 1, &cell)? * self.activations[2].apply(&cell)?;
        Ok(State { hidden, cell })
    }
}
