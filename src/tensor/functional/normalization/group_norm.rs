//! Group norm, of which instance norm is a special case.

use crate::Tensor;
use crate::error::{Result, bail};
use crate::primitives::{ChannelNorm, channel_norm};

/// # Group norm
///
/// The input is floats `[batch, channels, ..]`, and each vector is `[channels]`, of any float dtype. f16 and bf16 are
/// computed in f32 and rounded once.
impl Tensor {
    /// Normalises each of `groups` groups of channels in each example, and then applies a weight and a bias for each
    /// channel.
    ///
    /// With one group for each channel, it is instance norm.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![1.0f32, 3.0, 18.0, 10.0], [1, 4], &Device::cpu())?;
    /// assert_eq!(x.group_norm(2, None, None, 0.0)?.to_vec::<f32>()?, [-1.0, 1.0, 1.0, -1.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias = "instance_norm")]
    pub fn group_norm(
        &self,
        groups: usize,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        eps: f64,
    ) -> Result<Tensor> {
        let channels = self.check_channels("group_norm", [weight, bias, None, None], eps)?;
        if groups == 0 || !channels.is_multiple_of(groups) {
            bail!(Shape, "group_norm", "{groups} groups do not divide the {channels} channels of {:?}", self.shape());
        }
        if self.numel() == 0 {
            return Ok(self.clone());
        }
        Ok(channel_norm(self, ChannelNorm::Group(groups), [weight, bias], eps)?.0)
    }
}
