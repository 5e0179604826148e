//! Sequences of tensors, and optionals.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cltensor::{Element, Tensor};

use super::arguments::{axis, size, sizes};
use super::{Folding, Operator, on_values};
use crate::run::Call;
use crate::value::Value;

/// The most tensors that `SplitToSequence` makes. A lazy tensor can have any number of rows.
const MAX_PARTS: usize = 1 << 20;

pub(super) const OPERATORS: &[Operator] = &[
    on_values("ConcatFromSequence", |call, _| concat(call)),
    on_values("SequenceAt", |call, _| at(call)),
    on_values("SequenceConstruct", |call, _| sequence(call.inputs()?.into_iter().cloned().collect()))
        .folding(Folding::Never),
    on_values("SequenceEmpty", |_, _| sequence(Vec::new())),
    on_values("SequenceErase", |call, _| erase(call)),
    on_values("SequenceInsert", |call, _| insert(call)),
    on_values("SequenceLength", |mut call, _| on_host(call.take(0).into_sequence()?.len() as i64)),
    on_values("SplitToSequence", |call, _| split(&call)).folding(Folding::Never),
    on_values("Optional", |mut call, _| Ok(vec![call.take(0)])),
    on_values("OptionalGetElement", |call, _| get_element(call)),
    on_values("OptionalHasElement", |call, _| on_host(call.has(0))),
];

fn sequence(tensors: Vec<Tensor>) -> Result<Vec<Value>> {
    Ok(vec![Value::Sequence(Arc::new(tensors))])
}

fn on_host(value: impl Element) -> Result<Vec<Value>> {
    Ok(vec![Value::from_elements(&[value], &[])?])
}

/// The position that an input gives in a sequence of `len`, which must be below `end`.
fn position(call: &Call<'_>, input: usize, len: usize, end: usize) -> Result<usize> {
    let given = if call.has(input) { call.read_int(input)? } else { end as i64 - 1 };
    let position = usize::try_from(if given < 0 { given + len as i64 } else { given }).ok();
    position
        .filter(|&position| position < end)
        .with_context(|| format!("the position {given} is outside a sequence of {len}"))
}

fn at(mut call: Call<'_>) -> Result<Vec<Value>> {
    let tensors = call.take(0).into_sequence()?;
    Ok(vec![Value::Device(tensors[position(&call, 1, tensors.len(), tensors.len())?].clone())])
}

/// At the sequence's last use it is changed in place, so a loop that appends takes linear time.
fn insert(mut call: Call<'_>) -> Result<Vec<Value>> {
    let mut tensors = Arc::unwrap_or_clone(call.take(0).into_sequence()?);
    tensors.insert(position(&call, 2, tensors.len(), tensors.len() + 1)?, call.input(1)?.clone());
    sequence(tensors)
}

fn erase(mut call: Call<'_>) -> Result<Vec<Value>> {
    let mut tensors = Arc::unwrap_or_clone(call.take(0).into_sequence()?);
    drop(tensors.remove(position(&call, 1, tensors.len(), tensors.len())?));
    sequence(tensors)
}

fn concat(mut call: Call<'_>) -> Result<Vec<Value>> {
    let tensors = call.take(0).into_sequence()?;
    let rank = tensors.first().context("the sequence is empty")?.ndim();
    let given = call.required_int("axis")?;
    let joined = match call.flag("new_axis", false)? {
        true => Tensor::stack(&tensors, axis(given, rank + 1)?)?,
        false => Tensor::cat(&tensors, axis(given, rank)?)?,
    };
    Ok(vec![Value::Device(joined)])
}

/// The second input has the size of each part, or is one size for all but the last.
fn split(call: &Call<'_>) -> Result<Vec<Value>> {
    let x = call.input(0)?;
    let axis = axis(call.int("axis", 0)?, x.ndim())?;
    if call.has(1) && call.peek(1)?.ndim() > 0 {
        return sequence(x.split(sizes(&call.read_ints(1)?)?, axis)?);
    }
    let len = x.shape()[axis];
    let part = if call.has(1) { size(call.read_int(1)?)? } else { 1 };
    ensure!(part > 0 && len / part <= MAX_PARTS, "parts of {part} make more than {MAX_PARTS} tensors from {len}");
    if !call.has(1) && !call.flag("keepdims", true)? {
        return sequence(x.unbind(axis)?);
    }
    sequence(x.split((0..len).step_by(part).map(|start| part.min(len - start)).collect::<Vec<_>>(), axis)?)
}

fn get_element(mut call: Call<'_>) -> Result<Vec<Value>> {
    ensure!(call.has(0), "the optional is empty");
    Ok(vec![call.take(0)])
}
