//! Views of part of a tensor.

use crate::error::{Result, bail};
use crate::layout::check_shape;
use crate::{Axis, Position, Slice, Tensor};

/// # Slicing
///
/// These return views. A write to a view copies it first (copy-on-write), so it never changes the source.
impl Tensor {
    /// The part that the entries of [`s!`](crate::s) select: Python's `x[1, 2:5]` is `x.slice(s![1, 2..5])`. Trailing
    /// axes with no entry are kept whole.
    #[doc(alias = "__getitem__")]
    pub fn slice(&self, slice: impl AsRef<[Slice]>) -> Result<Tensor> {
        self.try_viewed(|layout| Slice::apply("slice", slice.as_ref(), layout))
    }

    /// The `len` indices of an axis that begin at `start`.
    pub fn narrow(&self, axis: impl Into<Axis>, start: usize, len: usize) -> Result<Tensor> {
        let axis = axis.into().resolve("narrow", self.shape())?;
        let size = self.shape()[axis];
        if start > size || len > size - start {
            bail!(Index, "narrow", "{len} positions from {start} pass the end of axis {axis}, of size {size}");
        }
        Ok(self.narrow_unchecked(axis, start, len))
    }

    /// The slice at one index of an axis, without that axis.
    pub fn select(&self, axis: impl Into<Axis>, index: impl Into<Position>) -> Result<Tensor> {
        let axis = axis.into().resolve("select", self.shape())?;
        let position = index.into().resolve("select", axis, self.shape()[axis])?;
        Ok(self.select_unchecked(axis, position))
    }

    /// Sliding windows of `size` elements, `step` apart along an axis. In the result, that axis indexes the windows,
    /// and a new last axis indexes the elements of each.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor};
    /// let x = Tensor::arange(0, 5, 1, DType::F32, &Device::cpu())?;
    /// assert_eq!(x.unfold(0, 3, 1)?.mean(-1)?.to_vec::<f32>()?, [1.0, 2.0, 3.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias = "sliding_window_view")]
    pub fn unfold(&self, axis: impl Into<Axis>, size: usize, step: usize) -> Result<Tensor> {
        let axis = axis.into().resolve("unfold", self.shape())?;
        let length = self.shape()[axis];
        if step == 0 {
            bail!(InvalidArgument, "unfold", "the step is 0, and must be at least 1");
        }
        if size > length {
            bail!(Shape, "unfold", "a window of {size} does not fit axis {axis}, of size {length}");
        }
        self.try_viewed(|layout| {
            let windows = layout.clone().narrow(axis, 0, (length - size) / step + 1, step as isize);
            let windows = windows.insert_axis(self.ndim(), size, layout.strides[axis]);
            check_shape("unfold", &windows.shape).map(|_| windows)
        })
    }
}
