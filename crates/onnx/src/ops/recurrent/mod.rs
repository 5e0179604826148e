//! `LSTM`, `GRU` and `RNN`, and Microsoft's `DynamicQuantizeLSTM`.
//!
//! The last is an `LSTM` with weights of 8 bits, which are expanded to f32. ONNX Runtime also rounds the input and each
//! hidden state to 8 bits, for its integer GEMM. Here they stay floats, which is closer to the model that was quantised.
//!
//! | File | Job |
//! |---|---|
//! | `weights` | Splits the weights by direction, and reorders their gates. |
//! | `layer` | Runs one direction. |
//! | `lengths` | Sequences of several lengths. |
//! | `activation` | The functions that a node may name. |

mod activation;
mod layer;
mod lengths;
pub(crate) mod weights;

use anyhow::{Result, ensure};
use cltensor::Tensor;

use super::{Operator, all_superlinear, with_outputs};
use crate::graph::{Attributes, Node};
use crate::run::Call;
use layer::{Layer, State};
use lengths::Lengths;
use weights::check_input_count;

pub(super) const OPERATORS: &[Operator] = &all_superlinear([
    with_outputs("GRU", |call| recurrent(call, Cell::Gru)).checked_by(check_input_count),
    with_outputs("LSTM", |call| recurrent(call, Cell::Lstm)).checked_by(check_input_count),
    with_outputs("RNN", |call| recurrent(call, Cell::Rnn)).checked_by(check_input_count),
    with_outputs("com.microsoft.DynamicQuantizeLSTM", |call| recurrent(call, Cell::Lstm)).checked_by(check_input_count),
]);

const INITIAL_HIDDEN: usize = 5;
const INITIAL_CELL: usize = 6;
const PEEPHOLES: usize = 7;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Cell {
    Lstm,
    Gru,
    Rnn,
}

impl Cell {
    pub fn of(node: &Node) -> Option<Cell> {
        match node.operator.name {
            "LSTM" | "com.microsoft.DynamicQuantizeLSTM" => Some(Cell::Lstm),
            "GRU" => Some(Cell::Gru),
            "RNN" => Some(Cell::Rnn),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Forward,
    Reverse,
}

fn directions(attributes: &Attributes) -> Result<&'static [Direction]> {
    use Direction::{Forward, Reverse};
    attributes.choice(
        "direction",
        &[("forward", &[Forward][..]), ("reverse", &[Reverse]), ("bidirectional", &[Forward, Reverse])],
    )
}

/// Gives `Y`, `Y_h` and `Y_c`.
fn recurrent(call: &Call<'_>, cell: Cell) -> Result<Vec<Tensor>> {
    let is_batch_first = call.flag("layout", false)?;
    // Between the node's layout and the one with the batch second, for the input and for states.
    let swap = |x: &Tensor| if is_batch_first { x.transpose(0, 1) } else { Ok(x.clone()) };
    let x = swap(call.input(0)?)?;
    let [time, batch, _] = x.dims()?;
    ensure!(x.dtype().is_float(), "the input must be a float, not {}", x.dtype());
    let directions = directions(call)?;
    let activations = activation::activations(call, cell, directions.len())?;
    let layers = layers(call, cell, &activations)?;
    let units = layers[0].weights.hidden.size(1)?;

    let state_shape = [directions.len(), batch, units];
    let initial = |index: usize| {
        let Some(state) = call.optional(index)? else { return Ok(Tensor::zeros(state_shape, x.dtype(), x.device())?) };
        let swapped = swap(state)?;
        let count = directions.len();
        ensure!(
            swapped.shape() == state_shape,
            "input {index} is {:?}, for {count} directions, a batch of {batch} and {units} units",
            state.shape()
        );
        Ok(swapped.to_dtype(x.dtype())?)
    };
    let hidden = initial(INITIAL_HIDDEN)?;
    let cell_state = initial(INITIAL_CELL)?;
    let lengths = Lengths::of(call, time, batch)?;

    // Each direction's share of the three outputs.
    let mut shares = [const { Vec::new() }; 3];
    for (number, (layer, &direction)) in layers.iter().zip(directions).enumerate() {
        let first = State { hidden: hidden.select(0, number)?, cell: cell_state.select(0, number)? };
        let (outputs, last) = match time == 0 || batch == 0 {
            true => (Tensor::zeros([time, batch, units], x.dtype(), x.device())?, first),
            false => run_direction(call, layer, direction, &x, first, lengths.as_ref())?,
        };
        shares.iter_mut().zip([outputs, last.hidden, last.cell]).for_each(|(share, part)| share.push(part));
    }

    let join = |output: usize, axis: usize| match &shares[output][..] {
        parts @ [_, _] if call.wants(output) => Tensor::stack(parts, axis),
        parts => parts[0].unsqueeze(axis),
    };
    // Exporters go on to merge the directions with the units. In this order, that is a view.
    let outputs = join(0, 2)?;
    let outputs = if is_batch_first { outputs.transpose(0, 1)? } else { outputs.transpose(1, 2)? };
    let mut results = vec![outputs, swap(&join(1, 0)?)?];
    if cell == Cell::Lstm {
        results.push(swap(&join(2, 0)?)?);
    }
    Ok(results)
}

/// One for each direction.
fn layers<'a>(call: &Call<'_>, cell: Cell, activations: &'a [activation::Activation]) -> Result<Vec<Layer<'a>>> {
    let clip = call.find_float("clip")?.copied();
    ensure!(clip.is_none_or(|clip| clip > 0.0), "the attribute clip must be positive");
    let input_forget = call.flag("input_forget", false)?;
    let linear_before_reset = call.flag("linear_before_reset", false)?;
    let dtype = call.input(0)?.dtype();
    let all_weights = weights::of_call(call)?;
    let directions = all_weights.len();

    let mut layers = Vec::new();
    for (weights, activations) in all_weights.into_iter().zip(activations.chunks(cell.default_activations().len())) {
        let units = weights.hidden.size(1)?;
        let mut peepholes = None;
        if let Some(all) = call.optional(PEEPHOLES)? {
            let needed = [directions, 3 * units];
            ensure!(all.shape() == needed, "P is {:?}, and must be {needed:?}", all.shape());
            peepholes = Some(all.select(0, layers.len())?.reshape([3, units])?.to_dtype(dtype)?);
        }
        layers.push(Layer { cell, weights, activations, clip, peepholes, input_forget, linear_before_reset });
    }
    Ok(layers)
}

/// The outputs `[time, batch, units]` in the order of the input, and the last state. No tensor is empty.
fn run_direction(
    call: &Call<'_>,
    layer: &Layer,
    direction: Direction,
    x: &Tensor,
    first: State,
    lengths: Option<&Lengths>,
) -> Result<(Tensor, State)> {
    let in_order = |x: &Tensor| match (direction, lengths) {
        (Direction::Forward, _) => Ok(x.clone()),
        (Direction::Reverse, None) => Ok(x.flip(0)?),
        (Direction::Reverse, Some(lengths)) => lengths.reverse(x),
    };
    let Some(lengths) = lengths else {
        let (outputs, cell) = layer.run(&in_order(x)?, first, None)?;
        return Ok((in_order(&outputs)?, State { hidden: outputs.select(0, -1)?, cell }));
    };
    // The padding may hold anything, and a NaN there would reach the cell state and the gradients.
    let x = lengths.clear_padding(&in_order(x)?)?;
    let (outputs, cell) = layer.run(&x, first, call.wants(2).then_some(&lengths.is_padding))?;
    let last = State { hidden: lengths.clear_empty(&lengths.last(&outputs)?)?, cell: lengths.clear_empty(&cell)? };
    Ok((lengths.clear_padding(&in_order(&outputs)?)?, last))
}
