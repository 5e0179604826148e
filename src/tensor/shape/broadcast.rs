//! Views that repeat axes of size 1.

use std::borrow::Borrow;

use super::reshape::format_shape;
use crate::error::{Result, bail};
use crate::layout::{Shape, broadcast_shapes, check_shape};
use crate::{INFER, Tensor};

/// # Broadcasting
impl Tensor {
    /// A view that broadcasts to `shape`: it repeats axes of size 1, and adds leading axes. [`INFER`] keeps an axis's
    /// size.
    #[doc(alias("broadcast_to", "expand_as"))]
    pub fn expand(&self, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        let mut target = Shape::from_slice(shape.as_ref());
        let mut possible = target.len() >= self.ndim();
        for (target, &size) in target.iter_mut().rev().zip(self.shape().iter().rev()) {
            *target = if *target == INFER { size } else { *target };
            possible &= size == *target || size == 1;
        }
        if !possible || target.contains(&INFER) {
            let from = self.shape();
            let to = format_shape(shape.as_ref());
            bail!(
                Shape,
                "expand",
                "cannot expand {from:?} to {to}: only sizes of 1 can grow, and new axes go in front"
            );
        }
        check_shape("expand", &target)?;
        Ok(self.expand_unchecked(&target))
    }

    /// The shape that all of these broadcast to. [`expand`](Self::expand) broadcasts a tensor to it.
    ///
    /// ```
    /// # use cltensor::Tensor;
    /// assert_eq!(Tensor::broadcast_shapes(&[&[3, 1], &[4], &[]])?, [3, 4]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn broadcast_shapes(shapes: &[&[usize]]) -> Result<Vec<usize>> {
        Ok(common_shape("broadcast_shapes", shapes.iter().copied())?.into_vec())
    }

    /// A view of each tensor in the shape that they all broadcast to.
    #[doc(alias = "broadcast_arrays")]
    pub fn broadcast_tensors(tensors: &[impl Borrow<Tensor>]) -> Result<Vec<Tensor>> {
        let shape = common_shape("broadcast_tensors", tensors.iter().map(|tensor| tensor.borrow().shape()))?;
        Ok(tensors.iter().map(|tensor| tensor.borrow().expand_unchecked(&shape)).collect())
    }
}

fn common_shape<'a>(op: &'static str, shapes: impl Iterator<Item = &'a [usize]>) -> Result<Shape> {
    let mut common = Shape::new();
    for shape in shapes {
        let Some(both) = broadcast_shapes(&common, shape) else {
            bail!(Shape, op, "cannot broadcast {common:?} with {shape:?}: from the right, sizes must be equal or 1");
        };
        common = both;
    }
    check_shape(op, &common).map(|_| common)
}
