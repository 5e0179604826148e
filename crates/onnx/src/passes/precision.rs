//! Refuses double precision on a device that lacks it.

use std::collections::HashSet;

use cltensor::{DType, Device, Tensor};

use crate::element::ElementType;
use crate::error::Quoted;
use crate::graph::{Attribute, Graph, Node, ValueId, Values};
use crate::ops::Run;
use crate::port::Port;
use crate::value::Value;

/// The most places that a message names.
const MAX_NAMED: usize = 8;

/// What the device lacks. Every f64 value starts at a port, a constant or an attribute, so those are what is named.
///
/// Arithmetic on shapes runs on the host, and may use f64 if it casts the result to something else.
pub(crate) fn missing_f64<'a>(
    graph: &Graph,
    values: &Values,
    ports: impl Iterator<Item = &'a Port>,
    device: &Device,
) -> Vec<String> {
    if device.supports(DType::F64) {
        return Vec::new();
    }
    let mut places = Vec::new();
    let mut on_host = HashSet::new();
    let mut host_doubles = HashSet::new();
    graph.for_each_node(&mut |node| {
        let reads = node.reads();
        let has_f64 =
            makes_f64(node) || reads.iter().any(|&id| is_f64_constant(values, id) || host_doubles.contains(&id));
        let is_on_host = |id: &ValueId| on_host.contains(id) || matches!(values[*id].constant, Some(Value::Host(_)));
        let is_plain = matches!(node.operator.run, Run::One(_) | Run::Many(_));
        if node.is("Shape") || node.is("Size") {
            on_host.extend(node.writes());
        } else if is_plain && reads.iter().all(is_on_host) && reads.iter().any(|id| on_host.contains(id)) {
            on_host.extend(node.writes());
            if makes_f64(node) || (has_f64 && !node.is("Cast")) {
                host_doubles.extend(node.writes());
            }
        } else if has_f64 {
            places.push(format!("the {} node {}", node.operator.name, Quoted(&node.name)));
        }
    });
    let doubles = ports.filter(|port| port.dtype() == DType::F64);
    places.extend(doubles.map(|port| format!("the input or output {}", Quoted(port.name()))));
    if places.is_empty() {
        return Vec::new();
    }
    if places.len() > MAX_NAMED {
        let more = places.len() - MAX_NAMED;
        places.splice(MAX_NAMED.., [format!("and {more} more")]);
    }
    vec![format!("f64, which {} lacks ({})", device.info().name, places.join(", "))]
}

fn is_f64_constant(values: &Values, id: ValueId) -> bool {
    values[id].constant.as_ref().is_some_and(|value| value.tensor().is_ok_and(|tensor| tensor.dtype() == DType::F64))
}

fn makes_f64(node: &Node) -> bool {
    let names = ["to", "dtype", "output_datatype", "output_dtype", "stash_type", "softmax_precision", "value"];
    names.iter().any(|name| match node.attributes.get(name) {
        Some(&Attribute::Int(number)) => ElementType(number) == ElementType::DOUBLE,
        Some(Attribute::Tensor(tensor)) => Tensor::dtype(tensor) == DType::F64,
        _ => false,
    })
}
