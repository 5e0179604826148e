//! Recognises GELU, SiLU and softmax where a file writes them out, and removes nodes that change nothing.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use anyhow::Result;
use cltensor::{Device, Tensor};

use super::arithmetic::{Number, either_order, operands};
use super::sweep::{Sweep, replacement};
use crate::graph::{Attribute, Node, ValueId};

/// `x * gate(x)` as `factor * operator(x)`.
struct Activation {
    x: ValueId,
    operator: &'static str,
    approximate: &'static str,
    factor: f64,
    /// The highest rank among the constants of the gate.
    rank: usize,
}

/// `x * sigmoid(x)`, `x * (1 + erf(x / √2))` and the same with GELU's tanh, each times any number.
pub(super) fn gated(sweep: &mut Sweep<'_>, node: &Node) -> Result<Option<Node>> {
    let Some(product) = sweep.product(node) else { return Ok(None) };
    let &[first, second] = &product.factors[..] else { return Ok(None) };
    let Some(activation) = gate(sweep, first, second).or_else(|| gate(sweep, second, first)) else { return Ok(None) };

    let approximate = Attribute::String(activation.approximate.into());
    let mut y = sweep.add_node(node, activation.operator, [activation.x], vec![("approximate", approximate)])?;
    let factor = activation.factor * product.coefficient.value;
    if factor != 1.0 {
        // `x * (1 + erf(..))` is twice a GELU. If its half follows, `unit_factor` then removes both.
        y = sweep.add_node(node, "cltensor.Scale", [y], vec![("factor", Attribute::Float(factor))])?;
    }
    with_rank(sweep, node, y, activation.rank.max(product.coefficient.rank)).map(Some)
}

fn gate(sweep: &Sweep<'_>, x: ValueId, gate: ValueId) -> Option<Activation> {
    let activation = |operator, approximate, factor, rank| Activation { x, operator, approximate, factor, rank };
    // The rank of the constants, if `function` takes this polynomial of `x`.
    let takes = |function: &Node, expected: [f64; 4]| {
        let cubic = sweep.cubic(function.input(0)?, x)?;
        let is_expected = cubic.iter().zip(expected).all(|(found, expected)| found.is(expected));
        cubic.iter().map(|number| number.rank).max().filter(|_| is_expected)
    };
    if let Some(sigmoid) = sweep.only_for(gate, "Sigmoid") {
        return Some(activation("Swish", "none", 1.0, takes(&sigmoid, [0.0, 1.0, 0.0, 0.0])?));
    }
    either_order(&*sweep.only_for(gate, "Add")?, |odd, one| {
        let one: Number = sweep.number(one).filter(|one| one.value == 1.0)?;
        if let Some(erf) = sweep.only_for(odd, "Erf") {
            return Some(activation("Gelu", "none", 2.0, takes(&erf, [0.0, FRAC_1_SQRT_2, 0.0, 0.0])?.max(one.rank)));
        }
        let linear = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
        let rank = takes(&*sweep.only_for(odd, "Tanh")?, [0.0, linear, 0.0, 0.044715 * linear])?;
        Some(activation("Gelu", "tanh", 2.0, rank.max(one.rank)))
    })
}

/// Removes a product with 1, which may be that of the 2 which `gated` leaves and the half that follows it.
pub(super) fn unit_factor(sweep: &mut Sweep<'_>, node: &Node) -> Result<Option<Node>> {
    let Some(product) = sweep.product(node) else { return Ok(None) };
    let &[mut x] = &product.factors[..] else { return Ok(None) };
    let mut factor = product.coefficient.value;
    if let Some(scale) = sweep.only_for(x, "cltensor.Scale") {
        x = scale.input(0).unwrap_or(x);
        factor *= scale.attributes.float("factor", 1.0)?;
    } else if !node.inputs.contains(&Some(x)) {
        // Factors that cancel may overflow or round on the way.
        return Ok(None);
    }
    (factor == 1.0).then(|| with_rank(sweep, node, x, product.coefficient.rank)).transpose()
}

/// A node that gives `y` with at least `rank` axes, as the constants that were removed would have.
fn with_rank(sweep: &mut Sweep<'_>, origin: &Node, y: ValueId, rank: usize) -> Result<Node> {
    if rank == 0 {
        return Ok(replacement(origin, "Identity", [y], vec![]));
    }
    let ones = sweep.add_constant(&Tensor::from_vec(vec![1i64; rank], [rank], &Device::cpu())?)?;
    Ok(replacement(origin, "Expand", [y, ones], vec![]))
}

/// Removes a `Dropout` that is not in training mode, if nothing reads its mask.
pub(super) fn idle_dropout(sweep: &mut Sweep<'_>, node: &Node) -> Result<Option<Node>> {
    let is_idle = node.is("Dropout")
        && node.output(1).is_none()
        && node.input(2).is_none_or(|training| sweep.scalar(training) == Some(0.0));
    Ok(is_idle
        .then(|| Node { outputs: vec![node.output(0)], ..replacement(node, "Identity", [node.input(0)], vec![]) }))
}

/// With `d = x - max(x)`: `exp(d) / sum(exp(d))` is a softmax, and `d - log(sum(exp(d)))` is its logarithm.
pub(super) fn softmax(sweep: &mut Sweep<'_>, node: &Node) -> Result<Option<Node>> {
    let found = || {
        let [left, right] = operands(node)?;
        let (operator, sum) = match node.operator.name {
            "Div" => ("Softmax", right),
            "Sub" => ("LogSoftmax", sweep.only_for(right, "Log")?.input(0)?),
            _ => return None,
        };
        let (exponentials, axes) = sweep.kept_reduction(sum, "ReduceSum")?;
        let distances = sweep.made_by(exponentials, "Exp")?.input(0)?;
        let [x, max] = operands(&*sweep.made_by(distances, "Sub")?)?;
        let &[axis] = &axes[..] else { return None };
        let matches = left == if node.is("Div") { exponentials } else { distances }
            && sweep.kept_reduction(max, "ReduceMax") == Some((x, axes));
        matches.then(|| replacement(node, operator, [x], vec![("axis", Attribute::Int(axis))]))
    };
    Ok(found())
}
