//! Recognises layer norm and RMS norm where a file writes them out.

use anyhow::Result;
use cltensor::DType;

use super::arithmetic::{either_order, operands};
use super::sweep::{Sweep, replacement};
use crate::graph::{Attribute, Node, ValueId};

/// `d / sqrt(mean(d²) + epsilon)`, where `d` is `x - mean(x)` or `x` itself.
pub(super) fn norm(sweep: &mut Sweep<'_>, node: &Node) -> Result<Option<Node>> {
    Ok(match node.operator.name {
        "Div" => operands(node).and_then(|[d, root]| norm_of(sweep, node, d, sweep.only_for(root, "Sqrt")?.input(0)?)),
        "Mul" => either_order(node, |d, factor| norm_of(sweep, node, d, inverse_root_of(sweep, factor)?)),
        _ => None,
    })
}

/// `v`, if the value is `1 / sqrt(v)` in one of its spellings.
fn inverse_root_of(sweep: &Sweep<'_>, id: ValueId) -> Option<ValueId> {
    let node = sweep.producer(id)?;
    let root = match node.operator.name {
        "Pow" => return sweep.power(&node).filter(|&(_, exponent)| exponent == -0.5).map(|(base, _)| base),
        "Reciprocal" => node.input(0)?,
        "Div" => {
            operands(&node).filter(|&[one, _]| sweep.number(one).is_some_and(|n| n.value == 1.0 && n.rank <= 1))?[1]
        }
        _ => return None,
    };
    sweep.made_by(root, "Sqrt")?.input(0)
}

fn norm_of(sweep: &Sweep<'_>, origin: &Node, d: ValueId, shifted_variance: ValueId) -> Option<Node> {
    either_order(&*sweep.made_by(shifted_variance, "Add")?, |variance, epsilon| {
        // The variance has an axis, so an epsilon with one does not raise its rank.
        let epsilon = sweep.number(epsilon).filter(|epsilon| epsilon.rank <= 1 && epsilon.value >= 0.0)?.value;
        let (squares, axes) = sweep.kept_reduction(variance, "ReduceMean")?;
        let square = sweep.producer(squares)?;
        let squared = match sweep.power(&square) {
            Some((base, 2.0)) => base,
            _ => operands(&square).filter(|[left, right]| square.is("Mul") && left == right)?[0],
        };
        let uncentred = |id| {
            let [x, mean] = operands(&*sweep.made_by(id, "Sub")?)?;
            (sweep.kept_reduction(mean, "ReduceMean")? == (x, axes.clone())).then_some(x)
        };
        // Some exporters subtract the mean twice, once for each use.
        let centred = uncentred(d).filter(|&x| uncentred(squared) == Some(x));
        let x = centred.or((squared == d).then_some(d))?;
        let attributes = vec![
            ("axes", Attribute::Ints(axes)),
            ("centred", Attribute::Int(centred.is_some().into())),
            ("epsilon", Attribute::Float(epsilon)),
        ];
        Some(replacement(origin, "cltensor.Norm", [x], attributes))
    })
}

/// An RMS norm of `x - mean(x)` is a layer norm. ONNX Runtime's optimiser leaves one so when it has moved a transpose
/// between the two.
pub(super) fn centred_rms(sweep: &mut Sweep<'_>, node: &Node) -> Result<Option<Node>> {
    let found = || {
        let is_rms = node.is("SimplifiedLayerNormalization") && node.output(1).is_none();
        let [input, scale] = operands(node).filter(|_| is_rms && matches!(node.attributes.int("axis", -1), Ok(-1)))?;
        let transpose = sweep.only_for(input, "Transpose")?;
        let order = transpose.attributes.ints("perm").ok()??.to_vec();
        let [x, mean] = operands(&*sweep.only_for(transpose.input(0)?, "Sub")?)?;
        let (averaged, axes) = sweep.kept_reduction(mean, "ReduceMean")?;
        let last = *order.last()?;
        let is_centred = averaged == x && (axes == [last] || axes == [last.checked_sub(order.len() as i64)?]);
        let attributes = vec![
            ("axes", Attribute::Ints(vec![-1])),
            ("epsilon", Attribute::Float(node.attributes.float("epsilon", 1e-5).ok()?)),
            ("to", Attribute::Int(sweep.element_type(scale)?.0)),
        ];
        is_centred.then_some((x, order, scale, attributes))
    };
    let Some((x, order, scale, attributes)) = found() else { return Ok(None) };
    let rows = sweep.add_node(node, "Transpose", [x], vec![("perm", Attribute::Ints(order))])?;
    Ok(Some(replacement(node, "cltensor.Norm", [rows, scale], attributes)))
}

/// A product with a constant that follows a norm becomes its scale, and then a sum with one becomes its bias.
pub(super) fn affine(sweep: &mut Sweep<'_>, node: &Node) -> Result<Option<Node>> {
    let slot = match node.operator.name {
        "Mul" => 1,
        "Add" => 2,
        _ => return Ok(None),
    };
    Ok(either_order(node, |normalized, constant| {
        sweep.constant(constant).map(drop)?;
        let norm = sweep.only_for(normalized, "cltensor.Norm").filter(|norm| norm.inputs.len() <= slot)?;
        let mut inputs = norm.inputs.clone();
        inputs.resize(slot, None);
        inputs.push(Some(constant));
        Some(Node { inputs, outputs: node.outputs.clone(), ..Node::clone(&norm) })
    }))
}

/// A cast to a float joins the norm before it, so that a scale after the cast can too. The result is then rounded once.
pub(super) fn cast(sweep: &mut Sweep<'_>, node: &Node) -> Result<Option<Node>> {
    let found = || {
        let norm = sweep.only_for(node.input(0).filter(|_| node.is("Cast"))?, "cltensor.Norm")?;
        let dtype = node.attributes.dtype("to").ok()??;
        if !dtype.is_float() || dtype == DType::F64 || norm.attributes.get("to").is_some() {
            return None;
        }
        let mut norm = Node { outputs: node.outputs.clone(), ..Node::clone(&norm) };
        norm.attributes.set("to", node.attributes.get("to")?.clone());
        Some(norm)
    };
    Ok(found())
}
