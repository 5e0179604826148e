//! Turns a file's messages into a [`Graph`]: it resolves names, inlines local functions and looks up operators.

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use cltensor::{Device, Tensor};

use super::functions::{Expansion, Functions};
use super::scope::{Argument, Scope};
use super::{Attribute, Attributes, Graph, Node, ValueId, Values, order};
use crate::error::Quoted;
use crate::file::proto::{AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto};
use crate::file::{MAX_NESTING, Stored, TensorReader};
use crate::ops::{self, OPSETS, Operator};
use crate::port::{Dim, Port};
use crate::value::Value;

pub(crate) struct Builder<'a, 't, 'f> {
    pub values: Values,
    /// The constants that are yet to be read. A model that cannot run is refused before that.
    pub stored: Vec<(ValueId, Stored<'a>)>,
    /// What the model needs and this crate lacks, each with the first place that needs it.
    missing: BTreeMap<String, String>,
    tensors: &'t mut TensorReader<'f>,
    functions: Functions<'a>,
    expansion: Expansion,
}

fn name_of(node: &NodeProto) -> &str {
    std::iter::once(&node.name).chain(&node.output).find(|name| !name.is_empty()).map_or("", |name| name)
}

impl<'a, 't, 'f> Builder<'a, 't, 'f> {
    pub fn new(model: &'a ModelProto, tensors: &'t mut TensorReader<'f>) -> Self {
        Builder {
            values: Values::default(),
            stored: Vec::new(),
            missing: BTreeMap::new(),
            tensors,
            functions: Functions::new(model),
            expansion: Expansion::default(),
        }
    }

    /// The model's graph, and the ports of its inputs and of its outputs. They are whole only if nothing is missing.
    pub fn model(&mut self, model: &'a ModelProto) -> Result<(Graph, [Vec<Port>; 2])> {
        let proto = model.graph.as_ref().context("it has no graph")?;
        let graph = self.graph(proto, &Rc::new(Scope::of_model(model)), 0)?;
        ensure!(!proto.output.is_empty(), "its graph has no outputs");
        let inputs = self.ports("input", proto.unsupplied_inputs());
        let outputs = self.ports("output", &proto.output);
        Ok((graph, [inputs, outputs]))
    }

    fn ports(&mut self, kind: &str, infos: impl IntoIterator<Item = &'a ValueInfoProto>) -> Vec<Port> {
        let mut ports = Vec::new();
        for info in infos {
            match Port::new(info) {
                Ok(port) => ports.push(port),
                Err(needed) => self.note_missing(needed, kind, &info.name),
            }
        }
        ports
    }

    /// Everything that the model needs and this crate lacks.
    pub fn missing(&self) -> Vec<String> {
        self.missing.iter().map(|(needed, place)| format!("{needed} ({place})")).collect()
    }

    fn note_missing(&mut self, needed: impl ToString, kind: &str, name: &str) {
        self.missing.entry(needed.to_string()).or_insert_with(|| format!("{kind} {}", Quoted(name)));
    }

    fn graph(&mut self, proto: &'a GraphProto, outer: &Rc<Scope<'a>>, depth: usize) -> Result<Graph> {
        let mut scope = outer.nested();
        // Of initialisers with one name, which some quantisers write, ONNX Runtime takes the last.
        for (name, stored) in proto.initializers().rev() {
            if !scope.declares(name) {
                let id = scope.declare(name, &mut self.values)?;
                self.store(id, stored);
            }
        }
        let declare = |input: &'a ValueInfoProto| scope.declare(&input.name, &mut self.values);
        let inputs = proto.unsupplied_inputs().map(declare).collect::<Result<_>>()?;
        scope.declare_outputs(&proto.node, &mut self.values)?;

        let scope = Rc::new(scope);
        let mut nodes = Vec::new();
        self.nodes(&proto.node, &scope, depth, &mut nodes)?;
        let find = |name| scope.find(name).and_then(|id| id.context("it has no value")).context("a graph's output");
        let outputs = proto.output.iter().map(|output| find(&output.name)).collect::<Result<_>>()?;
        let size = |dim: &Dim| if let Dim::Fixed(size) = dim { *size } else { 0 };
        let declared = |port: Port| (port.dtype(), port.shape().unwrap_or_default().iter().map(size).collect());
        let output_types = proto.output.iter().map(|output| Port::new(output).ok().map(declared)).collect();
        let rank = |input| Port::new(input).ok().and_then(|port| Some(port.shape()?.len())).unwrap_or(0);
        let input_ranks = proto.unsupplied_inputs().map(rank).collect();
        Ok(Graph { inputs, input_ranks, outputs, output_types, nodes: order::sort(nodes)? })
    }

    fn nodes(
        &mut self,
        protos: &'a [NodeProto],
        scope: &Rc<Scope<'a>>,
        depth: usize,
        nodes: &mut Vec<Node>,
    ) -> Result<()> {
        ensure!(depth <= MAX_NESTING, "its graphs and functions are nested more than {MAX_NESTING} deep, or recurse");
        for proto in protos {
            let place = || format!("the node {}", Quoted(name_of(proto)));
            let find_all = |names: &[String]| names.iter().map(|name| scope.find(name)).collect::<Result<Vec<_>>>();
            let mut node = Node {
                name: name_of(proto).into(),
                operator: ops::for_rule("Identity"),
                opset: scope.opset.unwrap_or(*OPSETS.end()),
                inputs: find_all(&proto.input).with_context(place)?,
                outputs: find_all(&proto.output).with_context(place)?,
                attributes: Attributes::default(),
                last_reads: Vec::new(),
            };
            if let Some(function) = self.functions.called_by(proto) {
                self.inline(function, proto, node, scope, depth + 1, nodes)?;
                continue;
            }
            let operator = self.operator(proto, scope.opset).with_context(place)?;
            if operator.is_some_and(|operator| operator.name == "Constant") {
                self.constant(proto, &node, scope).with_context(place)?;
                continue;
            }
            let mut attributes = Vec::new();
            for (name, argument) in scope.resolve(proto) {
                attributes.extend(self.attribute(&argument, &node.name, depth)?.map(|value| (name, value)));
            }
            node.attributes = attributes.into_iter().collect();
            if let Some(operator) = operator {
                node.operator = operator;
                if let Err(needed) = (operator.check)(&node) {
                    self.note_missing(format!("{} with {needed:#}", operator.name), "node", &node.name);
                }
            }
            nodes.push(node);
        }
        Ok(())
    }

    /// `None` is an operator that is missing.
    fn operator(&mut self, proto: &NodeProto, opset: Option<i64>) -> Result<Option<&'static Operator>> {
        let domain = proto.short_domain();
        ensure!(opset.is_some() || !domain.is_empty(), "the model does not import the opset that it needs");
        if let Some(opset) = opset.filter(|&opset| domain.is_empty() && !ops::knows_opset(&proto.op_type, opset)) {
            let needed = format!("opset {opset}, where {} to {} are implemented", OPSETS.start(), OPSETS.end());
            self.note_missing(needed, "node", name_of(proto));
        }
        let operator = ops::find(domain, &proto.op_type);
        if operator.is_none() {
            self.note_missing(format!("the operator {}", Quoted(&proto.full_operator())), "node", name_of(proto));
        }
        Ok(operator)
    }

    /// Adds a function's nodes in place of `call`, and an `Identity` for each output.
    fn inline(
        &mut self,
        function: &'a FunctionProto,
        proto: &'a NodeProto,
        call: Node,
        caller: &Rc<Scope<'a>>,
        depth: usize,
        nodes: &mut Vec<Node>,
    ) -> Result<()> {
        let name = Quoted(&function.name);
        let fits = call.inputs.len() <= function.input.len() && call.outputs.len() <= function.output.len();
        ensure!(fits, "the node {} has more inputs or outputs than the function {name}", Quoted(&call.name));
        self.expansion.enter(function)?;
        let mut scope = caller.of_call(function, proto, &call.inputs);
        scope.declare_outputs(&function.node, &mut self.values)?;
        let scope = Rc::new(scope);
        self.nodes(&function.node, &scope, depth, nodes)?;

        for (output, &id) in function.output.iter().zip(&call.outputs) {
            let input = scope.find(output).with_context(|| format!("an output of the function {name}"))?;
            nodes.push(Node {
                name: output.clone(),
                inputs: vec![input],
                outputs: vec![id],
                attributes: Attributes::default(),
                last_reads: Vec::new(),
                ..call
            });
        }
        self.expansion.leave();
        Ok(())
    }

    fn store(&mut self, id: ValueId, stored: Stored<'a>) {
        let element_type = stored.element_type();
        if let Err(needed) = element_type.held_as() {
            self.note_missing(needed, "constant", &self.values[id].name.clone());
        }
        self.values[id].element_type = Some(element_type);
        self.stored.push((id, stored));
    }

    /// A `Constant` node is the same as an initialiser.
    fn constant(&mut self, proto: &'a NodeProto, node: &Node, scope: &Rc<Scope<'a>>) -> Result<()> {
        let id = node.output(0).filter(|_| node.outputs.len() == 1).context("it must have one output")?;
        let (name, Argument { attribute, .. }) = scope.resolve(proto).next().context("it has no value")?;
        self.expansion.add_attribute(attribute)?;
        match (name, &attribute.t, &attribute.sparse_tensor) {
            ("value", Some(dense), _) => self.store(id, Stored::Dense(dense)),
            ("sparse_value", _, Some(sparse)) => self.store(id, Stored::Sparse(sparse)),
            ("value_string" | "value_strings", ..) => {
                self.note_missing("the element type string", "constant", &node.name);
            }
            _ => self.values[id].constant = Some(Value::host(listed_constant(name, attribute)?)),
        }
        Ok(())
    }

    /// `None` is a kind of attribute that no operator here reads, such as a type.
    fn attribute(&mut self, argument: &Argument<'a>, node: &str, depth: usize) -> Result<Option<Attribute>> {
        let Argument { attribute, scope } = argument;
        self.expansion.add_attribute(attribute)?;
        let text = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into_owned();
        // The numbers are those of `AttributeProto.AttributeType`.
        Ok(Some(match (attribute.r#type, &attribute.t, &attribute.g) {
            (1, ..) => Attribute::Float(attribute.f.into()),
            (2, ..) => Attribute::Int(attribute.i),
            (3, ..) => Attribute::String(text(&attribute.s)),
            (4, Some(tensor), _) => {
                if let Err(needed) = Stored::Dense(tensor).element_type().dtype() {
                    self.note_missing(needed, "node", node);
                    return Ok(None);
                }
                Attribute::Tensor(self.tensors.on_host(tensor).with_context(|| format!("the node {}", Quoted(node)))?)
            }
            (5, _, Some(graph)) => Attribute::Graph(self.graph(graph, scope, depth + 1)?),
            (6, ..) => Attribute::Floats(attribute.floats.iter().map(|&value| value.into()).collect()),
            (7, ..) => Attribute::Ints(attribute.ints.clone()),
            (8, ..) => Attribute::Strings(attribute.strings.iter().map(text).collect()),
            (9..=14, ..) => return Ok(None),
            _ => bail!("the attribute {} of the node {} has no valid type", Quoted(&attribute.name), Quoted(node)),
        }))
    }
}

/// The value of a `Constant` node that has numbers, and not a tensor.
fn listed_constant(name: &str, attribute: &AttributeProto) -> Result<Tensor> {
    let host = Device::cpu();
    Ok(match name {
        "value_int" => Tensor::from_slice(&[attribute.i], [], &host)?,
        "value_float" => Tensor::from_slice(&[attribute.f], [], &host)?,
        "value_ints" => Tensor::from_slice(&attribute.ints, [attribute.ints.len()], &host)?,
        "value_floats" => Tensor::from_slice(&attribute.floats, [attribute.floats.len()], &host)?,
        _ => bail!("it has no value"),
    })
}
