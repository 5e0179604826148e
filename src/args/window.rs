//! The options of convolutions and pools.

use smallvec::{SmallVec, smallvec};

use crate::error::{Result, bail};
use crate::layout::Shape;

/// One number for every spatial axis, or an array, slice or `Vec` with one for each.
///
/// ```
/// use cltensor::Conv;
///
/// let options = Conv::default().stride(2).padding([1, 0]);
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Extent(SmallVec<[usize; 3]>);

impl From<usize> for Extent {
    fn from(number: usize) -> Extent {
        Extent(smallvec![number])
    }
}

impl<const N: usize> From<[usize; N]> for Extent {
    fn from(numbers: [usize; N]) -> Extent {
        numbers[..].into()
    }
}

impl From<&[usize]> for Extent {
    fn from(numbers: &[usize]) -> Extent {
        Extent(numbers.into())
    }
}

impl From<Vec<usize>> for Extent {
    fn from(numbers: Vec<usize>) -> Extent {
        numbers[..].into()
    }
}

impl Extent {
    /// A number for each of so many axes, none of which is below `least`.
    pub(crate) fn along(&self, op: &'static str, name: &str, axes: usize, least: usize) -> Result<Shape> {
        let numbers = match self.0[..] {
            [number] => smallvec![number; axes],
            ref numbers if numbers.len() == axes => Shape::from_slice(numbers),
            _ => bail!(InvalidArgument, op, "the {name} {:?} needs one number, or one for each of {axes} axes", self.0),
        };
        if numbers.iter().any(|&number| number < least) {
            bail!(InvalidArgument, op, "the {name} must be at least {least}, not {numbers:?}");
        }
        Ok(numbers)
    }
}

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
    /// How far the kernel moves from one result to the next.
    pub fn stride(self, stride: impl Into<Extent>) -> Conv {
        Conv { stride: stride.into(), ..self }
    }

    /// Zeros at both ends of each axis. For other edges, call [`pad_with`](crate::Tensor::pad_with) first.
    pub fn padding(self, padding: impl Into<Extent>) -> Conv {
        Conv { padding: Some(padding.into()), ..self }
    }

    /// PyTorch's `padding="same"`: the result is as large as the input, and an odd zero goes last. The stride must be 1.
    pub fn same(self) -> Conv {
        Conv { padding: None, ..self }
    }

    /// PyTorch's `padding="valid"`, which is none.
    pub fn valid(self) -> Conv {
        self.padding(0)
    }

    /// The distance between the kernel's taps.
    pub fn dilation(self, dilation: impl Into<Extent>) -> Conv {
        Conv { dilation: dilation.into(), ..self }
    }

    /// Further results at the end of each axis of a transposed convolution: fewer than the stride or the dilation.
    pub fn output_padding(self, padding: impl Into<Extent>) -> Conv {
        Conv { output_padding: padding.into(), ..self }
    }

    /// Splits the channels into groups that do not mix. With a group for each input channel, it is depthwise.
    pub fn groups(self, groups: usize) -> Conv {
        Conv { groups, ..self }
    }
}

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
