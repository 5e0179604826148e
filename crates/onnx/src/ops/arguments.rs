//! Checks on the numbers that a file gives an operator.

use anyhow::{Context, Result, ensure};
use cltensor::{DType, Tensor};

use crate::graph::Node;

/// An axis of a tensor with `rank` axes. A negative one counts from the end.
pub(super) fn axis(axis: i64, rank: usize) -> Result<usize> {
    let from_start = if axis < 0 { axis + rank as i64 } else { axis };
    let found = usize::try_from(from_start).ok().filter(|&axis| axis < rank);
    found.with_context(|| format!("the axis {axis} is out of range for {rank} axes"))
}

/// Several axes, of which none may repeat.
pub(super) fn axes(given: &[i64], rank: usize) -> Result<Vec<usize>> {
    ensure!(given.len() <= rank, "{} axes are given, for a tensor with {rank}", given.len());
    let axes: Vec<usize> = given.iter().map(|&given| axis(given, rank)).collect::<Result<_>>()?;
    ensure!((1..axes.len()).all(|end| !axes[..end].contains(&axes[end])), "the axes {given:?} repeat");
    Ok(axes)
}

pub(super) fn size(size: i64) -> Result<usize> {
    usize::try_from(size).ok().with_context(|| format!("the size {size} is negative"))
}

pub(super) fn sizes(sizes: &[i64]) -> Result<Vec<usize>> {
    sizes.iter().copied().map(size).collect()
}

/// A product of sizes that need not be those of one tensor.
pub(super) fn product(sizes: &[usize]) -> Result<usize> {
    let product = sizes.iter().try_fold(1, |product: usize, &size| product.checked_mul(size));
    product.filter(|&product| isize::try_from(product).is_ok()).with_context(|| format!("{sizes:?} is too large"))
}

/// A vector with one element for each index of `axis`, shaped to broadcast against a tensor with `rank` axes.
pub(super) fn along(vector: &Tensor, axis: usize, rank: usize) -> Result<Tensor> {
    ensure!(axis < rank, "the input has {rank} axes, and needs at least {}", axis + 1);
    let mut shape = vec![1; rank - axis];
    shape[0] = vector.numel();
    Ok(vector.reshape(shape)?)
}

/// 0, 1, 2 and so on along `axis`, in i64 and shaped to broadcast against `like`.
pub(super) fn positions(like: &Tensor, axis: usize) -> Result<Tensor> {
    along(&Tensor::arange(0, like.size(axis)?, 1, DType::I64, like.device())?, axis, like.ndim())
}

/// f16 and bf16 as f32, for a formula that should round only once.
pub(super) fn widened(x: &Tensor) -> Result<Tensor> {
    Ok(if matches!(x.dtype(), DType::F16 | DType::BF16) { x.to_dtype(DType::F32)? } else { x.clone() })
}

/// Applies a formula to `x` widened, and rounds its result to the dtype of `x`.
pub(super) fn rounded_once(x: &Tensor, formula: impl FnOnce(Tensor) -> Result<Tensor>) -> Result<Tensor> {
    Ok(formula(widened(x)?)?.to_dtype(x.dtype())?)
}

/// Refuses, at load, an attribute that names an element type which no dtype is.
pub(super) fn check_element_types(node: &Node) -> Result<()> {
    ["to", "dtype", "output_datatype"].iter().try_for_each(|name| node.attributes.dtype(name).map(drop))
}
