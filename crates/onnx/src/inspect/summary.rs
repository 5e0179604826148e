//! Describes a file without loading it.

use std::collections::BTreeMap;
use std::path::Path;

use crate::error::{Error, Escaped, Quoted, Result};
use crate::file::ModelFile;
use crate::file::proto::{ModelProto, NodeProto, ValueInfoProto};
use crate::graph::Functions;
use crate::model::Metadata;
use crate::port::Port;

/// What a file has, whether or not it can run. Its text is safe to print: control characters are escaped.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The program that wrote the file and its version, or nothing.
    pub producer: String,
    /// The version of each domain. The default one is `ai.onnx`.
    pub opsets: BTreeMap<String, i64>,
    /// Each as a [`Port`] prints. One that no `Port` can stand for, such as a string, says what it needs.
    pub inputs: Vec<String>,
    /// As the inputs.
    pub outputs: Vec<String>,
    /// How many nodes of each operator the file has, in its graph, its subgraphs and its local functions.
    pub operators: BTreeMap<String, usize>,
}

impl Summary {
    /// It reads no weights, and needs no device.
    pub fn read(path: impl AsRef<Path>) -> Result<Summary> {
        let path = path.as_ref();
        let file = ModelFile::open(path).map_err(|cause| Error::load(&path.display().to_string(), cause))?;
        Ok(Summary::new(&file.proto))
    }

    fn new(model: &ModelProto) -> Summary {
        let metadata = Metadata::new(model);
        let producer = format!("{} {}", metadata.producer, metadata.producer_version);
        let mut summary = Summary { producer: Escaped(producer.trim()).to_string(), ..Summary::default() };
        for import in &model.opset_import {
            let domain = if import.domain.is_empty() { "ai.onnx" } else { &import.domain };
            summary.opsets.insert(Escaped(domain).to_string(), import.version);
        }
        let functions = Functions::new(model);
        if let Some(graph) = &model.graph {
            summary.inputs = graph.unsupplied_inputs().map(describe).collect();
            summary.outputs = graph.output.iter().map(describe).collect();
            summary.count(&graph.node, &functions);
        }
        for function in &model.functions {
            summary.count(&function.node, &functions);
        }
        summary
    }

    fn count<'a>(&mut self, nodes: &'a [NodeProto], functions: &Functions<'a>) {
        for node in nodes {
            if functions.called_by(node).is_none() {
                *self.operators.entry(Escaped(&node.full_operator()).to_string()).or_default() += 1;
            }
            for graph in node.attribute.iter().filter_map(|attribute| attribute.g.as_ref()) {
                self.count(&graph.node, functions);
            }
        }
    }
}

fn describe(info: &ValueInfoProto) -> String {
    match Port::new(info) {
        Ok(port) => port.to_string(),
        Err(needed) => format!("{}: it needs {needed}", Quoted(&info.name)),
    }
}
