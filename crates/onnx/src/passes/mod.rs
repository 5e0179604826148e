//! What is done to a graph once, at load: constants fold, written-out operations are recognised, and dead nodes go.

mod activation;
mod arithmetic;
mod attention;
mod duplicates;
mod heads;
mod liveness;
mod normalization;
mod precision;
mod products;
mod quantized;
mod recurrent;
mod sweep;
mod weights;

use anyhow::Result;
use cltensor::Device;

use crate::graph::{Graph, Node, Values};
pub(crate) use precision::missing_f64;
use sweep::{Stage, Sweep};

/// A rewrite. It is shown each node in order, and may give a node with the same outputs to take its place.
type Rule = fn(&mut Sweep<'_>, &Node) -> Result<Option<Node>>;

/// Rules that a model needs to be right. They run first, whatever the options.
const LOWERINGS: &[Rule] = &[quantized::name_sub_byte_types];

/// Rules that only make a model faster or smaller. Each sees a node as the rules before it have left it.
const REWRITES: &[Rule] = &[
    recurrent::arrange_weights,
    quantized::rewrite,
    activation::idle_dropout,
    activation::gated,
    activation::unit_factor,
    activation::softmax,
    normalization::norm,
    normalization::centred_rms,
    normalization::affine,
    normalization::cast,
    heads::shape_of_repeat,
    heads::merged_transpose,
    heads::rotate_half,
    attention::attention,
    products::padding,
    products::affine,
    products::bias,
];

pub(crate) fn prepare(graph: &mut Graph, values: &mut Values, device: &Device, rewrites: bool) -> Result<()> {
    let rewrites = if rewrites { REWRITES } else { &[] };
    for (stage, rules) in [(Stage::Early, LOWERINGS), (Stage::Early, rewrites), (Stage::Late, &[])] {
        liveness::prune(graph, values);
        Sweep::new(graph, values, device, stage, rules).graph(graph)?;
    }
    // Last, since a rule absorbs only a node that has one reader.
    duplicates::merge(graph, values);
    liveness::prune(graph, values);
    liveness::mark_last_reads(graph);
    Ok(())
}
