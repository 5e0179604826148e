//! Time steps of an LSTM or a GRU, forwards or backwards. A *unit* is one element of the hidden state.

use std::ops::Range;

use crate::DType;
use crate::buffer::Buffer;

/// The equations are PyTorch's, and so is the order of the gates.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Cell {
    /// The gates are input, forget, candidate and output. A step saves those and the cell state before it.
    Lstm,
    /// The gates are reset, update and candidate. A step saves those and the candidate's hidden product.
    Gru,
}

impl Cell {
    pub fn name(self) -> &'static str {
        match self {
            Cell::Lstm => "lstm",
            Cell::Gru => "gru",
        }
    }

    pub fn gates(self) -> usize {
        match self {
            Cell::Lstm => 4,
            Cell::Gru => 3,
        }
    }

    /// The values that a step saves for the backward pass, for each unit.
    pub fn saved(self) -> usize {
        self.gates() + 1
    }

    /// The tensors in a state: the hidden state, and an LSTM's cell state.
    pub fn states(self) -> usize {
        match self {
            Cell::Lstm => 2,
            Cell::Gru => 1,
        }
    }
}

/// Every buffer is dense, and has the one float dtype. Each state is rounded to it, so how a sequence is cut into
/// plans changes no bit.
pub(crate) struct Recurrence<'a> {
    pub cell: Cell,
    pub dtype: DType,
    /// The time steps of the whole sequence.
    pub length: usize,
    pub batch: usize,
    pub hidden: usize,
    /// The time steps to run. The backward pass runs the last of them first.
    pub times: Range<usize>,
    /// `[length + cell.states(), batch, hidden]`: the hidden state before each step, and then the final state.
    ///
    /// A forward step reads the hidden state at `time` and writes that at `time + 1`. It updates an LSTM's cell state
    /// in place, at `length + 1`.
    pub states: &'a Buffer,
    pub product: HiddenProduct<'a>,
    pub pass: Pass<'a>,
}

/// A step's product with the hidden-to-hidden weight.
#[derive(Clone, Copy)]
pub(crate) enum HiddenProduct<'a> {
    /// The plan multiplies, for up to [`Recurrence::MAX_HIDDEN`] units.
    ///
    /// The weight is `[gates, hidden, padded_hidden]`, and its middle axis is the one that is summed. So the forward
    /// pass has each gate's matrix transposed. Only the forward pass can have a bias.
    Computed { weight: &'a Buffer, bias: Option<&'a Buffer> },
    /// A GEMM has made it, and the plan has one step.
    ///
    /// Forwards it is `[batch, gates * hidden]`, with the bias. Backwards it is `[batch, hidden]`, from the gradients
    /// of the next step's gates.
    Given(&'a Buffer),
}

#[derive(Clone, Copy)]
pub(crate) enum Pass<'a> {
    Forward {
        /// `[length, batch, gates * hidden]`: the projected input, with its bias.
        input_gates: &'a Buffer,
        /// Takes `[length, batch, cell.saved() * hidden]`.
        saved: Option<&'a Buffer>,
    },
    Backward {
        saved: &'a Buffer,
        /// Laid out as the states are. A step adds its own share to the gradient of the state that it started from,
        /// all but a [`HiddenProduct::Given`].
        state_gradients: &'a Buffer,
        /// Takes the gradient of `input_gates`.
        input_gate_gradients: &'a Buffer,
        /// Takes that of a GRU's hidden products. An LSTM's is the same as the one above.
        hidden_gate_gradients: Option<&'a Buffer>,
    },
}

impl Recurrence<'_> {
    /// The gates of so many units fit in half of the least local memory, in f64.
    pub const MAX_HIDDEN: usize = 256;

    /// The rows of a weight are padded with zeros to whole vectors.
    pub fn padded_hidden(hidden: usize) -> usize {
        hidden.next_multiple_of(8)
    }

    pub fn is_forward(&self) -> bool {
        matches!(self.pass, Pass::Forward { .. })
    }

    /// The units that it updates, over all its steps and examples.
    pub fn updates(&self) -> usize {
        self.times.len() * self.batch * self.hidden
    }

    /// About what is read and written. The weight stays in a cache.
    pub fn bytes(&self) -> usize {
        self.updates() * (self.cell.gates() + self.cell.saved() + 1) * self.dtype.size()
    }

    pub fn flops(&self) -> u64 {
        match self.product {
            HiddenProduct::Computed { .. } => (2 * self.updates() * self.cell.gates() * self.hidden) as u64,
            HiddenProduct::Given(_) => 0,
        }
    }
}
