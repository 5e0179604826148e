//! The options of pooling.

use super::Extent;

/// The options of a pool. The default is PyTorch's: windows that lie side by side, with no padding.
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
    /// A window of this size, which is also the stride.
    pub fn new(size: impl Into<Extent>) -> Pool {
        let size = size.into();
        let padding = 0.into();
        let dilation = 1.into();
        Pool {
            stride: size.clone(),
            size,
            padding,
            dilation,
            ceil_mode: false,
            count_include_pad: true,
            divisor_override: None,
        }
    }

    /// How far the window moves from one result to the next.
    pub fn stride(self, stride: impl Into<Extent>) -> Pool {
        Pool { stride: stride.into(), ..self }
    }

    /// Positions at both ends of each axis, at most half the window's size. They never win, and add nothing to a sum.
    pub fn padding(self, padding: impl Into<Extent>) -> Pool {
        Pool { padding: padding.into(), ..self }
    }

    /// The distance between the window's taps. Only the max pools take it.
    pub fn dilation(self, dilation: impl Into<Extent>) -> Pool {
        Pool { dilation: dilation.into(), ..self }
    }

    /// Whether a last window may hang over the end.
    pub fn ceil_mode(self, ceil_mode: bool) -> Pool {
        Pool { ceil_mode, ..self }
    }

    /// Whether an average counts the padding, as it does by default.
    pub fn count_include_pad(self, count_include_pad: bool) -> Pool {
        Pool { count_include_pad, ..self }
    }

    /// What an average divides by, in place of the count.
    pub fn divisor_override(self, divisor: usize) -> Pool {
        Pool { divisor_override: Some(divisor), ..self }
    }
}
