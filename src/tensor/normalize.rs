//! Softmax and the norms: one kernel where that suits the shape, and otherwise two reductions and a map.

use super::Tensor;
use crate::error::{Result, bail};
use crate::layout::around_axis;
use crate::plan::{Normalization, Normalize};
use crate::primitives::{Over, finite_or_nan};
use crate::{Axis, keep, primitives};

/// Rows longer than this are worth spreading over the device, unless there are enough of them to fill it.
const LONG_ROW: usize = 1 << 16;

/// # Softmax and norms
///
/// f16 and bf16 are computed in f32 and rounded once. Integers and bools give f32.
impl Tensor {
    /// `exp(x) / sum(exp(x))` along an axis, without overflow. A line with NaN, `inf` or only `-inf` gives NaN.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![1000.0f32, 1000.0, f32::NEG_INFINITY], [3], &Device::cpu())?;
    /// assert_eq!(x.softmax(-1)?.to_vec::<f32>()?, [0.5, 0.5, 0.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn softmax(&self, axis: impl Into<Axis>) -> Result<Tensor> {
        let axis = axis.into().among("softmax", self.shape(), self.ndim().max(1))?;
        self.normalize(Normalization::Softmax, axis, [None, None], 0.0)
    }

    /// The logarithm of [`softmax`](Self::softmax), which stays finite where that underflows.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![0.0f32, 500.0], [2], &Device::cpu())?;
    /// assert_eq!(x.log_softmax(0)?.to_vec::<f32>()?, [-500.0, 0.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn log_softmax(&self, axis: impl Into<Axis>) -> Result<Tensor> {
        let axis = axis.into().among("log_softmax", self.shape(), self.ndim().max(1))?;
        self.normalize(Normalization::LogSoftmax, axis, [None, None], 0.0)
    }

    /// `(x - mean) / sqrt(variance + eps) * weight + bias` along the last axis, with the variance divided by `n`.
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
        self.normalize(kind, self.ndim() - 1, affine, eps)
    }

    fn normalize(&self, kind: Normalization, axis: usize, affine: [Option<&Tensor>; 2], eps: f64) -> Result<Tensor> {
        let dtype = self.dtype().or_f32();
        let [rows, length, inner] = around_axis(self.shape(), axis);
        let longest = if rows < self.device().info().cores() { LONG_ROW } else { Normalize::LONGEST_ROW };
        if self.numel() > 0 && (inner > 1 || length > longest) {
            self.check_room(dtype)?;
            let result = self.normalize_in_steps(kind, axis, affine, eps)?.cast(dtype);
            return result.eval().map(|()| result);
        }
        primitives::normalize(&self.cast(dtype), kind, axis, affine, eps)
    }

    fn normalize_in_steps(
        &self,
        kind: Normalization,
        axis: usize,
        [weight, bias]: [Option<&Tensor>; 2],
        eps: f64,
    ) -> Result<Tensor> {
        let wide = self.widened();
        let centred = match kind {
            Normalization::Softmax | Normalization::LogSoftmax => wide.try_sub(wide.detach().max(keep(axis))?)?,
            Normalization::LayerNorm => wide.centred(&Over::new(wide.shape(), &[axis], true))?,
            Normalization::RmsNorm => wide.clone(),
        };
        let mut result = match kind {
            Normalization::Softmax => centred.exp().try_div(centred.exp().sum(keep(axis))?)?,
            Normalization::LogSoftmax => centred.try_sub(centred.exp().sum(keep(axis))?.log())?,
            _ => {
                let squares = centred.square().mean(keep(axis))?;
                let squares = if kind == Normalization::LayerNorm { finite_or_nan(&squares) } else { squares };
                centred.try_mul(squares.try_add(eps)?.rsqrt())?
            }
        };
        if let Some(weight) = weight {
            result = result.try_mul(weight.cast(wide.dtype()))?;
        }
        bias.map_or(Ok(result.clone()), |bias| result.try_add(bias.cast(wide.dtype())))
    }
}
