//! Common-subexpression elimination. Exporters compute the same shape, mask or index again wherever it is used.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use cltensor::{DType, Tensor};

use crate::graph::{Attribute, Graph, Node, ValueId, Values};
use crate::ops::Folding;
use crate::value::{HOST_LIMIT, Value};

/// Makes the readers of each repeated node or small constant read the first instead. The repeats are then dead.
pub(super) fn merge(graph: &mut Graph, values: &Values) {
    let mut firsts = HashMap::new();
    let mut aliases = HashMap::new();
    for id in values.ids() {
        if let Some(constant @ Value::Host(_)) = &values[id].constant
            && let Some(key) = constant.tensor().ok().and_then(contents)
        {
            aliases.insert(id, *firsts.entry(key).or_insert(id));
        }
    }
    merge_nodes(graph, &mut aliases);
}

fn contents(tensor: &Tensor) -> Option<(DType, Vec<usize>, Vec<u8>)> {
    let tensor = Some(tensor).filter(|tensor| tensor.numel() <= HOST_LIMIT)?;
    Some((tensor.dtype(), tensor.shape().to_vec(), tensor.to_bytes().ok()?))
}

fn merge_nodes(graph: &mut Graph, aliases: &mut HashMap<ValueId, ValueId>) {
    let mut firsts: HashMap<String, Vec<ValueId>> = HashMap::new();
    for node in &mut graph.nodes {
        node.inputs.iter_mut().flatten().for_each(|id| *id = *aliases.get(id).unwrap_or(id));
        node.attributes.graphs_mut().for_each(|subgraph| merge_nodes(subgraph, aliases));
        match signature(node).map(|signature| firsts.entry(signature)) {
            Some(Entry::Occupied(first)) => aliases.extend(node.writes().zip(first.get().iter().copied())),
            Some(Entry::Vacant(first)) => drop(first.insert(node.writes().collect())),
            None => {}
        }
    }
    graph.outputs.iter_mut().for_each(|id| *id = *aliases.get(id).unwrap_or(id));
}

/// Text that two nodes share only if they give the same outputs. A random node has none.
fn signature(node: &Node) -> Option<String> {
    if node.operator.folding == Folding::Never {
        return None;
    }
    let named_outputs: Vec<bool> = node.outputs.iter().map(Option::is_some).collect();
    let mut signature = format!("{} {} {:?} {named_outputs:?}", node.operator.name, node.opset, node.inputs);
    for (name, attribute) in node.attributes.iter() {
        signature += &match attribute {
            Attribute::Graph(_) | Attribute::Weight(_) => return None,
            Attribute::Tensor(tensor) => format!(" {name:?} {:?}", contents(tensor)?),
            plain => format!(" {name:?} {plain:?}"),
        };
    }
    Some(signature)
}
