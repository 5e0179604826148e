//! Gradient accumulation over micro-batches, in place.

use super::{Sums, differentiate, differentiate_mut};
use crate::error::{Result, bail, quote};
use crate::parameters::{Listed, check_same_structure, listed};
use crate::{Parameters, Tensor};

/// [`value_and_grad`](crate::value_and_grad), which adds the gradients to earlier ones and gives the sums back. It is
/// PyTorch's `backward` without a `zero_grad` before it.
///
/// The backward pass adds each gradient as soon as it has computed it, in place. So any number of micro-batches hold
/// one set of gradients, as one batch does. A parameter that no loss has used stays marked as unused.
///
/// The call takes `gradients`, so that a backward pass which fails leaves no half-added sums. To go on after an error,
/// pass a clone, which costs a second set while the call lasts.
///
/// ```
/// use cltensor::{Device, Parameters, Tensor, accumulate_grad};
///
/// let x = Tensor::from_vec(vec![1.0f32, 2.0], [2], &Device::cpu())?;
/// let mut gradients = x.zero_grad();
/// for factor in [1.0, 10.0] {
///     (_, gradients) = accumulate_grad(&x, gradients, |x| (x.square() * factor).sum(..))?;
/// }
/// assert_eq!(gradients.to_vec::<f32>()?, [22.0, 44.0]);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[doc(alias("gradient_accumulation_steps", "backward"))]
pub fn accumulate_grad<P: Parameters + Clone>(
    at: &P,
    gradients: P,
    loss: impl FnOnce(&P) -> Result<Tensor>,
) -> Result<(Tensor, P)> {
    let op = "accumulate_grad";
    differentiate(op, at, into_sums(op, at, gradients)?, loss)
}

/// [`accumulate_grad`], for a model that updates its own state, as in
/// [`value_and_grad_mut`](crate::value_and_grad_mut).
pub fn accumulate_grad_mut<P: Parameters + Clone>(
    at: &mut P,
    gradients: P,
    loss: impl FnOnce(&mut P) -> Result<Tensor>,
) -> Result<(Tensor, P)> {
    let op = "accumulate_grad_mut";
    let sums = into_sums(op, at, gradients)?;
    differentiate_mut(op, at, sums, loss)
}

/// It drops `gradients`, so that the sums are the only handles to their buffers, and can be overwritten.
fn into_sums<P: Parameters>(op: &'static str, model: &P, gradients: P) -> Result<Sums> {
    checked_sums(op, &listed(model), &listed(&gradients))
}

fn checked_sums(op: &'static str, parameters: &[Listed<&Tensor>], gradients: &[Listed<&Tensor>]) -> Result<Sums> {
    check_same_structure(op, "the gradient", parameters, gradients)?;
    let mut sums = Sums::new();
    for (parameter, gradient) in parameters.iter().zip(gradients) {
        let name = || quote(&parameter.name);
        let sum = gradient.tensor;
        if parameter.is_trainable && sum.dtype() != parameter.tensor.dtype() {
            let dtype = parameter.tensor.dtype();
            bail!(DType, op, "{} is {dtype}, but its gradient is {}; start from zero_grad", name(), sum.dtype());
        }
        // A sum that went on across a change would count some batches and not others.
        if parameter.is_trained() != gradient.is_trained() {
            bail!(InvalidArgument, op, "{} has been frozen or unfrozen; start again from zero_grad", name());
        }
        if parameter.is_trained() {
            parameter.tensor.same_device(op, sum)?;
            sums.push((!sum.marks.role.is_unused()).then(|| sum.clone()));
        }
    }
    Ok(sums)
}
