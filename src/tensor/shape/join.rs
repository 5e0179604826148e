//! Concatenation and stacking.

use std::borrow::Borrow;

use crate::error::{Result, bail};
use crate::layout::{Shape, check_shape};
use crate::tensor::check::promote;
use crate::{Axis, DType, Tensor, primitives};

/// # Joining
impl Tensor {
    /// Concatenates tensors along an axis. Their other sizes must be equal, and their dtypes promote.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![1, 2], [2, 1], &Device::cpu())?;
    /// assert_eq!(Tensor::cat(&[&x, &(&x * 10)], 1)?.to_vec::<i32>()?, [1, 10, 2, 20]);
    /// assert_eq!(Tensor::stack(&[&x, &x, &x], 0)?.shape(), [3, 2, 1]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("concatenate", "concat", "hstack", "vstack"))]
    pub fn cat(parts: &[impl Borrow<Tensor>], axis: impl Into<Axis>) -> Result<Tensor> {
        let mut parts: Vec<&Tensor> = parts.iter().map(Borrow::borrow).collect();
        let dtype = common_dtype("cat", &parts)?;
        // As in PyTorch, the shape [0] joins anything, so that a loop can start from it.
        let first = parts.iter().map(|part| part.shape()).find(|shape| *shape != [0]).unwrap_or(&[0]);
        let axis = axis.into().resolve("cat", first)?;
        for (index, shape) in parts.iter().map(|part| part.shape()).enumerate().filter(|(_, shape)| *shape != [0]) {
            if shape.len() != first.len() || shape[..axis] != first[..axis] || shape[axis + 1..] != first[axis + 1..] {
                bail!(Shape, "cat", "cannot join part {index}, {shape:?}, to {first:?}: only axis {axis} may differ");
            }
        }
        parts.retain(|part| part.ndim() == first.len());
        join("cat", &parts, axis, dtype)
    }

    /// Joins tensors of one shape along a new axis, which becomes axis `axis` of the result. Their dtypes promote.
    pub fn stack(parts: &[impl Borrow<Tensor>], axis: impl Into<Axis>) -> Result<Tensor> {
        let parts: Vec<&Tensor> = parts.iter().map(Borrow::borrow).collect();
        let dtype = common_dtype("stack", &parts)?;
        let first = parts[0].shape();
        let axis = axis.into().resolve_among("stack", first, first.len() + 1)?;
        if let Some(index) = parts.iter().position(|part| part.shape() != first) {
            let shape = parts[index].shape();
            bail!(Shape, "stack", "part {index} is {shape:?} and part 0 is {first:?}: the shapes must be equal");
        }
        let mut shape = Shape::from_slice(first);
        shape.insert(axis, parts.len());
        check_shape("stack", &shape)?;
        primitives::stack(&parts, axis, dtype)
    }
}

/// The dtype that the parts promote to. Refuses an empty list, and parts on different devices.
fn common_dtype(op: &'static str, parts: &[&Tensor]) -> Result<DType> {
    let Some(first) = parts.first() else {
        bail!(InvalidArgument, op, "the list of tensors is empty, and needs at least one");
    };
    parts.iter().try_for_each(|part| first.same_device(op, part))?;
    // Promotion starts from a float, if there is one. Otherwise u64 and a signed integer before it would be an error.
    let start = parts.iter().map(|part| part.dtype()).find(|dtype| dtype.is_float()).unwrap_or(DType::Bool);
    parts.iter().try_fold(start, |dtype, part| promote(op, dtype, part.dtype()))
}

/// Lays parts, whose other sizes are equal, end to end along an axis.
pub(super) fn join(op: &'static str, parts: &[&Tensor], axis: usize, dtype: DType) -> Result<Tensor> {
    let mut shape = Shape::from_slice(parts[0].shape());
    shape[axis] = parts.iter().map(|part| part.shape()[axis]).fold(0, usize::saturating_add);
    check_shape(op, &shape)?;
    primitives::cat(parts, axis, &shape, dtype)
}
