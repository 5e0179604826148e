//! What the names in a graph or a function stand for.

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Result, bail, ensure};

use super::{ValueId, Values};
use crate::error::Quoted;
use crate::file::proto::{AttributeProto, FunctionProto, ModelProto, NodeProto, OperatorSetId};

/// The names of one graph, or of one call of a function. An input that the call omits is `None`.
pub(super) struct Scope<'a> {
    names: HashMap<&'a str, Option<ValueId>>,
    outer: Option<Rc<Scope<'a>>>,
    /// In a function: the attributes of the call, and the function's defaults.
    arguments: Option<Rc<HashMap<&'a str, Argument<'a>>>>,
    /// The version of the default domain, if one is imported.
    pub opset: Option<i64>,
}

/// An attribute, and the scope in which the names of a graph in it are resolved.
#[derive(Clone)]
pub(super) struct Argument<'a> {
    pub attribute: &'a AttributeProto,
    pub scope: Rc<Scope<'a>>,
}

impl<'a> Scope<'a> {
    /// What surrounds the model's graph.
    pub fn of_model(model: &ModelProto) -> Scope<'a> {
        Scope { names: HashMap::new(), outer: None, arguments: None, opset: default_opset(&model.opset_import) }
    }

    /// For a graph inside this one.
    pub fn nested(self: &Rc<Self>) -> Scope<'a> {
        Scope { names: HashMap::new(), outer: Some(self.clone()), arguments: self.arguments.clone(), opset: self.opset }
    }

    /// For the body of a function that a node of this scope calls. It sees only the call's inputs and attributes.
    pub fn of_call(
        self: &Rc<Self>,
        function: &'a FunctionProto,
        call: &'a NodeProto,
        inputs: &[Option<ValueId>],
    ) -> Scope<'a> {
        let given = inputs.iter().copied().chain(std::iter::repeat(None));
        let names = function.input.iter().map(String::as_str).zip(given).collect();
        let default = |attribute: &'a AttributeProto| (&*attribute.name, Argument { attribute, scope: self.clone() });
        let arguments = function.attribute_proto.iter().map(default).chain(self.resolve(call)).collect();
        let opset = default_opset(&function.opset_import).or(self.opset);
        Scope { names, outer: None, arguments: Some(Rc::new(arguments)), opset }
    }

    /// Whether this scope itself, and not one around it, has the name.
    pub fn declares(&self, name: &str) -> bool {
        self.names.contains_key(name)
    }

    pub fn find(&self, name: &str) -> Result<Option<ValueId>> {
        match (self.names.get(name), &self.outer) {
            _ if name.is_empty() => Ok(None),
            (Some(&id), _) => Ok(id),
            (None, Some(outer)) => outer.find(name),
            (None, None) => bail!("it reads {}, which no node, input or initialiser gives", Quoted(name)),
        }
    }

    pub fn declare(&mut self, name: &'a str, values: &mut Values) -> Result<ValueId> {
        let id = values.add(name);
        ensure!(self.names.insert(name, Some(id)).is_none(), "the value {} is defined twice", Quoted(name));
        Ok(id)
    }

    pub fn declare_outputs(&mut self, nodes: &'a [NodeProto], values: &mut Values) -> Result<()> {
        let mut names = nodes.iter().flat_map(|node| &node.output).filter(|name| !name.is_empty());
        names.try_for_each(|name| self.declare(name, values).map(drop))
    }

    /// A node's attributes by name, with each reference to an attribute of the call replaced by that.
    pub fn resolve(self: &Rc<Self>, node: &'a NodeProto) -> impl Iterator<Item = (&'a str, Argument<'a>)> {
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
