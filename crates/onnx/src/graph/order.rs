//! Sorts nodes so that each follows those that it reads. The standard asks that of a file, but editing tools break it.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use anyhow::{Result, bail};

use super::Node;
use crate::error::Quoted;

/// Kahn's algorithm. It always takes the earliest node that is ready, so a sorted graph keeps its order.
pub(super) fn sort(nodes: Vec<Node>) -> Result<Vec<Node>> {
    let mut producers = HashMap::new();
    for (index, node) in nodes.iter().enumerate() {
        producers.extend(node.writes().map(|value| (value, index)));
    }
    let sources_of = |node: &Node| node.reads().iter().filter_map(|value| producers.get(value).copied()).collect();
    let sources: Vec<Vec<usize>> = nodes.iter().map(sources_of).collect();
    let mut readers = vec![Vec::new(); nodes.len()];
    for (index, sources) in sources.iter().enumerate() {
        sources.iter().for_each(|&source| readers[source].push(index));
    }

    let mut unmet: Vec<usize> = sources.iter().map(Vec::len).collect();
    let mut ready: BinaryHeap<_> = (0..nodes.len()).filter(|&index| unmet[index] == 0).map(Reverse).collect();
    let mut waiting: Vec<Option<Node>> = nodes.into_iter().map(Some).collect();
    let mut sorted = Vec::with_capacity(waiting.len());
    while let Some(Reverse(index)) = ready.pop() {
        sorted.extend(waiting[index].take());
        for &reader in &readers[index] {
            unmet[reader] -= 1;
            if unmet[reader] == 0 {
                ready.push(Reverse(reader));
            }
        }
    }

    let Some(mut index) = waiting.iter().position(Option::is_some) else { return Ok(sorted) };
    // That node may only depend on a cycle. Following its sources leads into the cycle itself.
    let mut seen = vec![false; waiting.len()];
    while !std::mem::replace(&mut seen[index], true) {
        index = sources[index].iter().copied().find(|&source| waiting[source].is_some()).unwrap_or(index);
    }
    let name = waiting[index].as_ref().map_or("", |node| &node.name);
    bail!("its graph has a cycle: the node {} depends on its own output", Quoted(name))
}
