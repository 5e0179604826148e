//! Reading and writing where a mask is true. Each method finds the true elements, and then gathers or scatters there.

use super::check::slice_indices;
use crate::error::{Result, bail};
use crate::layout::{Layout, Shape, broadcast_shapes, check_shape};
use crate::primitives::{Indices, flat_nonzero, gather, scatter, scatter_to_positions};
use crate::{DType, Operand, Tensor};

/// # Indexing by masks
///
/// These need the number of true elements, so they wait for the device.
impl Tensor {
    /// The elements where `mask` is true, as a vector in row-major order. The two shapes broadcast.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![3, -1, -2, 5], [2, 2], &Device::cpu())?;
    /// assert_eq!(x.masked_select(&x.gt(0)?)?.to_vec::<i32>()?, [3, 5]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias = "extract")]
    pub fn masked_select(&self, mask: &Tensor) -> Result<Tensor> {
        let op = "masked_select";
        self.same_device(op, mask)?;
        mask.check_mask(op)?;
        let Some(shape) = broadcast_shapes(self.shape(), mask.shape()) else {
            let shape = self.shape();
            let given = mask.shape();
            bail!(
                Shape,
                op,
                "cannot broadcast {shape:?} with the mask {given:?}: from the right, sizes must be equal or 1"
            );
        };
        let count = check_shape(op, &shape)?;
        let positions = flat_nonzero(&mask.expand_unchecked(&shape))?;
        let flat = self.expand_unchecked(&shape).reshape_unchecked(&[count]);
        gather(&flat, &Indices::of_positions(&flat, positions))
    }

    /// The indices of the elements that are not zero, as i64: a row for each, in row-major order.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![0, 7, 8, 0], [2, 2], &Device::cpu())?;
    /// assert_eq!(x.nonzero()?.to_vec::<i64>()?, [0, 1, 1, 0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias = "argwhere")]
    pub fn nonzero(&self) -> Result<Tensor> {
        let positions = flat_nonzero(&self.cast(DType::Bool))?;
        let column = positions.reshape_unchecked(&[positions.numel(), 1]);
        let axes = self.ndim();
        if axes == 1 {
            return Ok(column);
        }
        let for_each_axis = |numbers: Vec<i64>| Tensor::from_vec(numbers, [axes], self.device());
        let layout = Layout::contiguous(self.shape());
        let strides = for_each_axis(layout.strides.iter().map(|&stride| stride as i64).collect())?;
        let sizes = for_each_axis(self.shape().iter().map(|&size| size as i64).collect())?;
        let indices = column.floor_divide(strides)?.remainder(sizes)?;
        indices.eval().map(|()| indices)
    }

    /// Writes the elements of `source`, in row-major order, to the places where `mask` is true.
    ///
    /// The mask broadcasts to this tensor's shape. The source has its dtype, any shape, and enough elements.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let mut x = Tensor::from_vec(vec![3, -1, -2, 5], [4], &Device::cpu())?;
    /// x.masked_scatter_(&x.lt(0)?, &Tensor::from_vec(vec![10, 20, 30], [3], &Device::cpu())?)?;
    /// assert_eq!(x.to_vec::<i32>()?, [3, 10, 20, 5]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("place", "maskedCopy"))]
    pub fn masked_scatter_(&mut self, mask: &Tensor, source: &Tensor) -> Result<()> {
        let op = "masked_scatter_";
        let shape = self.shape();
        let given = mask.shape();
        self.same_device(op, mask)?;
        mask.check_mask(op)?;
        self.check_source(op, source)?;
        if broadcast_shapes(shape, given).is_none_or(|both| both[..] != *shape) {
            bail!(Shape, op, "cannot broadcast the mask {given:?} to the tensor's shape {shape:?}");
        }
        // Evaluated, a mask that was made from this tensor no longer holds its storage.
        mask.eval()?;
        let positions = flat_nonzero(&mask.expand_unchecked(shape))?;
        let needed = positions.numel();
        let available = source.numel();
        if available < needed {
            bail!(Shape, op, "the mask has {needed} true elements, but the source has only {available}");
        }
        source.eval()?;
        let values = source.flatten().narrow(0, 0, needed)?;
        scatter_to_positions(self, positions, values)
    }

    /// The rows where `mask` is true: `x[mask]`. The mask has the shape of this tensor's first axes, which the result
    /// merges into one.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let mut points = Tensor::from_vec(vec![1, 2, -3, 4, 5, 6], [3, 2], &Device::cpu())?;
    /// let is_right = points.select(1, 0)?.gt(0)?;
    /// assert_eq!(points.masked_rows(&is_right)?.to_vec::<i32>()?, [1, 2, 5, 6]);
    /// points.assign_masked_rows(&is_right, 0)?;
    /// assert_eq!(points.to_vec::<i32>()?, [0, 0, -3, 4, 0, 0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias = "compress")]
    pub fn masked_rows(&self, mask: &Tensor) -> Result<Tensor> {
        let (rows, indices) = self.masked_row_indices("masked_rows", mask)?;
        gather(&self.reshape_unchecked(&rows), &indices)
    }

    /// Writes `value` over the [`masked_rows`](Self::masked_rows): `x[mask] = value`. As in [`assign`](Self::assign),
    /// the value is broadcast and converted, and after an error this tensor is unchanged.
    pub fn assign_masked_rows(&mut self, mask: &Tensor, value: impl Into<Operand>) -> Result<()> {
        let (rows, indices) = self.masked_row_indices("assign_masked_rows", mask)?;
        let value = self.value_to_write("assign_masked_rows", value.into(), &indices.shape)?;
        if mask.ndim() == 1 {
            return scatter(self, indices, value, false);
        }
        // `self` becomes the reshaped view during the write. A second handle would share the storage, and force a copy.
        let shape = Shape::from_slice(self.shape());
        self.rearrange(self.reshape_unchecked(&rows));
        let outcome = scatter(self, indices, value, false);
        self.rearrange(self.reshape_unchecked(&shape));
        outcome
    }

    /// This tensor's shape with the mask's axes merged into one, and the indices along that axis where the mask is
    /// true.
    fn masked_row_indices(&self, op: &'static str, mask: &Tensor) -> Result<(Shape, Indices)> {
        self.same_device(op, mask)?;
        mask.check_mask(op)?;
        let Some(row) = self.shape().strip_prefix(mask.shape()) else {
            bail!(Shape, op, "the mask {:?} must have the first sizes of the shape {:?}", mask.shape(), self.shape());
        };
        let rows: Shape = [mask.numel()].iter().chain(row).copied().collect();
        // Evaluated, a mask that was made from this tensor no longer holds its storage.
        mask.eval()?;
        let placeholder = Tensor::zeros(&rows, self.dtype(), self.device())?;
        Ok((rows, slice_indices(op, &placeholder, 0.into(), &flat_nonzero(mask)?)?))
    }
}
