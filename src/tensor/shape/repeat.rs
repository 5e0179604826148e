//! Copies that repeat a whole tensor, or each of its elements.

use crate::args::Value;
use crate::error::{Result, bail};
use crate::layout::{Shape, check_shape};
use crate::tensor::index::check::find_out_of_range;
use crate::{Axis, DType, Operand, Tensor, primitives};

/// # Repeating
impl Tensor {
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
    #[doc(alias("tile", "repeatTensor"))]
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

    /// Repeats each slice along an axis, with the copies next to each other. This is NumPy's `repeat`.
    ///
    /// `repeats` is one count for all slices, or a vector of integers with a count for each. A tensor of counts decides
    /// the result's shape, so the call then waits for the device.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![2, 0, 1], [3], &Device::cpu())?;
    /// assert_eq!(x.repeat_interleave(2, 0)?.to_vec::<i32>()?, [2, 2, 0, 0, 1, 1]);
    /// assert_eq!((&x * 10).repeat_interleave(&x, 0)?.to_vec::<i32>()?, [20, 20, 10]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias = "repeat")]
    pub fn repeat_interleave(&self, repeats: impl Into<Operand>, axis: impl Into<Axis>) -> Result<Tensor> {
        let op = "repeat_interleave";
        let repeats = repeats.into();
        let axis = axis.into().resolve(op, self.shape())?;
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
                return Ok(self.viewed(|layout| layout.insert_axis(axis + 1, count, 0)).reshape_unchecked(&shape));
            }
        };
        self.same_device(op, &counts)?;
        if counts.ndim() > 1 || ![1, size].contains(&counts.numel()) {
            bail!(Shape, op, "the counts have the shape {:?}, but axis {axis} needs [{size}] or one", counts.shape());
        }
        if let Some(wrong) = find_out_of_range(&counts, isize::MAX as usize / size.max(1))? {
            bail!(InvalidArgument, op, "the count {wrong} is {}", if wrong < 0 { "negative" } else { "too large" });
        }
        let ends = counts.expand_unchecked(&[size]).cumsum(0)?;
        let total = if size == 0 { 0 } else { ends.select(0, -1)?.item::<i64>()? as usize };
        // The source of an output slice is the number of runs that end at or before it: count the ends, and scan.
        let ended = Tensor::filled(op, &[total + 1], 0.into(), DType::I64, self.device())?.add_at(ends, None)?;
        self.index_select_unchecked(op, axis, &ended.narrow(0, 0, total)?.cumsum(0)?)
    }
}
