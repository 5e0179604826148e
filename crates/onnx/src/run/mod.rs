//! Runs a graph, node by node.
//!
//! Most operators only make a lazy tensor, and cltensor fuses those. That needs each value dropped at its last use.

mod call;

use std::collections::HashMap;

use anyhow::ensure;
use cltensor::{Device, Rng, Tensor};

use crate::error::{Error, Result};
use crate::graph::{Graph, Node, ValueId, Values};
use crate::ops::Run;
use crate::value::{HOST_LIMIT, Value};
pub(crate) use call::Call;

/// The state of one run of a model.
pub(crate) struct Runner<'a> {
    values: &'a Values,
    pub device: &'a Device,
    /// The values that have been computed and will be read again, by their numbers.
    live: Vec<Option<Value>>,
    pub rng: Rng,
    /// The generators of the nodes that have a seed, by their first output. In a loop, each goes on where it stopped.
    pub seeded: HashMap<Option<ValueId>, Rng>,
    observer: Option<&'a mut dyn Observer>,
}

/// Sees each node that runs. The nodes of a subgraph come between the two calls for the node that has it.
pub(crate) trait Observer {
    /// `rng` is what the node will draw from.
    fn before(&mut self, _node: &Node, _inputs: &[Value], _rng: &Rng) -> anyhow::Result<()> {
        Ok(())
    }

    fn after(&mut self, node: &Node, outputs: &[Value]) -> anyhow::Result<()>;
}

impl<'a> Runner<'a> {
    pub fn new(values: &'a Values, device: &'a Device, seed: u64) -> Runner<'a> {
        Runner { values, device, live: Vec::new(), rng: Rng::new(seed), seeded: HashMap::new(), observer: None }
    }

    pub fn observed_by(self, observer: &'a mut dyn Observer) -> Runner<'a> {
        Runner { observer: Some(observer), ..self }
    }

    /// Runs the model's graph or a subgraph. There is a value for each of its inputs.
    pub fn graph(&mut self, graph: &Graph, inputs: Vec<Value>) -> Result<Vec<Value>> {
        self.live.resize(self.values.len(), None);
        for (id, value) in graph.inputs.iter().zip(inputs) {
            self.live[id.0] = Some(value);
        }
        for node in &graph.nodes {
            self.step(node).map_err(|cause| Error::node(&node.name, node.operator.name, cause))?;
        }
        let outputs = graph.outputs.iter().map(|&id| self.value(id)).collect();
        for id in graph.inputs.iter().copied().chain(graph.nodes.iter().flat_map(Node::writes)) {
            self.live[id.0] = None;
        }
        Ok(outputs)
    }

    /// Runs the subgraph of a control-flow node.
    pub fn subgraph(&mut self, graph: &Graph, inputs: Vec<Value>) -> anyhow::Result<Vec<Value>> {
        let wanted = graph.inputs.len();
        ensure!(inputs.len() == wanted, "its graph has {wanted} inputs, where {} are needed", inputs.len());
        Ok(self.graph(graph, inputs)?)
    }

    fn value(&self, id: ValueId) -> Value {
        self.live[id.0].as_ref().or(self.values[id].constant.as_ref()).cloned().unwrap_or(Value::Absent)
    }

    fn step(&mut self, node: &Node) -> anyhow::Result<()> {
        let inputs: Vec<_> = node.inputs.iter().map(|id| id.map_or(Value::Absent, |id| self.value(id))).collect();
        // Now only the call holds an input that dies here. What a subgraph may read must last until the node ends.
        if node.attributes.graphs().next().is_none() {
            self.release(node);
        }
        if let Some(observer) = &mut self.observer {
            observer.before(node, &inputs, &self.rng)?;
        }
        let outputs = self.execute(node, inputs)?;
        if let Some(observer) = &mut self.observer {
            observer.after(node, &outputs)?;
        }
        for (id, value) in node.outputs.iter().zip(outputs) {
            if let Some(id) = id {
                self.live[id.0] = Some(value);
            }
        }
        self.release(node);
        Ok(())
    }

    fn release(&mut self, node: &Node) {
        node.last_reads.iter().for_each(|id| self.live[id.0] = None);
    }

    /// Runs one node, and gives a value for each output that it names.
    pub fn execute(&mut self, node: &Node, inputs: Vec<Value>) -> anyhow::Result<Vec<Value>> {
        let mut call = Call::new(node, inputs, self.device);
        let outputs = match node.operator.run {
            Run::Values(run) => run(call, self)?,
            Run::One(run) => place(&mut call, |call| Ok(vec![run(call)?]))?,
            Run::Many(run) => place(&mut call, run)?,
        };
        let named = node.outputs.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        ensure!(outputs.len() >= named, "it names {named} outputs, but the operator gives {}", outputs.len());
        Ok(outputs)
    }
}

/// Runs a node on the host if all its inputs are there and its outputs are small, and otherwise on the device.
fn place(call: &mut Call<'_>, run: impl Fn(&Call<'_>) -> anyhow::Result<Vec<Tensor>>) -> anyhow::Result<Vec<Value>> {
    if call.move_to_host() {
        // An operator that makes a large result from small inputs is nearly always lazy, so little work is lost.
        let outputs = run(call)?;
        if outputs.iter().all(|output| output.numel() <= HOST_LIMIT) || !call.fits_device() {
            return Ok(outputs.into_iter().map(Value::host).collect());
        }
        call.move_to_device();
    }
    run(call)?.into_iter().map(|output| Ok(Value::Device(output.to_device(call.device())?))).collect()
}
