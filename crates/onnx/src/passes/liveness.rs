//! Which values are read, and by which node last.

use std::collections::HashSet;

use crate::graph::{Graph, Node, ValueId, Values};

/// Removes the nodes and the constants that no output depends on.
pub(super) fn prune(graph: &mut Graph, values: &mut Values) {
    let mut needed = vec![false; values.len()];
    prune_nodes(graph, &mut needed);
    values.ids().filter(|id| !needed[id.0]).for_each(|id| values[id].constant = None);
}

fn prune_nodes(graph: &mut Graph, needed: &mut [bool]) {
    graph.outputs.iter().for_each(|id| needed[id.0] = true);
    graph.nodes.reverse();
    graph.nodes.retain_mut(|node| {
        if !node.writes().any(|id| needed[id.0]) {
            return false;
        }
        // An operator skips the work for an output that has no name.
        node.outputs.iter_mut().for_each(|output| *output = output.filter(|id| needed[id.0]));
        node.attributes.graphs_mut().for_each(|subgraph| prune_nodes(subgraph, needed));
        node.inputs.iter().flatten().for_each(|id| needed[id.0] = true);
        true
    });
    graph.nodes.reverse();
}

/// Fills in each node's `last_reads`. A subgraph may run again, so it releases only the values that it makes.
pub(super) fn mark_last_reads(graph: &mut Graph) {
    let mut unreleased: HashSet<ValueId> = graph.nodes.iter().flat_map(Node::writes).collect();
    unreleased.extend(&graph.inputs);
    for output in &graph.outputs {
        unreleased.remove(output);
    }
    for node in graph.nodes.iter_mut().rev() {
        node.last_reads = node.reads().into_iter().filter(|id| unreleased.remove(id)).collect();
        node.attributes.graphs_mut().for_each(mark_last_reads);
    }
}
