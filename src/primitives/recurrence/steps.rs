//! The loops over time. Nothing here is on a tape.
//!
//! A small product is not worth a launch, so a persistent kernel multiplies for itself and takes many steps at once.
//! With a large product, a step is two launches: a GEMM, and the same kernel for the gates alone.

use std::ops::Range;

use super::RecurrentLayer;
use crate::Result;
use crate::buffer::Buffer;
use crate::plan::{Cell, HiddenProduct, Pass, Plan, Recurrence};
use crate::primitives::weight_order::contiguous_weight;
use crate::primitives::{Reuse, Tensor};

/// The multiplications for each core in a step, up to which the persistent kernel is used. It reads the whole weight
/// for each example, where a GEMM reads it once for many.
const MAX_CPU_STEP: usize = 1 << 18;
const MAX_GPU_STEP: usize = 1 << 17;
/// A narrower state takes as long as one that fills a CPU's vector, or a GPU's wave.
const CPU_LANES: usize = 8;
const GPU_LANES: usize = 32;
/// Limits on one launch: its multiplications for each core, and its steps. A work-group cannot be cut into pieces, so
/// these keep it far below the time that a display's watchdog allows.
const MAX_LAUNCH: usize = 1 << 26;
const MAX_STEPS: usize = 1024;

/// What the loop of the backward pass gives.
pub(super) struct Gradients {
    pub first_state: Vec<Tensor>,
    /// Those of the results of the two projections, as `[length * batch, gates * hidden]`.
    pub input_gates: Tensor,
    pub hidden_gates: Tensor,
}

/// The states, and what the backward pass needs of each step if it `saves` that.
pub(super) fn forward(layer: &RecurrentLayer, saves: bool, reuse: Reuse) -> Result<(Tensor, Option<Tensor>)> {
    let cell = layer.cell;
    let length = layer.length();
    let states = layer.uninitialized(&[length + cell.states(), layer.batch(), layer.hidden()])?;
    let saved =
        saves.then(|| layer.uninitialized(&[length, layer.batch(), cell.saved() * layer.hidden()])).transpose()?;
    for (first, place) in layer.first_state.iter().zip(layer.first_state_in(&states)) {
        first.write_into(place.stored()?)?;
    }
    let input_gates = layer.input_projection.forward(&layer.input)?;
    let pass = Pass::Forward { input_gates: buffer(&input_gates)?, saved: saved.as_ref().map(buffer).transpose()? };

    if let Some(launches) = layer.persistent_launches() {
        let weight = layer.kernel_weight(true, reuse)?;
        let bias = layer.hidden_projection.bias.as_ref().map(Tensor::dense).transpose()?;
        let product =
            HiddenProduct::Computed { weight: buffer(&weight)?, bias: bias.as_ref().map(buffer).transpose()? };
        for times in launches {
            layer.launch(times, &states, product, pass)?;
        }
    } else {
        for time in 0..length {
            let products = layer.hidden_projection.forward(&states.select_unchecked(0, time))?;
            layer.launch(time..time + 1, &states, HiddenProduct::Given(buffer(&products)?), pass)?;
        }
    }
    Ok((states, saved))
}

/// Backpropagation through time, from the gradient of all the states.
pub(super) fn backward(
    layer: &RecurrentLayer,
    states: &Tensor,
    saved: &Tensor,
    mut gradient: Tensor,
) -> Result<Gradients> {
    let batch = layer.batch();
    let gates_shape = [layer.length() * batch, layer.cell.gates() * layer.hidden()];
    let input_gates = layer.uninitialized(&gates_shape)?;
    let hidden_gates = match layer.cell {
        Cell::Lstm => input_gates.clone(),
        Cell::Gru => layer.uninitialized(&gates_shape)?,
    };
    gradient.make_unique()?;
    let pass = Pass::Backward {
        saved: buffer(saved)?,
        state_gradients: buffer(&gradient)?,
        input_gate_gradients: buffer(&input_gates)?,
        hidden_gate_gradients: (layer.cell == Cell::Gru).then_some(buffer(&hidden_gates)?),
    };

    let mut first_state = layer.first_state_in(&gradient);
    if let Some(launches) = layer.persistent_launches() {
        let weight = layer.kernel_weight(false, Reuse::Unlikely)?;
        let product = HiddenProduct::Computed { weight: buffer(&weight)?, bias: None };
        for times in launches.rev() {
            layer.launch(times, states, product, pass)?;
        }
    } else {
        let mut products = layer.first_state[0].spec().zeros(states.device());
        for time in (0..layer.length()).rev() {
            layer.launch(time..time + 1, states, HiddenProduct::Given(buffer(&products)?), pass)?;
            products =
                layer.hidden_projection.input_gradient(&hidden_gates.narrow_unchecked(0, time * batch, batch))?;
        }
        first_state[0] = first_state[0].add_unchecked(&products);
    }
    Ok(Gradients { first_state, input_gates, hidden_gates })
}

/// The tensor is dense.
fn buffer(tensor: &Tensor) -> Result<&Buffer> {
    Ok(tensor.stored()?.buffer)
}

impl RecurrentLayer {
    fn uninitialized(&self, shape: &[usize]) -> Result<Tensor> {
        Tensor::uninitialized(shape, self.input.dtype(), self.input.device())
    }

    /// The views of the states, or of their gradient, where the first state goes. A cell state is updated in place.
    fn first_state_in(&self, states: &Tensor) -> Vec<Tensor> {
        let times = [0, self.length() + 1];
        times[..self.cell.states()].iter().map(|&time| states.select_unchecked(0, time)).collect()
    }

    /// The time steps of each launch of the persistent kernel, if that is the faster way.
    fn persistent_launches(&self) -> Option<impl DoubleEndedIterator<Item = Range<usize>> + use<>> {
        let backend = self.input.backend();
        let is_gpu = backend.work_items_to_fill().is_some();
        let (lanes, max_step) = if is_gpu { (GPU_LANES, MAX_GPU_STEP) } else { (CPU_LANES, MAX_CPU_STEP) };
        if self.hidden() > Recurrence::MAX_HIDDEN {
            return None;
        }
        let examples_per_core = self.batch().div_ceil(backend.info().cores());
        let step = examples_per_core.saturating_mul(self.cell.gates() * self.hidden().max(lanes).pow(2));
        if step > max_step {
            return None;
        }
        let steps = (MAX_LAUNCH / step).min(MAX_STEPS);
        let length = self.length();
        Some((0..length).step_by(steps).map(move |start| start..length.min(start + steps)))
    }

    /// The hidden-to-hidden weight as [`HiddenProduct::Computed`] takes it.
    fn kernel_weight(&self, is_forward: bool, reuse: Reuse) -> Result<Tensor> {
        let hidden = self.hidden();
        let weight = self.hidden_projection.weight.cast(self.input.dtype());
        let matrices = weight.reshape_unchecked(&[self.cell.gates(), hidden, hidden]);
        let matrices = if is_forward { matrices.t() } else { matrices };
        contiguous_weight(&matrices, Recurrence::padded_hidden(hidden) - hidden, reuse)?.dense()
    }

    fn launch(&self, times: Range<usize>, states: &Tensor, product: HiddenProduct<'_>, pass: Pass<'_>) -> Result<()> {
        states.backend().run(&Plan::Recurrence(Recurrence {
            cell: self.cell,
            dtype: states.dtype(),
            length: self.length(),
            batch: self.batch(),
            hidden: self.hidden(),
            times,
            states: buffer(states)?,
            product,
            pass,
        }))
    }
}
