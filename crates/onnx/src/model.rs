//! A loaded model, and the checks on what it is given.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Context;
use cltensor::{DType, Device, Tensor};

use crate::error::{Error, Quoted, Result};
use crate::file::ModelFile;
use crate::file::proto::ModelProto;
use crate::graph::{Builder, Graph, Values};
use crate::passes;
use crate::port::Port;
use crate::run::Runner;
use crate::value::{MAX_LIST, Value};

/// A graph with its weights on one device. It is `Send + Sync`, and threads may run it at once.
pub struct Model {
    pub(crate) graph: Graph,
    pub(crate) values: Values,
    device: Device,
    inputs: Vec<Port>,
    /// The position of each input, by its name.
    input_positions: HashMap<String, usize>,
    outputs: Vec<Port>,
    metadata: Metadata,
    /// It seeds the random operators, so each run draws other numbers.
    runs: AtomicU64,
}

/// What a file says about its model. Text that it leaves out is empty.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// The program that wrote the file, such as `pytorch`.
    pub producer: String,
    /// That program's version.
    pub producer_version: String,
    /// The name of the main graph.
    pub graph_name: String,
    /// The namespace of the model's owner, such as `org.example`.
    pub domain: String,
    /// The model's `doc_string`.
    pub description: String,
    /// The main graph's `doc_string`.
    pub graph_description: String,
    /// The model's own version.
    pub version: i64,
    /// The `metadata_props`, such as the alphabet of an OCR model.
    pub properties: BTreeMap<String, String>,
}

/// How a model is loaded, for [`Model::open_with`].
#[derive(Debug, Clone)]
pub struct Options {
    rewrites: bool,
}

impl Default for Options {
    fn default() -> Options {
        Options { rewrites: true }
    }
}

impl Options {
    /// Whether written-out operations, such as layer norm and attention, are replaced by their fused kernels. They are
    /// by default. Without that, the nodes run as the file has them.
    #[must_use]
    pub fn rewrites(self, rewrites: bool) -> Options {
        Options { rewrites }
    }
}

impl Model {
    /// Loads an `.onnx` file, with any external data in its folder.
    pub fn open(path: impl AsRef<Path>, device: &Device) -> Result<Model> {
        Model::open_with(path, device, &Options::default())
    }

    /// As [`open`](Self::open), with options.
    pub fn open_with(path: impl AsRef<Path>, device: &Device, options: &Options) -> Result<Model> {
        let path = path.as_ref();
        Model::load(ModelFile::open(path), &path.display().to_string(), device, options)
    }

    /// Loads a model from the bytes of its file. It cannot have external data.
    pub fn from_bytes(bytes: &[u8], device: &Device) -> Result<Model> {
        Model::load(ModelFile::from_bytes(bytes), "the model", device, &Options::default())
    }

    fn load(file: anyhow::Result<ModelFile<'_>>, name: &str, device: &Device, options: &Options) -> Result<Model> {
        let invalid = |cause| Error::load(name, cause);
        let refuse = |missing: Vec<String>| match missing.is_empty() {
            true => Ok(()),
            false => Err(Error::Unsupported { model: name.into(), missing }),
        };
        let ModelFile { proto, mut tensors } = file.map_err(invalid)?;
        let mut builder = Builder::new(&proto, &mut tensors);
        let (mut graph, [inputs, outputs]) = builder.model(&proto).map_err(invalid)?;
        refuse(builder.missing())?;

        let Builder { mut values, stored, .. } = builder;
        for (id, stored) in stored {
            let constant = tensors.constant(stored, device);
            let constant = constant.with_context(|| format!("the tensor {}", Quoted(&values[id].name)));
            values[id].constant = Some(constant.map_err(invalid)?);
        }
        passes::prepare(&mut graph, &mut values, device, options.rewrites).map_err(invalid)?;
        refuse(passes::missing_f64(&graph, &values, inputs.iter().chain(&outputs), device))?;
        let metadata = Metadata::new(&proto);
        let input_positions = inputs.iter().enumerate().map(|(index, port)| (port.name().into(), index)).collect();
        Ok(Model {
            graph,
            values,
            device: device.clone(),
            inputs,
            input_positions,
            outputs,
            metadata,
            runs: AtomicU64::new(0),
        })
    }

    /// The inputs, in the file's order, without those that an initialiser supplies.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// The outputs, in the file's order.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// What the file says about the model.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// How many nodes of each operator run, after constants are folded and written-out operations are recognised.
    ///
    /// The names that begin with `cltensor.` are those of fused operations.
    pub fn operators(&self) -> BTreeMap<&str, usize> {
        let mut counts = BTreeMap::new();
        self.graph.for_each_node(&mut |node| *counts.entry(node.operator.name).or_default() += 1);
        counts
    }

    /// The device that has the weights, and that gets the outputs.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Takes inputs on any device, and gives every output on the model's.
    ///
    /// It returns once the work is queued, and waits only where a size or a branch depends on a value on the device.
    /// So give integers that decide those, such as a length, on [`Device::cpu`].
    ///
    /// An output can be the input of the next run, as a KV cache is. Gradients flow from the outputs to the inputs.
    pub fn run<N: AsRef<str>>(
        &self,
        inputs: impl IntoIterator<Item = (N, Tensor)>,
    ) -> Result<BTreeMap<String, Tensor>> {
        self.run_on(&mut self.runner(), self.bind(inputs)?)
    }

    pub(crate) fn runner(&self) -> Runner<'_> {
        Runner::new(&self.values, &self.device, self.runs.fetch_add(1, Ordering::Relaxed))
    }

    pub(crate) fn run_on(&self, runner: &mut Runner<'_>, inputs: Vec<Value>) -> Result<BTreeMap<String, Tensor>> {
        let mut outputs = BTreeMap::new();
        for (port, value) in self.outputs.iter().zip(runner.graph(&self.graph, inputs)?) {
            let failed = |cause| Error::node(port.name(), "output", cause);
            outputs.insert(port.name().to_string(), value.into_tensor(&self.device).map_err(failed)?);
        }
        cltensor::eval(outputs.values())?;
        Ok(outputs)
    }

    /// The values of the inputs, checked and in the graph's order.
    pub(crate) fn bind<N: AsRef<str>>(&self, given: impl IntoIterator<Item = (N, Tensor)>) -> Result<Vec<Value>> {
        let mut bound = vec![None; self.inputs.len()];
        for (name, tensor) in given {
            let name = name.as_ref();
            let index = self.input_position(name)?;
            let port = &self.inputs[index];
            if !port.accepts(&tensor) {
                let found = format!("{} {:?}", tensor.dtype(), tensor.shape());
                return Err(Error::Input(format!("the input {} is {found}, but the model wants {port}", Quoted(name))));
            }
            if bound[index].replace(self.place(tensor)?).is_some() {
                return Err(Error::Input(format!("the input {} is given twice", Quoted(name))));
            }
        }
        if bound.iter().any(Option::is_none) {
            let missing = self.inputs.iter().zip(&bound).filter(|(_, value)| value.is_none());
            return Err(Error::Input(format!("missing input: {}", list(missing.map(|(port, _)| port)))));
        }
        Ok(bound.into_iter().flatten().collect())
    }

    pub(crate) fn input_position(&self, name: &str) -> Result<usize> {
        self.input_positions.get(name).copied().ok_or_else(|| {
            Error::Input(format!("the model has no input {}; it takes {}", Quoted(name), list(self.inputs.iter())))
        })
    }

    /// Indices, lengths and masks from the host stay there, since they may decide a shape or a branch.
    fn place(&self, tensor: Tensor) -> Result<Value> {
        let may_be_argument = matches!(tensor.dtype(), DType::I64 | DType::I32 | DType::Bool);
        if tensor.device() == &Device::cpu() && may_be_argument && tensor.numel() <= MAX_LIST {
            return Ok(Value::host(tensor));
        }
        Ok(Value::Device(tensor.to_device(&self.device)?))
    }
}

fn list<'a>(ports: impl Iterator<Item = &'a Port>) -> String {
    let ports: Vec<_> = ports.map(Port::to_string).collect();
    if ports.is_empty() { "none".into() } else { ports.join("; ") }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut model = f.debug_struct("Model");
        model.field("inputs", &self.inputs).field("outputs", &self.outputs).field("device", &self.device);
        model.finish_non_exhaustive()
    }
}

impl Metadata {
    pub(crate) fn new(proto: &ModelProto) -> Metadata {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Metadata {
            producer: text(&proto.producer_name),
            producer_version: text(&proto.producer_version),
            graph_name: proto.graph.as_ref().map(|graph| text(&graph.name)).unwrap_or_default(),
            domain: text(&proto.domain),
            description: text(&proto.doc_string),
            graph_description: proto.graph.as_ref().map(|graph| text(&graph.doc_string)).unwrap_or_default(),
            version: proto.model_version,
            properties: proto.metadata_props.iter().map(|entry| (text(&entry.key), text(&entry.value))).collect(),
        }
    }
}
