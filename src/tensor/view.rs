//! Views: new layouts over the same storage.

use super::Tensor;
use crate::error::{Result, bail};
use crate::layout::{Shape, check_shape};
use crate::{Axes, Axis, INFER, Position, Slice};

/// # Views
///
/// A view copies nothing. It is a value like any other tensor: writing to it leaves its source alone.
///
/// ```
/// # use cltensor::{DType, Device, Tensor};
/// let x = Tensor::arange(0, 6, 1, DType::I32, &Device::cpu())?.reshape([2, 3])?;
/// assert_eq!(x.t().flatten().to_vec::<i32>()?, [0, 3, 1, 4, 2, 5]);
/// assert_eq!(x.narrow(1, 1, 2)?.flip(0)?.to_vec::<i32>()?, [4, 5, 1, 2]);
/// assert_eq!(x.unsqueeze(0)?.expand([4, 2, 3])?.permute([2, 0, 1])?.shape(), [3, 4, 2]);
/// assert_eq!(x.diagonal(1)?.to_vec::<i32>()?, [1, 5]);
/// # Ok::<(), cltensor::Error>(())
/// ```
impl Tensor {
    /// The same elements in the same order under another shape, of which one size may be [`INFER`].
    /// It copies only where the strides require it.
    pub fn reshape(&self, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        let asked = shape.as_ref();
        let mut shape: Shape = asked.iter().map(|&size| if size == INFER { 1 } else { size }).collect();
        let known = check_shape("reshape", &shape)?;
        let count = self.numel();
        let mut inferred = (0..asked.len()).filter(|&axis| asked[axis] == INFER);
        let problem = match (inferred.next(), inferred.next()) {
            (None, _) if known == count => return Ok(self.reshaped(&shape)),
            (Some(axis), None) if known > 0 && count.is_multiple_of(known) => {
                shape[axis] = count / known;
                return Ok(self.reshaped(&shape));
            }
            (None, _) => format!("it has {count} elements, not {known}"),
            (Some(_), None) => format!("no single size times {known} gives its {count} elements"),
            (Some(_), Some(_)) => "only one size can be inferred".into(),
        };
        bail!(Shape, "reshape", "cannot view {:?} as {}: {problem}", self.shape(), spell(asked))
    }

    /// Repeats axes of size 1, and adds leading axes, to reach `shape`. [`INFER`] keeps an axis as it is.
    pub fn expand(&self, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        let mut target = Shape::from_slice(shape.as_ref());
        let mut possible = target.len() >= self.ndim();
        for (target, &size) in target.iter_mut().rev().zip(self.shape().iter().rev()) {
            *target = if *target == INFER { size } else { *target };
            possible &= size == *target || size == 1;
        }
        if !possible || target.contains(&INFER) {
            let from = self.shape();
            let to = spell(shape.as_ref());
            bail!(
                Shape,
                "expand",
                "cannot expand {from:?} to {to}: only sizes of 1 can grow, and new axes go in front"
            );
        }
        check_shape("expand", &target)?;
        Ok(self.viewed(|layout| layout.broadcast_to(&target)))
    }

    /// Drops an axis if its size is 1, and otherwise changes nothing.
    pub fn squeeze(&self, axis: impl Into<Axis>) -> Result<Tensor> {
        let axis = axis.into().among("squeeze", self.shape(), self.ndim().max(1))?;
        Ok(if self.shape().get(axis) == Some(&1) {
            self.viewed(|layout| layout.select(axis, 0))
        } else {
            self.unchanged()
        })
    }

    /// Inserts an axis of size 1, so that it becomes axis `axis` of the result.
    pub fn unsqueeze(&self, axis: impl Into<Axis>) -> Result<Tensor> {
        let axis = axis.into().among("unsqueeze", self.shape(), self.ndim() + 1)?;
        let view = self.viewed(|layout| layout.insert_axis(axis, 1, 0));
        check_shape("unsqueeze", view.shape()).map(|_| view)
    }

    /// Reverses an axis.
    pub fn flip(&self, axis: impl Into<Axis>) -> Result<Tensor> {
        Ok(self.reversed(axis.into().among("flip", self.shape(), self.ndim().max(1))?))
    }

    /// The elements along one axis, in row-major order. It copies only where the strides require it.
    pub fn flatten(&self) -> Tensor {
        self.reshaped(&[self.numel()])
    }

    /// This tensor with its elements side by side in row-major order. It copies only if they are not.
    pub fn contiguous(&self) -> Tensor {
        self.in_order()
    }

    /// A tensor with storage of its own, so that it no longer keeps its source alive.
    ///
    /// The copy is launched at once. If that fails, it stays pending and the next read reports why.
    pub fn copy(&self) -> Tensor {
        self.duplicate()
    }

    /// Swaps the last two axes; a vector or scalar is returned as it is.
    pub fn t(&self) -> Tensor {
        if self.ndim() < 2 { self.unchanged() } else { self.turned() }
    }

    /// Swaps two axes.
    pub fn transpose(&self, a: impl Into<Axis>, b: impl Into<Axis>) -> Result<Tensor> {
        let resolve = |axis: Axis| axis.among("transpose", self.shape(), self.ndim().max(1));
        let a = resolve(a.into())?;
        let b = resolve(b.into())?;
        Ok(if a == b { self.unchanged() } else { self.viewed(|layout| layout.transpose(a, b)) })
    }

    /// Reorders the axes: axis `i` of the result is axis `order[i]` of this tensor.
    pub fn permute(&self, order: impl Into<Axes>) -> Result<Tensor> {
        let order = order.into().of("permute", self.shape())?;
        if order.len() != self.ndim() {
            bail!(Shape, "permute", "the order {order:?} must name each axis of the shape {:?}", self.shape());
        }
        Ok(self.viewed(|layout| layout.permute(&order)))
    }

    /// `len` positions of an axis, from `start`.
    pub fn narrow(&self, axis: impl Into<Axis>, start: usize, len: usize) -> Result<Tensor> {
        let axis = axis.into().of("narrow", self.shape())?;
        let size = self.shape()[axis];
        if start > size || len > size - start {
            bail!(Index, "narrow", "{len} positions from {start} pass the end of axis {axis}, of size {size}");
        }
        Ok(self.viewed(|layout| layout.narrow(axis, start, len, 1)))
    }

    /// One position of an axis, without that axis.
    pub fn select(&self, axis: impl Into<Axis>, index: impl Into<Position>) -> Result<Tensor> {
        let axis = axis.into().of("select", self.shape())?;
        let position = index.into().along("select", axis, self.shape()[axis])?;
        Ok(self.viewed(|layout| layout.select(axis, position)))
    }

    /// The part that the entries of [`s!`](crate::s) pick. Axes left out at the end are kept whole.
    pub fn slice(&self, slice: impl AsRef<[Slice]>) -> Result<Tensor> {
        self.try_viewed(|layout| Slice::apply("slice", slice.as_ref(), layout))
    }

    /// Windows of `size` elements, `step` apart along an axis. That axis counts the windows, and a new last axis runs
    /// through each.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor};
    /// let x = Tensor::arange(0, 5, 1, DType::F32, &Device::cpu())?;
    /// assert_eq!(x.unfold(0, 3, 1)?.mean(-1)?.to_vec::<f32>()?, [1.0, 2.0, 3.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn unfold(&self, axis: impl Into<Axis>, size: usize, step: usize) -> Result<Tensor> {
        let axis = axis.into().of("unfold", self.shape())?;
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

    /// A diagonal of the last two axes, which it replaces. A positive `offset` is above the main one.
    pub fn diagonal(&self, offset: isize) -> Result<Tensor> {
        let &[.., height, width] = self.shape() else {
            bail!(Shape, "diagonal", "needs two axes or more, but the shape is {:?}", self.shape());
        };
        let rows = self.ndim() - 2;
        let columns = self.ndim() - 1;
        let top = offset.min(0).unsigned_abs();
        let left = offset.max(0).unsigned_abs();
        let len = height.saturating_sub(top).min(width.saturating_sub(left));
        Ok(self.viewed(|layout| {
            let mut square = layout.narrow(rows, top, len, 1).narrow(columns, left, len, 1);
            square.strides[rows] += square.strides[columns];
            square.select(columns, 0)
        }))
    }

    /// Cuts an axis into parts of the given sizes, which must add up to its size.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor};
    /// let x = Tensor::zeros([5, 2], DType::F32, &Device::cpu())?;
    /// assert_eq!(x.split([1, 4], 0)?[1].shape(), [4, 2]);
    /// assert_eq!(x.chunk(2, 0)?[1].shape(), [2, 2]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn split(&self, sizes: impl AsRef<[usize]>, axis: impl Into<Axis>) -> Result<Vec<Tensor>> {
        let sizes = sizes.as_ref();
        let axis = axis.into().of("split", self.shape())?;
        let size = self.shape()[axis];
        if sizes.iter().try_fold(0usize, |sum, &part| sum.checked_add(part)) != Some(size) {
            bail!(Shape, "split", "the sizes {sizes:?} do not add up to {size}, the size of axis {axis}");
        }
        let starts = sizes.iter().scan(0, |next, &len| Some(std::mem::replace(next, *next + len)));
        starts.zip(sizes).map(|(start, &len)| self.narrow(axis, start, len)).collect()
    }

    /// Cuts an axis into parts of `ceil(size / count)`. As in PyTorch, the last may be smaller and there may be fewer
    /// than `count`.
    pub fn chunk(&self, count: usize, axis: impl Into<Axis>) -> Result<Vec<Tensor>> {
        let axis = axis.into().of("chunk", self.shape())?;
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
}

/// # Sizes
impl Tensor {
    /// The shape as an array, or an error if there are not `N` axes.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor};
    /// let [rows, columns] = Tensor::zeros([2, 3], DType::F32, &Device::cpu())?.dims()?;
    /// assert_eq!((rows, columns), (2, 3));
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn dims<const N: usize>(&self) -> Result<[usize; N]> {
        let Ok(dims) = self.shape().try_into() else {
            bail!(Shape, "dims", "expected {N} axes, but the shape is {:?}", self.shape());
        };
        Ok(dims)
    }

    /// The size of one axis.
    pub fn size(&self, axis: impl Into<Axis>) -> Result<usize> {
        Ok(self.shape()[axis.into().of("size", self.shape())?])
    }
}

/// A shape as the caller wrote it.
fn spell(shape: &[usize]) -> String {
    format!("{shape:?}").replace(&INFER.to_string(), "INFER")
}
