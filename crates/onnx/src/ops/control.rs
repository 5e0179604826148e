//! Operators that run subgraphs. A condition that is on the device makes the host wait for it.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cltensor::{Device, Tensor};

use super::arguments::{axis, size};
use super::{Folding, Operator, on_values};
use crate::graph::Graph;
use crate::run::{Call, Runner};
use crate::value::{Value, ints_of};

pub(super) const OPERATORS: &[Operator] = &[
    on_values("If", branch).folding(Folding::Never),
    on_values("Loop", repeat).folding(Folding::Never),
    on_values("Scan", scan).folding(Folding::Never),
    on_values("SequenceMap", sequence_map).folding(Folding::Never),
];

fn is_true(condition: &Value) -> Result<bool> {
    let condition = condition.tensor().context("the condition")?;
    ensure!(condition.numel() == 1, "the condition must be one element, but has the shape {:?}", condition.shape());
    Ok(ints_of(condition)?[0] != 0)
}

fn branch(call: Call<'_>, runner: &mut Runner<'_>) -> Result<Vec<Value>> {
    let name = if is_true(call.value(0))? { "then_branch" } else { "else_branch" };
    runner.subgraph(call.graph(name)?, Vec::new())
}

/// The last outputs of a body, which are collected from every iteration and then stacked.
struct ScanOutputs<'a> {
    body: &'a Graph,
    /// The number of the body's outputs that come before them.
    first: usize,
    collected: Vec<Vec<Tensor>>,
}

impl<'a> ScanOutputs<'a> {
    fn new(body: &'a Graph, first: usize) -> Result<ScanOutputs<'a>> {
        let count = body.outputs.len().checked_sub(first);
        let count = count
            .with_context(|| format!("its body has {} outputs, and needs at least {first}", body.outputs.len()))?;
        Ok(ScanOutputs { body, first, collected: vec![Vec::new(); count] })
    }

    /// Runs one iteration, keeps its scan outputs, and gives the outputs before those.
    fn iterate(&mut self, runner: &mut Runner<'_>, inputs: Vec<Value>) -> Result<Vec<Value>> {
        let mut outputs = runner.subgraph(self.body, inputs)?;
        for (collected, output) in self.collected.iter_mut().zip(outputs.split_off(self.first)) {
            collected.push(output.into_tensor(runner.device)?);
        }
        // Left pending, each would keep the whole of its iteration alive.
        let carried = outputs.iter().filter_map(|value| value.tensor().ok());
        cltensor::eval(carried.chain(self.collected.iter().filter_map(|collected| collected.last())))?;
        Ok(outputs)
    }

    /// Each output, with the iterations along a new first axis.
    fn stack(self, device: &Device) -> Result<Vec<Tensor>> {
        let stack = |(collected, declared): (Vec<Tensor>, &Option<_>)| {
            if !collected.is_empty() {
                return Ok(Tensor::stack(&collected, 0)?);
            }
            let (dtype, shape): &(_, Vec<usize>) =
                declared.as_ref().context("it has no iterations, and its body declares no types")?;
            Ok(Tensor::zeros([&[0], &shape[..]].concat(), *dtype, device)?)
        };
        self.collected.into_iter().zip(&self.body.output_types[self.first..]).map(stack).collect()
    }
}

fn repeat(call: Call<'_>, runner: &mut Runner<'_>) -> Result<Vec<Value>> {
    let body = call.node.attributes.graph("body")?;
    let limit = if call.has(0) { call.read_int(0)? } else { i64::MAX };
    let mut is_running = !call.has(1) || is_true(call.value(1))?;
    let mut carried: Vec<Value> = call.into_inputs().into_iter().skip(2).collect();
    let mut scanned = ScanOutputs::new(body, 1 + carried.len())?;
    // Some exporters declare the iteration's number and the condition with an axis.
    let shape_of = |input: usize| if body.input_ranks.get(input) == Some(&1) { &[1][..] } else { &[] };
    let mut iteration = 0;
    while is_running && iteration < limit {
        carried.splice(
            ..0,
            [Value::from_elements(&[iteration], shape_of(0))?, Value::from_elements(&[true], shape_of(1))?],
        );
        carried = scanned.iterate(runner, carried)?;
        is_running = is_true(&carried.remove(0))?;
        iteration += 1;
    }
    carried.extend(scanned.stack(runner.device)?.into_iter().map(Value::Device));
    Ok(carried)
}

/// A list attribute with an entry for each of `count` inputs or outputs. It defaults to zeros.
fn per_tensor(call: &Call<'_>, name: &str, count: usize) -> Result<Vec<i64>> {
    let list = call.ints(name)?.map_or_else(|| vec![0; count], <[i64]>::to_vec);
    ensure!(list.len() == count, "the attribute {name} has {} numbers, where {count} are needed", list.len());
    Ok(list)
}

fn scan(mut call: Call<'_>, runner: &mut Runner<'_>) -> Result<Vec<Value>> {
    let input_count = call.count("num_scan_inputs")?;
    let state_count = call.node.inputs.len().checked_sub(input_count).context("it has too few inputs")?;
    if call.opset() < 9 {
        return scan_batches(&call, runner, state_count.checked_sub(1).context("it has too few inputs")?, input_count);
    }
    let axes = per_tensor(&call, "scan_input_axes", input_count)?;
    let directions = per_tensor(&call, "scan_input_directions", input_count)?;
    let mut sequences = Vec::new();
    for index in 0..input_count {
        let input = call.input(state_count + index)?;
        let sequence = input.movedim(axis(axes[index], input.ndim())?, 0)?;
        sequences.push(if directions[index] == 0 { sequence } else { sequence.flip(0)? });
    }
    let states = (0..state_count).map(|index| call.take(index)).collect();
    let (mut outputs, stacked) = scan_first_axis(call.graph("body")?, runner, states, &sequences)?;

    let axes = per_tensor(&call, "scan_output_axes", stacked.len())?;
    let directions = per_tensor(&call, "scan_output_directions", stacked.len())?;
    for (index, output) in stacked.into_iter().enumerate() {
        let output = if directions[index] == 0 { output } else { output.flip(0)? };
        outputs.push(Value::Device(output.movedim(0, axis(axes[index], output.ndim())?)?));
    }
    Ok(outputs)
}

/// Gives the final states, and the stacked scan outputs.
fn scan_first_axis(
    body: &Graph,
    runner: &mut Runner<'_>,
    mut states: Vec<Value>,
    sequences: &[Tensor],
) -> Result<(Vec<Value>, Vec<Tensor>)> {
    let len = sequences[0].size(0)?;
    ensure!(sequences.iter().all(|sequence| sequence.shape().first() == Some(&len)), "its inputs differ in length");
    cltensor::eval(sequences)?;
    let mut scanned = ScanOutputs::new(body, states.len())?;
    for step in 0..len {
        for sequence in sequences {
            states.push(Value::Device(sequence.select(0, step)?));
        }
        states = scanned.iterate(runner, states)?;
    }
    Ok((states, scanned.stack(runner.device)?))
}

/// Opset 8 has a batch axis on everything, and a first input with the length of each sequence.
fn scan_batches(
    call: &Call<'_>,
    runner: &mut Runner<'_>,
    state_count: usize,
    input_count: usize,
) -> Result<Vec<Value>> {
    let body = call.graph("body")?;
    let directions = per_tensor(call, "directions", input_count)?;
    let first = call.input(1 + state_count)?;
    let batch = first.size(0)?;
    let max_len = first.size(1)?;
    ensure!(first.numel() > 0, "its first sequence {:?} is empty", first.shape());
    let lengths = if call.has(0) { Some(call.read_ints(0)?) } else { None };
    ensure!(lengths.as_ref().is_none_or(|lengths| lengths.len() == batch), "it needs {batch} lengths");

    let mut results = vec![Vec::new(); body.outputs.len()];
    for item in 0..batch {
        let len = lengths.as_ref().map_or(Ok(max_len), |lengths| size(lengths[item]))?;
        let state = |index: usize| Ok(Value::Device(call.input(1 + index)?.select(0, item)?));
        let sequence = |index: usize| {
            let sequence = call.input(1 + state_count + index)?.select(0, item)?.narrow(0, 0, len)?;
            Ok(if directions[index] == 0 { sequence } else { sequence.flip(0)? })
        };
        let states = (0..state_count).map(state).collect::<Result<_>>()?;
        let sequences = (0..input_count).map(sequence).collect::<Result<Vec<_>>>()?;
        let (states, stacked) = scan_first_axis(body, runner, states, &sequences)?;
        let states = states.into_iter().map(|state| state.into_tensor(runner.device));
        let padded = stacked.into_iter().map(|output| Ok(output.pad(0, 0, max_len - len, 0)?));
        for (result, output) in results.iter_mut().zip(states.chain(padded)) {
            result.push(output?);
        }
    }
    results.iter().map(|result| Ok(Value::Device(Tensor::stack(result, 0)?))).collect()
}

/// An input that is a tensor goes whole to each iteration.
fn sequence_map(call: Call<'_>, runner: &mut Runner<'_>) -> Result<Vec<Value>> {
    let mut mapped = ScanOutputs::new(call.node.attributes.graph("body")?, 0)?;
    let len = call.value(0).clone().into_sequence()?.len();
    let inputs = call.into_inputs();
    for index in 0..len {
        let element = |input: &Value| match input {
            Value::Sequence(sequence) => {
                ensure!(sequence.len() == len, "its sequences differ in length");
                Ok(Value::Device(sequence[index].clone()))
            }
            other => Ok(other.clone()),
        };
        mapped.iterate(runner, inputs.iter().map(element).collect::<Result<_>>()?)?;
    }
    Ok(mapped.collected.into_iter().map(|sequence| Value::Sequence(Arc::new(sequence))).collect())
}
