//! The largest value, or the mean, under a sliding window.

use super::sliding_window::{Walk, slides};
use crate::error::{Result, bail};
use crate::layout::Shape;
use crate::plan::MOST_POSITIONS;
use crate::primitives::{ConvGeometry, Slides, convolve, max_pool};
use crate::scratch::scratch;
use crate::tensor::check::check_new;
use crate::{DType, Extent, Interpolation, Pool, Resize, Tensor};

/// # Pooling
///
/// The input is floats `[batch, channels, ..]`, or `[channels, ..]` with no batch. The result may have its channels last
/// in memory.
impl Tensor {
    /// The largest value under each window along one axis. NaN wins, and the gradient goes to the first of equals.
    ///
    /// ```
    /// # use cltensor::{Device, Pool, Tensor};
    /// let x = Tensor::from_vec(vec![1.0f32, 5.0, 2.0, 3.0], [1, 4], &Device::cpu())?;
    /// assert_eq!(x.max_pool1d(Pool::new(2))?.to_vec::<f32>()?, [5.0, 3.0]);
    /// assert_eq!(x.max_pool1d_with_indices(Pool::new(2))?.1.to_vec::<i64>()?, [1, 3]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn max_pool1d(&self, options: Pool) -> Result<Tensor> {
        self.maximum_of_windows("max_pool1d", 1, &options).map(|[largest]| largest)
    }

    /// [`max_pool1d`](Self::max_pool1d) along two axes.
    pub fn max_pool2d(&self, options: Pool) -> Result<Tensor> {
        self.maximum_of_windows("max_pool2d", 2, &options).map(|[largest]| largest)
    }

    /// [`max_pool1d`](Self::max_pool1d) along three axes.
    pub fn max_pool3d(&self, options: Pool) -> Result<Tensor> {
        self.maximum_of_windows("max_pool3d", 3, &options).map(|[largest]| largest)
    }

    /// [`max_pool1d`](Self::max_pool1d), and where in its channel each value lies, as a row-major i64.
    pub fn max_pool1d_with_indices(&self, options: Pool) -> Result<(Tensor, Tensor)> {
        self.maximum_of_windows::<2>("max_pool1d_with_indices", 1, &options).map(Into::into)
    }

    /// [`max_pool2d`](Self::max_pool2d), and where in its channel each value lies, as a row-major i64.
    pub fn max_pool2d_with_indices(&self, options: Pool) -> Result<(Tensor, Tensor)> {
        self.maximum_of_windows::<2>("max_pool2d_with_indices", 2, &options).map(Into::into)
    }

    /// [`max_pool3d`](Self::max_pool3d), and where in its channel each value lies, as a row-major i64.
    pub fn max_pool3d_with_indices(&self, options: Pool) -> Result<(Tensor, Tensor)> {
        self.maximum_of_windows::<2>("max_pool3d_with_indices", 3, &options).map(Into::into)
    }

    /// The mean under each window along one axis.
    pub fn avg_pool1d(&self, options: Pool) -> Result<Tensor> {
        self.mean_of_windows("avg_pool1d", 1, &options)
    }

    /// [`avg_pool1d`](Self::avg_pool1d) along two axes.
    pub fn avg_pool2d(&self, options: Pool) -> Result<Tensor> {
        self.mean_of_windows("avg_pool2d", 2, &options)
    }

    /// [`avg_pool1d`](Self::avg_pool1d) along three axes.
    pub fn avg_pool3d(&self, options: Pool) -> Result<Tensor> {
        self.mean_of_windows("avg_pool3d", 3, &options)
    }

    /// The means of as many windows as `size` says, which cover the axis as evenly as they can.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![1.0f32, 2.0, 6.0], [1, 3], &Device::cpu())?;
    /// assert_eq!(x.adaptive_avg_pool1d(2)?.to_vec::<f32>()?, [1.5, 4.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn adaptive_avg_pool1d(&self, size: impl Into<Extent>) -> Result<Tensor> {
        self.adaptive_mean("adaptive_avg_pool1d", 1, &size.into())
    }

    /// [`adaptive_avg_pool1d`](Self::adaptive_avg_pool1d) along two axes.
    pub fn adaptive_avg_pool2d(&self, size: impl Into<Extent>) -> Result<Tensor> {
        self.adaptive_mean("adaptive_avg_pool2d", 2, &size.into())
    }

    /// [`adaptive_avg_pool1d`](Self::adaptive_avg_pool1d) along three axes.
    pub fn adaptive_avg_pool3d(&self, size: impl Into<Extent>) -> Result<Tensor> {
        self.adaptive_mean("adaptive_avg_pool3d", 3, &size.into())
    }

    /// Gives the values, and with room for two, their indices.
    fn maximum_of_windows<const N: usize>(&self, op: &'static str, axes: usize, options: &Pool) -> Result<[Tensor; N]> {
        if !options.count_include_pad || options.divisor_override.is_some() {
            bail!(InvalidArgument, op, "count_include_pad and divisor_override are options of the average pools");
        }
        self.as_batch(op, axes, |input| {
            let Windows { slides, taps, shape, .. } = Windows::new(op, input, options)?;
            let dtype_of = |result: usize| if result == 0 { input.dtype() } else { DType::I64 };
            if input.numel() == 0 {
                return Ok(std::array::from_fn(|result| {
                    Tensor::zeros_unchecked(&shape, dtype_of(result), input.device())
                }));
            }
            let (largest, winners) = max_pool(&input.channels_last(), &slides, [&taps, &shape[2..]], N > 1)?;
            let result = |result: usize| winners.as_ref().filter(|_| result > 0).unwrap_or(&largest).channels_second();
            Ok(std::array::from_fn(|number| result(number).cast(dtype_of(number))))
        })
    }

    /// A depthwise convolution with ones, whose epilogue divides.
    fn mean_of_windows(&self, op: &'static str, axes: usize, options: &Pool) -> Result<Tensor> {
        if options.dilation.along(op, "dilation", axes, 1)?.iter().any(|&dilation| dilation > 1) {
            bail!(InvalidArgument, op, "only the max pools have a dilation");
        }
        if options.divisor_override == Some(0) {
            bail!(InvalidArgument, op, "divisor_override must not be 0");
        }
        let [result] = self.as_batch(op, axes, |input| {
            let Windows { walks, slides, taps, shape } = Windows::new(op, input, options)?;
            let device = input.device();
            if input.numel() == 0 {
                return Ok([Tensor::zeros_unchecked(&shape, input.dtype(), device)]);
            }
            let images = input.channels_last().widened();
            let sliding = ConvGeometry { slides, groups: shape[1] };
            let ones = Tensor::ones([&[shape[1]], &taps[..], &[1]].concat(), images.dtype(), device)?;
            let sums = convolve(&images, &ones, None, &sliding, &shape[2..])?.channels_second();
            let mut whole = 1;
            let mut counts = None::<Tensor>;
            for (axis, walk) in walks.iter().enumerate().filter(|_| options.divisor_override.is_none()) {
                let edge = if options.count_include_pad { walk.padding[0] } else { 0 };
                let count = |place: usize| {
                    let start = place as i128 * walk.step - walk.padding[0];
                    (start + walk.taps).min(walk.size + edge) - start.max(-edge)
                };
                // A window between two whole ones is whole.
                if [0, shape[axis + 2] - 1].map(count) == [walk.taps; 2] {
                    whole *= taps[axis];
                    continue;
                }
                let mut along = scratch::<f32>(shape[axis + 2])?;
                along.iter_mut().enumerate().for_each(|(place, slot)| *slot = count(place) as f32);
                let along =
                    Tensor::from_vec(along, [&[shape[axis + 2]], &vec![1; axes - 1 - axis][..]].concat(), device)?;
                let along = along.cast(images.dtype());
                counts = Some(counts.map_or(along.clone(), |counts| counts * along));
            }
            let means = match counts {
                Some(counts) => sums.try_div(counts * whole)?,
                None => sums.try_div(options.divisor_override.unwrap_or(whole))?,
            };
            Ok([means.cast(input.dtype())])
        })?;
        Ok(result)
    }

    fn adaptive_mean(&self, op: &'static str, axes: usize, size: &Extent) -> Result<Tensor> {
        let options = Resize::to(size.clone()).mode(Interpolation::Area);
        self.as_batch(op, axes, |input| Ok([input.resized(op, &options, 0)?])).map(|[result]| result)
    }
}

/// A pool's options, checked against a batch.
struct Windows {
    walks: Vec<Walk>,
    slides: Slides,
    taps: Shape,
    /// The result's.
    shape: Shape,
}

impl Windows {
    fn new(op: &'static str, input: &Tensor, options: &Pool) -> Result<Windows> {
        let (front, sizes) = input.shape().split_at(2);
        let along = |name, extent: &Extent, least| extent.along(op, name, sizes.len(), least);
        let taps = along("window's size", &options.size, 1)?;
        let stride = along("stride", &options.stride, 1)?;
        let dilation = along("dilation", &options.dilation, 1)?;
        let padding = along("padding", &options.padding, 0)?;
        if sizes.contains(&0) {
            bail!(Shape, op, "the input's sizes {sizes:?} are empty; only a batch or its channels may be");
        }
        if front[1] > MOST_POSITIONS {
            bail!(Unsupported, op, "{} channels are past the limit of 2^30; pool a part at a time", front[1]);
        }
        if padding.iter().zip(&taps).any(|(&padding, taps)| padding > taps / 2) {
            bail!(InvalidArgument, op, "the padding {padding:?} is more than half of the window {taps:?}");
        }
        let walks = Vec::from_iter(
            (0..sizes.len()).map(|axis| Walk::along(axis, [sizes, &taps, &stride, &dilation, &padding])),
        );
        let (slides, positions) = slides(op, front[0], &walks, options.ceil_mode)?;
        let shape: Shape = front.iter().chain(&positions).copied().collect();
        check_new(op, &shape, input.dtype(), input.device())?;
        Ok(Windows { walks, slides, taps, shape })
    }
}
