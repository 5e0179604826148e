//! Batch norm, in inference and in training.

use crate::error::{Result, bail};
use crate::primitives::{ChannelNorm, StateUpdate, channel_norm};
use crate::{Tensor, eval};

/// # Batch norm
///
/// The input is floats `[batch, channels, ..]`, and each vector is `[channels]`, of any float dtype. f16 and bf16 are
/// computed in f32 and rounded once.
impl Tensor {
    /// Batch norm in inference: `(x - mean) / sqrt(variance + eps) * weight + bias`.
    ///
    /// It is plain elementwise arithmetic, so it is lazy, and becomes the epilogue of a convolution before it.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![1.0f32, 9.0], [2, 1], &Device::cpu())?;
    /// let mean = x.mean(0)?;
    /// let variance = x.var(0, 0)?;
    /// assert_eq!(x.batch_norm(&mean, &variance, None, None, 0.0)?.to_vec::<f32>()?, [-1.0, 1.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn batch_norm(
        &self,
        mean: &Tensor,
        variance: &Tensor,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        eps: f64,
    ) -> Result<Tensor> {
        let channels = self.check_channels("batch_norm", [weight, bias, Some(mean), Some(variance)], eps)?;
        let wide = self.widened();
        let shape = [&[channels], &vec![1; self.ndim() - 2][..]].concat();
        let per_channel = |vector: &Tensor| vector.cast(wide.dtype()).reshape_unchecked(&shape);
        let scale = (per_channel(variance) + eps).rsqrt();
        let result =
            (&wide - per_channel(mean)) * weight.iter().fold(scale, |scale, weight| scale * per_channel(weight));
        Ok(bias.iter().fold(result, |result, bias| result + per_channel(bias)).cast(self.dtype()))
    }

    /// Batch norm in training, which uses the batch's own mean and variance.
    ///
    /// The `running` mean and variance, if given, become `(1 - momentum) * old + momentum * new`, as in PyTorch. They
    /// get no gradient, and an error leaves them unchanged.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor};
    /// let x = Tensor::from_vec(vec![1.0f32, 9.0], [2, 1], &Device::cpu())?;
    /// let mut mean = Tensor::zeros([1], DType::F32, x.device())?;
    /// let mut variance = Tensor::ones([1], DType::F32, x.device())?;
    /// let y = x.batch_norm_training(Some((&mut mean, &mut variance)), None, None, 0.5, 0.0)?;
    /// assert_eq!(y.to_vec::<f32>()?, [-1.0, 1.0]);
    /// assert_eq!((mean.item::<f32>()?, variance.item::<f32>()?), (2.5, 16.5));
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn batch_norm_training(
        &self,
        running: Option<(&mut Tensor, &mut Tensor)>,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        momentum: f64,
        eps: f64,
    ) -> Result<Tensor> {
        let op = "batch_norm_training";
        let (mean, variance) = running.as_ref().map(|(mean, variance)| (&**mean, &**variance)).unzip();
        let channels = self.check_channels(op, [weight, bias, mean, variance], eps)?;
        if !(0.0..=1.0).contains(&momentum) {
            bail!(InvalidArgument, op, "the momentum must be from 0 to 1, not {momentum}");
        }
        if self.numel() == 0 {
            return Ok(self.clone());
        }
        let count = (self.numel() / channels) as f64;
        if count == 1.0 {
            bail!(Shape, op, "needs more than one value in each channel, but the shape is {:?}", self.shape());
        }
        let (result, batch) = channel_norm(self, ChannelNorm::Batch, [weight, bias], eps)?;
        if let Some((mean, variance)) = running {
            let moving_average = |statistic: &Tensor, factor: f64| {
                let statistic = statistic.reshape_unchecked(&[channels]);
                move |old: &Tensor| {
                    let kept = old.detach().widened() * (1.0 - momentum);
                    Ok((kept + statistic.to_device(old.device())? * factor).cast(old.dtype()))
                }
            };
            let new_mean = StateUpdate::of(mean, moving_average(&batch.mean, momentum))?;
            // The running variance is unbiased.
            let new_variance =
                StateUpdate::of(variance, moving_average(&batch.variance, momentum * count / (count - 1.0)))?;
            eval([&new_mean.value, &new_variance.value])?;
            new_mean.commit(mean);
            new_variance.commit(variance);
        }
        Ok(result)
    }

    /// Checks the input, `eps`, and the weight, bias, mean and variance. Returns the number of channels.
    pub(super) fn check_channels(&self, op: &'static str, vectors: [Option<&Tensor>; 4], eps: f64) -> Result<usize> {
        self.check_float(op, "input", self)?;
        let &[_, channels, ..] = self.shape() else {
            bail!(Shape, op, "needs [batch, channels, ..], but the shape is {:?}", self.shape());
        };
        if eps.is_nan() || eps < 0.0 {
            bail!(InvalidArgument, op, "eps must be zero or more, not {eps}");
        }
        for (name, vector) in ["weight", "bias", "mean", "variance"].into_iter().zip(vectors) {
            self.check_for_channels(op, name, vector, channels)?;
        }
        Ok(channels)
    }
}
