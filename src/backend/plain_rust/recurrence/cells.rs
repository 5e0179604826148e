//! One step of one example, after its products. `kept` holds what [`Cell`](crate::plan::Cell) says that a step saves.

use multiversion::multiversion;

use super::super::gemm::{Run, Sum};
use crate::DType;
use crate::ops::Activations;
use crate::ops::math::VectorMath;

/// f32 or f64.
pub(super) trait Real: Sum + Activations + VectorMath {}
impl<S: Sum + Activations + VectorMath> Real for S {}

/// The gradients of each gate's two terms.
pub(super) struct GateGradients<'a, S> {
    pub inputs: &'a mut [S],
    pub products: &'a mut [S],
}

/// Rounds to the values of a dtype, as a store and a load would.
pub(super) fn round<S: Real>(values: &mut [S], dtype: DType) {
    if dtype.size() == size_of::<S>() {
        return;
    }
    let mut words = [0u64; 16];
    for chunk in values.chunks_mut(size_of_val(&words) / dtype.size()) {
        S::narrow(chunk, dtype, &mut bytemuck::cast_slice_mut(&mut words)[..chunk.len() * dtype.size()]);
        S::widen(Run { words: &words, dtype, start: 0, step: 1 }, chunk);
    }
}

#[inline(always)]
fn parts<S, const N: usize>(line: &[S], hidden: usize) -> [&[S]; N] {
    std::array::from_fn(|part| &line[part * hidden..][..hidden])
}

#[inline(always)]
fn parts_mut<S, const N: usize>(line: &mut [S], hidden: usize) -> [&mut [S]; N] {
    let mut parts = line.chunks_exact_mut(hidden);
    std::array::from_fn(|_| &mut parts.next().expect("the line has N parts")[..hidden])
}

/// Sets each element from its index, in a loop of its own, which vectorises.
#[inline(always)]
fn fill<S>(values: &mut [S], value: impl Fn(usize) -> S) {
    values.iter_mut().enumerate().for_each(|(unit, slot)| *slot = value(unit));
}

#[multiversion(targets("x86_64+avx2"))]
pub(super) fn lstm<S: Real>(
    inputs: &[S],
    products: &[S],
    state: &mut [S],
    cell: &mut [S],
    kept: &mut [S],
    dtype: DType,
) {
    let hidden = state.len();
    let lines = inputs.chunks_exact(hidden).zip(products.chunks_exact(hidden)).zip(kept.chunks_exact_mut(hidden));
    for (number, ((inputs, products), gate)) in lines.enumerate() {
        match number {
            2 => fill(gate, |unit| (inputs[unit] + products[unit]).vector_tanh()),
            _ => fill(gate, |unit| (inputs[unit] + products[unit]).sigmoid()),
        }
    }
    let [input_gate, forget_gate, candidate, output_gate, old_cell] = parts_mut(kept, hidden);
    old_cell.copy_from_slice(cell);
    fill(cell, |unit| forget_gate[unit] * old_cell[unit] + input_gate[unit] * candidate[unit]);
    round(cell, dtype);
    fill(state, |unit| output_gate[unit] * cell[unit].vector_tanh());
    round(state, dtype);
}

#[multiversion(targets("x86_64+avx2"))]
pub(super) fn gru<S: Real>(inputs: &[S], products: &[S], state: &mut [S], kept: &mut [S], dtype: DType) {
    let hidden = state.len();
    let inputs: [_; 3] = parts(inputs, hidden);
    let products: [_; 3] = parts(products, hidden);
    let [reset_gate, update_gate, candidate, candidate_product] = parts_mut(kept, hidden);
    fill(reset_gate, |unit| (inputs[0][unit] + products[0][unit]).sigmoid());
    fill(update_gate, |unit| (inputs[1][unit] + products[1][unit]).sigmoid());
    fill(candidate, |unit| (inputs[2][unit] + reset_gate[unit] * products[2][unit]).vector_tanh());
    candidate_product.copy_from_slice(products[2]);
    for unit in 0..hidden {
        state[unit] = update_gate[unit] * (state[unit] - candidate[unit]) + candidate[unit];
    }
    round(state, dtype);
}

/// The derivative of a sigmoid, from its result.
#[inline(always)]
fn sigmoid_slope<S: Real>(result: S) -> S {
    (S::one() - result) * result
}

#[inline(always)]
fn tanh_slope<S: Real>(result: S) -> S {
    S::one() - result * result
}

/// `of_cell` is the gradient of the new cell state, and becomes that of the old one.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn lstm_backward<S: Real>(
    kept: &[S],
    of_state: &[S],
    of_cell: &mut [S],
    of_gates: &mut GateGradients<'_, S>,
    dtype: DType,
) {
    let hidden = of_state.len();
    let [input_gate, forget_gate, candidate, output_gate, old_cell] = parts(kept, hidden);
    // This part is free until the end.
    let cell = &mut of_gates.products[..hidden];
    fill(cell, |unit| forget_gate[unit] * old_cell[unit] + input_gate[unit] * candidate[unit]);
    round(cell, dtype);
    let [of_input_gate, of_forget_gate, of_candidate, of_output_gate] = parts_mut(of_gates.inputs, hidden);
    for unit in 0..hidden {
        let squashed = cell[unit].vector_tanh();
        of_cell[unit] = of_cell[unit] + of_state[unit] * output_gate[unit] * tanh_slope(squashed);
        of_output_gate[unit] = of_state[unit] * squashed * sigmoid_slope(output_gate[unit]);
    }
    fill(of_input_gate, |unit| of_cell[unit] * candidate[unit] * sigmoid_slope(input_gate[unit]));
    fill(of_forget_gate, |unit| of_cell[unit] * old_cell[unit] * sigmoid_slope(forget_gate[unit]));
    fill(of_candidate, |unit| of_cell[unit] * input_gate[unit] * tanh_slope(candidate[unit]));
    for unit in 0..hidden {
        of_cell[unit] = of_cell[unit] * forget_gate[unit];
    }
    round(of_cell, dtype);
    of_gates.products.copy_from_slice(of_gates.inputs);
}

/// It adds to `of_old_state` the gradient that passes through no product.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn gru_backward<S: Real>(
    kept: &[S],
    old_state: &[S],
    of_state: &[S],
    of_old_state: &mut [S],
    of_gates: &mut GateGradients<'_, S>,
) {
    let hidden = of_state.len();
    let [reset_gate, update_gate, candidate, candidate_product] = parts(kept, hidden);
    let [of_reset_gate, of_update_gate, of_candidate] = parts_mut(of_gates.inputs, hidden);
    fill(of_candidate, |unit| of_state[unit] * (S::one() - update_gate[unit]) * tanh_slope(candidate[unit]));
    fill(of_update_gate, |unit| {
        of_state[unit] * (old_state[unit] - candidate[unit]) * sigmoid_slope(update_gate[unit])
    });
    fill(of_reset_gate, |unit| of_candidate[unit] * candidate_product[unit] * sigmoid_slope(reset_gate[unit]));
    fill(&mut of_gates.products[2 * hidden..], |unit| of_candidate[unit] * reset_gate[unit]);
    of_gates.products[..2 * hidden].copy_from_slice(&of_gates.inputs[..2 * hidden]);
    for unit in 0..hidden {
        of_old_state[unit] = of_old_state[unit] + of_state[unit] * update_gate[unit];
    }
}
