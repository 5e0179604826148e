//! Makes pending nodes. An input is materialised first if the new node's graph would be too large for one kernel.

use super::fusion_cost::FusionCost;
use super::loop_carried::{self, Fingerprint};
use super::node::{Node, Recipe, View};
use super::{bounds, evaluate, register_reader};
use crate::DType;
use crate::backend::Backend;

/// A pending node for a recipe.
///
/// It cannot fail. If an input cannot be evaluated, it stays pending, and the next read tries again and reports why.
pub(crate) fn defer(backend: &dyn Backend, recipe: Recipe, dtype: DType, shape: &[usize]) -> View {
    // This looks into the inputs' recipes, so it comes before any of them is evaluated.
    let bounds = bounds::of_recipe(&recipe, dtype);
    let current_fingerprint = || Fingerprint::of(&recipe, backend.counters().launches.get());
    let mut fingerprint = current_fingerprint();
    if let Some(state) = loop_carried::previous_state(&recipe, fingerprint, shape)
        && let Err(error) = evaluate(backend, [&state])
    {
        log::debug!("a loop's state stays pending: {error}");
    }

    let mut cost = FusionCost::estimate(&recipe);
    while !cost.fits(backend) && !cost.is_stalled {
        cost = cost.recount(&recipe);
        if cost.fits(backend) {
            break;
        }
        let pending_inputs = recipe.nodes().filter(|node| node.is_fusable());
        let Some(largest) = pending_inputs.max_by_key(|node| node.cost.operations) else { break };
        match evaluate(backend, [largest]) {
            Ok(()) => {
                cost = FusionCost::estimate(&recipe);
                fingerprint = current_fingerprint();
            }
            Err(error) => {
                log::debug!("pending work stays pending: {error}");
                cost.is_stalled = true;
            }
        }
    }

    let is_padding = matches!(recipe, Recipe::Pad(..));
    let view = Node::pending(dtype, shape, recipe, cost, fingerprint);
    if let Some(bounds) = bounds {
        view.node.set_bounds(bounds);
    }
    if is_padding {
        register_reader(&view.node);
    }
    view
}
