//! The layer from ordinary operations. An outer tape cannot see into a kernel, so its backward pass comes from here.

use super::RecurrentLayer;
use crate::Result;
use crate::plan::Cell;
use crate::primitives::{InputGradients, Tape, Tensor, eval, stack};

/// Runs the layer again on a tape of its own, and then that tape's backward pass, which an outer tape records.
pub(super) fn backward(mut layer: RecurrentLayer, gradient: Tensor, inputs: &mut InputGradients<'_>) -> Result<()> {
    let operands = layer.operands_mut().into_iter().enumerate();
    let wanted = operands.filter_map(|(number, operand)| Some((number, operand.filter(|_| inputs.wants(number))?)));
    let (numbers, mut watched): (Vec<_>, Vec<_>) = wanted.unzip();
    let tape = Tape::watching(&mut watched);
    let states = forward(&layer)?;
    for (number, gradient) in numbers.into_iter().zip(tape.backward(states.track(), gradient)?) {
        if let Some(gradient) = gradient {
            inputs.add(number, || Ok(gradient))?;
        }
    }
    Ok(())
}

/// What [`RecurrentLayer::run`] gives.
fn forward(layer: &RecurrentLayer) -> Result<Tensor> {
    let hidden = layer.hidden();
    let gate = |gates: &Tensor, number: usize| gates.narrow_unchecked(1, number * hidden, hidden);
    let input_gates = layer.input_projection.forward(&layer.input)?;
    let mut state = layer.first_state.clone();
    let mut states = vec![state[0].clone()];
    for time in 0..layer.length() {
        let inputs = input_gates.select_unchecked(0, time);
        let products = layer.hidden_projection.forward(&state[0])?;
        let sum = |number: usize| gate(&inputs, number).add_unchecked(&gate(&products, number));
        state = match layer.cell {
            Cell::Lstm => {
                let remembered = sum(1).sigmoid().mul_unchecked(&state[1]);
                let cell = remembered.add_unchecked(&sum(0).sigmoid().mul_unchecked(&sum(2).tanh()));
                vec![sum(3).sigmoid().mul_unchecked(&cell.tanh()), cell]
            }
            Cell::Gru => {
                let reset_product = sum(0).sigmoid().mul_unchecked(&gate(&products, 2));
                let candidate = gate(&inputs, 2).add_unchecked(&reset_product).tanh();
                vec![sum(1).sigmoid().mul_unchecked(&state[0].sub_unchecked(&candidate)).add_unchecked(&candidate)]
            }
        };
        eval(&state)?;
        states.push(state[0].clone());
    }
    stack(&Vec::from_iter(states.iter().chain(&state[1..])), 0, layer.input.dtype())
}
