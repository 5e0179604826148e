//! A model as it is run: nodes in order, and values by number.
//!
//! The numbers are unique in the whole model. So a subgraph reads a value of the graph around it like any other.

mod attributes;
mod build;
mod functions;
mod order;
mod scope;

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};

use cltensor::DType;

use crate::element::ElementType;
use crate::ops::Operator;
use crate::value::Value;
pub(crate) use attributes::{Attribute, Attributes};
pub(crate) use build::Builder;
pub(crate) use functions::Functions;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ValueId(pub usize);

#[derive(Debug, Clone, Default)]
pub(crate) struct Graph {
    pub inputs: Vec<ValueId>,
    /// How many axes the file declares for each input, or 0.
    pub input_ranks: Vec<usize>,
    pub outputs: Vec<ValueId>,
    /// What the file declares for each output, with 0 for an unknown size. A loop of no iterations has nothing else.
    pub output_types: Vec<Option<(DType, Vec<usize>)>>,
    /// Each comes after those that it reads.
    pub nodes: Vec<Node>,
}

#[derive(Debug, Clone)]
pub(crate) struct Node {
    /// The file's name for the node, or else for its first output.
    pub name: String,
    pub operator: &'static Operator,
    /// The version of the default domain.
    pub opset: i64,
    /// `None` is an optional one that is omitted.
    pub inputs: Vec<Option<ValueId>>,
    pub outputs: Vec<Option<ValueId>>,
    pub attributes: Attributes,
    /// The values that no later node reads.
    pub last_reads: Vec<ValueId>,
}

/// What is known about each value before a run.
#[derive(Debug, Default)]
pub(crate) struct Values(Vec<ValueInfo>);

#[derive(Debug, Default)]
pub(crate) struct ValueInfo {
    pub name: String,
    pub constant: Option<Value>,
    /// The file's type for a constant. It tells a 4-bit integer from the byte that holds it.
    pub element_type: Option<ElementType>,
}

impl Graph {
    /// Visits the nodes of this graph and of its subgraphs.
    pub fn for_each_node<'a>(&'a self, visit: &mut impl FnMut(&'a Node)) {
        for node in &self.nodes {
            visit(node);
            node.attributes.graphs().for_each(|graph| graph.for_each_node(visit));
        }
    }

    /// The values that this graph reads and does not make: constants, and those of the graphs around it.
    fn captures(&self) -> BTreeSet<ValueId> {
        let mut captures: BTreeSet<_> = self.nodes.iter().flat_map(Node::reads).chain(self.outputs.clone()).collect();
        for own in self.inputs.iter().copied().chain(self.nodes.iter().flat_map(Node::writes)) {
            captures.remove(&own);
        }
        captures
    }
}

impl Node {
    pub fn is(&self, operator: &str) -> bool {
        self.operator.name == operator
    }

    pub fn input(&self, index: usize) -> Option<ValueId> {
        *self.inputs.get(index)?
    }

    pub fn output(&self, index: usize) -> Option<ValueId> {
        *self.outputs.get(index)?
    }

    /// Its inputs, and what its subgraphs read from outside.
    pub fn reads(&self) -> Vec<ValueId> {
        self.inputs.iter().flatten().copied().chain(self.attributes.graphs().flat_map(Graph::captures)).collect()
    }

    pub fn writes(&self) -> impl Iterator<Item = ValueId> + '_ {
        self.outputs.iter().flatten().copied()
    }
}

impl Values {
    pub fn add(&mut self, name: &str) -> ValueId {
        self.0.push(ValueInfo { name: name.into(), ..ValueInfo::default() });
        ValueId(self.0.len() - 1)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn ids(&self) -> impl Iterator<Item = ValueId> + use<> {
        (0..self.len()).map(ValueId)
    }
}

impl Index<ValueId> for Values {
    type Output = ValueInfo;

    fn index(&self, id: ValueId) -> &ValueInfo {
        &self.0[id.0]
    }
}

impl IndexMut<ValueId> for Values {
    fn index_mut(&mut self, id: ValueId) -> &mut ValueInfo {
        &mut self.0[id.0]
    }
}
