//! Losses of the difference between a prediction and its target.

use crate::error::{Result, bail};
use crate::ops::Binary;
use crate::{DType, Loss, Tensor};

/// # Regression losses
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
}
