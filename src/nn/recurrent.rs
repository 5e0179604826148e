//! Recurrent layers.

use super::{Linear, uniform};
use crate::error::bail;
use crate::plan::Cell;
use crate::{Device, Listing, Parameters, Result, Rng, Tensor, parameters};

/// The options of [`Lstm`] and [`Gru`]. The default is PyTorch's: one layer with biases, forwards, with time first.
#[doc(alias = "RNN")]
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct Recurrent {
    layers: usize,
    directions: usize,
    batch_first: bool,
    bias: bool,
    dropout: f64,
}

impl Default for Recurrent {
    fn default() -> Recurrent {
        Recurrent { layers: 1, directions: 1, batch_first: false, bias: true, dropout: 0.0 }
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

    /// The probability of dropout on the outputs of each layer but the last. Only `forward_training` applies it.
    pub fn dropout(self, dropout: f64) -> Recurrent {
        Recurrent { dropout, ..self }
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
        Cells::new("Lstm::new", Cell::Lstm, [inputs, hidden], options, rng, device).map(|cells| Lstm { cells })
    }

    /// Runs the network over `[time, batch, inputs]`. Returns the last layer's outputs, `[time, batch, directions *
    /// hidden]`, and the final state.
    ///
    /// A state is the hidden state and the cell state, each `[layers * directions, batch, hidden]`. `None` stands for
    /// zeros. The batch axis may be left out of all of these.
    pub fn forward(&self, x: &Tensor, state: Option<&(Tensor, Tensor)>) -> Result<(Tensor, (Tensor, Tensor))> {
        let state = state.map(|(hidden, cell)| [hidden, cell]);
        let (outputs, state) = self.cells.run("Lstm::forward", x, state, None)?;
        Ok((outputs, state.into()))
    }

    /// [`forward`](Self::forward), with [`Recurrent::dropout`] between the layers.
    pub fn forward_training(
        &self,
        x: &Tensor,
        state: Option<&(Tensor, Tensor)>,
        rng: &mut Rng,
    ) -> Result<(Tensor, (Tensor, Tensor))> {
        let state = state.map(|(hidden, cell)| [hidden, cell]);
        let (outputs, state) = self.cells.run("Lstm::forward_training", x, state, Some(rng))?;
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
        Cells::new("Gru::new", Cell::Gru, [inputs, hidden], options, rng, device).map(|cells| Gru { cells })
    }

    /// The outputs and the last state, as [`Lstm::forward`] gives them.
    pub fn forward(&self, x: &Tensor, state: Option<&Tensor>) -> Result<(Tensor, Tensor)> {
        let (outputs, [state]) = self.cells.run("Gru::forward", x, state.map(|state| [state]), None)?;
        Ok((outputs, state))
    }

    /// [`forward`](Self::forward), with [`Recurrent::dropout`] between the layers.
    pub fn forward_training(&self, x: &Tensor, state: Option<&Tensor>, rng: &mut Rng) -> Result<(Tensor, Tensor)> {
        let (outputs, [state]) = self.cells.run("Gru::forward_training", x, state.map(|state| [state]), Some(rng))?;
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

/// For each layer and direction, the input-to-hidden and the hidden-to-hidden projection.
#[derive(Debug, Clone)]
struct Cells {
    kind: Cell,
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
        kind: Cell,
        [inputs, hidden]: [usize; 2],
        options: Recurrent,
        rng: &mut Rng,
        device: &Device,
    ) -> Result<Cells> {
        if hidden == 0 || options.layers == 0 {
            bail!(InvalidArgument, op, "needs at least one layer and one unit, not {} of {hidden}", options.layers);
        }
        if !(0.0..=1.0).contains(&options.dropout) {
            bail!(InvalidArgument, op, "the probability of dropout, {}, is not between 0 and 1", options.dropout);
        }
        let rows = hidden.saturating_mul(kind.gates());
        let mut projection = |columns: usize| -> Result<Linear> {
            let weight = uniform(&[rows, columns], hidden, rng, device)?;
            Ok(Linear { weight, bias: options.bias.then(|| uniform(&[rows], hidden, rng, device)).transpose()? })
        };
        let cell = |cell: usize| {
            let width = if cell < options.directions { inputs } else { options.directions * hidden };
            Ok([projection(width)?, projection(hidden)?])
        };
        Ok(Cells {
            kind,
            projections: (0..options.layers.saturating_mul(options.directions)).map(cell).collect::<Result<_>>()?,
            options,
        })
    }

    /// Runs every layer and direction, with dropout if there is a generator. A state is `N` tensors.
    fn run<const N: usize>(
        &self,
        op: &'static str,
        x: &Tensor,
        given: Option<[&Tensor; N]>,
        rng: Option<&mut Rng>,
    ) -> Result<(Tensor, [Tensor; N])> {
        let state_shape = self.check(op, x, given.as_ref().map_or(&[], |given| given))?;
        let is_batched = x.ndim() == 3;
        let with_batch = |tensor: &Tensor| if is_batched { Ok(tensor.clone()) } else { tensor.unsqueeze(1) };
        let swaps_axes = is_batched && self.options.batch_first;
        let mut layer = if swaps_axes { x.transpose(0, 1)? } else { with_batch(x)? };
        let first_states = given.iter().flatten().map(|part| with_batch(part)).collect::<Result<Vec<_>>>()?;

        // A failed call leaves the caller's generator as it was.
        let mut draws = rng.as_deref().cloned();
        let mut last_states = Vec::new();
        for (depth, cells) in self.projections.chunks(self.options.directions).enumerate() {
            if let Some(draws) = draws.as_mut().filter(|_| depth > 0) {
                layer = draws.dropout(&layer, self.options.dropout)?;
            }
            let mut directions = Vec::new();
            for (direction, projections) in cells.iter().enumerate() {
                let in_direction =
                    |sequence: &Tensor| if direction == 0 { Ok(sequence.clone()) } else { sequence.flip(0) };
                let weights = projections.each_ref().map(|projection| &projection.weight);
                let biases = projections.each_ref().map(|projection| projection.bias.as_ref());
                let first = Vec::from_iter(first_states.iter().map(|part| part.select_unchecked(0, last_states.len())));
                let first = <&[Tensor; N]>::try_from(&first[..]).ok().map(<[_; N]>::each_ref);
                let (outputs, last) = in_direction(&layer)?.recurrent(op, self.kind, weights, biases, first)?;
                directions.push(in_direction(&outputs)?);
                // A view would keep this layer's outputs alive.
                last_states.push(if self.options.layers > 1 { last.map(|part| part.copy()) } else { last });
            }
            layer = if directions.len() == 1 { directions.remove(0) } else { Tensor::cat(&directions, -1)? };
        }

        let stacked = |part: usize| {
            Tensor::stack(&Vec::from_iter(last_states.iter().map(|state| &state[part])), 0)?.reshape(&state_shape)
        };
        let last = (0..N).map(stacked).collect::<Result<Vec<_>>>()?.try_into().expect("there are N parts");
        let outputs = match (is_batched, swaps_axes) {
            (false, _) => layer.select(1, 0)?,
            (true, true) => layer.transpose(0, 1)?,
            (true, false) => layer,
        };
        if let Some((rng, draws)) = rng.zip(draws) {
            *rng = draws;
        }
        Ok((outputs, last))
    }

    /// Checks an input and the parts of its first state. Returns the shape of each part of a state.
    fn check(&self, op: &'static str, x: &Tensor, state: &[&Tensor]) -> Result<Vec<usize>> {
        let [inputs, hidden] =
            self.projections[0].each_ref().map(|projection| projection.weight.shape().last().copied().unwrap_or(0));
        let shape = match (x.shape(), self.options.batch_first) {
            (&[(1..), width], _) if width == inputs => vec![self.projections.len(), hidden],
            (&[(1..), batch, width], false) | (&[batch, (1..), width], true) if width == inputs => {
                vec![self.projections.len(), batch, hidden]
            }
            _ => bail!(Shape, op, "needs at least one moment of {inputs} inputs, in 2 or 3 axes, not {:?}", x.shape()),
        };
        for part in state {
            x.same_device(op, part)?;
            if part.shape() != shape {
                bail!(Shape, op, "the state is {:?}, but the input {:?} needs {shape:?}", part.shape(), x.shape());
            }
        }
        Ok(shape)
    }
}
