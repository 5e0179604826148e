//! Losses that compare two tensors element by element.

use super::Tensor;
use super::check::promote;
use crate::args::Summary;
use crate::error::{Result, bail};
use crate::layout::broadcast_shapes;
use crate::ops::Binary;
use crate::{DType, Loss};

/// # Losses
///
/// f16 and bf16 are computed in f32 and rounded once. The gradient reaches the target too.
///
/// In the losses of differences, one shape may broadcast to the other. Shapes that would both grow are an error:
/// `[n, 1]` against `[n]` would compare every prediction with every target.
impl Tensor {
    /// `(self - target)²`.
    pub fn mse_loss(&self, target: &Tensor, options: Loss) -> Result<Tensor> {
        options.check("mse_loss", &[])?;
        let (differences, dtype) = self.differences("mse_loss", target)?;
        differences.square().summarised(options.summary, dtype)
    }

    /// `|self - target|`.
    pub fn l1_loss(&self, target: &Tensor, options: Loss) -> Result<Tensor> {
        options.check("l1_loss", &[])?;
        let (differences, dtype) = self.differences("l1_loss", target)?;
        differences.abs().summarised(options.summary, dtype)
    }

    /// Half the squared difference up to [`Loss::delta`], and a straight line beyond.
    pub fn huber_loss(&self, target: &Tensor, options: Loss) -> Result<Tensor> {
        let op = "huber_loss";
        let delta = options.delta.unwrap_or(1.0);
        options.check(op, &["delta"])?;
        if delta.is_nan() || delta <= 0.0 {
            bail!(InvalidArgument, op, "delta must be above zero, not {delta}");
        }
        let (differences, dtype) = self.differences(op, target)?;
        let bounded = differences.clamp(-delta, delta)?;
        (&bounded * (differences - &bounded * 0.5)).summarised(options.summary, dtype)
    }

    /// The cross entropy of `sigmoid(self)` with a target of the same shape, without overflow. [`Loss::weight`] and
    /// [`Loss::pos_weight`] broadcast to that shape. An infinite logit that agrees with its target gives 0.
    ///
    /// ```
    /// # use cltensor::{Device, Loss, Tensor};
    /// let logits = Tensor::from_vec(vec![200.0f32, -200.0], [2], &Device::cpu())?;
    /// let losses = logits.binary_cross_entropy_with_logits(&logits.ones_like(), Loss::default().unreduced())?;
    /// assert_eq!(losses.to_vec::<f32>()?, [0.0, 200.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn binary_cross_entropy_with_logits(&self, target: &Tensor, options: Loss) -> Result<Tensor> {
        let op = "binary_cross_entropy_with_logits";
        let shape = self.shape();
        options.check(op, &["weight", "pos_weight"])?;
        let dtype = self.dtype_of_loss(op, target)?;
        if target.shape() != shape {
            bail!(Shape, op, "the target {:?} must have the shape of the logits, {shape:?}", target.shape());
        }
        let wide = |tensor: &Tensor| tensor.cast(dtype.computed_in());
        let weighted = |losses: Tensor, name: &str, weight: &Option<Tensor>| {
            let Some(weight) = weight else { return Ok(losses) };
            self.same_device(op, weight)?;
            if broadcast_shapes(shape, weight.shape()).is_none_or(|both| both[..] != *shape) {
                bail!(Shape, op, "cannot broadcast the {name} {:?} to the logits' shape {shape:?}", weight.shape());
            }
            losses.weighted_by(&wide(weight))
        };
        let logits = wide(self);
        let target = wide(target);
        let positive = weighted((-&logits).softplus().weighted_by(&target)?, "pos_weight", &options.pos_weight)?;
        let losses = positive + logits.softplus().weighted_by(&(1.0 - target))?;
        weighted(losses, "weight", &options.weight)?.summarised(options.summary, dtype)
    }

    fn dtype_of_loss(&self, op: &'static str, target: &Tensor) -> Result<DType> {
        self.same_device(op, target)?;
        Ok(promote(op, self.dtype(), target.dtype())?.or_f32())
    }

    /// `self - target` in the type that the loss is computed in, and the loss's dtype.
    fn differences(&self, op: &'static str, target: &Tensor) -> Result<(Tensor, DType)> {
        let dtype = self.dtype_of_loss(op, target)?;
        let [own, wanted] = [self, target].map(|tensor| tensor.cast(dtype.computed_in()));
        let differences = Tensor::binary_named(op, Binary::Sub, own.into(), wanted.into())?;
        if differences.numel() > self.numel().max(target.numel()) {
            bail!(
                Shape,
                op,
                "the input {:?} and the target {:?} broadcast to {:?}, which compares every pair; give both one shape, \
                 with squeeze or reshape",
                self.shape(),
                target.shape(),
                differences.shape()
            );
        }
        Ok((differences, dtype))
    }

    /// These terms times their weights. An infinite term of weight zero counts for nothing.
    pub(super) fn weighted_by(&self, weights: &Tensor) -> Result<Tensor> {
        self.isinf().try_bitand(weights.eq(0)?)?.where_cond(0, self)?.try_mul(weights)
    }

    pub(super) fn summarised(&self, summary: Summary, dtype: DType) -> Result<Tensor> {
        let result = match summary {
            Summary::Mean => self.mean(..)?,
            Summary::Sum => self.sum(..)?,
            Summary::Unreduced => self.clone(),
        };
        Ok(result.cast(dtype))
    }
}
