//! Losses of the difference between a prediction and its target.

use crate::error::{Result, bail};
use crate::ops::Binary;
use crate::{DType, Loss, Tensor};

/// # Regression losses
///
/// f16 and bf16 are computed in f32 and rounded once. The target gets a gradient too.
///
/// The prediction and the target may broadcast, as long as one of them keeps its shape. `[n, 1]` against `[n]` is an
/// error, since it would compare every prediction with every target.
impl Tensor {
    /// The mean squared error: `(self - target)²`, reduced as `options` say.
    pub fn mse_loss(&self, target: &Tensor, options: Loss) -> Result<Tensor> {
        options.check("mse_loss", &[])?;
        let (differences, dtype) = self.differences("mse_loss", target)?;
        differences.square().reduce_loss(options.reduction, dtype)
    }

    /// The mean absolute error: `|self - target|`, reduced as `options` say.
    pub fn l1_loss(&self, target: &Tensor, options: Loss) -> Result<Tensor> {
        options.check("l1_loss", &[])?;
        let (differences, dtype) = self.differences("l1_loss", target)?;
        differences.abs().reduce_loss(options.reduction, dtype)
    }

    /// The Huber loss: half the squared difference up to [`Loss::delta`], and linear beyond it.
    #[doc(alias = "smooth_l1_loss")]
    pub fn huber_loss(&self, target: &Tensor, options: Loss) -> Result<Tensor> {
        let op = "huber_loss";
        let delta = options.delta.unwrap_or(1.0);
        options.check(op, &["delta"])?;
        if delta.is_nan() || delta <= 0.0 {
            bail!(InvalidArgument, op, "delta must be above zero, not {delta}");
        }
        let (differences, dtype) = self.differences(op, target)?;
        let bounded = differences.clamp(-delta, delta)?;
        (&bounded * (differences - &bounded * 0.5)).reduce_loss(options.reduction, dtype)
    }

    /// `self - target` in the type that the loss is computed in, and the loss's dtype.
    fn differences(&self, op: &'static str, target: &Tensor) -> Result<(Tensor, DType)> {
        let dtype = self.dtype_of_loss(op, target)?;
        let wide = dtype.computed_in();
        let differences = Tensor::binary_named(op, Binary::Sub, self.cast(wide).into(), target.cast(wide).into())?;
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
