//! Rules for quantised files. They keep weights small, and make products of levels lazy, so that the scaling, the bias
//! and the activation that follow become the GEMM's epilogue.

use std::rc::Rc;

use anyhow::Result;
use cltensor::{DType, Device, Tensor, Weight};

use super::sweep::{Sweep, replacement};
use super::weights::{blockwise, centered_levels, dequantized, is_dequantize_linear};
use crate::element::ElementType;
use crate::graph::{Attribute, Node, ValueId};
use crate::ops;

/// A lowering. An integer of less than a byte is held in a byte, so this tells an operator that needs to know.
pub(super) fn name_sub_byte_types(sweep: &mut Sweep<'_>, node: &Node) -> Result<Option<Node>> {
    let (input, attribute) = match node.operator.name {
        "QuantizeLinear" | "com.microsoft.QuantizeLinear" => (2, "output_dtype"),
        "com.microsoft.GatherBlockQuantized" => (0, "element_type"),
        _ => return Ok(None),
    };
    let element_type = node.input(input).and_then(|id| sweep.element_type(id));
    Ok(element_type.filter(|element_type| element_type.sub_byte().is_some()).map(|ElementType(number)| {
        let mut node = node.clone();
        node.attributes.set(attribute, Attribute::Int(number));
        node
    }))
}

/// Every rewrite of this file.
pub(super) fn rewrite(sweep: &mut Sweep<'_>, node: &Node) -> Result<Option<Node>> {
    match node.operator.name {
        "Cast" if matches!(node.attributes.dtype("to"), Ok(Some(DType::F32))) => integer_sums_as_floats(sweep, node),
        "DynamicQuantizeLinear" => Ok(also_centered(sweep, node)),
        "Gather" => gather_dequantized(sweep, node),
        "Gemm" => gemm_dequantized(sweep, node),
        "MatMul" => product_dequantized(sweep, node, true),
        "QLinearConv" => center_filters(sweep, node),
        "QLinearMatMul" | "com.microsoft.QGemm" => with_weight(sweep, node, [3, 5]),
        "com.microsoft.DynamicQuantizeMatMul" => with_weight(sweep, node, [1, 3]),
        "com.microsoft.GatherBlockQuantized" => gather_blockwise(sweep, node),
        "com.microsoft.MatMulIntegerToFloat" => with_weight(sweep, node, [1, 5]),
        "com.microsoft.MatMulNBits" if node.input(4).is_none() => {
            Ok(blockwise(sweep, node)?.map(|weight| weight_matmul(node, node.input(0), weight, node.input(5))))
        }
        "com.microsoft.QAttention" => with_weight(sweep, node, [1, 7]),
        _ => Ok(None),
    }
}

fn weight_matmul(origin: &Node, x: Option<ValueId>, weight: Weight, bias: Option<ValueId>) -> Node {
    replacement(origin, "cltensor.WeightMatMul", [x, bias], vec![("weight", Attribute::Weight(weight))])
}

/// Adds a node that was made to replace the current one before that instead, and gives its output.
fn add_before(sweep: &mut Sweep<'_>, node: Node) -> Result<ValueId> {
    let attributes = node.attributes.iter().map(|(name, value)| (name, value.clone()));
    sweep.add_node(&node, node.operator.name, node.inputs.clone(), attributes.collect())
}

fn as_floats(sweep: &mut Sweep<'_>, origin: &Node, value: ValueId) -> Result<ValueId> {
    sweep.add_node(origin, "Cast", [value], vec![("to", Attribute::Int(ElementType::FLOAT.0))])
}

// ---- Products of levels ----

/// Gives a `DynamicQuantizeLinear` a fourth output, for [`center`] to find. If no product reads it, it is pruned.
fn also_centered(sweep: &mut Sweep<'_>, node: &Node) -> Option<Node> {
    let mut outputs = (node.outputs.len() == 3).then(|| node.outputs.clone())?;
    outputs.push(Some(sweep.add_value()));
    Some(Node { operator: ops::for_rule("cltensor.DynamicQuantize"), outputs, ..node.clone() })
}

/// Levels less their zero point, in i16. A vector of zero points goes along `axis`.
fn center(
    sweep: &mut Sweep<'_>,
    origin: &Node,
    [levels, zero_point]: [Option<ValueId>; 2],
    axis: i64,
) -> Result<ValueId> {
    let dynamic = levels.and_then(|levels| sweep.made_by(levels, "cltensor.DynamicQuantize"));
    match dynamic
        .filter(|dynamic| zero_point.is_some() && dynamic.output(2) == zero_point)
        .and_then(|dynamic| dynamic.output(3))
    {
        Some(shared) => Ok(shared),
        None => sweep.add_node(origin, "cltensor.Center", [levels, zero_point], vec![("axis", Attribute::Int(axis))]),
    }
}

/// [`center`], in f32.
fn center_as_floats(sweep: &mut Sweep<'_>, origin: &Node, inputs: [Option<ValueId>; 2], axis: i64) -> Result<ValueId> {
    let centered = center(sweep, origin, inputs, axis)?;
    as_floats(sweep, origin, centered)
}

/// Integer sums that are only cast to f32, perhaps after a bias is added, are computed in f32 at once.
fn integer_sums_as_floats(sweep: &mut Sweep<'_>, cast: &Node) -> Result<Option<Node>> {
    let Some(integers) = cast.input(0) else { return Ok(None) };
    let Some(add) = sweep.only_for(integers, "Add") else { return float_sums(sweep, cast, integers) };
    let (Some(first), Some(second)) = (add.input(0), add.input(1)) else { return Ok(None) };
    for [sums, bias] in [[first, second], [second, first]] {
        if let Some(product) = float_sums(sweep, cast, sums)? {
            let product = add_before(sweep, product)?;
            let bias = as_floats(sweep, cast, bias)?;
            return Ok(Some(replacement(cast, "Add", [product, bias], vec![])));
        }
    }
    Ok(None)
}

/// A node in place of `origin` that gives `sums` in f32, if those come from a `MatMulInteger` or a `ConvInteger`.
fn float_sums(sweep: &mut Sweep<'_>, origin: &Node, sums: ValueId) -> Result<Option<Node>> {
    if let Some(product) = sweep.only_for(sums, "MatMulInteger")
        && let Some(weight) = centered_levels(sweep, &product, [1, 3])?
    {
        let a = center(sweep, &product, [product.input(0), product.input(2)], -2)?;
        return Ok(Some(Node { name: product.name.clone(), ..weight_matmul(origin, Some(a), weight, None) }));
    }
    let Some(conv) = sweep.only_for(sums, "ConvInteger") else { return Ok(None) };
    let x = center_as_floats(sweep, &conv, [conv.input(0), conv.input(2)], 1)?;
    let filters = center_as_floats(sweep, &conv, [conv.input(1), conv.input(3)], 0)?;
    let Node { name, attributes, .. } = Rc::unwrap_or_clone(conv);
    Ok(Some(Node { name, attributes, ..replacement(origin, "Conv", [x, filters], vec![]) }))
}

/// The same node, with the attribute `weight` in place of the inputs that are B and its zero point.
fn with_weight(sweep: &mut Sweep<'_>, node: &Node, inputs: [usize; 2]) -> Result<Option<Node>> {
    let Some(weight) = centered_levels(sweep, node, inputs)? else { return Ok(None) };
    let kept = node.inputs.iter().enumerate().map(|(index, id)| id.filter(|_| !inputs.contains(&index)));
    let mut node = Node { inputs: kept.collect(), ..node.clone() };
    node.attributes.set("weight", Attribute::Weight(weight));
    Ok(Some(node))
}

/// A convolution's kernel reads floats, and rearranges them on first use. So constant filters are converted once.
fn center_filters(sweep: &mut Sweep<'_>, node: &Node) -> Result<Option<Node>> {
    let inputs = [node.input(3), node.input(5)];
    if !inputs.iter().all(|id| id.is_some_and(|id| sweep.constant(id).is_some())) {
        return Ok(None);
    }
    let mut node = node.clone();
    node.inputs[3] = Some(center_as_floats(sweep, &node, inputs, 0)?);
    node.inputs[5] = None;
    Ok(Some(node))
}

// ---- Float operators with dequantised weights ----

/// Input 0 times input 1 or, unless `is_plain`, times its transpose. Input 1 is a matrix that is dequantised.
fn product_dequantized(sweep: &mut Sweep<'_>, node: &Node, is_plain: bool) -> Result<Option<Node>> {
    let (Some(a), Some(b)) = (node.input(0), node.input(1)) else { return Ok(None) };
    let Some((weight, _)) = dequantized(sweep, b, is_plain)? else { return Ok(None) };
    let Some(activations) = dequantized_bytes(sweep, a) else {
        return Ok(Some(weight_matmul(node, Some(a), weight, None)));
    };

    // A is quantised too, as in a QDQ file, so the product can be one of integers.
    let levels = center(sweep, node, [activations.input(0), activations.input(2)], -2)?;
    let product = add_before(sweep, weight_matmul(node, Some(levels), weight, None))?;
    Ok(Some(replacement(node, "Mul", [Some(product), activations.input(1)], vec![])))
}

/// The node that makes `value`, if it dequantises bytes to f32 with one constant scale.
fn dequantized_bytes(sweep: &Sweep<'_>, value: ValueId) -> Option<Rc<Node>> {
    let node = sweep.producer(value).filter(|node| is_dequantize_linear(node) && node.output(0) == Some(value))?;
    let scale = sweep.constant(node.input(1)?)?;
    let zero_point = sweep.constant(node.input(2)?)?;
    let has_one_scale = scale.ndim() == 0 && zero_point.numel() == 1;
    let gives_f32 = scale.dtype() == DType::F32 && matches!(node.attributes.int("output_dtype", 0), Ok(0 | 1));
    (has_one_scale && gives_f32 && matches!(zero_point.dtype(), DType::U8 | DType::I8)).then_some(node)
}

fn gemm_dequantized(sweep: &mut Sweep<'_>, node: &Node) -> Result<Option<Node>> {
    let is_one = |name| node.attributes.float(name, 1.0).is_ok_and(|factor| factor == 1.0);
    let is_linear = is_one("alpha") && is_one("beta") && matches!(node.attributes.flag("transA", false), Ok(false));
    let (true, Ok(is_transposed)) = (is_linear, node.attributes.flag("transB", false)) else { return Ok(None) };
    match (product_dequantized(sweep, node, !is_transposed)?, node.input(2)) {
        (Some(product), Some(c)) => {
            let product = add_before(sweep, product)?;
            Ok(Some(replacement(node, "Add", [product, c], vec![])))
        }
        (product, _) => Ok(product),
    }
}

fn weight_gather(sweep: &mut Sweep<'_>, node: &Node, table: Weight, dtype: DType) -> Result<Option<Node>> {
    let like = sweep.add_constant(&Tensor::zeros([], dtype, &Device::cpu())?)?;
    let attributes = vec![("weight", Attribute::Weight(table))];
    Ok(Some(replacement(node, "cltensor.WeightGather", [Some(like), node.input(1)], attributes)))
}

fn gather_dequantized(sweep: &mut Sweep<'_>, node: &Node) -> Result<Option<Node>> {
    let (Some(table), Ok(0 | -2)) = (node.input(0), node.attributes.int("axis", 0)) else { return Ok(None) };
    let Some((table, dtype)) = dequantized(sweep, table, false)? else { return Ok(None) };
    weight_gather(sweep, node, table, dtype)
}

fn gather_blockwise(sweep: &mut Sweep<'_>, node: &Node) -> Result<Option<Node>> {
    let scales = node.input(2).and_then(|id| sweep.constant(id));
    let (Some(scales), Ok(0 | -2)) = (scales, node.attributes.int("gather_axis", 0)) else { return Ok(None) };
    let Some(table) = blockwise(sweep, node)? else { return Ok(None) };
    weight_gather(sweep, node, table, scales.dtype())
}
