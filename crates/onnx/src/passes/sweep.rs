//! One pass over the nodes in order, which folds constants and applies rules.
//!
//! It counts the readers of each value. So a weight is freed as soon as the last node that reads it has been folded or
//! replaced, and loading never holds two forms of every weight.

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Context, Result};
use cltensor::{Device, Tensor};

use super::Rule;
use super::weights::Weights;
use crate::element::ElementType;
use crate::error::Quoted;
use crate::graph::{Attribute, Graph, Node, ValueId, Values};
use crate::ops::{self, Folding, OPSETS};
use crate::run::Runner;
use crate::value::{Value, floats_of, ints_of};

/// Folding may add this many bytes to the constants, plus `GROWTH` times what they had. What would add more is left
/// to each run, where a large `ConstantOfShape` or `Range` is lazy and may never be stored.
const FREE_BYTES: usize = 16 << 20;
const GROWTH: usize = 3;
/// A node that may take more steps is left to each run, so that no small file can stall its loading.
const MAX_FOLDED_WORK: u64 = 1 << 34;
/// The longest list that a rule reads. It is enough for two pads on each axis.
const MAX_RULE_LIST: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// Operators that fold late are kept, for rules to see.
    Early,
    Late,
}

pub(super) struct Sweep<'a> {
    values: &'a mut Values,
    pub device: &'a Device,
    stage: Stage,
    rules: &'a [Rule],
    /// How many inputs of nodes and outputs of graphs read each value.
    readers: HashMap<ValueId, usize>,
    /// The value that takes the place of the output of an `Identity`.
    aliases: HashMap<ValueId, ValueId>,
    /// The bytes that folding may still add.
    allowance: usize,
    pub weights: Weights,
    /// The arranged weights of recurrent nodes, by what they were made from.
    pub arranged: HashMap<String, Vec<Option<ValueId>>>,
    /// The nodes of the current graph that have been passed. One that has died since is `None`.
    passed: Vec<Option<Rc<Node>>>,
    producers: HashMap<ValueId, usize>,
    /// The values that the current rule has added. Each counts as read until the rule ends.
    added: Vec<ValueId>,
}

fn bytes(value: &Value) -> usize {
    value.tensor().map_or(0, |tensor| tensor.numel() * tensor.dtype().size())
}

impl<'a> Sweep<'a> {
    pub fn new(
        graph: &Graph,
        values: &'a mut Values,
        device: &'a Device,
        stage: Stage,
        rules: &'a [Rule],
    ) -> Sweep<'a> {
        let mut readers = HashMap::new();
        let mut count = |id: &ValueId| *readers.entry(*id).or_default() += 1;
        graph.outputs.iter().for_each(&mut count);
        graph.for_each_node(&mut |node| {
            node.inputs.iter().flatten().for_each(&mut count);
            node.attributes.graphs().flat_map(|subgraph| &subgraph.outputs).for_each(&mut count);
        });
        let constant_bytes: usize = values.ids().filter_map(|id| values[id].constant.as_ref()).map(bytes).sum();
        let allowance = constant_bytes.saturating_mul(GROWTH).saturating_add(FREE_BYTES);
        Sweep {
            values,
            device,
            stage,
            rules,
            readers,
            aliases: HashMap::new(),
            allowance,
            weights: Weights::new(allowance),
            arranged: HashMap::new(),
            passed: Vec::new(),
            producers: HashMap::new(),
            added: Vec::new(),
        }
    }

    pub fn graph(&mut self, graph: &mut Graph) -> Result<()> {
        let outer = (std::mem::take(&mut self.passed), std::mem::take(&mut self.producers));
        for mut node in std::mem::take(&mut graph.nodes) {
            node.inputs.iter_mut().flatten().for_each(|id| self.follow_alias(id));
            node.attributes.graphs_mut().try_for_each(|subgraph| self.graph(subgraph))?;
            for rule in self.rules {
                let place = || format!("the {} node {}", node.operator.name, Quoted(&node.name));
                if let Some(replacement) = rule(self, &node).with_context(place)? {
                    self.hold_inputs(&replacement);
                    self.release_inputs(&node);
                    node = replacement;
                }
                let added = std::mem::take(&mut self.added);
                self.release(added);
            }
            self.pass(node)?;
        }
        graph.outputs.iter_mut().for_each(|id| self.follow_alias(id));
        graph.nodes = self.passed.drain(..).flatten().map(Rc::unwrap_or_clone).collect();
        (self.passed, self.producers) = outer;
        Ok(())
    }

    fn follow_alias(&self, id: &mut ValueId) {
        *id = *self.aliases.get(id).unwrap_or(id);
    }

    /// Removes a node if it is an `Identity` or can be folded, and otherwise keeps it.
    fn pass(&mut self, node: Node) -> Result<()> {
        if let (true, &[Some(input)], &[Some(output)]) = (node.is("Identity"), &node.inputs[..], &node.outputs[..]) {
            self.aliases.insert(output, input);
            *self.readers.entry(input).or_default() += self.readers(output);
            self.release_inputs(&node);
        } else if let Some(outputs) = self.fold(&node) {
            self.release_inputs(&node);
            for (id, output) in node.outputs.iter().zip(outputs) {
                if let Some(id) = *id {
                    self.values[id].constant = Some(Value::constant(output.tensor()?, self.device)?);
                }
            }
        } else {
            self.producers.extend(node.writes().map(|id| (id, self.passed.len())));
            self.passed.push(Some(Rc::new(node)));
        }
        Ok(())
    }

    /// A node that fails is left to fail in a run, since it may be in a branch that is never taken.
    fn fold(&mut self, node: &Node) -> Option<Vec<Value>> {
        match node.operator.folding {
            Folding::Never => return None,
            Folding::Late if self.stage == Stage::Early => return None,
            _ => {}
        }
        let constant = |id: &Option<ValueId>| id.map_or(Some(Value::Absent), |id| self.values[id].constant.clone());
        let inputs: Vec<Value> = node.inputs.iter().map(constant).collect::<Option<_>>()?;
        let input_bytes = inputs.iter().map(bytes).fold(0, usize::saturating_add);
        if input_bytes > self.allowance || ops::may_exceed(node.operator, &inputs, MAX_FOLDED_WORK) {
            return None;
        }
        let outputs = Runner::new(self.values, self.device, 0).execute(node, inputs).ok()?;
        if outputs.iter().any(|output| output.tensor().is_err()) {
            return None;
        }
        let dying = node.inputs.iter().flatten().copied().filter(|&id| self.readers(id) == 1);
        let freed = self.constant_bytes(dying);
        let added = outputs.iter().map(bytes).fold(0, usize::saturating_add);
        self.spend(added.saturating_sub(freed)).then_some(outputs)
    }

    fn constant_bytes(&self, ids: impl Iterator<Item = ValueId>) -> usize {
        ids.filter_map(|id| self.values[id].constant.as_ref()).map(bytes).sum()
    }

    /// Takes bytes from the allowance, if it has that many.
    fn spend(&mut self, bytes: usize) -> bool {
        let Some(left) = self.allowance.checked_sub(bytes) else { return false };
        self.allowance = left;
        true
    }

    fn hold_inputs(&mut self, node: &Node) {
        node.inputs.iter().flatten().for_each(|id| *self.readers.entry(*id).or_default() += 1);
    }

    fn release_inputs(&mut self, node: &Node) {
        self.release(node.inputs.iter().flatten().copied().collect());
    }

    /// Takes a reader from each value. Frees the constants that then have none, and removes the nodes that have none.
    fn release(&mut self, mut released: Vec<ValueId>) {
        while let Some(id) = released.pop() {
            self.readers.entry(id).and_modify(|readers| *readers -= 1);
            if self.readers(id) > 0 {
                continue;
            }
            self.values[id].constant = None;
            let is_dead = |producer: &Rc<Node>| producer.writes().all(|output| self.readers(output) == 0);
            if let Some(producer) = self.producer(id).filter(is_dead) {
                self.passed[self.producers[&id]] = None;
                released.extend(producer.inputs.iter().flatten());
            }
        }
    }
}

/// What a rule may ask.
impl Sweep<'_> {
    pub fn readers(&self, id: ValueId) -> usize {
        self.readers.get(&id).copied().unwrap_or(0)
    }

    /// The node that makes a value, if it is in the same graph.
    pub fn producer(&self, id: ValueId) -> Option<Rc<Node>> {
        self.passed[*self.producers.get(&id)?].clone()
    }

    /// The producer, if it has this operator and the value is its first output.
    pub fn made_by(&self, id: ValueId, operator: &str) -> Option<Rc<Node>> {
        self.producer(id).filter(|node| node.is(operator) && node.output(0) == Some(id))
    }

    /// As [`made_by`](Self::made_by), if nothing else reads the value. A rule that absorbs the node then repeats no work.
    pub fn only_for(&self, id: ValueId, operator: &str) -> Option<Rc<Node>> {
        self.made_by(id, operator).filter(|node| node.writes().map(|output| self.readers(output)).sum::<usize>() == 1)
    }

    /// A constant, on the host or on the device.
    pub fn constant(&self, id: ValueId) -> Option<Tensor> {
        self.values[id].constant.as_ref()?.tensor().ok().cloned()
    }

    /// The type that the file gives a constant.
    pub fn element_type(&self, id: ValueId) -> Option<ElementType> {
        self.values[id].element_type
    }

    /// A constant of one element and no axes. One with axes could raise the rank of what it is combined with.
    pub fn scalar(&self, id: ValueId) -> Option<f64> {
        Some(floats_of(&self.constant(id).filter(|tensor| tensor.ndim() == 0)?).ok()?[0])
    }

    /// A constant list that is an input in later opsets, and the attribute `name` in earlier ones.
    pub fn input_or_attribute(&self, node: &Node, index: usize, name: &str) -> Option<Vec<i64>> {
        match node.input(index) {
            Some(id) => ints_of(&self.constant(id).filter(|list| list.numel() <= MAX_RULE_LIST)?).ok(),
            None => node.attributes.ints(name).ok()?.filter(|list| list.len() <= MAX_RULE_LIST).map(<[i64]>::to_vec),
        }
    }
}

/// What a rule may make. Operators have the meaning of the newest opset.
impl Sweep<'_> {
    /// Whether the constants may grow by the size of these once more. If so, that is charged.
    pub fn may_copy(&mut self, ids: impl Iterator<Item = ValueId>) -> bool {
        let shared = ids.filter(|&id| self.readers(id) > 1);
        self.spend(self.constant_bytes(shared))
    }

    pub fn add_constant(&mut self, tensor: &Tensor) -> Result<ValueId> {
        let id = self.add_value();
        self.values[id].constant = Some(Value::constant(tensor, self.device)?);
        Ok(id)
    }

    /// Adds a node before the current one, with the name of `origin`, and gives its output. It is folded if it can be.
    /// The operator is not `Identity`.
    pub fn add_node(
        &mut self,
        origin: &Node,
        operator: &str,
        inputs: impl IntoIterator<Item = impl Into<Option<ValueId>>>,
        attributes: Vec<(&str, Attribute)>,
    ) -> Result<ValueId> {
        let output = self.add_value();
        let node = Node { outputs: vec![Some(output)], ..replacement(origin, operator, inputs, attributes) };
        self.hold_inputs(&node);
        self.pass(node)?;
        Ok(output)
    }

    /// A value that no node makes yet.
    pub fn add_value(&mut self) -> ValueId {
        let id = self.values.add("");
        self.readers.insert(id, 1);
        self.added.push(id);
        id
    }
}

/// A node with the name and the outputs of `origin`. The operator is a standard one, or one that only rules make.
pub(super) fn replacement(
    origin: &Node,
    operator: &str,
    inputs: impl IntoIterator<Item = impl Into<Option<ValueId>>>,
    attributes: Vec<(&str, Attribute)>,
) -> Node {
    Node {
        name: origin.name.clone(),
        operator: ops::for_rule(operator),
        opset: *OPSETS.end(),
        inputs: inputs.into_iter().map(Into::into).collect(),
        outputs: origin.outputs.clone(),
        attributes: attributes.into_iter().collect(),
        last_reads: Vec::new(),
    }
}
