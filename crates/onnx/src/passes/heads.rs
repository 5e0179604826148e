//! Removes the copies that exporters make of attention's heads on the way to its products.

use std::rc::Rc;

use anyhow::Result;

use super::sweep::{Sweep, replacement};
use crate::graph::{Attribute, Node, ValueId};

/// The `Expand`, if the node is the `Reshape` of `Reshape(Expand(Unsqueeze(x)))`.
///
/// For grouped-query attention, that copies each head of the keys or values for every query head that shares it.
fn repeat_under(sweep: &Sweep<'_>, reshape: &Node) -> Option<Rc<Node>> {
    let expand = sweep.made_by(reshape.input(0)?, "Expand")?;
    sweep.made_by(expand.input(0)?, "Unsqueeze").map(|_| expand)
}

fn has_order(transpose: &Node, order: &[i64]) -> bool {
    transpose.attributes.ints("perm").is_ok_and(|found| found == Some(order))
}

/// Takes the `Shape` of repeated heads from a view, so that it is no reason to make the copy.
pub(super) fn shape_of_repeat(sweep: &mut Sweep<'_>, node: &Node) -> Result<Option<Node>> {
    let reshape = node.input(0).filter(|_| node.is("Shape")).and_then(|input| sweep.made_by(input, "Reshape"));
    let Some(reshape) = reshape.filter(|reshape| repeat_under(sweep, reshape).is_some()) else { return Ok(None) };
    let placeholder =
        sweep.add_node(node, "cltensor.ZerosLikeReshape", reshape.inputs.clone(), allow_zero(&reshape))?;
    Ok(Some(Node { inputs: vec![Some(placeholder)], ..node.clone() }))
}

fn allow_zero(reshape: &Node) -> Vec<(&'static str, Attribute)> {
    reshape.attributes.get("allowzero").map(|flag| ("allowzero", flag.clone())).into_iter().collect()
}

/// PyTorch transposes the keys with their batch and heads merged, and merging those is a copy.
pub(super) fn merged_transpose(sweep: &mut Sweep<'_>, node: &Node) -> Result<Option<Node>> {
    let is_plain =
        |reshape: &Node| reshape.is("Reshape") && reshape.attributes.flag("allowzero", false).is_ok_and(|is| !is);
    let found = || {
        let transpose = sweep.only_for(node.input(0).filter(|_| is_plain(node))?, "Transpose")?;
        let merge = sweep.only_for(transpose.input(0)?, "Reshape")?;
        let inputs = [merge.input(0), merge.input(1), node.input(1)];
        (is_plain(&merge) && has_order(&transpose, &[0, 2, 1]))
            .then(|| replacement(node, "cltensor.MergedTranspose", inputs, vec![]))
    };
    Ok(found())
}

/// The keys or values of a fused attention, with each head once if the file repeats them.
pub(super) fn shared(sweep: &mut Sweep<'_>, origin: &Node, id: ValueId, queries: ValueId) -> Result<ValueId> {
    let transpose = sweep.only_for(id, "Transpose").filter(|transpose| has_order(transpose, &[0, 1, 3, 2]));
    let merged = sweep.only_for(id, "cltensor.MergedTranspose");
    let repeated = transpose.as_ref().or(merged.as_ref()).map_or(Some(id), |node| node.input(0));
    let Some(reshape) = repeated.and_then(|repeated| sweep.only_for(repeated, "Reshape")) else { return Ok(id) };
    let Some(expand) = repeat_under(sweep, &reshape) else { return Ok(id) };

    let mut inputs = vec![expand.input(0), expand.output(0), reshape.input(1), Some(queries)];
    inputs.extend(merged.iter().flat_map(|merged| &merged.inputs[1..]));
    let shared = sweep.add_node(origin, "cltensor.SharedHeads", inputs, allow_zero(&reshape))?;
    match transpose {
        Some(_) => sweep.add_node(origin, "Transpose", [shared], vec![("perm", Attribute::Ints(vec![0, 1, 3, 2]))]),
        None => Ok(shared),
    }
}

/// A rotary embedding's `Concat(-second_half, first_half)` would take two launches. Made lazy, it fuses.
pub(super) fn rotate_half(sweep: &mut Sweep<'_>, node: &Node) -> Result<Option<Node>> {
    let is_half = |id| sweep.made_by(id, "Slice").is_some();
    let matches = match node.inputs[..] {
        [Some(negated), Some(first)] if node.is("Concat") && is_half(first) => {
            sweep.only_for(negated, "Neg").and_then(|negation| negation.input(0)).is_some_and(is_half)
        }
        _ => false,
    };
    Ok(matches.then(|| Node { operator: crate::ops::for_rule("cltensor.LazyConcat"), ..node.clone() }))
}
