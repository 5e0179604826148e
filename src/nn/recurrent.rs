//! Recurrent layers.

use super::{Linear, uniform};
use crate::error::bail;
use crate::{Device, Listing, Parameters, Result, Rng, Tensor, parameters};

/// The outputs of this many steps are stacked at a time. A handle for every step could take far more memory than its
/// values.
const STEPS_PER_STACK: usize = 1024;

/// The options of [`Lstm`] and [`Gru`]. The default is PyTorch's: one layer with biases, forwards, with time first.
#[doc(alias = "RNN")]
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct Recurrent {
    layers: usize,
    directions: usize,
    batch_first: bool,
    bias: bool,
}

impl Default for Recurrent {
    fn default() -> Recurrent {
        Recurrent { layers: 1, directions: 1, batch_first: false, bias: true }
    }
}

impl Recurrent {
    /// The number of stacked layers. Each reads the outputs of the one before.
    pub fn num_layers(self, layers: usize) -> Recurrent {
        Recurrent { layers, ..self }
    }

    /// Whether each layer also runs backwards in time. The outputs of the two directions are concatenated.
    pub fn bidirectional(self, both: bool) -> Recurrent {
        Recurrent { directions: if both { 2 } else { 1 }, ..self }
    }

    /// Whether inputs and outputs are `[batch, time, width]`. It does not affect the states.
    pub fn batch_first(self, batch_first: bool) -> Recurrent {
        Recurrent { batch_first, ..self }
    }

    /// Whether there are biases.
    pub fn bias(self, bias: bool) -> Recurrent {
        Recurrent { bias, ..self }
    }
}

/// A long short-term memory (LSTM) network.
///
/// ```
/// use cltensor::{DType, Device, Rng, nn};
///
/// let mut rng = Rng::new(1);
/// let device = Device::cpu();
/// let lstm = nn::Lstm::new(3, 8, nn::Recurrent::default().num_layers(2), &mut rng, &device)?;
/// let x = rng.normal([10, 4, 3], DType::F32, &device)?;
/// let (outputs, state) = lstm.forward(&x, None)?;
/// assert_eq!((outputs.shape(), state.0.shape()), (&[10, 4, 8][..], &[2, 4, 8][..]));
/// let (_later, _) = lstm.forward(&x, Some(&state))?;
/// # Ok::<(), cltensor::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Lstm {
    cells: Cells,
}
parameters!(Lstm { cells as "" });

impl Lstm {
    /// Every parameter is uniform within `1 / sqrt(hidden)` of zero.
    pub fn new(inputs: usize, hidden: usize, options: Recurrent, rng: &mut Rng, device: &Device) -> Result<Lstm> {
        Cells::new("Lstm::new", [inputs, hidden, 4], options, rng, device).map(|cells| Lstm { cells })
    }

    /// Runs the network over `[time, batch, inputs]`. Returns the last layer's outputs, `[time, batch, directions *
    /// hidden]`, and the final state.
    ///
    /// A state is the hidden state and the cell state, each `[layers * directions, batch, hidden]`. `None` stands for
    /// zeros. The batch axis may be left out of all of these.
    pub fn forward(&self, x: &Tensor, state: Option<&(Tensor, Tensor)>) -> Result<(Tensor, (Tensor, Tensor))> {
        let state = state.map(|(output, cell)| [output, cell]);
        let (outputs, state) =
            self.cells.run("Lstm::forward", x, state, |input_gates, hidden_projection, [output, cell]| {
                let gates = hidden_projection.forward(&output)?.try_add(input_gates)?;
                let [input_gate, forget_gate, candidate, output_gate] = split_gates(&gates)?;
                let cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh();
                Ok([output_gate.sigmoid() * cell.tanh(), cell])
            })?;
        Ok((outputs, state.into()))
    }
}

/// A gated recurrent unit (GRU) network. It is used as [`Lstm`] is, but its state is one tensor.
#[derive(Debug, Clone)]
pub struct Gru {
    cells: Cells,
}
parameters!(Gru { cells as "" });

impl Gru {
    /// Every parameter is uniform within `1 / sqrt(hidden)` of zero.
    pub fn new(inputs: usize, hidden: usize, options: Recurrent, rng: &mut Rng, device: &Device) -> Result<Gru> {
        Cells::new("Gru::new", [inputs, hidden, 3], options, rng, device).map(|cells| Gru { cells })
    }

    /// The outputs and the last state, as [`Lstm::forward`] gives them.
    pub fn forward(&self, x: &Tensor, state: Option<&Tensor>) -> Result<(Tensor, Tensor)> {
        let state = state.map(|state| [state]);
        let (outputs, [state]) =
            self.cells.run("Gru::forward", x, state, |input_gates, hidden_projection, [output]| {
                let [reset, update, candidate] = split_gates(input_gates)?;
                let recurrent = split_gates::<3>(&hidden_projection.forward(&output)?)?;
                let candidate = (candidate + (reset + &recurrent[0]).sigmoid() * &recurrent[2]).tanh();
                Ok([(update + &recurrent[1]).sigmoid() * (output - &candidate) + candidate])
            })?;
        Ok((outputs, state))
    }
}

macro_rules! with_open_cells {
    ($($name:ident: $gates:literal),*) => {$(
        impl $name {
            /// For each layer and direction, the input-to-hidden and the hidden-to-hidden projection.
            #[doc = concat!("Their rows are the gates, in PyTorch's order: ", $gates, ".")]
            pub fn cells(&self) -> &[[Linear; 2]] {
                &self.cells.projections
            }

            /// [`cells`](Self::cells), mutably.
            pub fn cells_mut(&mut self) -> &mut [[Linear; 2]] {
                &mut self.cells.projections
            }
        }
    )*};
}
with_open_cells!(Lstm: "input, forget, cell and output", Gru: "reset, update and new");

fn split_gates<const N: usize>(gates: &Tensor) -> Result<[Tensor; N]> {
    gates.eval()?;
    Ok(gates.split([gates.size(-1)? / N; N], -1)?.try_into().expect("there is a part for each size"))
}

/// For each layer and direction, the input-to-hidden and the hidden-to-hidden projection.
#[derive(Debug, Clone)]
struct Cells {
    projections: Vec<[Linear; 2]>,
    options: Recurrent,
}

impl Recurrent {
    /// The suffixes of PyTorch's names for one cell's two projections, such as `ih_l0` and `hh_l0`.
    fn suffixes(self, cell: usize) -> [String; 2] {
        let direction = ["", "_reverse"][cell % self.directions];
        ["ih", "hh"].map(|projection| format!("{projection}_l{}{direction}", cell / self.directions))
    }
}

impl Parameters for Cells {
    fn list<'a>(&'a self, listing: &mut Listing<&'a Tensor>) {
        for (cell, projections) in self.projections.iter().enumerate() {
            for (Linear { weight, bias }, suffix) in projections.iter().zip(self.options.suffixes(cell)) {
                listing.field(format_args!("weight_{suffix}"), weight);
                listing.field(format_args!("bias_{suffix}"), bias);
            }
        }
    }

    fn list_mut<'a>(&'a mut self, listing: &mut Listing<&'a mut Tensor>) {
        for (cell, projections) in self.projections.iter_mut().enumerate() {
            for (Linear { weight, bias }, suffix) in projections.iter_mut().zip(self.options.suffixes(cell)) {
                listing.field_mut(format_args!("weight_{suffix}"), weight);
                listing.field_mut(format_args!("bias_{suffix}"), bias);
            }
        }
    }
}

impl Cells {
    fn new(
        op: &'static str,
        [inputs, hidden, gates]: [usize; 3],
        options: Recurrent,
        rng: &mut Rng,
        device: &Device,
    ) -> Result<Cells> {
        if hidden == 0 || options.layers == 0 {
            bail!(InvalidArgument, op, "needs at least one layer and one unit, not {} of {hidden}", options.layers);
        }
        let rows = hidden.saturating_mul(gates);
        let mut projection = |columns: usize| -> Result<Linear> {
            let weight = uniform(&[rows, columns], hidden, rng, device)?;
            Ok(Linear { weight, bias: options.bias.then(|| uniform(&[rows], hidden, rng, device)).transpose()? })
        };
        let cell = |cell: usize| {
            let width = if cell < options.directions { inputs } else { options.directions * hidden };
            Ok([projection(width)?, projection(hidden)?])
        };
        Ok(Cells {
            projections: (0..options.layers.saturating_mul(options.directions)).map(cell).collect::<Result<_>>()?,
            options,
        })
    }

    /// Runs every layer and direction. `step` computes the next state from one time step's projected input, the
    /// hidden-to-hidden projection and the state. The first tensor of a state is also the output.
    fn run<const N: usize>(
        &self,
        op: &'static str,
        x: &Tensor,
        given: Option<[&Tensor; N]>,
        step: impl Fn(&Tensor, &Linear, [Tensor; N]) -> Result<[Tensor; N]>,
    ) -> Result<(Tensor, [Tensor; N])> {
        let [inputs, hidden] =
            self.projections[0].each_ref().map(|projection| projection.weight.shape().last().copied().unwrap_or(0));
        let is_batch_first = self.options.batch_first && x.ndim() == 3;
        let mut layer = if is_batch_first { x.transpose(0, 1)? } else { x.clone() };
        let (steps, batch) = match *layer.shape() {
            [steps @ (1..), ref batch @ .., width] if batch.len() < 2 && width == inputs => (steps, batch.to_vec()),
            _ => bail!(Shape, op, "needs at least one moment of {inputs} inputs, in 2 or 3 axes, not {:?}", x.shape()),
        };
        let shape = [&[self.projections.len()], &batch[..], &[hidden]].concat();
        let zeros = Tensor::zeros(&shape, x.dtype(), x.device())?;
        let first = given.unwrap_or([&zeros; N]);
        for part in first {
            x.same_device(op, part)?;
            if part.shape() != shape {
                bail!(Shape, op, "the state is {:?}, but the input {:?} needs {shape:?}", part.shape(), x.shape());
            }
        }
        if batch.contains(&0) && steps > 1 {
            // With an empty batch, one step gives the shapes, however long the sequence is.
            let time_axis = usize::from(is_batch_first);
            let (outputs, last) = self.run(op, &x.narrow(time_axis, 0, 1)?, given, step)?;
            return Ok((outputs.expand([&x.shape()[..2], &outputs.shape()[2..]].concat())?, last));
        }
        let mut last = Vec::new();
        for cells in self.projections.chunks(self.options.directions) {
            let mut directions = Vec::new();
            for (direction, [input_projection, hidden_projection]) in cells.iter().enumerate() {
                let all_input_gates = input_projection.forward(&layer)?;
                let mut blocks = Vec::new();
                let mut state = first.map(|part| part.viewed(|layout| layout.select(0, last.len())).cast(x.dtype()));
                for block in (0..steps).step_by(STEPS_PER_STACK) {
                    let mut outputs = Vec::new();
                    for done in block..steps.min(block + STEPS_PER_STACK) {
                        let time = if direction == 0 { done } else { steps - 1 - done };
                        state = step(&all_input_gates.select(0, time)?, hidden_projection, state)?;
                        crate::eval(&state)?;
                        outputs.push(state[0].clone());
                    }
                    blocks.push(Tensor::stack(&outputs, 0)?);
                }
                let outputs = if blocks.len() == 1 { blocks.remove(0) } else { Tensor::cat(&blocks, 0)? };
                directions.push(if direction == 0 { outputs } else { outputs.flip(0)? });
                last.push(state);
            }
            layer = if directions.len() == 1 { directions.remove(0) } else { Tensor::cat(&directions, -1)? };
        }
        let stacked = |part: usize| Tensor::stack(&Vec::from_iter(last.iter().map(|state| &state[part])), 0);
        let last = (0..N).map(stacked).collect::<Result<Vec<_>>>()?.try_into().expect("there are N parts");
        Ok((if is_batch_first { layer.transpose(0, 1)? } else { layer }, last))
    }
}
