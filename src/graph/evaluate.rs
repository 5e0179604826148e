//! Evaluates pending nodes. Each kernel is traced under the graph lock, runs without it, and is published under it.
//!
//! A trace that meets an [`Obstacle`] is thrown away. The obstacle is removed, usually by materialising a node, and the
//! trace starts again.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::deferred_write;
use super::launch::{GraphLock, Launch};
use super::multi_tensor::{self, MAX_WAITING, MIN_ALIKE};
use super::node::Node;
use super::rearrange::reassemble;
use super::trace::{Obstacle, Trace};
use crate::backend::Backend;
use crate::plan::Maps;
use crate::{Error, Result};

/// Bounds on the size of a group, and on the search for a node's group. They keep `evaluate` linear in its nodes.
const MAX_GROUP: usize = 256;
const GROUPS_SEARCHED: usize = 256;

/// Nodes of one shape, which can be the outputs of one kernel: horizontal fusion.
type Group = SmallVec<[Arc<Node>; 2]>;
type Groups = SmallVec<[Group; 2]>;

/// Materialises the pending ones among `nodes`. Those of one shape share kernels.
pub(crate) fn evaluate<'a>(backend: &dyn Backend, nodes: impl IntoIterator<Item = &'a Arc<Node>>) -> Result<()> {
    evaluate_groups(backend, group_by_shape(&mut nodes.into_iter()))
}

/// [`evaluate`] for each set of nodes. Two sets never become one expression, so sets that are made alike stay alike
/// whatever their shapes, and small ones share launches.
pub(crate) fn evaluate_each<'a>(
    backend: &dyn Backend,
    sets: impl Iterator<Item = impl Iterator<Item = &'a Arc<Node>>>,
) -> Result<()> {
    evaluate_groups(backend, sets.flat_map(|mut set| group_by_shape(&mut set)).collect())
}

/// Not generic, so that it is compiled once.
fn evaluate_groups(backend: &dyn Backend, groups: Groups) -> Result<()> {
    if groups.len() >= MIN_ALIKE && backend.fuses() {
        // What fails here stays pending. The loop below tries it alone, and reports the error.
        if let Err(error) = groups.chunks(MAX_WAITING).try_for_each(|groups| evaluate_small_maps(backend, groups)) {
            log::debug!("small maps run one by one: {error}");
        }
    }

    // The group on top runs next. One that must wait goes back, under what it waits for.
    let mut stack = groups;
    stack.reverse();

    let mut allows_extra_outputs = true;
    while let Some(mut group) = stack.pop() {
        let graph = GraphLock::acquire();
        group.retain(|node| node.is_pending());
        if group.is_empty() {
            continue;
        }
        let mut trace = Trace::new(&group[0].shape, backend.fuses());
        match trace_group(&mut trace, &group, allows_extra_outputs) {
            Ok(()) => {
                let has_extra_outputs = trace.outputs.len() > group.len();
                match Launch::prepare(trace, graph).run(backend) {
                    // Extra outputs only save time, so they must not be what runs out of memory.
                    Err(Error::OutOfMemory { .. }) if has_extra_outputs => {
                        allows_extra_outputs = false;
                        stack.push(group);
                    }
                    result => result?,
                }
            }
            Err(Obstacle::Needs(first)) => stack.extend([group, smallvec![first]]),
            Err(Obstacle::InPortions(node)) => {
                drop(graph);
                reassemble(backend, &node)?;
                stack.push(group);
            }
            Err(Obstacle::Unwritten(node)) => {
                drop(graph);
                // The trace may hold the old node, which could then not donate its buffer.
                drop(trace);
                deferred_write::apply(backend, &node)?;
                stack.push(group);
            }
            Err(Obstacle::Claimed) => {
                drop(trace);
                graph.wait_for_claim();
                stack.push(group);
            }
            // The outputs that fitted get a kernel, and the rest another.
            Err(Obstacle::TooLarge) if group.len() > 1 => {
                let fitted = group.drain(..trace.outputs.len().max(1)).collect();
                stack.extend([group, fitted]);
            }
            // One node is too large alone, so each of its inputs is materialised.
            Err(Obstacle::TooLarge) => {
                let inputs = group[0].inputs();
                stack.push(group);
                stack.extend(inputs.into_iter().map(|view| smallvec![view.node]));
            }
        }
    }
    Ok(())
}

/// Materialises the groups that can share launches, and leaves the others pending.
///
/// It removes no obstacle and waits for no claim, since it holds claims itself. Its launches are independent: a trace
/// that meets an earlier one's output either finds it claimed, or fuses it from inputs that nothing overwrites.
fn evaluate_small_maps(backend: &dyn Backend, groups: &[Group]) -> Result<()> {
    let mut launches = Vec::new();
    for group in groups.iter().filter(|group| group[0].numel() <= Maps::MAX_ELEMENTS) {
        let graph = GraphLock::acquire();
        let mut trace = Trace::new(&group[0].shape, true);
        let is_pending = group.iter().all(|node| node.is_pending());
        if is_pending && trace_group(&mut trace, group, true).is_ok() && trace.can_share_launch() {
            launches.push(Launch::prepare(trace, graph));
        }
    }
    let divided = multi_tensor::divide(backend, launches, Launch::trace)?;
    divided.into_iter().try_for_each(|launches| Launch::run_together(launches, backend))
}

fn group_by_shape(nodes: &mut dyn Iterator<Item = &Arc<Node>>) -> Groups {
    let mut groups = Groups::new();
    for node in nodes.filter(|node| node.is_pending()) {
        match groups.iter_mut().rev().take(GROUPS_SEARCHED).find(|group| group[0].shape == node.shape) {
            Some(group) if group.iter().any(|other| Arc::ptr_eq(other, node)) => {}
            Some(group) if group.len() < MAX_GROUP => group.push(node.clone()),
            _ => groups.push(smallvec![node.clone()]),
        }
    }
    groups
}

/// Traces one kernel that stores a group. Its extra outputs are the held nodes that it would rematerialise.
fn trace_group(trace: &mut Trace, group: &Group, allows_extra_outputs: bool) -> Result<(), Obstacle> {
    for node in group {
        trace.add_output(node)?;
        // An epilogue has one result.
        if trace.gemm.is_some() && group.len() > 1 {
            return Err(Obstacle::Needs(node.clone()));
        }
    }
    if trace.gemm.is_some() {
        return trace.finish_epilogue(allows_extra_outputs);
    }
    if !allows_extra_outputs {
        return Ok(());
    }
    for place in trace.rematerialized() {
        if trace.nodes[place].identity_step.is_none() {
            return Err(Obstacle::Needs(trace.nodes[place].node.clone()));
        }
        if !trace.is_full() {
            trace.add_extra_output(place);
        }
    }
    Ok(())
}
