//! Recognises attention where a file writes it out: `softmax(q @ k * scale + mask) @ v`, with its usual variations.

use std::rc::Rc;

use anyhow::Result;
use cltensor::{DType, Device, Tensor};

use super::arithmetic::{either_order, operands};
use super::heads;
use super::sweep::{Sweep, replacement};
use crate::graph::{Attribute, Node, ValueId};

/// The most casts and masks between the first product and the softmax.
const MAX_STEPS: usize = 8;

/// Adding a number below this to a score gives that number again. So to add it is the same as to put it in its place.
const ABSORBING: f64 = -1e30;

/// A value that multiplies another, or divides it.
#[derive(Clone, Copy)]
struct Factor {
    id: ValueId,
    divides: bool,
}

enum Mask {
    Added(ValueId),
    /// A `Where` node, and which of its inputs has the scores.
    Filled(Rc<Node>, usize),
}

/// `Reshape(Reshape(scores, apart) + mask, merged)`, for scores whose heads or windows are merged with the batch.
struct Regrouping {
    apart: ValueId,
    mask: ValueId,
    merged: ValueId,
}

/// What lies between the first product and the softmax.
struct Scores {
    matmul: Rc<Node>,
    factor: Option<Factor>,
    /// In the order in which they apply.
    masks: Vec<Mask>,
    /// These apply after the masks.
    regroupings: Vec<Regrouping>,
    /// The types of the casts before the factor and after it.
    casts: [Option<Attribute>; 2],
}

pub(super) fn attention(sweep: &mut Sweep<'_>, node: &Node) -> Result<Option<Node>> {
    let Some([weights, values]) = operands(node).filter(|_| node.is("MatMul")) else { return Ok(None) };
    let Some((softmax, zeroes_nan)) = softmax_of(sweep, weights) else { return Ok(None) };
    let Some(scores) = softmax.input(0).and_then(|input| scores_of(sweep, input, MAX_STEPS)) else { return Ok(None) };
    let Some([queries, keys]) = operands(&scores.matmul) else { return Ok(None) };
    let [Ok(of_queries), Ok(of_keys)] = ["A", "B"].map(|side| Orientation::of(&scores.matmul, side)) else {
        return Ok(None);
    };

    let (queries, query_factor) = of_queries.split_factor(sweep, queries);
    let queries = of_queries.apply(sweep, node, queries)?;
    let (keys, key_factor) = of_keys.split_factor(sweep, keys);
    let keys = if of_keys.moves_batch { keys } else { heads::shared(sweep, node, keys, queries)? };
    let keys = of_keys.apply(sweep, node, keys)?;
    let values = heads::shared(sweep, node, values, queries)?;
    let mut mask = None;
    for step in &scores.masks {
        mask = Some(apply_mask(sweep, node, mask, step)?);
    }

    let factors = [query_factor, key_factor, scores.factor];
    let divides = factors.iter().map(|factor| factor.is_some_and(|factor| factor.divides).into()).collect();
    let mut attributes = vec![("divides", Attribute::Ints(divides)), ("zeroes_nan", Attribute::Int(zeroes_nan.into()))];
    attributes.extend(scores.matmul.attributes.get("alpha").map(|alpha| ("alpha", alpha.clone())));
    attributes
        .extend(["first_cast", "last_cast"].into_iter().zip(scores.casts).filter_map(|(name, to)| Some((name, to?))));
    attributes.extend(softmax.attributes.get("axis").map(|axis| ("axis", axis.clone())));
    let mut inputs = vec![Some(queries), Some(keys), Some(values), mask];
    inputs.extend(factors.map(|factor| Some(factor?.id)));
    inputs.extend(scores.regroupings.iter().flat_map(|step| [step.apart, step.mask, step.merged]).map(Some));
    // The softmax's axis has the meaning of its own opset.
    Ok(Some(Node { opset: softmax.opset, ..replacement(node, "cltensor.Attention", inputs, attributes) }))
}

/// The transposes that ONNX Runtime's optimiser has joined to one operand of a `FusedMatMul`.
struct Orientation {
    moves_batch: bool,
    transposes: bool,
}

impl Orientation {
    fn of(matmul: &Node, side: &str) -> Result<Orientation> {
        let flag = |name| matmul.attributes.flag(&format!("{name}{side}"), false);
        Ok(Orientation { moves_batch: flag("transBatch")?, transposes: flag("trans")? })
    }

    fn is_plain(&self) -> bool {
        !self.moves_batch && !self.transposes
    }

    /// A factor may have axes, so it cannot move past a transpose.
    fn split_factor(&self, sweep: &Sweep<'_>, id: ValueId) -> (ValueId, Option<Factor>) {
        if self.is_plain() { scaled(sweep, id) } else { (id, None) }
    }

    fn apply(&self, sweep: &mut Sweep<'_>, origin: &Node, id: ValueId) -> Result<ValueId> {
        if self.is_plain() {
            return Ok(id);
        }
        let flags = [("transBatch", self.moves_batch), ("trans", self.transposes)];
        let attributes = flags.map(|(name, is_set)| (name, Attribute::Int(is_set.into())));
        sweep.add_node(origin, "cltensor.Oriented", [id], attributes.into())
    }
}

/// The input of a cast to a float. Exporters put these around a softmax, which the kernel computes in f32 anyway.
fn cast_input(sweep: &Sweep<'_>, id: ValueId) -> Option<ValueId> {
    let cast = sweep.only_for(id, "Cast")?;
    cast.attributes.dtype("to").ok()?.filter(|&dtype| dtype.is_float() && dtype != DType::F64)?;
    cast.input(0)
}

/// The softmax, and whether `Where(IsNaN(p), 0, p)` follows it, as PyTorch writes for queries that see no key.
fn softmax_of(sweep: &Sweep<'_>, mut id: ValueId) -> Option<(Rc<Node>, bool)> {
    while let Some(input) = cast_input(sweep, id) {
        id = input;
    }
    let Some(guard) = sweep.only_for(id, "Where") else { return Some((sweep.only_for(id, "Softmax")?, false)) };
    let weights = guard.input(2)?;
    let is_guard = sweep.only_for(guard.input(0)?, "IsNaN")?.input(0) == Some(weights)
        && sweep.number(guard.input(1)?).is_some_and(|fill| fill.value == 0.0 && fill.rank <= 1)
        && sweep.readers(weights) == 2;
    Some((sweep.made_by(weights, "Softmax").filter(|_| is_guard)?, true))
}

fn scores_of(sweep: &Sweep<'_>, id: ValueId, steps: usize) -> Option<Scores> {
    let node = sweep.producer(id).filter(|_| sweep.readers(id) == 1)?;
    let inner = |id| scores_of(sweep, id, steps.checked_sub(1)?);
    let masked = |id, mask| {
        let mut scores = inner(id).filter(|scores| scores.regroupings.is_empty())?;
        scores.masks.push(mask);
        Some(scores)
    };
    let scaled = |id, factor| {
        let scores = inner(id)?;
        let is_product = scores.factor.is_none() && scores.masks.is_empty() && scores.regroupings.is_empty();
        is_product.then_some(Scores { factor: Some(factor), ..scores })
    };
    match node.operator.name {
        // ONNX Runtime's optimiser makes the second from a product, its factor and its transposes.
        "MatMul" | "com.microsoft.FusedMatMul" => {
            Some(Scores { matmul: node, factor: None, masks: Vec::new(), regroupings: Vec::new(), casts: [None, None] })
        }
        "Reshape" => {
            let [sum, merged] = reshape_operands(&node)?;
            either_order(&*sweep.only_for(sum, "Add")?, |reshaped, mask| {
                let [id, apart] = reshape_operands(&*sweep.only_for(reshaped, "Reshape")?)?;
                let mut scores = inner(id)?;
                scores.regroupings.push(Regrouping { apart, mask, merged });
                Some(scores)
            })
        }
        "Cast" => {
            let mut scores = inner(cast_input(sweep, id)?)?;
            scores.casts[usize::from(scores.factor.is_some())] = node.attributes.get("to").cloned();
            Some(scores)
        }
        "Mul" => either_order(&node, |scores, id| scaled(scores, Factor { id, divides: false })),
        "Div" => scaled(node.input(0)?, Factor { id: node.input(1)?, divides: true }),
        "Add" => either_order(&node, |scores, mask| masked(scores, Mask::Added(mask))),
        "Where" => [1, 2].into_iter().find_map(|side| {
            sweep.number(node.input(3 - side)?).filter(|fill| fill.value <= ABSORBING)?;
            masked(node.input(side)?, Mask::Filled(node.clone(), side))
        }),
        _ => None,
    }
}

fn reshape_operands(reshape: &Node) -> Option<[ValueId; 2]> {
    operands(reshape).filter(|_| matches!(reshape.attributes.flag("allowzero", false), Ok(false)))
}

/// The mask to add to the scores, after one more step.
fn apply_mask(sweep: &mut Sweep<'_>, origin: &Node, earlier: Option<ValueId>, step: &Mask) -> Result<ValueId> {
    match (step, earlier) {
        (&Mask::Added(mask), None) => Ok(mask),
        (&Mask::Added(mask), Some(earlier)) => sweep.add_node(origin, "Add", [earlier, mask], vec![]),
        (Mask::Filled(select, side), _) => {
            let mut inputs = select.inputs.clone();
            inputs[*side] = match earlier {
                // A bool takes the dtype of the fill.
                None => Some(sweep.add_constant(&Tensor::from_slice(&[false], [], &Device::cpu())?)?),
                earlier => earlier,
            };
            sweep.add_node(origin, "Where", inputs, vec![])
        }
    }
}

/// Splits off a factor of the queries or the keys. It need not be constant, since PyTorch computes it from a shape.
fn scaled(sweep: &Sweep<'_>, id: ValueId) -> (ValueId, Option<Factor>) {
    let split = || {
        let node = sweep.only_for(id, "Mul").or_else(|| sweep.only_for(id, "Div"))?;
        let [left, right] = operands(&node)?;
        let is_reversed = node.is("Mul") && sweep.constant(left).is_some();
        let (operand, id) = if is_reversed { (right, left) } else { (left, right) };
        Some((operand, Some(Factor { id, divides: node.is("Div") })))
    };
    split().unwrap_or((id, None))
}
