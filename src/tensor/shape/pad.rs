//! Padding and cropping.

use smallvec::{SmallVec, smallvec};

use crate::error::{Result, bail};
use crate::layout::{Shape, check_shape};
use crate::plan::Wrap;
use crate::{Axis, Edge, Scalar, Tensor, primitives};

/// # Padding
///
/// Padding is lazy, and fuses like an elementwise operation. Only a large result that is mostly a constant is made at once.
impl Tensor {
    /// Adds `before` and `after` positions of `value`, converted to this tensor's dtype, at the ends of an axis.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![1, 2, 3], [3], &Device::cpu())?;
    /// assert_eq!(x.pad(0, 1, 2, -1)?.to_vec::<i32>()?, [-1, 1, 2, 3, -1, -1]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn pad(&self, axis: impl Into<Axis>, before: usize, after: usize, value: impl Into<Scalar>) -> Result<Tensor> {
        let mut amounts: SmallVec<[_; 4]> = smallvec![[0; 2]; self.ndim() - axis.into().of("pad", self.shape())?];
        amounts[0] = [before, after].map(|amount| isize::try_from(amount).unwrap_or(isize::MAX));
        self.padded("pad", &amounts, Edge::Constant(value.into()))
    }

    /// Pads the last axes, by `[before, after]` for each. They are in axis order, which is the reverse of PyTorch's.
    ///
    /// A negative amount cuts positions off. As in PyTorch, a reflection is shorter than its axis, and circular padding
    /// is no longer than what the cuts leave of it.
    ///
    /// ```
    /// # use cltensor::{Device, Edge, Tensor};
    /// let x = Tensor::from_vec(vec![1, 2, 3, 4, 5, 6], [2, 3], &Device::cpu())?;
    /// assert_eq!(x.pad_with(&[[2, 0]], Edge::Reflect)?.to_vec::<i32>()?, [3, 2, 1, 2, 3, 6, 5, 4, 5, 6]);
    /// let corner = x.pad_with(&[[1, -1], [-1, 1]], Edge::Constant(0.into()))?;
    /// assert_eq!(corner.to_vec::<i32>()?, [0, 0, 0, 2, 3, 0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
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
            let length = size + before as i128 + after as i128;
            let kept = size + before.min(0) as i128 + after.min(0) as i128;
            let widest = before.max(after) as i128;
            // A mirror or an edge stays where it was, even if the cuts remove it. The rest is cut first.
            let cuts_first = !matches!(edge, Edge::Reflect | Edge::Replicate) || widest <= 0;
            let problem = match edge {
                _ if length < 0 || (cuts_first && kept < 0) => "that cuts off more than there is",
                Edge::Reflect if widest > 0 && widest >= size => "a reflection must be shorter than the axis",
                Edge::Replicate if widest > 0 && size == 0 => "an empty axis has no edge to repeat",
                Edge::Circular if widest > kept => "circular padding may wrap around only once",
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
            if cuts_first && kept < size {
                source = source.viewed(|layout| layout.narrow(axis, before.min(0).unsigned_abs(), kept as usize, 1));
            }
            // Any farther off, and the same edge would be repeated.
            starts[axis] =
                if cuts_first { before.max(0) } else { (before as i128).clamp(-2 * size, length + size) as isize };
            shape[axis] = usize::try_from(length).unwrap_or(usize::MAX);
        }
        if check_shape(op, &shape)? == 0 || source.numel() == 0 {
            return Ok(Tensor::full_unchecked(&shape, fill.unwrap_or(0.into()), self.dtype(), self.device()));
        }
        primitives::pad(&source, &starts, &shape, wrap, fill)
    }
}
