//! Convolutions and transposed convolutions.

use super::sliding_window::{WindowAxis, slides};
use crate::error::{Result, bail};
use crate::layout::Shape;
use crate::plan::MOST_POSITIONS;
use crate::primitives::{ConvGeometry, Reuse, Slides, conv_transpose, convolve};
use crate::tensor::check::check_new;
use crate::{Conv, DType, Tensor};

/// # Convolutions
///
/// The input is `[batch, channels, ..]`, or `[channels, ..]` with no batch. All operands are floats, and the weight and
/// the bias are converted to the input's dtype. As in PyTorch, the kernel is not flipped.
///
/// A convolution that is not transposed also takes an input and a weight that are both i32, with no bias. Its sums are
/// exact, or wrap.
///
/// A convolution is a lazy implicit GEMM: as with [`linear`](Self::linear), the elementwise work that follows becomes
/// its epilogue. The result has PyTorch's shape (NCHW), but is channels-last (NHWC) in memory.
impl Tensor {
    /// 1-D convolution, with a weight `[outputs, channels / groups, kernel_size]` and a bias `[outputs]`.
    ///
    /// ```
    /// # use cltensor::{Conv, Device, Tensor};
    /// let signal = Tensor::from_vec(vec![1.0f32, 2.0, 4.0, 8.0], [1, 4], &Device::cpu())?;
    /// let difference = Tensor::from_vec(vec![-1.0f32, 1.0], [1, 1, 2], signal.device())?;
    /// assert_eq!(signal.conv1d(&difference, None, Conv::default())?.to_vec::<f32>()?, [1.0, 2.0, 4.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn conv1d(&self, weight: &Tensor, bias: Option<&Tensor>, options: Conv) -> Result<Tensor> {
        self.convolution("conv1d", 1, false, weight, bias, &options)
    }

    /// 2-D convolution, with a weight `[outputs, channels / groups, height, width]`.
    pub fn conv2d(&self, weight: &Tensor, bias: Option<&Tensor>, options: Conv) -> Result<Tensor> {
        self.convolution("conv2d", 2, false, weight, bias, &options)
    }

    /// 3-D convolution, with a weight `[outputs, channels / groups, depth, height, width]`.
    pub fn conv3d(&self, weight: &Tensor, bias: Option<&Tensor>, options: Conv) -> Result<Tensor> {
        self.convolution("conv3d", 3, false, weight, bias, &options)
    }

    /// The transpose of [`conv1d`](Self::conv1d), with a weight `[channels, outputs / groups, kernel_size]`. A stride
    /// above 1 upsamples.
    ///
    /// ```
    /// # use cltensor::{Conv, Device, Tensor};
    /// let x = Tensor::from_vec(vec![1.0f32, 10.0], [1, 2], &Device::cpu())?;
    /// let weight = Tensor::from_vec(vec![1.0f32, 2.0, 3.0], [1, 1, 3], x.device())?;
    /// let y = x.conv_transpose1d(&weight, None, Conv::default().stride(2))?;
    /// assert_eq!(y.to_vec::<f32>()?, [1.0, 2.0, 13.0, 20.0, 30.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn conv_transpose1d(&self, weight: &Tensor, bias: Option<&Tensor>, options: Conv) -> Result<Tensor> {
        self.convolution("conv_transpose1d", 1, true, weight, bias, &options)
    }

    /// The transpose of [`conv2d`](Self::conv2d), with a weight `[channels, outputs / groups, height, width]`.
    pub fn conv_transpose2d(&self, weight: &Tensor, bias: Option<&Tensor>, options: Conv) -> Result<Tensor> {
        self.convolution("conv_transpose2d", 2, true, weight, bias, &options)
    }

    /// The transpose of [`conv3d`](Self::conv3d), with a weight `[channels, outputs / groups, depth, height, width]`.
    pub fn conv_transpose3d(&self, weight: &Tensor, bias: Option<&Tensor>, options: Conv) -> Result<Tensor> {
        self.convolution("conv_transpose3d", 3, true, weight, bias, &options)
    }

    fn convolution(
        &self,
        op: &'static str,
        axes: usize,
        is_transposed: bool,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: &Conv,
    ) -> Result<Tensor> {
        let is_integer = [self.dtype(), weight.dtype()] == [DType::I32; 2] && bias.is_none() && !is_transposed;
        if is_integer {
            self.same_device(op, weight)?;
        } else {
            self.check_float(op, "input", self)?;
            self.check_float(op, "weight", weight)?;
        }
        let [result] = self.with_batch_axis(op, axes, |input| {
            let outputs = input.check_weight(op, weight, options.groups, is_transposed)?;
            input.check_for_channels(op, "bias", bias, outputs)?;
            let &[images, channels, ref sizes @ ..] = input.shape() else { unreachable!("as_batch gives a batch") };
            let dtype = input.dtype();
            let windows = window_axes(op, sizes, &weight.shape()[2..], options, is_transposed)?;
            let (slides, positions) = slides(op, images, &windows, false)?;
            let sizes =
                if is_transposed { windows.iter().map(|window| window.size as usize).collect() } else { positions };
            let shape: Shape = [images, outputs].iter().chain(&sizes).copied().collect();
            let bias = bias.map(|bias| bias.cast(dtype));
            if check_new(op, &shape, dtype, input.device())? == 0 || channels == 0 {
                let per_channel = [&[outputs], &vec![1; axes][..]].concat();
                let bias = bias.map(|bias| bias.reshape_unchecked(&per_channel).expand_unchecked(&shape));
                return Ok([bias.unwrap_or_else(|| Tensor::zeros_unchecked(&shape, dtype, input.device()))]);
            }
            let input = input.channels_last();
            let reuse = Reuse::of(weight);
            let weight = weight.channels_last().cast(dtype);
            let primitive = if is_transposed { conv_transpose } else { convolve };
            let geometry = ConvGeometry { slides, groups: options.groups };
            Ok([primitive(&input, &weight, bias.as_ref(), &geometry, &sizes, reuse)?.channels_second()])
        })?;
        Ok(result)
    }

    /// Checks a weight against this batch. Returns the number of output channels.
    pub(in crate::tensor) fn check_weight(
        &self,
        op: &'static str,
        weight: &Tensor,
        groups: usize,
        is_transposed: bool,
    ) -> Result<usize> {
        let shape = weight.shape();
        let channels = self.shape()[1];
        if shape.len() != self.ndim() || shape[2..].contains(&0) {
            bail!(
                Shape,
                op,
                "the weight needs {} axes and a kernel that is not empty, but its shape is {shape:?}",
                self.ndim()
            );
        }
        if groups == 0 || !shape[0].is_multiple_of(groups) {
            bail!(Shape, op, "{groups} groups do not divide the first axis of the weight {shape:?}");
        }
        let in_all_groups = shape[1].saturating_mul(groups);
        let inputs = if is_transposed { shape[0] } else { in_all_groups };
        let outputs = if is_transposed { in_all_groups } else { shape[0] };
        if inputs != channels {
            let given = self.shape();
            bail!(
                Shape,
                op,
                "the weight {shape:?} in {groups} groups takes {inputs} channels, \
                 but the input {given:?} has {channels}"
            );
        }
        let kernel_elements: usize = shape[2..].iter().product();
        let group_channels = shape[1].max(shape[0] / groups);
        if kernel_elements.saturating_mul(group_channels) > MOST_POSITIONS {
            bail!(Shape, op, "the weight {shape:?} passes the limit of {MOST_POSITIONS} elements for each channel");
        }
        Ok(outputs)
    }
}

impl Conv {
    /// Checks the options of a convolution that is not transposed. Gives its windows, and the output's spatial sizes.
    pub(in crate::tensor) fn slides(
        &self,
        op: &'static str,
        images: usize,
        sizes: &[usize],
        kernel: &[usize],
    ) -> Result<(Slides, Shape)> {
        slides(op, images, &window_axes(op, sizes, kernel, self, false)?, false)
    }
}

/// Checks the options. The window slides over the input of a convolution, and over the output of a transposed one.
fn window_axes(
    op: &'static str,
    sizes: &[usize],
    kernel: &[usize],
    options: &Conv,
    is_transposed: bool,
) -> Result<Vec<WindowAxis>> {
    let axes = sizes.len();
    let stride = options.stride.per_axis(op, "stride", axes, 1)?;
    let dilation = options.dilation.per_axis(op, "dilation", axes, 1)?;
    let padding = options.padding.as_ref().unwrap_or(&0.into()).per_axis(op, "padding", axes, 0)?;
    let output_padding = options.output_padding.per_axis(op, "output padding", axes, 0)?;
    if sizes.contains(&0) {
        bail!(Shape, op, "the input's sizes {sizes:?} are empty; only a batch or its channels may be");
    }
    if options.padding.is_none() && (is_transposed || stride.iter().any(|&step| step > 1)) {
        bail!(InvalidArgument, op, "the padding \"same\" needs a stride of 1, in a convolution that is not transposed");
    }
    let output_padding_limit = |axis: usize| if is_transposed { stride[axis].max(dilation[axis]) } else { 1 };
    if (0..axes).any(|axis| output_padding[axis] >= output_padding_limit(axis)) {
        bail!(
            InvalidArgument,
            op,
            "the output padding {output_padding:?} is only for a transposed convolution, \
             and must be below its stride {stride:?} or its dilation {dilation:?}"
        );
    }
    let window = |axis: usize| {
        let mut window = WindowAxis::new(axis, sizes, kernel, &stride, &dilation, &padding);
        if options.padding.is_none() {
            window.padding = [(window.span() - 1) / 2, window.span() / 2];
        }
        if is_transposed {
            let reached = (window.size - 1) * window.stride + window.span();
            window.size = reached + output_padding[axis] as i128 - 2 * window.padding[0];
            if window.size < 1 {
                bail!(
                    Shape,
                    op,
                    "the padding {padding:?} leaves nothing of the {reached} results along spatial axis {axis}"
                );
            }
        }
        Ok(window)
    };
    (0..axes).map(window).collect()
}
