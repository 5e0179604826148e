//! The options of the losses.

use crate::Tensor;
use crate::error::{Result, bail};

/// How a loss is reduced and weighted. The default is PyTorch's: a plain mean. An option that a loss lacks is an error.
///
/// ```
/// use cltensor::{Device, Loss, Tensor};
///
/// let x = Tensor::from_vec(vec![1.0f32, 3.0], [2], &Device::cpu())?;
/// assert_eq!(x.mse_loss(&x.zeros_like(), Loss::default())?.item::<f32>()?, 5.0);
/// assert_eq!(x.mse_loss(&x.zeros_like(), Loss::default().sum())?.item::<f32>()?, 10.0);
/// assert_eq!(x.mse_loss(&x.zeros_like(), Loss::default().unreduced())?.to_vec::<f32>()?, [1.0, 9.0]);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Loss {
    pub(crate) reduction: LossReduction,
    pub(crate) weight: Option<Tensor>,
    pub(crate) pos_weight: Option<Tensor>,
    pub(crate) ignore_index: Option<i64>,
    pub(crate) label_smoothing: Option<f64>,
    pub(crate) delta: Option<f64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum LossReduction {
    #[default]
    Mean,
    Sum,
    Unreduced,
}

impl Loss {
    /// Sums the losses in place of averaging them: PyTorch's `reduction="sum"`.
    pub fn sum(self) -> Loss {
        Loss { reduction: LossReduction::Sum, ..self }
    }

    /// Gives the loss of each example: PyTorch's `reduction="none"`.
    #[doc(alias = "reduction")]
    pub fn unreduced(self) -> Loss {
        Loss { reduction: LossReduction::Unreduced, ..self }
    }

    /// A weight for each class in `cross_entropy` and `nll_loss`, or each element in
    /// `binary_cross_entropy_with_logits`.
    pub fn weight(self, weight: &Tensor) -> Loss {
        Loss { weight: Some(weight.clone()), ..self }
    }

    /// The weight of the positive examples in `binary_cross_entropy_with_logits`.
    pub fn pos_weight(self, weight: &Tensor) -> Loss {
        Loss { pos_weight: Some(weight.clone()), ..self }
    }

    /// The label of examples that `cross_entropy` and `nll_loss` leave out of the loss. The default is -100.
    pub fn ignore_index(self, label: i64) -> Loss {
        Loss { ignore_index: Some(label), ..self }
    }

    /// The fraction of each target that `cross_entropy` spreads evenly over the classes. The default is 0.
    pub fn label_smoothing(self, share: f64) -> Loss {
        Loss { label_smoothing: Some(share), ..self }
    }

    /// The difference at which `huber_loss` changes from quadratic to linear. The default is 1.
    pub fn delta(self, delta: f64) -> Loss {
        Loss { delta: Some(delta), ..self }
    }

    /// Refuses any option that is set and is not among those that `op` `takes`.
    pub(crate) fn check(&self, op: &'static str, takes: &[&str]) -> Result<()> {
        let options = [
            ("weight", self.weight.is_some()),
            ("pos_weight", self.pos_weight.is_some()),
            ("ignore_index", self.ignore_index.is_some()),
            ("label_smoothing", self.label_smoothing.is_some()),
            ("delta", self.delta.is_some()),
        ];
        match options.iter().find(|(name, is_set)| *is_set && !takes.contains(name)) {
            Some((name, _)) => bail!(InvalidArgument, op, "has no option {name}"),
            None => Ok(()),
        }
    }
}
