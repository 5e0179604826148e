//! The normalisation layers.

use super::constant;
use crate::error::bail;
use crate::primitives::StateUpdate;
use crate::{Device, Frozen, Listing, Parameters, Result, Tensor, parameters};

/// [`Tensor::layer_norm`], with its weight and bias.
#[derive(Debug, Clone)]
pub struct LayerNorm {
    /// `[width]`.
    pub weight: Tensor,
    /// `[width]`.
    pub bias: Option<Tensor>,
    /// What is added to the variance.
    pub eps: f64,
}
parameters!(LayerNorm { weight, bias; eps });

impl LayerNorm {
    /// The weight is 1, the bias 0, and `eps` 1e-5.
    pub fn new(width: usize, device: &Device) -> Result<LayerNorm> {
        Ok(LayerNorm { weight: constant(1, &[width], device)?, bias: Some(constant(0, &[width], device)?), eps: 1e-5 })
    }

    /// Sets `eps`, which is added to the variance.
    #[must_use]
    pub fn with_eps(self, eps: f64) -> LayerNorm {
        LayerNorm { eps, ..self }
    }

    /// Keeps the shape `[.., width]`.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.layer_norm(Some(&self.weight), self.bias.as_ref(), self.eps)
    }
}

/// [`Tensor::rms_norm`], with its weight.
#[derive(Debug, Clone)]
pub struct RmsNorm {
    /// `[width]`.
    pub weight: Tensor,
    /// What is added to the mean square.
    pub eps: f64,
}
parameters!(RmsNorm { weight; eps });

impl RmsNorm {
    /// The weight is 1, and `eps` is `f32::EPSILON`.
    pub fn new(width: usize, device: &Device) -> Result<RmsNorm> {
        Ok(RmsNorm { weight: constant(1, &[width], device)?, eps: f32::EPSILON.into() })
    }

    /// Sets `eps`, which is added to the mean square.
    #[must_use]
    pub fn with_eps(self, eps: f64) -> RmsNorm {
        RmsNorm { eps, ..self }
    }

    /// Keeps the shape `[.., width]`.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.rms_norm(Some(&self.weight), self.eps)
    }
}

/// Batch norm for any number of spatial axes: PyTorch's `BatchNorm1d`, `2d` and `3d`.
///
/// There is no mode to switch. `forward` is for inference. `forward_training` changes the running statistics, so a
/// model that calls it is trained with [`value_and_grad_mut`](crate::value_and_grad_mut). When the layer is converted
/// to f16 or bf16, the statistics stay f32, since their small updates would be rounded away.
///
/// ```
/// use cltensor::{DType, Device, Rng, nn, value_and_grad_mut};
///
/// let x = Rng::new(1).normal([8, 3, 4, 4], DType::F32, &Device::cpu())? + 5.0;
/// let mut norm = nn::BatchNorm::new(3, x.device())?;
/// let (_loss, _gradients) = value_and_grad_mut(&mut norm, |norm| norm.forward_training(&x)?.relu().mean(..))?;
/// assert!(norm.running_mean.min(..)?.item::<f32>()? > 0.4);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[doc(alias("BatchNorm1d", "BatchNorm2d", "BatchNorm3d"))]
#[derive(Debug, Clone)]
pub struct BatchNorm {
    /// `[channels]`.
    pub weight: Tensor,
    /// `[channels]`.
    pub bias: Tensor,
    /// The running mean that inference uses: `[channels]`.
    pub running_mean: Frozen<Tensor>,
    /// The running, unbiased variance that inference uses: `[channels]`.
    pub running_var: Frozen<Tensor>,
    /// The number of training batches so far, as an i64 with no axes. PyTorch's files hold it too.
    pub num_batches_tracked: Tensor,
    /// The weight of each new batch in the running statistics.
    pub momentum: f64,
    /// What is added to the variance.
    pub eps: f64,
}

impl Parameters for BatchNorm {
    fn list<'a>(&'a self, listing: &mut Listing<&'a Tensor>) {
        listing.field("weight", &self.weight);
        listing.field("bias", &self.bias);
        listing.field("running_mean", &self.running_mean);
        listing.field("running_var", &self.running_var);
        listing.field("num_batches_tracked", &self.num_batches_tracked);
    }

    fn list_mut<'a>(&'a mut self, listing: &mut Listing<&'a mut Tensor>) {
        listing.field_mut("weight", &mut self.weight);
        listing.field_mut("bias", &mut self.bias);
        listing.running_statistic_mut("running_mean", &mut self.running_mean);
        listing.running_statistic_mut("running_var", &mut self.running_var);
        listing.field_mut("num_batches_tracked", &mut self.num_batches_tracked);
    }
}

impl BatchNorm {
    /// The weight and the variance are 1, the bias and the mean 0, the momentum 0.1, and `eps` 1e-5.
    pub fn new(channels: usize, device: &Device) -> Result<BatchNorm> {
        let all = |value: i32| constant(value, &[channels], device);
        Ok(BatchNorm {
            weight: all(1)?,
            bias: all(0)?,
            running_mean: Frozen(all(0)?),
            running_var: Frozen(all(1)?),
            num_batches_tracked: Tensor::from_vec(vec![0i64], [], device)?,
            momentum: 0.1,
            eps: 1e-5,
        })
    }

    /// Sets `eps`, which is added to the variance.
    #[must_use]
    pub fn with_eps(self, eps: f64) -> BatchNorm {
        BatchNorm { eps, ..self }
    }

    /// [`Tensor::batch_norm`], by the running statistics.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.batch_norm(&self.running_mean, &self.running_var, Some(&self.weight), Some(&self.bias), self.eps)
    }

    /// [`Tensor::batch_norm_training`]: normalises by the batch's own statistics, and updates the running ones.
    pub fn forward_training(&mut self, x: &Tensor) -> Result<Tensor> {
        let count = StateUpdate::of(&self.num_batches_tracked, |count| count.try_add(1))?;
        count.value.eval()?;
        let running = (&mut *self.running_mean, &mut *self.running_var);
        let result =
            x.batch_norm_training(Some(running), Some(&self.weight), Some(&self.bias), self.momentum, self.eps)?;
        count.commit(&mut self.num_batches_tracked);
        Ok(result)
    }
}

/// [`Tensor::group_norm`], with its weight and bias.
#[doc(alias = "InstanceNorm2d")]
#[derive(Debug, Clone)]
pub struct GroupNorm {
    /// `[channels]`.
    pub weight: Tensor,
    /// `[channels]`.
    pub bias: Tensor,
    /// How many groups the channels form.
    pub groups: usize,
    /// What is added to the variance.
    pub eps: f64,
}
parameters!(GroupNorm { weight, bias; groups, eps });

impl GroupNorm {
    /// The weight is 1, the bias 0, and `eps` 1e-5.
    pub fn new(groups: usize, channels: usize, device: &Device) -> Result<GroupNorm> {
        if groups == 0 || !channels.is_multiple_of(groups) {
            bail!(Shape, "GroupNorm::new", "{groups} groups do not divide {channels} channels");
        }
        let weight = constant(1, &[channels], device)?;
        Ok(GroupNorm { weight, bias: constant(0, &[channels], device)?, groups, eps: 1e-5 })
    }

    /// Sets `eps`, which is added to the variance.
    #[must_use]
    pub fn with_eps(self, eps: f64) -> GroupNorm {
        GroupNorm { eps, ..self }
    }

    /// Keeps the shape `[batch, channels, ..]`.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.group_norm(self.groups, Some(&self.weight), Some(&self.bias), self.eps)
    }
}
