//! The check of the time steps of an LSTM or a GRU.

use super::{Side, Tolerance, compare, once, small_numbers};
use crate::backend::opencl::Runtime;
use crate::plan::{Cell, HiddenProduct, Pass, Plan, Recurrence};
use crate::{DType, Result};

const LENGTH: usize = 3;
const BATCH: usize = 2;
/// More than one wave of work-items, and no multiple of a vector.
const HIDDEN: usize = 67;

pub(crate) fn steps(runtime: &Runtime, cell: Cell, dtype: DType) -> Result<()> {
    once(runtime, cell.name(), dtype, || {
        compare(runtime, cell.name(), Tolerance::Rounding(dtype), |side| both_passes(side, cell, dtype))
    })
}

/// In each pass, one plan multiplies through two steps, and one is given the products of a third.
fn both_passes(side: &Side<'_>, cell: Cell, dtype: DType) -> Result<Vec<f64>> {
    // Small enough that no gate saturates.
    let fractions = |shape: &[usize], scale: f32, seed: u64| {
        let values = small_numbers(shape.iter().product(), seed).into_iter().map(|value| value * scale);
        side.array(&Vec::from_iter(values), shape, dtype)
    };
    let gates = [LENGTH, BATCH, cell.gates() * HIDDEN];
    let states_shape = [LENGTH + cell.states(), BATCH, HIDDEN];
    let weight = fractions(&[cell.gates(), HIDDEN, Recurrence::padded_hidden(HIDDEN)], 1.0 / 64.0, 1)?;
    let bias = fractions(&gates[2..], 0.125, 2)?;
    let products = fractions(&gates[1..], 0.125, 3)?;
    let input_gates = fractions(&gates, 0.25, 4)?;
    let states = fractions(&states_shape, 0.25, 5)?;
    let state_gradients = fractions(&states_shape, 0.25, 6)?;
    let saved = side.blank(&[LENGTH, BATCH, cell.saved() * HIDDEN], dtype)?;
    let input_gate_gradients = side.blank(&gates, dtype)?;
    let hidden_gate_gradients = fractions(&gates, 0.0, 7)?;

    let forward = Pass::Forward { input_gates: &input_gates.buffer, saved: Some(&saved.buffer) };
    let backward = Pass::Backward {
        saved: &saved.buffer,
        state_gradients: &state_gradients.buffer,
        input_gate_gradients: &input_gate_gradients.buffer,
        hidden_gate_gradients: (cell == Cell::Gru).then_some(&hidden_gate_gradients.buffer),
    };
    let given = HiddenProduct::Given(&products.buffer);
    let computed = |bias| HiddenProduct::Computed { weight: &weight.buffer, bias };
    for (pass, times, product) in [
        (forward, 0..2, computed(Some(&bias.buffer))),
        (forward, 2..3, given),
        (backward, 2..3, given),
        (backward, 0..2, computed(None)),
    ] {
        let states = &states.buffer;
        let plan =
            Recurrence { cell, dtype, length: LENGTH, batch: BATCH, hidden: HIDDEN, times, states, product, pass };
        side.run(Plan::Recurrence(plan))?;
    }
    side.read(&[&states, &saved, &state_gradients, &input_gate_gradients, &hidden_gate_gradients])
}
