//! One layer of an LSTM or a GRU, from its weights.

use crate::error::{Result, bail};
use crate::plan::Cell;
use crate::primitives::{Projection, RecurrentLayer};
use crate::tensor::check::check_new;
use crate::{DType, Tensor};

/// # Recurrent layers
///
/// These run one layer forwards in time over `[time, batch, inputs]`. To run it backwards, [`flip`](Self::flip) the
/// input and the outputs. [`nn::Lstm`](crate::nn::Lstm) and [`nn::Gru`](crate::nn::Gru) stack them, and own their
/// weights.
///
/// `weights` are PyTorch's `weight_ih`, `[gates * hidden, inputs]`, and `weight_hh`, `[gates * hidden, hidden]`.
/// `biases` are `bias_ih` and `bias_hh`, each `[gates * hidden]`. A state is `[batch, hidden]`, and `None` stands for
/// zeros. All are converted to the dtype of the input.
impl Tensor {
    /// A long short-term memory, whose gates are input, forget, cell and output. Returns the outputs, `[time, batch,
    /// hidden]`, and the final hidden state and cell state.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor};
    /// let ones = |shape: &[usize]| Tensor::ones(shape, DType::F32, &Device::cpu());
    /// let weights = [&ones(&[4 * 8, 3])?, &ones(&[4 * 8, 8])?];
    /// let x = ones(&[10, 2, 3])?;
    /// let (outputs, (hidden, cell)) = x.lstm(weights, [None, None], None)?;
    /// assert_eq!((outputs.shape(), cell.shape()), (&[10, 2, 8][..], &[2, 8][..]));
    /// let (_later, _) = x.lstm(weights, [None, None], Some((&hidden, &cell)))?;
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("lstm_cell", "LSTMCell"))]
    pub fn lstm(
        &self,
        weights: [&Tensor; 2],
        biases: [Option<&Tensor>; 2],
        state: Option<(&Tensor, &Tensor)>,
    ) -> Result<(Tensor, (Tensor, Tensor))> {
        let (outputs, state) = self.recurrent("lstm", Cell::Lstm, weights, biases, state.map(<[_; 2]>::from))?;
        Ok((outputs, state.into()))
    }

    /// A gated recurrent unit, whose gates are reset, update and new. Returns the outputs and the final state.
    ///
    /// As in PyTorch, the reset gate scales the hidden product with its bias. ONNX calls that `linear_before_reset`.
    #[doc(alias("gru_cell", "GRUCell"))]
    pub fn gru(
        &self,
        weights: [&Tensor; 2],
        biases: [Option<&Tensor>; 2],
        state: Option<&Tensor>,
    ) -> Result<(Tensor, Tensor)> {
        let (outputs, [state]) = self.recurrent("gru", Cell::Gru, weights, biases, state.map(|state| [state]))?;
        Ok((outputs, state))
    }

    /// Either cell. Its state is `N` tensors.
    pub(crate) fn recurrent<const N: usize>(
        &self,
        op: &'static str,
        cell: Cell,
        weights: [&Tensor; 2],
        biases: [Option<&Tensor>; 2],
        state: Option<[&Tensor; N]>,
    ) -> Result<(Tensor, [Tensor; N])> {
        let states = self.all_states(op, cell, weights, biases, state.as_ref().map(|state| &state[..]))?;
        let length = self.shape()[0];
        let last = std::array::from_fn(|part| states.select_unchecked(0, length + part));
        Ok((states.narrow_unchecked(0, 1, length), last))
    }

    /// Checks the operands, and gives what [`RecurrentLayer::run`] does.
    fn all_states(
        &self,
        op: &'static str,
        cell: Cell,
        weights: [&Tensor; 2],
        biases: [Option<&Tensor>; 2],
        state: Option<&[&Tensor]>,
    ) -> Result<Tensor> {
        let dtype = self.dtype();
        let device = self.device();
        self.check_float(op, "input", self)?;
        let &[length @ (1..), batch, inputs] = self.shape() else {
            bail!(Shape, op, "the input must be [time, batch, inputs] with at least one step, not {:?}", self.shape());
        };
        let hidden = self.check_projections(op, cell, weights, biases)?;
        check_new(op, &[length.saturating_add(cell.states()), batch, cell.saved() * hidden], dtype, device)?;
        for part in state.into_iter().flatten() {
            self.same_device(op, part)?;
            if part.shape() != [batch, hidden] {
                bail!(Shape, op, "the state is {:?}, but must be [batch, hidden]: [{batch}, {hidden}]", part.shape());
            }
        }

        let zeros = |shape: &[usize]| Tensor::zeros_unchecked(shape, dtype, device);
        if batch == 0 {
            return Ok(zeros(&[length + cell.states(), 0, hidden]));
        }
        let [mut input_projection, mut hidden_projection] = [0, 1].map(|number| Projection {
            weight: weights[number].clone(),
            bias: biases[number].map(|bias| bias.cast(dtype)),
        });
        // A GEMM of f32 reads 16-bit weights as they are. Any other would be converted again in each step.
        if (dtype, weights[1].dtype().size()) != (DType::F32, 2) {
            hidden_projection.weight = hidden_projection.weight.cast(dtype);
        }
        let mut input = self.clone();
        if inputs == 0 {
            // A primitive takes no empty tensor, and one input of zeros adds the same.
            input = zeros(&[length, batch, 1]);
            input_projection.weight = zeros(&[cell.gates() * hidden, 1]);
        }
        let first_state = match state {
            Some(state) => state.iter().map(|part| part.cast(dtype)).collect(),
            None => vec![zeros(&[batch, hidden]); cell.states()],
        };
        RecurrentLayer { cell, input, input_projection, hidden_projection, first_state }.run()
    }

    /// Checks the weights and the biases against this input. Returns the size of the hidden state.
    fn check_projections(
        &self,
        op: &'static str,
        cell: Cell,
        weights: [&Tensor; 2],
        biases: [Option<&Tensor>; 2],
    ) -> Result<usize> {
        let gates = cell.gates();
        let (rows, hidden) = match *weights[1].shape() {
            [rows, hidden @ (1..)] if hidden.checked_mul(gates) == Some(rows) => (rows, hidden),
            ref given => bail!(Shape, op, "weight_hh must be [{gates} * hidden, hidden] and not empty, not {given:?}"),
        };
        let operands: [(_, _, &[usize]); 4] = [
            ("weight_ih", Some(weights[0]), &[rows, self.shape()[2]]),
            ("weight_hh", Some(weights[1]), &[rows, hidden]),
            ("bias_ih", biases[0], &[rows]),
            ("bias_hh", biases[1], &[rows]),
        ];
        for (name, operand, needed) in operands {
            let Some(operand) = operand else { continue };
            self.check_float(op, name, operand)?;
            if operand.shape() != needed {
                let given = operand.shape();
                let input = self.shape();
                bail!(Shape, op, "{name} is {given:?}, but {hidden} units and the input {input:?} need {needed:?}");
            }
        }
        Ok(hidden)
    }
}
