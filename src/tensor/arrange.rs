//! Moving, repeating and broadcasting axes.

use std::borrow::Borrow;

use super::Tensor;
use super::index::out_of_range;
use crate::args::Value;
use crate::error::{Result, bail};
use crate::layout::{Shape, broadcast_shapes, check_shape};
use crate::{Axes, Axis, DType, Indexing, Operand};

/// # Arranging axes
impl Tensor {
    /// A view with one axis or several at other places. The rest keep their order.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor};
    /// let x = Tensor::zeros([2, 3, 4], DType::F32, &Device::cpu())?;
    /// assert_eq!(x.movedim(0, -1)?.shape(), [3, 4, 2]);
    /// assert_eq!(x.movedim([1, 2], [1, 0])?.shape(), [4, 3, 2]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn movedim(&self, source: impl Into<Axes>, destination: impl Into<Axes>) -> Result<Tensor> {
        let from = source.into().of("movedim", self.shape())?;
        let to = destination.into().of("movedim", self.shape())?;
        if from.len() != to.len() {
            bail!(Shape, "movedim", "cannot move the axes {from:?} to the places {to:?}: their numbers must be equal");
        }
        let mut order: Shape = (0..self.ndim()).filter(|axis| !from.contains(axis)).collect();
        let mut moves: Vec<_> = to.into_iter().zip(from).collect();
        moves.sort_unstable();
        moves.into_iter().for_each(|(place, axis)| order.insert(place, axis));
        Ok(self.viewed(|layout| layout.permute(&order)))
    }

    /// A view of each position of an axis, without that axis. It undoes [`stack`](Self::stack).
    pub fn unbind(&self, axis: impl Into<Axis>) -> Result<Vec<Tensor>> {
        let axis = axis.into().of("unbind", self.shape())?;
        let count = self.shape()[axis];
        let mut parts = Vec::new();
        if parts.try_reserve_exact(count).is_err() {
            bail!(InvalidArgument, "unbind", "{count} parts do not fit in host memory");
        }
        parts.extend((0..count).map(|position| self.viewed(|layout| layout.select(axis, position))));
        Ok(parts)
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
    pub fn broadcast_tensors(tensors: &[impl Borrow<Tensor>]) -> Result<Vec<Tensor>> {
        let shape = common_shape("broadcast_tensors", tensors.iter().map(|tensor| tensor.borrow().shape()))?;
        Ok(tensors.iter().map(|tensor| tensor.borrow().broadcast(&shape)).collect())
    }

    /// The coordinates of a grid: a view of each vector, repeated along the axes of the others. Nothing is copied.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Indexing, Tensor};
    /// let ramp = |count: i32| Tensor::arange(0, count, 1, DType::I32, &Device::cpu());
    /// let grid = Tensor::meshgrid(&[ramp(3)?, ramp(2)?], Indexing::Xy)?;
    /// assert_eq!((&grid[0] + &grid[1] * 10).to_string(), "[[ 0  1  2]\n [10 11 12]]");
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn meshgrid(vectors: &[impl Borrow<Tensor>], indexing: Indexing) -> Result<Vec<Tensor>> {
        let op = "meshgrid";
        let vectors = Vec::from_iter(vectors.iter().map(Borrow::borrow));
        let Some(&first): Option<&&Tensor> = vectors.first() else {
            bail!(InvalidArgument, op, "the list of vectors is empty, and needs at least one");
        };
        for (index, vector) in vectors.iter().enumerate() {
            first.same_device(op, vector)?;
            if vector.ndim() > 1 {
                bail!(Shape, op, "input {index} must be a vector, but its shape is {:?}", vector.shape());
            }
            if vector.dtype() != first.dtype() {
                let own = vector.dtype();
                let others = first.dtype();
                bail!(DType, op, "input {index} is {own} and input 0 is {others}; convert one with to_dtype");
            }
        }
        let swaps = indexing == Indexing::Xy && vectors.len() > 1;
        let place = |index: usize| if swaps && index < 2 { 1 - index } else { index };
        let shape: Shape = (0..vectors.len()).map(|axis| vectors[place(axis)].numel()).collect();
        check_shape(op, &shape)?;
        let spread = |(index, vector): (usize, &&Tensor)| {
            let mut along = vec![1; shape.len() - place(index)];
            along[0] = vector.numel();
            vector.reshaped(&along).broadcast(&shape)
        };
        Ok(vectors.iter().enumerate().map(spread).collect())
    }

    /// Repeats each position of an axis, with the copies side by side. This is NumPy's `repeat`.
    ///
    /// `repeats` is one count for all, or a vector of integers with one for each position. A tensor of counts decides
    /// the result's shape, so then the call waits for the device.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![2, 0, 1], [3], &Device::cpu())?;
    /// assert_eq!(x.repeat_interleave(2, 0)?.to_vec::<i32>()?, [2, 2, 0, 0, 1, 1]);
    /// assert_eq!((&x * 10).repeat_interleave(&x, 0)?.to_vec::<i32>()?, [20, 20, 10]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn repeat_interleave(&self, repeats: impl Into<Operand>, axis: impl Into<Axis>) -> Result<Tensor> {
        let op = "repeat_interleave";
        let repeats = repeats.into();
        let axis = axis.into().of(op, self.shape())?;
        let size = self.shape()[axis];
        let dtype = repeats.dtype();
        if !dtype.is_integer() {
            bail!(DType, op, "the counts must be integers, not {dtype}");
        }
        let counts = match repeats.0 {
            Value::Tensor(counts) => counts,
            Value::Scalar(count) => {
                let Ok(count) = usize::try_from(count.to_i128()) else {
                    bail!(InvalidArgument, op, "the count {count} is negative");
                };
                let mut shape = Shape::from_slice(self.shape());
                shape[axis] = size.saturating_mul(count);
                check_shape(op, &shape)?;
                let count = if size == 0 { 0 } else { count };
                return Ok(self.viewed(|layout| layout.insert_axis(axis + 1, count, 0)).reshaped(&shape));
            }
        };
        self.same_device(op, &counts)?;
        if counts.ndim() > 1 || ![1, size].contains(&counts.numel()) {
            bail!(Shape, op, "the counts have the shape {:?}, but axis {axis} needs [{size}] or one", counts.shape());
        }
        if let Some(wrong) = out_of_range(&counts, isize::MAX as usize / size.max(1))? {
            bail!(InvalidArgument, op, "the count {wrong} is {}", if wrong < 0 { "negative" } else { "too large" });
        }
        let ends = counts.broadcast(&[size]).cumsum(0)?;
        let total = if size == 0 { 0 } else { ends.select(0, -1)?.item::<i64>()? as usize };
        // A place of the result comes from the position whose number is that of the runs that have ended by then.
        let ended = Tensor::filled(op, &[total + 1], 0.into(), DType::I64, self.device())?.with_added(ends, None)?;
        self.slices_at(op, axis, &ended.narrow(0, 0, total)?.cumsum(0)?)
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
