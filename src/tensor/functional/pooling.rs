//! Max pooling, average pooling and adaptive average pooling.

use super::sliding_window::{WindowAxis, slides};
use crate::error::{Result, bail};
use crate::layout::Shape;
use crate::plan::MOST_POSITIONS;
use crate::primitives::{ConvGeometry, Reuse, Slides, convolve, max_pool};
use crate::scratch::scratch;
use crate::tensor::check::check_new;
use crate::{DType, Extent, Interpolation, Operand, Pool, Resize, Tensor};

/// # Pooling
///
/// The input is floats `[batch, channels, ..]`, or `[channels, ..]` with no batch. The result may be channels-last
/// (NHWC) in memory.
impl Tensor {
    /// Max pooling along one axis. A NaN in a window makes its result NaN. Among equal maxima, the first gets the
    /// gradient.
    ///
    /// ```
    /// # use cltensor::{Device, Pool, Tensor};
    /// let x = Tensor::from_vec(vec![1.0f32, 5.0, 2.0, 3.0], [1, 4], &Device::cpu())?;
    /// assert_eq!(x.max_pool1d(Pool::new(2))?.to_vec::<f32>()?, [5.0, 3.0]);
    /// assert_eq!(x.max_pool1d_with_indices(Pool::new(2))?.1.to_vec::<i64>()?, [1, 3]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn max_pool1d(&self, options: Pool) -> Result<Tensor> {
        self.max_pool_nd("max_pool1d", 1, &options).map(|[largest]| largest)
    }

    /// [`max_pool1d`](Self::max_pool1d) along two axes.
    pub fn max_pool2d(&self, options: Pool) -> Result<Tensor> {
        self.max_pool_nd("max_pool2d", 2, &options).map(|[largest]| largest)
    }

    /// [`max_pool1d`](Self::max_pool1d) along three axes.
    pub fn max_pool3d(&self, options: Pool) -> Result<Tensor> {
        self.max_pool_nd("max_pool3d", 3, &options).map(|[largest]| largest)
    }

    /// [`max_pool1d`](Self::max_pool1d), and the flat index of each maximum within its channel, as i64.
    pub fn max_pool1d_with_indices(&self, options: Pool) -> Result<(Tensor, Tensor)> {
        self.max_pool_nd::<2>("max_pool1d_with_indices", 1, &options).map(Into::into)
    }

    /// [`max_pool2d`](Self::max_pool2d), and the flat index of each maximum within its channel, as i64.
    pub fn max_pool2d_with_indices(&self, options: Pool) -> Result<(Tensor, Tensor)> {
        self.max_pool_nd::<2>("max_pool2d_with_indices", 2, &options).map(Into::into)
    }

    /// [`max_pool3d`](Self::max_pool3d), and the flat index of each maximum within its channel, as i64.
    pub fn max_pool3d_with_indices(&self, options: Pool) -> Result<(Tensor, Tensor)> {
        self.max_pool_nd::<2>("max_pool3d_with_indices", 3, &options).map(Into::into)
    }

    /// Average pooling along one axis.
    pub fn avg_pool1d(&self, options: Pool) -> Result<Tensor> {
        self.avg_pool_nd("avg_pool1d", 1, &options)
    }

    /// [`avg_pool1d`](Self::avg_pool1d) along two axes.
    pub fn avg_pool2d(&self, options: Pool) -> Result<Tensor> {
        self.avg_pool_nd("avg_pool2d", 2, &options)
    }

    /// [`avg_pool1d`](Self::avg_pool1d) along three axes.
    pub fn avg_pool3d(&self, options: Pool) -> Result<Tensor> {
        self.avg_pool_nd("avg_pool3d", 3, &options)
    }

    /// Average pooling to the output size `size`. The windows cover the axis as evenly as they can.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![1.0f32, 2.0, 6.0], [1, 3], &Device::cpu())?;
    /// assert_eq!(x.adaptive_avg_pool1d(2)?.to_vec::<f32>()?, [1.5, 4.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn adaptive_avg_pool1d(&self, size: impl Into<Extent>) -> Result<Tensor> {
        self.adaptive_avg_pool_nd("adaptive_avg_pool1d", 1, &size.into())
    }

    /// [`adaptive_avg_pool1d`](Self::adaptive_avg_pool1d) along two axes.
    pub fn adaptive_avg_pool2d(&self, size: impl Into<Extent>) -> Result<Tensor> {
        self.adaptive_avg_pool_nd("adaptive_avg_pool2d", 2, &size.into())
    }

    /// [`adaptive_avg_pool1d`](Self::adaptive_avg_pool1d) along three axes.
    pub fn adaptive_avg_pool3d(&self, size: impl Into<Extent>) -> Result<Tensor> {
        self.adaptive_avg_pool_nd("adaptive_avg_pool3d", 3, &size.into())
    }

    /// Returns the maxima and, if `N` is 2, their indices.
    fn max_pool_nd<const N: usize>(&self, op: &'static str, axes: usize, options: &Pool) -> Result<[Tensor; N]> {
        if !options.count_include_pad || options.divisor_override.is_some() {
            bail!(InvalidArgument, op, "count_include_pad and divisor_override are options of the average pools");
        }
        self.as_batch(op, axes, |input| {
            let Windows { slides, kernel_size, shape, .. } = Windows::new(op, input, options)?;
            let dtype_of = |result: usize| if result == 0 { input.dtype() } else { DType::I64 };
            if input.numel() == 0 {
                return Ok(std::array::from_fn(|result| {
                    Tensor::zeros_unchecked(&shape, dtype_of(result), input.device())
                }));
            }
            let (largest, indices) = max_pool(&input.channels_last(), &slides, [&kernel_size, &shape[2..]], N > 1)?;
            let result = |result: usize| indices.as_ref().filter(|_| result > 0).unwrap_or(&largest).channels_second();
            Ok(std::array::from_fn(|number| result(number).cast(dtype_of(number))))
        })
    }

    /// A depthwise convolution with a kernel of ones, whose epilogue divides.
    fn avg_pool_nd(&self, op: &'static str, axes: usize, options: &Pool) -> Result<Tensor> {
        if options.dilation.per_axis(op, "dilation", axes, 1)?.iter().any(|&dilation| dilation > 1) {
            bail!(InvalidArgument, op, "only the max pools have a dilation");
        }
        if options.divisor_override == Some(0) {
            bail!(InvalidArgument, op, "divisor_override must not be 0");
        }
        let [result] = self.as_batch(op, axes, |input| {
            let Windows { window_axes, slides, kernel_size, shape } = Windows::new(op, input, options)?;
            if input.numel() == 0 {
                return Ok([Tensor::zeros_unchecked(&shape, input.dtype(), input.device())]);
            }
            let channels = shape[1];
            let images = input.channels_last().widened();
            let geometry = ConvGeometry { slides, groups: channels };
            let ones = Tensor::ones([&[channels], &kernel_size[..], &[1]].concat(), images.dtype(), input.device())?;
            let sums = convolve(&images, &ones, None, &geometry, &shape[2..], Reuse::Unlikely)?.channels_second();
            let divisor = match options.divisor_override {
                Some(divisor) => divisor.into(),
                None => window_counts(&sums, &window_axes, options.count_include_pad)?,
            };
            Ok([sums.try_div(divisor)?.cast(input.dtype())])
        })?;
        Ok(result)
    }

    fn adaptive_avg_pool_nd(&self, op: &'static str, axes: usize, size: &Extent) -> Result<Tensor> {
        let options = Resize::to(size.clone()).mode(Interpolation::Area);
        self.as_batch(op, axes, |input| Ok([input.resized(op, &options, 0)?])).map(|[result]| result)
    }
}

/// The number of elements in the window of each of the `sums`. It is a scalar unless an edge cuts some window short.
fn window_counts(sums: &Tensor, window_axes: &[WindowAxis], count_include_pad: bool) -> Result<Operand> {
    // The count is a product over the axes. Those whose windows are all whole contribute a constant.
    let mut constant = 1;
    let mut varying = None::<Tensor>;
    for (axis, window) in window_axes.iter().enumerate() {
        let outputs = sums.shape()[axis + 2];
        let counted_padding = if count_include_pad { window.padding[0] } else { 0 };
        let count = |output: usize| {
            let start = output as i128 * window.stride - window.padding[0];
            let end = start + window.kernel_size;
            end.min(window.size + counted_padding) - start.max(-counted_padding)
        };
        // A window between two whole ones is whole.
        if count(0) == window.kernel_size && count(outputs - 1) == window.kernel_size {
            constant *= window.kernel_size as usize;
            continue;
        }
        let mut counts = scratch::<f32>(outputs)?;
        counts.iter_mut().enumerate().for_each(|(output, slot)| *slot = count(output) as f32);
        let mut shape = vec![1; window_axes.len() - axis];
        shape[0] = outputs;
        let counts = Tensor::from_vec(counts, shape, sums.device())?.cast(sums.dtype());
        varying = Some(match varying {
            Some(earlier) => earlier * counts,
            None => counts,
        });
    }
    Ok(varying.map_or(constant.into(), |varying| (varying * constant).into()))
}

/// A pool's options, checked against a batch.
struct Windows {
    window_axes: Vec<WindowAxis>,
    slides: Slides,
    kernel_size: Shape,
    /// The shape of the output.
    shape: Shape,
}

impl Windows {
    fn new(op: &'static str, input: &Tensor, options: &Pool) -> Result<Windows> {
        let (front, sizes) = input.shape().split_at(2);
        let per_axis = |name, extent: &Extent, least| extent.per_axis(op, name, sizes.len(), least);
        let kernel_size = per_axis("window's size", &options.size, 1)?;
        let stride = per_axis("stride", &options.stride, 1)?;
        let dilation = per_axis("dilation", &options.dilation, 1)?;
        let padding = per_axis("padding", &options.padding, 0)?;
        if sizes.contains(&0) {
            bail!(Shape, op, "the input's sizes {sizes:?} are empty; only a batch or its channels may be");
        }
        if front[1] > MOST_POSITIONS {
            bail!(Unsupported, op, "{} channels are past the limit of 2^30; pool a part at a time", front[1]);
        }
        if padding.iter().zip(&kernel_size).any(|(&padding, kernel_size)| padding > kernel_size / 2) {
            bail!(InvalidArgument, op, "the padding {padding:?} is more than half of the window {kernel_size:?}");
        }
        let window_axes = Vec::from_iter(
            (0..sizes.len()).map(|axis| WindowAxis::new(axis, sizes, &kernel_size, &stride, &dilation, &padding)),
        );
        let (slides, positions) = slides(op, front[0], &window_axes, options.ceil_mode)?;
        let shape: Shape = front.iter().chain(&positions).copied().collect();
        check_new(op, &shape, input.dtype(), input.device())?;
        Ok(Windows { window_axes, slides, kernel_size, shape })
    }
}
