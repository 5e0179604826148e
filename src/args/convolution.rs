//! The options of convolutions.

use super::Extent;

/// The options of a convolution. The default is PyTorch's: a stride and a dilation of 1, no padding, and one group.
///
/// ```
/// use cltensor::{Conv, DType, Device, Tensor};
///
/// let x = Tensor::zeros([1, 4, 9, 9], DType::F32, &Device::cpu())?;
/// let weight = Tensor::zeros([6, 2, 3, 3], DType::F32, x.device())?;
/// assert_eq!(x.conv2d(&weight, None, Conv::default().groups(2).stride(2))?.shape(), [1, 6, 4, 4]);
/// assert_eq!(x.conv2d(&weight, None, Conv::default().groups(2).same())?.shape(), [1, 6, 9, 9]);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Conv {
    pub(crate) stride: Extent,
    /// `None` is "same".
    pub(crate) padding: Option<Extent>,
    pub(crate) dilation: Extent,
    pub(crate) output_padding: Extent,
    pub(crate) groups: usize,
}

impl Default for Conv {
    fn default() -> Conv {
        Conv { stride: 1.into(), padding: Some(0.into()), dilation: 1.into(), output_padding: 0.into(), groups: 1 }
    }
}

impl Conv {
    /// The step of the kernel between neighbouring outputs.
    pub fn stride(self, stride: impl Into<Extent>) -> Conv {
        Conv { stride: stride.into(), ..self }
    }

    /// Zero padding at both ends of each axis. For other padding modes, call [`pad_with`](crate::Tensor::pad_with)
    /// first.
    pub fn padding(self, padding: impl Into<Extent>) -> Conv {
        Conv { padding: Some(padding.into()), ..self }
    }

    /// PyTorch's `padding="same"`: the output is as large as the input. If the total padding is odd, the extra zero
    /// goes at the end. The stride must be 1.
    pub fn same(self) -> Conv {
        Conv { padding: None, ..self }
    }

    /// PyTorch's `padding="valid"`: no padding.
    pub fn valid(self) -> Conv {
        self.padding(0)
    }

    /// The spacing between the kernel's elements.
    pub fn dilation(self, dilation: impl Into<Extent>) -> Conv {
        Conv { dilation: dilation.into(), ..self }
    }

    /// Extra size at the end of each axis of a transposed convolution's output. It must be less than the stride or the
    /// dilation.
    pub fn output_padding(self, padding: impl Into<Extent>) -> Conv {
        Conv { output_padding: padding.into(), ..self }
    }

    /// Splits the channels into groups that are convolved separately. One group for each input channel is a depthwise
    /// convolution.
    pub fn groups(self, groups: usize) -> Conv {
        Conv { groups, ..self }
    }
}
