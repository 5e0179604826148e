//! Moves constant work around a convolution or a product into its weights, its bias or its padding.

use anyhow::Result;
use cltensor::{DType, Tensor};

use super::arithmetic::either_order;
use super::sweep::{Sweep, replacement};
use crate::graph::{Attribute, Node, ValueId};

/// `MatMul` by a constant matrix and then `Add` of a constant vector is a `Gemm`, whose kernel needs no epilogue.
pub(super) fn bias(sweep: &mut Sweep<'_>, node: &Node) -> Result<Option<Node>> {
    if !node.is("Add") {
        return Ok(None);
    }
    Ok(either_order(node, |product, bias| {
        let matmul = sweep.only_for(product, "MatMul")?;
        let [_, columns] = sweep.constant(matmul.input(1)?)?.dims().ok()?;
        sweep.constant(bias).filter(|bias| bias.shape() == [columns] && bias.dtype().is_float()).map(drop)?;
        Some(Node {
            outputs: node.outputs.clone(),
            ..replacement(&matmul, "Gemm", [matmul.input(0), matmul.input(1), Some(bias)], vec![])
        })
    }))
}

/// Zeros that a `Pad` puts around the spatial axes become the padding of the `Conv` that follows.
pub(super) fn padding(sweep: &mut Sweep<'_>, node: &Node) -> Result<Option<Node>> {
    let found = || {
        let pad = sweep.only_for(node.input(0).filter(|_| node.is("Conv"))?, "Pad")?;
        let is_zero = |value| sweep.number(value).is_some_and(|number| number.value == 0.0);
        let pads_zeros = pad.attributes.find_string("mode").ok()?.is_none_or(|mode| mode == "constant")
            && pad.attributes.float("value", 0.0).ok()? == 0.0
            && pad.input(2).is_none_or(is_zero);
        let has_own_pads = node.attributes.find_string("auto_pad").ok()?.is_none_or(|mode| mode == "NOTSET");
        let amounts = sweep.input_or_attribute(&pad, 1, "pads").filter(|_| pad.input(3).is_none())?;
        let (&[0, 0, ref before @ ..], &[0, 0, ref after @ ..]) = amounts.split_at(amounts.len() / 2) else {
            return None;
        };
        let added = [before, after].concat();
        let own = node.attributes.ints("pads").ok()?.map_or_else(|| vec![0; added.len()], <[i64]>::to_vec);
        if !pads_zeros
            || !has_own_pads
            || own.len() != added.len()
            || added.iter().chain(&own).any(|&amount| amount < 0)
        {
            return None;
        }
        let mut conv = node.clone();
        conv.inputs[0] = pad.input(0);
        conv.attributes.set(
            "pads",
            Attribute::Ints(own.iter().zip(added).map(|(own, added)| own.saturating_add(added)).collect()),
        );
        Some(conv)
    };
    Ok(found())
}

/// A convolution with a constant weight that nothing else reads.
struct Convolution {
    node: Node,
    weight: Tensor,
    bias: Option<Tensor>,
    /// The weight's axis of output channels.
    output_axis: usize,
}

impl Convolution {
    fn of(sweep: &Sweep<'_>, output: ValueId) -> Option<Convolution> {
        let is_ungrouped = |node: &Node| node.attributes.int("group", 1).is_ok_and(|groups| groups == 1);
        let (node, output_axis) = match sweep.only_for(output, "Conv") {
            Some(node) => (node, 0),
            None => (sweep.only_for(output, "ConvTranspose").filter(|node| is_ungrouped(node))?, 1),
        };
        let weight = sweep.constant(node.input(1).filter(|&id| sweep.readers(id) == 1)?)?;
        let weight =
            Some(weight).filter(|weight| weight.ndim() >= 3 && weight.numel() > 0 && weight.dtype().is_float())?;
        let bias = match node.input(2) {
            Some(id) => Some(sweep.constant(id).filter(|bias| bias.shape() == [weight.shape()[output_axis]])?),
            None => None,
        };
        Some(Convolution { node: Node::clone(&node), weight, bias, output_axis })
    }

    fn channels(&self) -> usize {
        self.weight.shape()[self.output_axis]
    }

    /// A constant that is one number, or one for each channel of the output, as a vector.
    fn per_channel(&self, sweep: &Sweep<'_>, id: ValueId) -> Option<Tensor> {
        let constant = sweep.constant(id).filter(|constant| constant.dtype() == self.weight.dtype())?;
        let missing_axes = self.weight.ndim().checked_sub(constant.ndim())?;
        let fits = |(axis, &size): (usize, &usize)| size == 1 || (missing_axes + axis == 1 && size == self.channels());
        constant.shape().iter().enumerate().all(fits).then(|| constant.flatten())
    }
}

/// A batch norm, a product or a sum that follows a convolution and is the same for each pixel joins its weight and bias.
pub(super) fn affine(sweep: &mut Sweep<'_>, node: &Node) -> Result<Option<Node>> {
    let with_constant = |output, constant| {
        let convolution = Convolution::of(sweep, output)?;
        let vector = convolution.per_channel(sweep, constant)?;
        Some((convolution, vector))
    };
    // The arithmetic is in f64 on the host, so each new constant is rounded once.
    let exact = |vector: &Tensor| vector.to_device(&cltensor::Device::cpu())?.to_dtype(DType::F64);
    let (convolution, scale, shift) = match node.operator.name {
        "Mul" | "Add" => {
            let Some((convolution, vector)) = either_order(node, with_constant) else { return Ok(None) };
            let vector = Some(exact(&vector)?);
            if node.is("Mul") { (convolution, vector, None) } else { (convolution, None, vector) }
        }
        "BatchNormalization" => {
            let Some((convolution, [gamma, beta, mean, variance])) = batch_norm(sweep, node) else { return Ok(None) };
            let epsilon = node.attributes.float("epsilon", 1e-5)?;
            let scale = exact(&gamma)?.try_div(exact(&variance)?.try_add(epsilon)?.sqrt())?;
            let shift = exact(&beta)?.try_sub(exact(&mean)?.try_mul(&scale)?)?;
            (convolution, Some(scale), Some(shift))
        }
        _ => return Ok(None),
    };

    let channels = convolution.channels();
    let Convolution { node: mut folded, weight, bias, output_axis } = convolution;
    let mut bias = match bias {
        Some(bias) => exact(&bias)?,
        None => Tensor::zeros([channels], DType::F64, &cltensor::Device::cpu())?,
    };
    folded.inputs.resize(3, None);
    folded.outputs = vec![node.output(0)];
    if let Some(scale) = scale {
        // A scaled weight could leave f16's narrow range. The scale then stays an epilogue.
        if weight.dtype() == DType::F16 || !scale.isfinite().all(..)?.item::<bool>()? {
            return Ok(None);
        }
        bias = bias.try_mul(&scale)?;
        let mut shape = vec![1; weight.ndim()];
        shape[output_axis] = scale.numel();
        let dtype = if weight.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
        let scale = scale.reshape(shape)?.to_dtype(dtype)?.to_device(weight.device())?;
        folded.inputs[1] = Some(sweep.add_constant(&weight.try_mul(scale)?.to_dtype(weight.dtype())?)?);
    }
    if let Some(shift) = shift {
        bias = bias.try_add(shift)?;
    }
    folded.inputs[2] = Some(sweep.add_constant(&bias.to_dtype(weight.dtype())?)?);
    Ok(Some(folded))
}

fn batch_norm(sweep: &Sweep<'_>, node: &Node) -> Option<(Convolution, [Tensor; 4])> {
    let is_inference = node.outputs.len() == 1 && !node.attributes.flag("training_mode", false).ok()?;
    let convolution = Convolution::of(sweep, node.input(0).filter(|_| is_inference)?)?;
    let vector = |index| sweep.constant(node.input(index)?).filter(|vector| vector.shape() == [convolution.channels()]);
    let vectors = [vector(1)?, vector(2)?, vector(3)?, vector(4)?];
    Some((convolution, vectors))
}
