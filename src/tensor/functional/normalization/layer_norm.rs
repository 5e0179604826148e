//! Layer norm and RMS norm, over the last axis.

use crate::Tensor;
use crate::error::{Result, bail};
use crate::plan::Normalization;

/// # Layer norm and RMS norm
///
/// f16 and bf16 are computed in f32 and rounded once. Integers and bools give f32.
impl Tensor {
    /// `(x - mean) / sqrt(variance + eps) * weight + bias` along the last axis, with the biased variance.
    ///
    /// The weight and the bias are vectors as long as that axis. Their dtypes do not change the result's.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![1.0f32, 5.0], [1, 2], &Device::cpu())?;
    /// let weight = Tensor::from_vec(vec![2.0f32, 3.0], [2], &Device::cpu())?;
    /// assert_eq!(x.layer_norm(Some(&weight), None, 0.0)?.to_vec::<f32>()?, [-2.0, 3.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn layer_norm(&self, weight: Option<&Tensor>, bias: Option<&Tensor>, eps: f64) -> Result<Tensor> {
        self.norm_of_rows(Normalization::LayerNorm, [weight, bias], eps)
    }

    /// `x / sqrt(mean(x²) + eps) * weight` along the last axis. The weight is as in [`layer_norm`](Self::layer_norm).
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![4.0f32, 0.0, 0.0, 0.0], [4], &Device::cpu())?;
    /// assert_eq!(x.rms_norm(None, 0.0)?.to_vec::<f32>()?, [2.0, 0.0, 0.0, 0.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn rms_norm(&self, weight: Option<&Tensor>, eps: f64) -> Result<Tensor> {
        self.norm_of_rows(Normalization::RmsNorm, [weight, None], eps)
    }

    fn norm_of_rows(&self, kind: Normalization, affine: [Option<&Tensor>; 2], eps: f64) -> Result<Tensor> {
        let op = kind.name();
        let shape = self.shape();
        let Some(&length) = shape.last() else { bail!(Shape, op, "needs at least one axis, but the shape is []") };
        if eps.is_nan() || eps < 0.0 {
            bail!(InvalidArgument, op, "eps must be zero or more, not {eps}");
        }
        for (name, vector) in ["weight", "bias"].into_iter().zip(affine) {
            let Some(vector) = vector else { continue };
            self.same_device(op, vector)?;
            if vector.shape() != [length] {
                let given = vector.shape();
                bail!(Shape, op, "the {name} has the shape {given:?}, but the last axis of {shape:?} needs [{length}]");
            }
        }
        self.normalize_rows(kind, self.ndim() - 1, affine, eps)
    }
}
