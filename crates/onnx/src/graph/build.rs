//! Turns a file's messages into a [`Graph`]: it resolves names, inlines local functions and looks up operators.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use cltensor::{Device, Tensor};
use prost::Message;

use super::{Attribute, Attributes, Graph, Node, ValueId, Values, order};
use crate::error::Quoted;
use crate::file::proto::{AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetId};
use crate::file::{MAX_NESTING, Stored, TensorReader};
use crate::ops::{self, OPSETS, Operator};
use crate::port::{Dim, Port};
use crate::value::Value;

/// Functions that each call the next twice expand without bound. So inlining may add at most this many bytes.
const MAX_INLINED_BYTES: usize = 128 << 20;
/// About what a node, an attribute or a value takes in memory, besides its text.
const ITEM_BYTES: usize = 256;

pub(crate) struct Builder<'a, 't, 'f> {
    pub values: Values,
    /// The constants that are yet to be read. A model that cannot run is refused before that.
    pub stored: Vec<(ValueId, Stored<'a>)>,
    /// What the model needs and this crate lacks, each with the first place that needs it.
    missing: BTreeMap<String, String>,
    tensors: &'t mut TensorReader<'f>,
    functions: HashMap<[&'a str; 3], &'a FunctionProto>,
    inlined_bytes: usize,
}

/// The names of one graph, or of one call of a function. An input that the call omits is `None`.
struct Scope<'a> {
    names: HashMap<&'a str, Option<ValueId>>,
    outer: Option<Rc<Scope<'a>>>,
    /// In a function: the attributes of the call, and the function's defaults.
    arguments: Option<Rc<HashMap<&'a str, Argument<'a>>>>,
    opset: Option<i64>,
}

/// An attribute, and the scope in which the names of a graph in it are resolved.
#[derive(Clone)]
struct Argument<'a> {
    attribute: &'a AttributeProto,
    scope: Rc<Scope<'a>>,
}

impl<'a> Scope<'a> {
    fn find(&self, name: &str) -> Result<Option<ValueId>> {
        match (self.names.get(name), &self.outer) {
            _ if name.is_empty() => Ok(None),
            (Some(&id), _) => Ok(id),
            (None, Some(outer)) => outer.find(name),
            (None, None) => bail!("it reads {}, which no node, input or initialiser gives", Quoted(name)),
        }
    }

    fn declare(&mut self, name: &'a str, values: &mut Values) -> Result<ValueId> {
        let id = values.add(name);
        ensure!(self.names.insert(name, Some(id)).is_none(), "the value {} is defined twice", Quoted(name));
        Ok(id)
    }

    fn declare_outputs(&mut self, nodes: &'a [NodeProto], values: &mut Values) -> Result<()> {
        let mut names = nodes.iter().flat_map(|node| &node.output).filter(|name| !name.is_empty());
        names.try_for_each(|name| self.declare(name, values).map(drop))
    }

    /// A node's attributes by name, with each reference to an attribute of the call replaced by that.
    fn resolve(self: &Rc<Self>, node: &'a NodeProto) -> impl Iterator<Item = (&'a str, Argument<'a>)> {
        node.attribute.iter().filter_map(|attribute| {
            let argument = match attribute.ref_attr_name.as_str() {
                "" => Argument { attribute, scope: self.clone() },
                reference => self.arguments.as_ref()?.get(reference)?.clone(),
            };
            Some((attribute.name.as_str(), argument))
        })
    }
}

fn default_opset(imports: &[OperatorSetId]) -> Option<i64> {
    imports.iter().filter(|import| matches!(import.domain.as_str(), "" | "ai.onnx")).map(|import| import.version).max()
}

fn name_of(node: &NodeProto) -> &str {
    std::iter::once(&node.name).chain(&node.output).find(|name| !name.is_empty()).map_or("", |name| name)
}

impl<'a, 't, 'f> Builder<'a, 't, 'f> {
    pub fn new(model: &'a ModelProto, tensors: &'t mut TensorReader<'f>) -> Self {
        let key = |function: &'a FunctionProto| [&*function.domain, &*function.name, &*function.overload];
        Builder {
            values: Values::default(),
            stored: Vec::new(),
            missing: BTreeMap::new(),
            tensors,
            functions: model.functions.iter().map(|function| (key(function), function)).collect(),
            inlined_bytes: 0,
        }
    }

    /// The model's graph, and the ports of its inputs and of its outputs. They are whole only if nothing is missing.
    pub fn model(&mut self, model: &'a ModelProto) -> Result<(Graph, [Vec<Port>; 2])> {
        let proto = model.graph.as_ref().context("it has no graph")?;
        let opset = default_opset(&model.opset_import);
        let graph =
            self.graph(proto, &Rc::new(Scope { names: HashMap::new(), outer: None, arguments: None, opset }), 0)?;

        let mut input_ids = graph.inputs.iter().peekable();
        let inputs =
            proto.input.iter().filter(|info| input_ids.next_if(|&&id| self.values[id].name == info.name).is_some());
        let ports = [inputs.collect::<Vec<_>>(), proto.output.iter().collect()].map(|infos| {
            let mut ports = Vec::new();
            for info in infos {
                match Port::new(info) {
                    Ok(port) => ports.push(port),
                    Err(needed) => self.note_missing(needed, "input or output", &info.name),
                }
            }
            ports
        });
        Ok((graph, ports))
    }

    /// Everything that the model needs and this crate lacks.
    pub fn missing(&self) -> Vec<String> {
        self.missing.iter().map(|(needed, place)| format!("{needed} ({place})")).collect()
    }

    fn note_missing(&mut self, needed: impl ToString, kind: &str, name: &str) {
        self.missing.entry(needed.to_string()).or_insert_with(|| format!("{kind} {}", Quoted(name)));
    }

    fn graph(&mut self, proto: &'a GraphProto, outer: &Rc<Scope<'a>>, depth: usize) -> Result<Graph> {
        let arguments = outer.arguments.clone();
        let mut scope = Scope { names: HashMap::new(), outer: Some(outer.clone()), arguments, opset: outer.opset };
        let dense = proto.initializer.iter().map(|tensor| (&tensor.name, Stored::Dense(tensor)));
        let sparse = proto.sparse_initializer.iter().map(|tensor| (&tensor.values.name, Stored::Sparse(tensor)));
        for (name, stored) in dense.chain(sparse) {
            let id = scope.declare(name, &mut self.values)?;
            self.store(id, stored);
        }
        // Old files list each initialiser as an input too.
        let unsupplied: Vec<_> = proto.input.iter().filter(|input| !scope.names.contains_key(&*input.name)).collect();
        let inputs =
            unsupplied.iter().map(|input| scope.declare(&input.name, &mut self.values)).collect::<Result<_>>()?;
        scope.declare_outputs(&proto.node, &mut self.values)?;

        let scope = Rc::new(scope);
        let mut nodes = Vec::new();
        self.nodes(&proto.node, &scope, depth, &mut nodes)?;
        let find = |name| scope.find(name).and_then(|id| id.context("it has no value")).context("a graph's output");
        let outputs = proto.output.iter().map(|output| find(&output.name)).collect::<Result<_>>()?;
        let size = |dim: &Dim| if let Dim::Fixed(size) = dim { *size } else { 0 };
        let declared = |port: Port| (port.dtype(), port.shape().unwrap_or_default().iter().map(size).collect());
        let output_types = proto.output.iter().map(|output| Port::new(output).ok().map(declared)).collect();
        Ok(Graph { inputs, outputs, output_types, nodes: order::sort(nodes)? })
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
                operator: ops::identity(),
                opset: scope.opset.unwrap_or(*OPSETS.end()),
                inputs: find_all(&proto.input).with_context(place)?,
                outputs: find_all(&proto.output).with_context(place)?,
                attributes: Attributes::default(),
                last_reads: Vec::new(),
            };
            if let Some(function) = self.functions.get(&[&*proto.domain, &*proto.op_type, &*proto.overload]) {
                self.inline(function, proto, node, scope, depth + 1, nodes)?;
                continue;
            }
            let operator = self.operator(proto, scope.opset);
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

    fn operator(&mut self, proto: &NodeProto, opset: Option<i64>) -> Option<&'static Operator> {
        let domain = if proto.domain == "ai.onnx" { "" } else { &proto.domain };
        if let Some(opset) = opset.filter(|opset| domain.is_empty() && !OPSETS.contains(opset)) {
            let needed = format!("opset {opset}, where {} to {} are implemented", OPSETS.start(), OPSETS.end());
            self.note_missing(needed, "node", name_of(proto));
        }
        let operator = ops::find(domain, &proto.op_type);
        if operator.is_none() {
            let name = if domain.is_empty() { proto.op_type.clone() } else { format!("{domain}.{}", proto.op_type) };
            self.note_missing(format!("the operator {}", Quoted(&name)), "node", name_of(proto));
        }
        operator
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
        let ports = function.input.len() + function.output.len() + function.attribute_proto.len();
        self.spend(function.encoded_len() + ports * ITEM_BYTES + footprint(&function.node))?;

        let given = call.inputs.iter().copied().chain(std::iter::repeat(None));
        let names = function.input.iter().map(String::as_str).zip(given).collect();
        let default = |attribute: &'a AttributeProto| (&*attribute.name, Argument { attribute, scope: caller.clone() });
        let arguments = function.attribute_proto.iter().map(default).chain(caller.resolve(proto)).collect();
        let opset = default_opset(&function.opset_import).or(caller.opset);
        let mut scope = Scope { names, outer: None, arguments: Some(Rc::new(arguments)), opset };
        scope.declare_outputs(&function.node, &mut self.values)?;
        let scope = Rc::new(scope);
        self.nodes(&function.node, &scope, depth, nodes)?;

        for (output, &id) in function.output.iter().zip(&call.outputs) {
            let input = scope.find(output).with_context(|| format!("an output of the function {name}"))?;
            let name = call.name.clone();
            let attributes = Attributes::default();
            nodes.push(Node { name, inputs: vec![input], outputs: vec![id], attributes, last_reads: vec![], ..call });
        }
        Ok(())
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.inlined_bytes += bytes;
        ensure!(self.inlined_bytes <= MAX_INLINED_BYTES, "its functions expand to more than {MAX_INLINED_BYTES} bytes");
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
        let host = Device::cpu();
        let tensor = match (name, &attribute.t, &attribute.sparse_tensor) {
            ("value", Some(dense), _) => return Ok(self.store(id, Stored::Dense(dense))),
            ("sparse_value", _, Some(sparse)) => return Ok(self.store(id, Stored::Sparse(sparse))),
            ("value_string" | "value_strings", ..) => {
                return Ok(self.note_missing("the element type string", "constant", &node.name));
            }
            ("value_int", ..) => Tensor::from_slice(&[attribute.i], [], &host)?,
            ("value_float", ..) => Tensor::from_slice(&[attribute.f], [], &host)?,
            ("value_ints", ..) => Tensor::from_slice(&attribute.ints, [attribute.ints.len()], &host)?,
            ("value_floats", ..) => Tensor::from_slice(&attribute.floats, [attribute.floats.len()], &host)?,
            _ => bail!("it has no value"),
        };
        self.spend(tensor.numel() * tensor.dtype().size())?;
        self.values[id].constant = Some(Value::host(tensor));
        Ok(())
    }

    /// `None` is a kind of attribute that no operator here reads, such as a type.
    fn attribute(&mut self, argument: &Argument<'a>, node: &str, depth: usize) -> Result<Option<Attribute>> {
        let Argument { attribute, scope } = argument;
        if !self.functions.is_empty() {
            // A function's body can refer to one attribute any number of times.
            let nodes = attribute.g.as_ref().map_or(0, |graph| footprint(&graph.node));
            self.spend(attribute.encoded_len() + 8 * attribute.ints.len() + nodes)?;
        }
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

/// About the memory that these nodes take once they are built, without their text and their subgraphs.
fn footprint(nodes: &[NodeProto]) -> usize {
    let bytes = |node: &NodeProto| (1 + node.output.len() + node.attribute.len()) * ITEM_BYTES + 16 * node.input.len();
    nodes.iter().map(bytes).sum()
}
