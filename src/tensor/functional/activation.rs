//! Activations that are composed of other elementwise operations. `relu`, `gelu`, `silu`, `sigmoid` and `softplus` are
//! rows of `src/ops/table.rs`.

use crate::Tensor;

/// # Activations
///
/// `relu`, `gelu`, `silu`, `sigmoid` and `softplus` are among the [functions of one tensor](#functions-of-one-tensor).
/// Like those, these are lazy, and integers and bools give f32. f16 and bf16 are computed in f32 and rounded once.
///
/// ```
/// # use cltensor::{Device, Tensor};
/// let x = Tensor::from_vec(vec![-4.0f32, 0.0, 1.5], [3], &Device::cpu())?;
/// assert_eq!(x.leaky_relu(0.25).to_vec::<f32>()?, [-1.0, 0.0, 1.5]);
/// assert_eq!(x.hardsigmoid().to_vec::<f32>()?, [0.0, 0.5, 0.75]);
/// # Ok::<(), cltensor::Error>(())
/// ```
impl Tensor {
    /// Leaky ReLU: `x` above zero, and otherwise `negative_slope * x`. PyTorch's default slope is 0.01.
    #[doc(alias = "LeakyReLU")]
    pub fn leaky_relu(&self, negative_slope: f64) -> Tensor {
        self.activation(|x| x.gt(0)?.where_cond(x, x * negative_slope))
    }

    /// ELU: `x` above zero, and otherwise `alpha * (exp(x) - 1)`. PyTorch's default `alpha` is 1.
    pub fn elu(&self, alpha: f64) -> Tensor {
        self.activation(|x| {
            let is_positive = x.gt(0)?;
            // An exponential that overflows would make the gradient NaN, even where it is not chosen.
            is_positive.where_cond(x, x.masked_fill(&is_positive, 0)?.expm1() * alpha)
        })
    }

    /// `(x + 3) / 6`, clamped to the range from 0 to 1.
    pub fn hardsigmoid(&self) -> Tensor {
        self.activation(|x| ((x + 3) / 6).masked_fill(&x.le(-3)?, 0)?.masked_fill(&x.ge(3)?, 1))
    }

    /// `x * hardsigmoid(x)`.
    pub fn hardswish(&self) -> Tensor {
        self.activation(|x| Ok(x * x.hardsigmoid()))
    }

    /// `x * tanh(softplus(x))`.
    pub fn mish(&self) -> Tensor {
        self.activation(|x| Ok(x * x.softplus().tanh()))
    }

    fn activation(&self, formula: impl FnOnce(&Tensor) -> crate::Result<Tensor>) -> Tensor {
        formula(&self.widened()).expect("floats of one shape always combine").cast(self.dtype().or_f32())
    }
}
