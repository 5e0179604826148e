//! The options of pooling.

use super::Extent;

/// The options of max and average pooling. The defaults are PyTorch's: a stride equal to the window, and no padding.
///
/// ```
/// use cltensor::{Device, Pool, Tensor};
///
/// let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0, 5.0], [1, 5], &Device::cpu())?;
/// assert_eq!(x.avg_pool1d(Pool::new(2))?.to_vec::<f32>()?, [1.5, 3.5]);
/// assert_eq!(x.avg_pool1d(Pool::new(2).ceil_mode(true))?.to_vec::<f32>()?, [1.5, 3.5, 5.0]);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Pool {
    pub(crate) size: Extent,
    pub(crate) stride: Extent,
    pub(crate) padding: Extent,
    pub(crate) dilation: Extent,
    pub(crate) ceil_mode: bool,
    pub(crate) count_include_pad: bool,
    pub(crate) divisor_override: Option<usize>,
}

impl Pool {
    /// A window of this size (PyTorch's `kernel_size`), which is also the default stride.
    pub fn new(size: impl Into<Extent>) -> Pool {
        let size = size.into();
        Pool {
            stride: size.clone(),
            size,
            padding: 0.into(),
            dilation: 1.into(),
            ceil_mode: false,
            count_include_pad: true,
            divisor_override: None,
        }
    }

    /// The step of the window between neighbouring outputs.
    pub fn stride(self, stride: impl Into<Extent>) -> Pool {
        Pool { stride: stride.into(), ..self }
    }

    /// Padding at both ends of each axis, at most half the window's size. It is `-inf` to a max pool, and zero to an
    /// average pool.
    pub fn padding(self, padding: impl Into<Extent>) -> Pool {
        Pool { padding: padding.into(), ..self }
    }

    /// The spacing between the window's elements. Only max pooling takes it.
    pub fn dilation(self, dilation: impl Into<Extent>) -> Pool {
        Pool { dilation: dilation.into(), ..self }
    }

    /// Whether the output size is rounded up, so that the last window may extend past the input.
    pub fn ceil_mode(self, ceil_mode: bool) -> Pool {
        Pool { ceil_mode, ..self }
    }

    /// Whether the padding counts in the divisor of an average. The default is true.
    pub fn count_include_pad(self, count_include_pad: bool) -> Pool {
        Pool { count_include_pad, ..self }
    }

    /// The divisor of an average, in place of the number of elements in the window.
    pub fn divisor_override(self, divisor: usize) -> Pool {
        Pool { divisor_override: Some(divisor), ..self }
    }
}
