//! Checks a device against plain Rust, node by node.
//!
//! Comparing only the outputs would blame a sound device for a model that magnifies rounding, as a quantised one does.
//! So plain Rust repeats each node on the very inputs that the device had.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use anyhow::Context;
use cltensor::{DType, Device, Rng, Tensor};

use super::Tensors;
use crate::error::{Quoted, Result};
use crate::graph::{Node, ValueId};
use crate::model::Model;
use crate::run::{Observer, Runner};
use crate::value::Value;

/// Errors are measured against at least this size, since the mean of centred values is nothing but rounding.
const MIN_SCALE: f64 = 1e-3;
/// A product with a quantised weight may round its input to 8 bits.
const QUANTIZED_TOLERANCE: f64 = 3e-2;

/// What [`compare`] found.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Comparison {
    /// How many times a node was compared.
    pub nodes: usize,
    /// The first result that rounding does not explain.
    pub difference: Option<Difference>,
    /// The error of each output of a whole run, as a share of its largest value. It is infinite if the shapes differ.
    pub output_errors: BTreeMap<String, f64>,
}

/// Where a device is wrong. It prints as a sentence.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Difference {
    /// A node gives another result than on plain Rust, from the same inputs.
    #[non_exhaustive]
    Node {
        /// The node's name, or if it has none, that of its first output.
        node: String,
        /// Its operator.
        operator: String,
        /// The element that differs most.
        detail: String,
    },
    /// Each node is right alone, but an output is wrong when their kernels fuse.
    #[non_exhaustive]
    Fused {
        /// The output's name.
        output: String,
        /// The element that differs most.
        detail: String,
    },
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Difference::Node { node, operator, detail } => {
                write!(f, "the {operator} node {} is the first that differs: {detail}", Quoted(node))
            }
            Difference::Fused { output, detail } => {
                write!(f, "each node agrees alone, but the output {} differs when they fuse: {detail}", Quoted(output))
            }
        }
    }
}

/// Compares a model with `reference`, which is the same file loaded on [`Device::cpu`] with the same options.
///
/// An f32 result differs if an element is off by more than 0.001 of the largest one. Half precision and products with
/// quantised weights are allowed more. Integers must be equal, except that those of 8 and 16 bits may be off by one.
pub fn compare(model: &Model, reference: &Model, inputs: &Tensors) -> Result<Comparison> {
    let mut witness = Witness::new(reference);
    // One seed for all three runs, so that they draw the same random numbers.
    let mut observed = Runner::new(&model.values, model.device(), 0).observed_by(&mut witness);
    let stepwise = model.run_on(&mut observed, model.bind(inputs.clone())?)?;
    let run =
        |model: &Model| model.run_on(&mut Runner::new(&model.values, model.device(), 0), model.bind(inputs.clone())?);
    let fused = run(model)?;
    let expected = run(reference)?;

    let Witness { nodes, mut difference, .. } = witness;
    let mut output_errors = BTreeMap::new();
    for (name, found) in &fused {
        let Some(expected) = expected.get(name) else { continue };
        let error = Deviation::of(found, expected)?;
        output_errors.insert(name.clone(), error.share);
        if difference.is_none() && !error.is_rounding(0.0) && !Deviation::of(found, &stepwise[name])?.is_rounding(0.0) {
            difference = Some(Difference::Fused { output: name.clone(), detail: error.detail });
        }
    }
    Ok(Comparison { nodes, difference, output_errors })
}

/// Repeats each node on the reference's device.
struct Witness<'a> {
    reference: &'a Model,
    /// The reference's nodes, by their outputs. They have their own weights.
    twins: HashMap<&'a [Option<ValueId>], &'a Node>,
    /// What the twin of the current node gave.
    expected: Option<anyhow::Result<Vec<Value>>>,
    nodes: usize,
    difference: Option<Difference>,
}

impl<'a> Witness<'a> {
    fn new(reference: &'a Model) -> Witness<'a> {
        let mut twins = HashMap::new();
        reference.graph.for_each_node(&mut |node| {
            twins.insert(&node.outputs[..], node);
        });
        Witness { reference, twins, expected: None, nodes: 0, difference: None }
    }

    /// A constant is the reference's own, so one that was uploaded or folded wrongly shows too.
    fn input(&self, id: Option<ValueId>, value: &Value) -> anyhow::Result<Value> {
        if let Some(constant) = id.and_then(|id| self.reference.values[id].constant.clone()) {
            return Ok(constant);
        }
        let moved = |tensor: &Tensor| tensor.to_device(self.reference.device());
        Ok(match value {
            Value::Device(tensor) => Value::Device(moved(tensor)?),
            // A new one, since it remembers its copy on the other device.
            Value::Host(_) => Value::host(value.tensor()?.clone()),
            Value::Sequence(tensors) => Value::Sequence(Arc::new(tensors.iter().map(moved).collect::<Result<_, _>>()?)),
            Value::Absent => Value::Absent,
        })
    }
}

impl Observer for Witness<'_> {
    fn before(&mut self, node: &Node, inputs: &[Value], rng: &Rng) -> anyhow::Result<()> {
        // The nodes of a subgraph are compared as they run.
        if self.difference.is_some() || node.attributes.graphs().next().is_some() {
            return Ok(());
        }
        let twin = self.twins.get(&node.outputs[..]).filter(|twin| twin.is(node.operator.name));
        let twin = twin.context("the reference has no such node, so it is another model")?;
        let inputs = twin.inputs.iter().zip(inputs).map(|(&id, value)| self.input(id, value));
        let inputs = inputs.collect::<anyhow::Result<_>>()?;
        let mut runner = Runner::new(&self.reference.values, self.reference.device(), 0);
        runner.rng = rng.clone();
        self.expected = Some(runner.execute(twin, inputs));
        Ok(())
    }

    fn after(&mut self, node: &Node, outputs: &[Value]) -> anyhow::Result<()> {
        let Some(expected) = self.expected.take() else { return Ok(()) };
        self.nodes += 1;
        let detail = match expected {
            Ok(expected) => first_difference(node, outputs, &expected)?,
            Err(error) => Some(format!("it fails on plain Rust: {error:#}")),
        };
        self.difference = detail.map(|detail| Difference::Node {
            node: node.name.clone(),
            operator: node.operator.name.into(),
            detail,
        });
        Ok(())
    }
}

fn first_difference(node: &Node, found: &[Value], expected: &[Value]) -> Result<Option<String>> {
    let allowance = if node.attributes.get("weight").is_some() { QUANTIZED_TOLERANCE } else { 0.0 };
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        for (found, expected) in found.tensors().iter().zip(expected.tensors()) {
            let error = Deviation::of(found, expected)?;
            if !error.is_rounding(allowance) {
                return Ok(Some(format!("in its output {index}, {}", error.detail)));
            }
        }
    }
    Ok(None)
}

/// How far one tensor is from another.
struct Deviation {
    dtype: DType,
    /// The largest error of an element.
    largest: f64,
    /// That, as a share of the largest finite element.
    share: f64,
    detail: String,
}

impl Deviation {
    fn of(found: &Tensor, expected: &Tensor) -> Result<Deviation> {
        let dtype = expected.dtype();
        if found.shape() != expected.shape() {
            let detail = format!("the shape is {:?}, where plain Rust gives {:?}", found.shape(), expected.shape());
            return Ok(Deviation { dtype, largest: f64::INFINITY, share: f64::INFINITY, detail });
        }
        let read = |tensor: &Tensor| tensor.to_device(&Device::cpu())?.to_dtype(DType::F64)?.to_vec::<f64>();
        let mut scale = MIN_SCALE;
        let mut largest = 0.0;
        let mut worst = None;
        for (index, (found, expected)) in read(found)?.into_iter().zip(read(expected)?).enumerate() {
            if expected.is_finite() {
                scale = scale.max(expected.abs());
            }
            let error = distance(found, expected);
            if error > largest {
                largest = error;
                worst = Some((index, found, expected));
            }
        }
        let detail = worst.map_or_else(String::new, |(index, found, expected)| {
            format!("element {index} is {found:?}, where plain Rust gives {expected:?}")
        });
        Ok(Deviation { dtype, largest, share: largest / scale, detail })
    }

    /// `allowance` is a share that is tolerated in any float type.
    fn is_rounding(&self, allowance: f64) -> bool {
        match self.dtype {
            DType::F64 => self.share <= allowance.max(1e-9),
            DType::F32 => self.share <= allowance.max(1e-3),
            DType::F16 => self.share <= allowance.max(1e-2),
            DType::BF16 => self.share <= allowance.max(5e-2),
            // A quantised value that is halfway between two levels may go to either.
            DType::U8 | DType::I8 | DType::U16 | DType::I16 => self.largest <= 1.0,
            _ => self.largest == 0.0,
        }
    }
}

/// A NaN is at no distance from another, and infinitely far from a number.
fn distance(found: f64, expected: f64) -> f64 {
    match (found - expected).abs() {
        _ if found == expected || (found.is_nan() && expected.is_nan()) => 0.0,
        distance if distance.is_nan() => f64::INFINITY,
        distance => distance,
    }
}
