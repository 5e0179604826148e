//! Copies that join, tile, rotate or mask tensors.

use std::borrow::Borrow;

use super::Tensor;
use super::check::promote;
use crate::error::{Result, bail};
use crate::layout::{Shape, check_shape};
use crate::ops::Binary;
use crate::{Axis, DType, primitives};

impl Tensor {
    /// Joins tensors along an axis. Their other sizes must be equal, and their dtypes promote.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![1, 2], [2, 1], &Device::cpu())?;
    /// assert_eq!(Tensor::cat(&[&x, &(&x * 10)], 1)?.to_vec::<i32>()?, [1, 10, 2, 20]);
    /// assert_eq!(Tensor::stack(&[&x, &x, &x], 0)?.shape(), [3, 2, 1]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn cat(parts: &[impl Borrow<Tensor>], axis: impl Into<Axis>) -> Result<Tensor> {
        let mut parts: Vec<&Tensor> = parts.iter().map(Borrow::borrow).collect();
        let dtype = common_dtype("cat", &parts)?;
        // As in PyTorch, the shape [0] joins anything, so that a loop can start from it.
        let first = parts.iter().map(|part| part.shape()).find(|shape| *shape != [0]).unwrap_or(&[0]);
        let axis = axis.into().of("cat", first)?;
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
        let axis = axis.into().among("stack", first, first.len() + 1)?;
        if let Some(index) = parts.iter().position(|part| part.shape() != first) {
            let shape = parts[index].shape();
            bail!(Shape, "stack", "part {index} is {shape:?} and part 0 is {first:?}: the shapes must be equal");
        }
        let mut shape = Shape::from_slice(first);
        shape.insert(axis, parts.len());
        check_shape("stack", &shape)?;
        primitives::stack(&parts, axis, dtype)
    }

    /// Tiles this tensor `times[i]` times along axis `i`. Extra counts add axes in front.
    ///
    /// Where only axes of size 1 are repeated, [`expand`](Self::expand) gives the same without a copy.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![1, 2], [2], &Device::cpu())?.repeat([2, 2])?;
    /// assert_eq!((x.shape(), x.to_vec::<i32>()?), (&[2, 4][..], vec![1, 2, 1, 2, 1, 2, 1, 2]));
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn repeat(&self, times: impl AsRef<[usize]>) -> Result<Tensor> {
        let times = times.as_ref();
        let sizes = self.shape();
        let Some(added) = times.len().checked_sub(sizes.len()) else {
            bail!(Shape, "repeat", "the counts {times:?} are too few: give one for each axis of {sizes:?}");
        };
        let sizes = std::iter::repeat_n(&1, added).chain(sizes);
        let shape: Shape = sizes.zip(times).map(|(size, &count)| size.saturating_mul(count)).collect();
        check_shape("repeat", &shape)?;
        primitives::repeat(self, times, &shape)
    }

    /// Moves the elements `shift` places along an axis. Those that pass one end come back at the other.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![1, 2, 3], [3], &Device::cpu())?;
    /// assert_eq!(x.roll(1, 0)?.to_vec::<i32>()?, [3, 1, 2]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn roll(&self, shift: isize, axis: impl Into<Axis>) -> Result<Tensor> {
        let axis = axis.into().of("roll", self.shape())?;
        let size = self.shape()[axis];
        let shift = shift.rem_euclid(size.max(1) as isize) as usize;
        if shift == 0 {
            return Ok(self.unchanged());
        }
        let front = self.narrow(axis, 0, size - shift)?;
        let back = self.narrow(axis, size - shift, shift)?;
        join("roll", &[&back, &front], axis, self.dtype())
    }

    /// Keeps the elements on and below a diagonal of the last two axes, and zeroes the rest. A positive `offset` is
    /// above the main diagonal. It is lazy, and fuses like an elementwise operation.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![1, 2, 3, 4], [2, 2], &Device::cpu())?;
    /// assert_eq!(x.tril(0)?.to_vec::<i32>()?, [1, 0, 3, 4]);
    /// assert_eq!(x.triu(1)?.to_vec::<i32>()?, [0, 2, 0, 0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn tril(&self, offset: isize) -> Result<Tensor> {
        self.triangle("tril", Binary::Le, offset)
    }

    /// Like [`tril`](Self::tril), but keeps the elements on and above the diagonal.
    pub fn triu(&self, offset: isize) -> Result<Tensor> {
        self.triangle("triu", Binary::Ge, offset)
    }

    /// Keeps the elements whose column stands in the relation `keeps` to their row plus `offset`.
    fn triangle(&self, op: &'static str, keeps: Binary, offset: isize) -> Result<Tensor> {
        let &[.., height, width] = self.shape() else {
            bail!(Shape, op, "needs two axes or more, but the shape is {:?}", self.shape());
        };
        let offset = offset.clamp(-(height as isize), width as isize) as i64;
        let diagonal = Tensor::positions(&[height, 1], self.device()).try_add(offset)?;
        let columns = Tensor::positions(&[width], self.device());
        // `false` is the zero that raises no dtype.
        Tensor::binary(keeps, columns.into(), diagonal.into())?.where_cond(self, false)
    }
}

/// The dtype that the parts promote to. There must be some, and all on one device.
fn common_dtype(op: &'static str, parts: &[&Tensor]) -> Result<DType> {
    let Some(first) = parts.first() else {
        bail!(InvalidArgument, op, "the list of tensors is empty, and needs at least one");
    };
    parts.iter().try_for_each(|part| first.same_device(op, part))?;
    // A float decides alone, so that the order of the parts cannot make u64 meet a signed integer first.
    let start = parts.iter().map(|part| part.dtype()).find(|dtype| dtype.is_float()).unwrap_or(DType::Bool);
    parts.iter().try_fold(start, |dtype, part| promote(op, dtype, part.dtype()))
}

/// Lays parts, whose other sizes are equal, end to end along an axis.
fn join(op: &'static str, parts: &[&Tensor], axis: usize, dtype: DType) -> Result<Tensor> {
    let mut shape = Shape::from_slice(parts[0].shape());
    shape[axis] = parts.iter().map(|part| part.shape()[axis]).fold(0, usize::saturating_add);
    check_shape(op, &shape)?;
    primitives::join(parts, axis, &shape, dtype)
}
