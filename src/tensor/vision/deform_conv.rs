//! Deformable convolution (DCN): a bilinear sample for each tap, and then an ordinary convolution over the samples.

use super::sampler::{Sampler, Taps};
use crate::error::{Result, bail};
use crate::tensor::check::check_new;
use crate::{Conv, Tensor};

/// # Deformable convolution
impl Tensor {
    /// A [`conv2d`](Self::conv2d) of `[batch, channels, height, width]` in which each tap is moved by an offset, and
    /// scaled by a mask if there is one. The arguments are those of `torchvision.ops.deform_conv2d`.
    ///
    /// `offset` is `[batch, offset_groups * taps * 2, rows, columns]`, with the result's rows and columns. Each offset
    /// is `(y, x)` in pixels. `mask` is `[batch, offset_groups * taps, rows, columns]`. The offset groups divide the
    /// channels among them.
    ///
    /// ```
    /// # use cltensor::{Conv, DType, Device, Tensor};
    /// let x = Tensor::from_vec(vec![2.0f32, 4.0], [1, 1, 1, 2], &Device::cpu())?;
    /// let weight = Tensor::ones([1, 1, 1, 1], DType::F32, x.device())?;
    /// let half_right = Tensor::from_vec(vec![0.0f32, 0.0, 0.5, 0.5], [1, 2, 1, 2], x.device())?;
    /// assert_eq!(x.deform_conv2d(&half_right, &weight, None, None, Conv::default())?.to_vec::<f32>()?, [3.0, 2.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("DeformConv2d", "DCN"))]
    pub fn deform_conv2d(
        &self,
        offset: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
        mask: Option<&Tensor>,
        options: Conv,
    ) -> Result<Tensor> {
        let op = "deform_conv2d";
        self.check_float(op, "input", self)?;
        self.check_float(op, "weight", weight)?;
        let &[batch, channels @ (1..), height, width] = self.shape() else {
            bail!(Shape, op, "needs [batch, channels, height, width] with channels, not {:?}", self.shape());
        };
        let outputs = self.check_weight(op, weight, options.groups, false)?;
        self.check_for_channels(op, "bias", bias, outputs)?;
        let kernel = [weight.shape()[2], weight.shape()[3]];
        let (slides, output_sizes) = options.slides(op, batch, &[height, width], &kernel)?;
        let [rows, columns] = [output_sizes[0], output_sizes[1]];
        let taps = kernel[0] * kernel[1];

        self.check_float(op, "offset", offset)?;
        let groups = offset.shape().get(1).map_or(0, |size| size / (2 * taps));
        if offset.shape() != [batch, groups * taps * 2, rows, columns] || !channels.is_multiple_of(groups) {
            let needed = format!("[{batch}, groups * {taps} * 2, {rows}, {columns}]");
            let given = offset.shape();
            bail!(Shape, op, "the offset must be {needed} for groups that divide {channels} channels, not {given:?}");
        }
        if let Some(mask) = mask {
            self.check_float(op, "mask", mask)?;
            let needed = [batch, groups * taps, rows, columns];
            if mask.shape() != needed {
                bail!(Shape, op, "the mask must be {needed:?}, not {:?}", mask.shape());
            }
        }
        let output_shape = [batch, outputs, rows, columns];
        if check_new(op, &output_shape, self.dtype(), self.device())? == 0 {
            return Ok(Tensor::zeros_unchecked(&output_shape, self.dtype(), self.device()));
        }

        // The samples are `[batch, rows, columns, kernel rows, kernel columns, groups]`. With a group's channels after
        // those, each tap has all the channels in a row.
        let by_sample = |x: &Tensor, parts: usize| {
            let split = x.widened().reshape_unchecked(&[batch, groups, kernel[0], kernel[1], parts, rows, columns]);
            split.permute_unchecked(&[4, 0, 5, 6, 2, 3, 1])
        };
        let count_along =
            |axis: usize, size: usize| Tensor::positions(&[&[size], &vec![1; 5 - axis][..]].concat(), self.device());
        let offsets = by_sample(offset, 2);
        let taps_along = |axis: usize| {
            let slide = &slides[axis];
            let starts = count_along(1 + axis, output_sizes[axis]) * slide.step - slide.before as i64;
            let pixels = starts + count_along(3 + axis, kernel[axis]) * slide.dilation;
            Taps::linear(&offsets.select_unchecked(0, axis).try_add(pixels.cast(offsets.dtype()))?)
        };
        let images = self.reshape_unchecked(&[batch * groups, channels / groups, height, width]);
        let image = Tensor::positions(&[batch, 1, 1, 1, 1, groups], self.device());
        let mut samples = Sampler::new(op, &images, true)?.sample(&image, &[taps_along(0)?, taps_along(1)?])?;
        if let Some(mask) = mask {
            samples = samples.try_mul(by_sample(mask, 1).movedim_unchecked(0, 6))?.cast(self.dtype());
        }

        // Each output pixel's samples are one row of an image, which the flattened kernel covers exactly.
        let patches = samples.reshape_unchecked(&[batch, rows * columns, taps, channels]).channels_second();
        let flat_kernel = weight.reshape_unchecked(&[outputs, weight.shape()[1], 1, taps]);
        let sums = patches.conv2d(&flat_kernel, bias, Conv::default().groups(options.groups))?;
        Ok(sums.reshape_unchecked(&output_shape))
    }
}
