//! The distinct elements of a tensor.

use crate::error::Result;
use crate::primitives::{flat_nonzero, scatter_to_positions};
use crate::{DType, Order, Tensor};

/// The distinct elements of a tensor and where they occur, from [`Tensor::unique_all`]. All but the values are i64.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Unique {
    /// The distinct elements, ascending.
    pub values: Tensor,
    /// The row-major position at which each value first occurs.
    pub indices: Tensor,
    /// For each element of the tensor, and in its shape, the position of that element in `values`.
    pub inverse: Tensor,
    /// How often each value occurs.
    pub counts: Tensor,
}

/// # Distinct elements
///
/// 0.0 and -0.0 are equal. A NaN is equal to nothing, and is sorted last.
impl Tensor {
    /// The distinct elements, as an ascending vector. It waits for the device, to learn how many there are.
    #[doc(alias = "unique_values")]
    pub fn unique(&self) -> Result<Tensor> {
        let sorted = self.flatten().sort(0, Order::Ascending)?.0;
        sorted.gather_unchecked(0, &flat_nonzero(&sorted.starts_of_runs()?)?)
    }

    /// [`unique`](Self::unique), with the counts, the first positions, and the indices that rebuild this tensor.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let unique = Tensor::from_vec(vec![7, 3, 7, 7], [4], &Device::cpu())?.unique_all()?;
    /// assert_eq!((unique.values.to_vec::<i32>()?, unique.counts.to_vec::<i64>()?), (vec![3, 7], vec![1, 3]));
    /// assert_eq!((unique.indices.to_vec::<i64>()?, unique.inverse.to_vec::<i64>()?), (vec![1, 0], vec![1, 0, 1, 1]));
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("unique_counts", "unique_inverse", "return_counts"))]
    pub fn unique_all(&self) -> Result<Unique> {
        let (sorted, order) = self.flatten().sort(0, Order::Ascending)?;
        let is_start = sorted.starts_of_runs()?;
        let starts = flat_nonzero(&is_start)?;
        let mut inverse = order.zeros_like();
        scatter_to_positions(&mut inverse, order.clone(), is_start.cumsum(0)?.try_sub(1)?)?;
        Ok(Unique {
            values: sorted.gather_unchecked(0, &starts)?,
            indices: order.gather_unchecked(0, &starts)?,
            inverse: inverse.reshape_unchecked(self.shape()),
            counts: starts.pad(0, 0, 1, self.numel())?.diff(1, 0)?,
        })
    }

    /// Whether each element of a vector is the first, or differs from the one before it.
    fn starts_of_runs(&self) -> Result<Tensor> {
        let Some(pairs) = self.numel().checked_sub(1) else { return Ok(self.cast(DType::Bool)) };
        let is_start = self.narrow(0, 1, pairs)?.ne(self.narrow(0, 0, pairs)?)?.pad(0, 1, 0, true)?;
        is_start.eval().map(|()| is_start)
    }
}
