//! A model's local functions, and the limit on what inlining them may add.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use prost::Message;

use crate::file::proto::{AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto};

/// Functions that each call the next twice expand without bound. So inlining may add at most this many bytes.
const MAX_INLINED_BYTES: usize = 128 << 20;
/// About what a node, an attribute or a value takes in memory, besides its text.
const ITEM_BYTES: usize = 256;
/// The same for an entry of a list, such as a node's input or an attribute's integer.
const ENTRY_BYTES: usize = 24;

/// The functions by their domain, name and overload.
pub(crate) struct Functions<'a>(HashMap<[&'a str; 3], &'a FunctionProto>);

impl<'a> Functions<'a> {
    pub fn new(model: &'a ModelProto) -> Functions<'a> {
        let key = |function: &'a FunctionProto| [&*function.domain, &*function.name, &*function.overload];
        Functions(model.functions.iter().map(|function| (key(function), function)).collect())
    }

    pub fn called_by(&self, node: &'a NodeProto) -> Option<&'a FunctionProto> {
        self.0.get(&[&*node.domain, &*node.op_type, &*node.overload]).copied()
    }
}

/// Counts what is built inside calls of functions, before it is built. All else is built once, so the file's size bounds it.
#[derive(Default)]
pub(super) struct Expansion {
    open_calls: usize,
    bytes: usize,
}

impl Expansion {
    pub fn enter(&mut self, function: &FunctionProto) -> Result<()> {
        self.open_calls += 1;
        let items = function.input.len() + function.output.len() + function.attribute_proto.len();
        self.add(function.encoded_len() + items * ITEM_BYTES + footprint(&function.node))
    }

    pub fn leave(&mut self) {
        self.open_calls -= 1;
    }

    /// A function's body can refer to one attribute any number of times, so each use counts.
    pub fn add_attribute(&mut self, attribute: &AttributeProto) -> Result<()> {
        if self.open_calls == 0 {
            return Ok(());
        }
        let entries = attribute.ints.len() + attribute.floats.len() + attribute.strings.len();
        let graph_bytes = attribute.g.as_deref().map_or(0, graph_footprint);
        self.add(attribute.encoded_len() + entries * ENTRY_BYTES + graph_bytes)
    }

    fn add(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        ensure!(self.bytes <= MAX_INLINED_BYTES, "its functions expand to more than {} MiB", MAX_INLINED_BYTES >> 20);
        Ok(())
    }
}

/// About the memory that these nodes take once they are built, without their text and their subgraphs.
fn footprint(nodes: &[NodeProto]) -> usize {
    let items = |node: &NodeProto| 1 + node.output.len() + node.attribute.len();
    nodes.iter().map(|node| items(node) * ITEM_BYTES + node.input.len() * ENTRY_BYTES).sum()
}

fn graph_footprint(graph: &GraphProto) -> usize {
    let items = graph.input.len() + graph.output.len() + graph.initializer.len() + graph.sparse_initializer.len();
    items * ITEM_BYTES + footprint(&graph.node)
}
