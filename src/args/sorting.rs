//! The options of sorting and searching.

/// Which way [`sort`](crate::Tensor::sort) and [`topk`](crate::Tensor::topk) run.
///
/// ```
/// use cltensor::{Device, Order, Tensor};
///
/// let x = Tensor::from_vec(vec![2, 9, 4], [3], &Device::cpu())?;
/// assert_eq!(x.topk(1, 0, Order::Ascending)?.0.item::<i32>()?, 2);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Order {
    /// The smallest first.
    Ascending,
    /// The largest first.
    Descending,
}

/// Where [`searchsorted`](crate::Tensor::searchsorted) inserts a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Side {
    /// Before the elements that equal it.
    Left,
    /// After the elements that equal it.
    Right,
}
