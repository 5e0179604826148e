//! The public methods. Each checks its arguments, works out the result's shape and dtype, and makes a node or a plan.

mod copies;
mod create;
mod display;
mod elementwise;
mod functions;
mod index;
mod masked;
mod matmul;
mod normalize;
mod operators;
mod random;
mod reduce;
mod scan;
mod scatter;
mod sort;
mod storage;
mod transfer;
mod view;
mod write;

use std::fmt;

pub use random::Rng;
pub use storage::eval;

use crate::error::{Result, bail};
use crate::graph::View;
use crate::{Axis, DType, Device};

/// An array of up to 16 axes on a device.
///
/// A tensor is a value: `clone` and views are cheap and share storage, and writing to one handle never changes another.
/// Elementwise operations are lazy. They are fused into one kernel, which runs when something reads the result.
///
/// ```
/// use cltensor::{Device, Tensor, s};
///
/// let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], [2, 2], &Device::cpu())?;
/// let mut y = (&x * 2.0 + 1.0).t();
/// y.assign(s![0], 0.0)?;
/// assert_eq!(y.to_vec::<f32>()?, [0.0, 0.0, 5.0, 9.0]);
/// assert_eq!(x.sum(..)?.item::<f32>()?, 10.0);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Tensor {
    view: View,
    device: Device,
}

// For the same reasons as `Device`.
impl std::panic::UnwindSafe for Tensor {}
impl std::panic::RefUnwindSafe for Tensor {}

impl Tensor {
    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.view.layout.shape
    }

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

    /// The number of axes.
    pub fn ndim(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    pub fn numel(&self) -> usize {
        self.view.layout.numel()
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.view.node.dtype
    }

    /// The device that holds the elements.
    pub fn device(&self) -> &Device {
        &self.device
    }
}

/// Describes the tensor without evaluating it. `Display` shows the elements.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({:?}, {}, {})", self.shape(), self.dtype(), self.device)
    }
}
