//! The loss of independent binary decisions.

use crate::error::{Result, bail};
use crate::layout::broadcast_shapes;
use crate::{Loss, Tensor};

/// # Binary cross entropy
///
/// f16 and bf16 are computed in f32 and rounded once. The target gets a gradient too.
impl Tensor {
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
    #[doc(alias = "BCEWithLogitsLoss")]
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
        weighted(losses, "weight", &options.weight)?.reduce_loss(options.reduction, dtype)
    }
}
