//! Time steps of an LSTM or a GRU. Each example's lines are copied out, taken through all the steps, and copied back.

mod cells;

use std::ops::Range;

use multiversion::multiversion;

use super::gemm::Run;
use super::memory::{read, scratch, write};
use super::tasks::try_for_each_number;
use crate::buffer::Buffer;
use crate::plan::{Cell, HiddenProduct, Pass, Recurrence};
use crate::{DType, Result};
use cells::{GateGradients, Real};

/// Updates of one unit that are worth a task.
const TASK: usize = 1 << 12;

pub(super) fn run(plan: &Recurrence<'_>) -> Result<()> {
    if plan.dtype == DType::F64 { run_in::<f64>(plan) } else { run_in::<f32>(plan) }
}

fn run_in<S: Real>(plan: &Recurrence<'_>) -> Result<()> {
    let gate_count = plan.cell.gates() * plan.hidden;
    let mut weights = None;
    if let HiddenProduct::Computed { weight, bias } = plan.product {
        let matrices = widened::<S>(weight, plan.dtype, gate_count * Recurrence::padded_hidden(plan.hidden))?;
        let bias = bias.map_or_else(|| scratch(gate_count), |bias| widened(bias, plan.dtype, gate_count))?;
        weights = Some(Weights { matrices, bias });
    }
    let each = TASK.div_ceil(plan.times.len() * plan.hidden);
    try_for_each_number(plan.batch.div_ceil(each), |task| {
        (task * each..plan.batch.min((task + 1) * each)).try_for_each(|number| {
            let example = Example { plan, number, weights: weights.as_ref() };
            match plan.pass {
                Pass::Forward { input_gates, saved } => example.forward(input_gates, saved),
                Pass::Backward { saved, state_gradients, input_gate_gradients, hidden_gate_gradients } => {
                    example.backward(saved, state_gradients, input_gate_gradients, hidden_gate_gradients)
                }
            }
        })
    })
}

fn widened<S: Real>(buffer: &Buffer, dtype: DType, count: usize) -> Result<Vec<S>> {
    let mut values = scratch(count)?;
    S::widen(Run { words: read(buffer).elements(), dtype, start: 0, step: 1 }, &mut values);
    Ok(values)
}

/// Those of a [`HiddenProduct::Computed`].
struct Weights<S> {
    matrices: Vec<S>,
    bias: Vec<S>,
}

impl<S: Real> Weights<S> {
    fn matrices(&self, hidden: usize) -> impl Iterator<Item = &[S]> {
        self.matrices.chunks_exact(hidden * Recurrence::padded_hidden(hidden))
    }
}

/// `sums += vector @ matrix`. The matrix's rows may be longer than the sums.
#[multiversion(targets("x86_64+avx2"))]
fn add_product<S: Real>(sums: &mut [S], vector: &[S], matrix: &[S]) {
    for (&factor, row) in vector.iter().zip(matrix.chunks_exact(matrix.len() / vector.len())) {
        for (sum, &weight) in sums.iter_mut().zip(row) {
            *sum = *sum + factor * weight;
        }
    }
}

struct Example<'a, S> {
    plan: &'a Recurrence<'a>,
    number: usize,
    weights: Option<&'a Weights<S>>,
}

impl<S: Real> Example<'_, S> {
    fn forward(&self, input_gates: &Buffer, saved: Option<&Buffer>) -> Result<()> {
        let &Recurrence { cell, dtype, hidden, states, ref times, .. } = self.plan;
        let inputs = self.read(input_gates, times.clone(), cell.gates())?;
        let mut state = self.read(states, times.start..times.start + 1, 1)?;
        let mut cell_state = self.read(states, self.cell_times(), 1)?;
        let mut products = self.given_products(cell.gates())?;
        let mut outputs = scratch::<S>(times.len() * hidden)?;
        let mut all_kept = scratch::<S>(times.len() * cell.saved() * hidden)?;

        let lines = inputs.chunks_exact(cell.gates() * hidden).zip(all_kept.chunks_exact_mut(cell.saved() * hidden));
        for ((inputs, kept), output) in lines.zip(outputs.chunks_exact_mut(hidden)) {
            if let Some(weights) = self.weights {
                products.copy_from_slice(&weights.bias);
                for (sums, matrix) in products.chunks_exact_mut(hidden).zip(weights.matrices(hidden)) {
                    add_product(sums, &state, matrix);
                }
            }
            match cell {
                Cell::Lstm => cells::lstm(inputs, &products, &mut state, &mut cell_state, kept, dtype),
                Cell::Gru => cells::gru(inputs, &products, &mut state, kept, dtype),
            }
            output.copy_from_slice(&state);
        }

        self.write(&outputs, states, times.start + 1..times.end + 1);
        self.write(&cell_state, states, self.cell_times());
        saved.inspect(|saved| self.write(&all_kept, saved, times.clone()));
        Ok(())
    }

    fn backward(
        &self,
        saved: &Buffer,
        state_gradients: &Buffer,
        input_gate_gradients: &Buffer,
        hidden_gate_gradients: Option<&Buffer>,
    ) -> Result<()> {
        let &Recurrence { cell, dtype, hidden, states, ref times, .. } = self.plan;
        let width = cell.gates() * hidden;
        let all_kept = self.read(saved, times.clone(), cell.saved())?;
        let old_states = self.read(states, times.clone(), 1)?;
        let mut of_states = self.read(state_gradients, times.start..times.end + 1, 1)?;
        let mut of_cell = self.read(state_gradients, self.cell_times(), 1)?;
        let mut of_inputs = scratch::<S>(times.len() * width)?;
        let mut of_products = scratch::<S>(times.len() * width)?;
        for (gradient, given) in of_states[times.len() * hidden..].iter_mut().zip(self.given_products(1)?) {
            *gradient = *gradient + given;
        }

        for step in (0..times.len()).rev() {
            let kept = &all_kept[step * cell.saved() * hidden..][..cell.saved() * hidden];
            let (of_old_state, of_state) = of_states[step * hidden..][..2 * hidden].split_at_mut(hidden);
            let mut of_gates = GateGradients {
                inputs: &mut of_inputs[step * width..][..width],
                products: &mut of_products[step * width..][..width],
            };
            let old_state = &old_states[step * hidden..][..hidden];
            match cell {
                Cell::Lstm => cells::lstm_backward(kept, of_state, &mut of_cell, &mut of_gates, dtype),
                Cell::Gru => cells::gru_backward(kept, old_state, of_state, of_old_state, &mut of_gates),
            }
            if let Some(weights) = self.weights {
                for (vector, matrix) in of_gates.products.chunks_exact(hidden).zip(weights.matrices(hidden)) {
                    add_product(of_old_state, vector, matrix);
                }
            }
            cells::round(of_old_state, dtype);
        }

        self.write(&of_states[..times.len() * hidden], state_gradients, times.clone());
        self.write(&of_cell, state_gradients, self.cell_times());
        self.write(&of_inputs, input_gate_gradients, times.clone());
        hidden_gate_gradients.inspect(|buffer| self.write(&of_products, buffer, times.clone()));
        Ok(())
    }

    /// Where the states hold the cell state. For a GRU the range is empty.
    fn cell_times(&self) -> Range<usize> {
        self.plan.length + 1..self.plan.length + self.plan.cell.states()
    }

    /// A [`HiddenProduct::Given`], or else zeros.
    fn given_products(&self, parts: usize) -> Result<Vec<S>> {
        match self.plan.product {
            HiddenProduct::Given(products) => self.read(products, 0..1, parts),
            HiddenProduct::Computed { .. } => scratch(parts * self.plan.hidden),
        }
    }

    /// This example's lines at some times, from `[time, batch, parts * hidden]`.
    fn read(&self, buffer: &Buffer, times: Range<usize>, parts: usize) -> Result<Vec<S>> {
        let width = parts * self.plan.hidden;
        let mut lines = scratch(times.len() * width)?;
        let memory = read(buffer);
        for (time, line) in times.zip(lines.chunks_exact_mut(width)) {
            let start = ((time * self.plan.batch + self.number) * width) as isize;
            S::widen(Run { words: memory.elements(), dtype: self.plan.dtype, start, step: 1 }, line);
        }
        Ok(lines)
    }

    fn write(&self, lines: &[S], buffer: &Buffer, times: Range<usize>) {
        let Some(width) = lines.len().checked_div(times.len()) else { return };
        let bytes = width * self.plan.dtype.size();
        let mut memory = write(buffer);
        for (time, line) in times.zip(lines.chunks_exact(width)) {
            let start = (time * self.plan.batch + self.number) * bytes;
            S::narrow(line, self.plan.dtype, &mut memory.elements()[start..][..bytes]);
        }
    }
}
