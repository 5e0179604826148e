//! Views of consecutive parts of an axis.

use crate::error::{Result, bail};
use crate::{Axis, Tensor};

/// # Splitting
impl Tensor {
    /// Splits an axis into views of the given sizes, which must add up to its size.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor};
    /// let x = Tensor::zeros([5, 2], DType::F32, &Device::cpu())?;
    /// assert_eq!(x.split([1, 4], 0)?[1].shape(), [4, 2]);
    /// assert_eq!(x.chunk(2, 0)?[1].shape(), [2, 2]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias = "split_with_sizes")]
    pub fn split(&self, sizes: impl AsRef<[usize]>, axis: impl Into<Axis>) -> Result<Vec<Tensor>> {
        let sizes = sizes.as_ref();
        let axis = axis.into().resolve("split", self.shape())?;
        let size = self.shape()[axis];
        if sizes.iter().try_fold(0usize, |sum, &part| sum.checked_add(part)) != Some(size) {
            bail!(Shape, "split", "the sizes {sizes:?} do not add up to {size}, the size of axis {axis}");
        }
        let starts = sizes.iter().scan(0, |next, &len| Some(std::mem::replace(next, *next + len)));
        starts.zip(sizes).map(|(start, &len)| self.narrow(axis, start, len)).collect()
    }

    /// Splits an axis into views of `ceil(size / count)`. As in PyTorch, the last may be smaller, and there may be
    /// fewer than `count`.
    pub fn chunk(&self, count: usize, axis: impl Into<Axis>) -> Result<Vec<Tensor>> {
        let axis = axis.into().resolve("chunk", self.shape())?;
        if count == 0 {
            bail!(InvalidArgument, "chunk", "the count is 0, and must be at least 1");
        }
        let size = self.shape()[axis];
        let len = size.div_ceil(count);
        let mut parts = Vec::new();
        let count = if size == 0 { count } else { size.div_ceil(len) };
        if parts.try_reserve_exact(count).is_err() {
            bail!(InvalidArgument, "chunk", "{count} parts do not fit in host memory");
        }
        for start in (0..count).map(|part| part * len) {
            parts.push(self.narrow(axis, start, len.min(size - start))?);
        }
        Ok(parts)
    }

    /// A view of each slice along an axis, without that axis. It is the inverse of [`stack`](Self::stack).
    #[doc(alias = "unstack")]
    pub fn unbind(&self, axis: impl Into<Axis>) -> Result<Vec<Tensor>> {
        let axis = axis.into().resolve("unbind", self.shape())?;
        let count = self.shape()[axis];
        let mut parts = Vec::new();
        if parts.try_reserve_exact(count).is_err() {
            bail!(InvalidArgument, "unbind", "{count} parts do not fit in host memory");
        }
        parts.extend((0..count).map(|position| self.viewed(|layout| layout.select(axis, position))));
        Ok(parts)
    }
}
