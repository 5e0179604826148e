//! Arranges the constant weights of a recurrent node once, so that no run has to.

use anyhow::Result;

use super::sweep::Sweep;
use crate::graph::{Node, ValueId};
use crate::ops::recurrent::Cell;
use crate::ops::recurrent::weights::{ARRANGED, QUANTIZATION_INPUTS, WEIGHT_INPUTS, Weights, arrange};

/// Gives the same node with its weights omitted, and their arranged forms as more inputs.
pub(super) fn arrange_weights(sweep: &mut Sweep<'_>, node: &Node) -> Result<Option<Node>> {
    let indices = || WEIGHT_INPUTS.into_iter().chain(QUANTIZATION_INPUTS);
    let is_constant = |index: usize| node.input(index).is_none_or(|id| sweep.constant(id).is_some());
    if Cell::of(node).is_none() || !indices().all(is_constant) {
        return Ok(None);
    }
    // An unrolled decoder has many nodes with the same weights.
    let sources: Vec<_> = indices().map(|index| node.input(index)).collect();
    let key = format!("{} {sources:?} {:?}", node.operator.name, node.attributes);
    let are_alive = |ids: &Vec<Option<ValueId>>| ids.iter().flatten().all(|&id| sweep.constant(id).is_some());
    let arranged = match sweep.arranged.get(&key).cloned().filter(are_alive) {
        Some(arranged) => arranged,
        None if !sweep.may_copy(sources.into_iter().flatten()) => return Ok(None),
        None => {
            let Some(arranged) = add_arranged(sweep, node)? else { return Ok(None) };
            sweep.arranged.insert(key, arranged.clone());
            arranged
        }
    };
    let mut node = node.clone();
    node.inputs.resize(ARRANGED, None);
    indices().for_each(|index| node.inputs[index] = None);
    node.inputs.extend(arranged);
    Ok(Some(node))
}

fn add_arranged(sweep: &mut Sweep<'_>, node: &Node) -> Result<Option<Vec<Option<ValueId>>>> {
    let constant = |index: usize| {
        let tensor = node.input(index).and_then(|id| sweep.constant(id));
        Ok(tensor.map(|tensor| tensor.to_device(sweep.device)).transpose()?)
    };
    // Bad weights are left to fail in a run, since the node may be in a branch that is never taken.
    let Ok(arranged) = arrange(node, constant) else { return Ok(None) };
    let mut ids = Vec::new();
    for Weights { input, hidden, input_bias, hidden_bias } in arranged {
        for tensor in [Some(input), Some(hidden), input_bias, hidden_bias] {
            // A copy is no view of a larger tensor, so cltensor can keep it in its kernel's own order.
            ids.push(tensor.map(|tensor| sweep.add_constant(&tensor.copy())).transpose()?);
        }
    }
    Ok(Some(ids))
}
