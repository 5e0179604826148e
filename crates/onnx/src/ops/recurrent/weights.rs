//! Brings a recurrent node's weights into the form that cltensor takes: one set for each direction, with the gates in
//! PyTorch's order. `passes/recurrent.rs` does that once for weights that are constants.

use anyhow::{Context, Result, ensure};
use cltensor::{DType, Tensor};

use super::{Cell, directions};
use crate::graph::Node;
use crate::run::Call;

/// The inputs `W`, `R` and `B`.
pub(crate) const WEIGHT_INPUTS: [usize; 3] = [1, 2, 3];
/// The scale and the zero point of `W`, and then those of `R`, in `DynamicQuantizeLSTM`.
pub(crate) const QUANTIZATION_INPUTS: [usize; 4] = [8, 9, 10, 11];
/// The first of the inputs that the rewrite adds. Each direction has the tensors of a [`Weights`].
pub(crate) const ARRANGED: usize = 12;
const PER_DIRECTION: usize = 4;

/// One direction's `weight_ih`, `weight_hh`, `bias_ih` and `bias_hh`, as in PyTorch.
pub(crate) struct Weights {
    pub input: Tensor,
    pub hidden: Tensor,
    pub input_bias: Option<Tensor>,
    pub hidden_bias: Option<Tensor>,
}

impl Cell {
    /// ONNX's number for each gate, in PyTorch's order.
    fn gate_order(self) -> &'static [usize] {
        match self {
            // Input, forget, candidate and output.
            Cell::Lstm => &[0, 2, 3, 1],
            // Reset, update and candidate.
            Cell::Gru => &[1, 0, 2],
            Cell::Rnn => &[0],
        }
    }

    pub(super) fn gates(self) -> usize {
        self.gate_order().len()
    }
}

/// The weights of each direction.
pub(super) fn of_call(call: &Call<'_>) -> Result<Vec<Weights>> {
    if !call.has(ARRANGED) {
        return arrange(call.node, |index| Ok(call.optional(index)?.cloned()));
    }
    let of_direction = |direction: usize| {
        let first = ARRANGED + direction * PER_DIRECTION;
        Ok(Weights {
            input: call.input(first)?.clone(),
            hidden: call.input(first + 1)?.clone(),
            input_bias: call.optional(first + 2)?.cloned(),
            hidden_bias: call.optional(first + 3)?.cloned(),
        })
    };
    (0..directions(call)?.len()).map(of_direction).collect()
}

/// Refuses a node of a file that has inputs in the place of the arranged ones, which nothing would check.
pub(super) fn check_input_count(node: &Node) -> Result<()> {
    ensure!(node.inputs.len() <= ARRANGED, "a recurrent node with {} inputs", node.inputs.len());
    Ok(())
}

/// Checks and arranges the weights among a node's inputs.
pub(crate) fn arrange(node: &Node, input: impl Fn(usize) -> Result<Option<Tensor>>) -> Result<Vec<Weights>> {
    let cell = Cell::of(node).context("the node is not recurrent")?;
    let directions = directions(&node.attributes)?.len();
    let required = |index: usize| input(index)?.with_context(|| format!("input {index} is missing"));
    let mut matrices = [required(WEIGHT_INPUTS[0])?, required(WEIGHT_INPUTS[1])?];
    if node.is("com.microsoft.DynamicQuantizeLSTM") {
        for (matrix, indices) in matrices.iter_mut().zip(QUANTIZATION_INPUTS.chunks(2)) {
            *matrix = dequantize(matrix, &required(indices[0])?, &required(indices[1])?)?;
        }
    }
    let [w, r] = matrices;
    let bias = input(WEIGHT_INPUTS[2])?;

    let [_, _, inputs] = w.dims().context("W")?;
    let [_, _, units] = r.dims().context("R")?;
    let declared = node.attributes.int("hidden_size", units as i64)?;
    ensure!(units > 0 && declared == units as i64, "hidden_size is {declared}, but R is {:?}", r.shape());
    let rows = units.saturating_mul(cell.gates());
    let operands: [(_, _, &[usize]); 3] = [
        ("W", Some(&w), &[directions, rows, inputs]),
        ("R", Some(&r), &[directions, rows, units]),
        ("B", bias.as_ref(), &[directions, rows.saturating_mul(2)]),
    ];
    for (name, operand, needed) in operands {
        let Some(operand) = operand else { continue };
        ensure!(operand.shape() == needed, "{name} is {:?}, and must be {needed:?}", operand.shape());
        ensure!(operand.dtype().is_float(), "{name} must be a float, not {}", operand.dtype());
    }

    let reorder = |gates: Tensor| {
        let parts = cell.gate_order().iter().map(|gate| gates.narrow(0, gate * units, units));
        Tensor::cat(&parts.collect::<Result<Vec<_>, _>>()?, 0)
    };
    let of_direction = |direction: usize| {
        let bias_from = |start: usize| {
            bias.as_ref().map(|bias| reorder(bias.select(0, direction)?.narrow(0, start, rows)?)).transpose()
        };
        Ok(Weights {
            input: reorder(w.select(0, direction)?)?,
            hidden: reorder(r.select(0, direction)?)?,
            input_bias: bias_from(0)?,
            hidden_bias: bias_from(rows)?,
        })
    };
    (0..directions).map(of_direction).collect()
}

/// From bytes `[directions, inputs, rows]` to floats `[directions, rows, inputs]`. There is a scale and a zero point for
/// each direction, or for each row of each.
fn dequantize(levels: &Tensor, scale: &Tensor, zero_point: &Tensor) -> Result<Tensor> {
    let [directions, _, rows] = levels.dims()?;
    let per_row = |x: &Tensor| {
        let fits = x.shape() == [directions] || x.shape() == [directions, rows];
        ensure!(fits, "a scale or zero point is {:?}, and must be [{directions}] or [{directions}, {rows}]", x.shape());
        Ok(x.to_dtype(DType::F32)?.reshape([directions, x.shape().get(1).map_or(1, |&rows| rows), 1])?)
    };
    Ok(levels.t().to_dtype(DType::F32)?.try_sub(per_row(zero_point)?)?.try_mul(per_row(scale)?)?)
}
