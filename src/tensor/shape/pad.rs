//! Padding and cropping.

use smallvec::{SmallVec, smallvec};

use crate::error::{Result, bail};
use crate::layout::{Shape, check_shape};
use crate::plan::Wrap;
use crate::{Axis, Edge, Scalar, Tensor, primitives};

/// # Padding
///
/// Padding is lazy, and fuses like an elementwise operation. Only a large result that is mostly a constant is made at
/// once.
impl Tensor {
    /// Pads an axis with `before` and `after` copies of `value`, which is converted to this tensor's dtype.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![1, 2, 3], [3], &Device::cpu())?;
    /// assert_eq!(x.pad(0, 1, 2, -1)?.to_vec::<i32>()?, [-1, 1, 2, 3, -1, -1]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn pad(&self, axis: impl Into<Axis>, before: usize, after: usize, value: impl Into<Scalar>) -> Result<Tensor> {
        let axis = axis.into().resolve("pad", self.shape())?;
        let mut amounts: SmallVec<[_; 4]> = smallvec![[0; 2]; self.ndim() - axis];
        amounts[0] = [before, after].map(|amount| isize::try_from(amount).unwrap_or(isize::MAX));
        self.padded("pad", &amounts, Edge::Constant(value.into()))
    }

    /// Pads the last axes, each by `[before, after]`. The amounts are in axis order, which is the reverse of PyTorch's.
    ///
    /// A negative amount crops. As in PyTorch, reflection padding must be shorter than its axis, and circular padding
    /// no longer than the cropped axis.
    ///
    /// ```
    /// # use cltensor::{Device, Edge, Tensor};
    /// let x = Tensor::from_vec(vec![1, 2, 3, 4, 5, 6], [2, 3], &Device::cpu())?;
    /// assert_eq!(x.pad_with(&[[2, 0]], Edge::Reflect)?.to_vec::<i32>()?, [3, 2, 1, 2, 3, 6, 5, 4, 5, 6]);
    /// let corner = x.pad_with(&[[1, -1], [-1, 1]], Edge::Constant(0.into()))?;
    /// assert_eq!(corner.to_vec::<i32>()?, [0, 0, 0, 2, 3, 0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("ReflectionPad2d", "ReplicationPad2d", "ZeroPad2d"))]
    pub fn pad_with(&self, amounts: &[[isize; 2]], edge: Edge) -> Result<Tensor> {
        self.padded("pad_with", amounts, edge)
    }

    fn padded(&self, op: &'static str, amounts: &[[isize; 2]], edge: Edge) -> Result<Tensor> {
        let Some(first) = self.ndim().checked_sub(amounts.len()) else {
            bail!(Shape, op, "{} pairs of amounts are too many for the shape {:?}", amounts.len(), self.shape());
        };
        let (wrap, fill) = match edge {
            Edge::Constant(value) => (Wrap::Nearest, value.check_fits(op, self.dtype()).map(|()| Some(value))?),
            Edge::Replicate => (Wrap::Nearest, None),
            Edge::Reflect => (Wrap::Reflect, None),
            Edge::Circular => (Wrap::Circular, None),
        };
        let mut source = self.unchanged();
        let mut shape = Shape::from_slice(self.shape());
        let mut starts: SmallVec<[isize; 4]> = smallvec![0; self.ndim()];
        for (axis, &[before, after]) in (first..).zip(amounts) {
            let size = shape[axis] as i128;
            let padded_size = size + before as i128 + after as i128;
            let cropped_size = size + before.min(0) as i128 + after.min(0) as i128;
            let widest_padding = before.max(after) as i128;
            // Reflection and replication read the uncropped axis. The other modes crop it first.
            let crops_first = !matches!(edge, Edge::Reflect | Edge::Replicate) || widest_padding <= 0;
            let problem = match edge {
                _ if padded_size < 0 || (crops_first && cropped_size < 0) => "that cuts off more than there is",
                Edge::Reflect if widest_padding > 0 && widest_padding >= size => {
                    "a reflection must be shorter than the axis"
                }
                Edge::Replicate if widest_padding > 0 && size == 0 => "an empty axis has no edge to repeat",
                Edge::Circular if widest_padding > cropped_size => "circular padding may wrap around only once",
                _ => "",
            };
            if !problem.is_empty() {
                bail!(
                    Shape,
                    op,
                    "cannot pad axis {axis} of the shape {:?} by [{before}, {after}]: {problem}",
                    self.shape()
                );
            }
            if crops_first && cropped_size < size {
                source =
                    source.viewed(|layout| layout.narrow(axis, before.min(0).unsigned_abs(), cropped_size as usize, 1));
            }
            // A start beyond the clamp would only repeat the same edge element.
            starts[axis] = if crops_first {
                before.max(0)
            } else {
                (before as i128).clamp(-2 * size, padded_size + size) as isize
            };
            shape[axis] = usize::try_from(padded_size).unwrap_or(usize::MAX);
        }
        if check_shape(op, &shape)? == 0 || source.numel() == 0 {
            return Ok(Tensor::full_unchecked(&shape, fill.unwrap_or(0.into()), self.dtype(), self.device()));
        }
        primitives::pad(&source, &starts, &shape, wrap, fill)
    }
}
