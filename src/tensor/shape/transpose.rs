//! Views with the axes in another order.

use crate::error::{Result, bail};
use crate::layout::Shape;
use crate::{Axes, Axis, Tensor};

/// # Transposing
impl Tensor {
    /// Swaps two axes.
    #[doc(alias("swapaxes", "swapdims"))]
    pub fn transpose(&self, a: impl Into<Axis>, b: impl Into<Axis>) -> Result<Tensor> {
        let resolve = |axis: Axis| axis.resolve_allowing_scalar("transpose", self.shape());
        let a = resolve(a.into())?;
        let b = resolve(b.into())?;
        Ok(if a == b { self.unchanged() } else { self.viewed(|layout| layout.transpose(a, b)) })
    }

    /// Reorders the axes: axis `i` of the result is axis `order[i]` of this tensor.
    #[doc(alias = "permute_dims")]
    pub fn permute(&self, order: impl Into<Axes>) -> Result<Tensor> {
        let order = order.into().resolve("permute", self.shape())?;
        if order.len() != self.ndim() {
            bail!(Shape, "permute", "the order {order:?} must name each axis of the shape {:?}", self.shape());
        }
        Ok(self.permute_unchecked(&order))
    }

    /// A view with the `source` axes moved to `destination`. The other axes keep their order.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor};
    /// let x = Tensor::zeros([2, 3, 4], DType::F32, &Device::cpu())?;
    /// assert_eq!(x.movedim(0, -1)?.shape(), [3, 4, 2]);
    /// assert_eq!(x.movedim([1, 2], [1, 0])?.shape(), [4, 3, 2]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias = "moveaxis")]
    pub fn movedim(&self, source: impl Into<Axes>, destination: impl Into<Axes>) -> Result<Tensor> {
        let from = source.into().resolve("movedim", self.shape())?;
        let to = destination.into().resolve("movedim", self.shape())?;
        if from.len() != to.len() {
            bail!(Shape, "movedim", "cannot move the axes {from:?} to the places {to:?}: their numbers must be equal");
        }
        let mut order: Shape = (0..self.ndim()).filter(|axis| !from.contains(axis)).collect();
        let mut moves: Vec<_> = to.into_iter().zip(from).collect();
        moves.sort_unstable();
        moves.into_iter().for_each(|(place, axis)| order.insert(place, axis));
        Ok(self.permute_unchecked(&order))
    }
}
