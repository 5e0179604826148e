//! The public transforms that give gradients. Outside their closures, nothing is recorded.
//!
//! They work on structures of parameters, and drive the engine in `src/autograd`: each opens a tape, runs the caller's
//! closure as the forward pass, and then runs the backward pass.
//!
//! | File | Job |
//! |---|---|
//! | `mod` | [`value_and_grad`] and [`value_and_grad_mut`]. |
//! | `accumulate` | [`accumulate_grad`] and [`accumulate_grad_mut`], which add to earlier gradients. |
//! | `custom` | [`custom_grad`] and [`checkpoint`]. |
//! | `state` | Keeps a model's running state, such as a batch norm's statistics, through the forward pass. |

mod accumulate;
mod custom;
mod state;

pub use accumulate::{accumulate_grad, accumulate_grad_mut};
pub use custom::{checkpoint, custom_grad};

use crate::error::{Result, bail};
use crate::parameters::{Listed, listed, listed_mut};
use crate::primitives::Tape;
use crate::{Parameters, Tensor};
use state::ModelState;

/// Runs `loss`, whose result is one float, and gives that with its gradient, in the structure of `at`.
///
/// Only what the closure computes from its argument is differentiated, on whichever thread. A parameter that it does
/// not use gets zeros, as a frozen one does, and an optimiser skips those. Calls nest, which gives higher derivatives.
///
/// ```
/// use cltensor::{Device, Tensor, value_and_grad};
///
/// let x = Tensor::from_vec(vec![1.0f32, 2.0], [2], &Device::cpu())?;
/// let (value, gradient) = value_and_grad(&x, |x| x.pow(3)?.sum(..))?;
/// assert_eq!((value.item::<f32>()?, gradient.to_vec::<f32>()?), (9.0, vec![3.0, 12.0]));
///
/// let (_, second) = value_and_grad(&x, |x| value_and_grad(x, |x| x.pow(3)?.sum(..))?.1.sum(..))?;
/// assert_eq!(second.to_vec::<f32>()?, [6.0, 12.0]);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[doc(alias("backward", "grad", "autograd", "create_graph"))]
pub fn value_and_grad<P: Parameters + Clone>(at: &P, loss: impl FnOnce(&P) -> Result<Tensor>) -> Result<(Tensor, P)> {
    differentiate("value_and_grad", at, Sums::new(), loss)
}

/// [`value_and_grad`], for a model that updates state of its own as it runs, such as a running mean.
///
/// The closure changes a copy, which replaces `at` only if all goes well. The gradient is that of the old values.
///
/// A batch norm may also run on the model in another dtype, on another device or inside [`checkpoint`]. Its running
/// statistics then move in the model itself, in their own dtype.
///
/// ```
/// use cltensor::{DType, Device, Parameters, Rng, nn, value_and_grad_mut};
///
/// let x = Rng::new(1).normal([64, 3], DType::BF16, &Device::cpu())? + 10.0;
/// let mut norm = nn::BatchNorm::new(3, x.device())?;
/// for _ in 0..100 {
///     value_and_grad_mut(&mut norm, |norm| norm.to_dtype(DType::BF16)?.forward_training(&x)?.relu().mean(..))?;
/// }
/// assert!(norm.running_mean.allclose(&x.to_dtype(DType::F32)?.mean(0)?, 1e-4, 0.0)?);
/// # Ok::<(), cltensor::Error>(())
/// ```
pub fn value_and_grad_mut<P: Parameters + Clone>(
    at: &mut P,
    loss: impl FnOnce(&mut P) -> Result<Tensor>,
) -> Result<(Tensor, P)> {
    differentiate_mut("value_and_grad_mut", at, Sums::new(), loss)
}

/// What the gradient of each trained tensor is added to. Where there is none, the gradient starts from zero.
type Sums = Vec<Option<Tensor>>;

fn differentiate<P: Parameters + Clone>(
    op: &'static str,
    at: &P,
    sums: Sums,
    loss: impl FnOnce(&P) -> Result<Tensor>,
) -> Result<(Tensor, P)> {
    let mut watched = at.clone();
    let mut gradients = at.clone();
    let tape = watch_trained(listed_mut(&mut watched));
    let state = ModelState::watching(listed_mut(&mut watched), listed(at));
    let value = loss(&watched)?;
    state.check_unchanged(op)?;
    backward(op, tape, &value, sums, listed_mut(&mut gradients))?;
    Ok((value, gradients))
}

fn differentiate_mut<P: Parameters + Clone>(
    op: &'static str,
    at: &mut P,
    sums: Sums,
    loss: impl FnOnce(&mut P) -> Result<Tensor>,
) -> Result<(Tensor, P)> {
    let mut watched = at.clone();
    let mut gradients = at.clone();
    let tape = watch_trained(listed_mut(&mut watched));
    let state = ModelState::watching(listed_mut(&mut watched), listed(at));
    let value = loss(&mut watched)?;
    state.update(op, listed_mut(&mut watched))?;
    // State that stayed pending would keep this step's activations.
    for entry in listed(&watched) {
        entry.tensor.eval_unless_rearranged()?;
    }
    backward(op, tape, &value, sums, listed_mut(&mut gradients))?;
    *at = watched;
    Ok((value, gradients))
}

fn watch_trained(entries: Vec<Listed<&mut Tensor>>) -> Tape {
    let trained = entries.into_iter().filter(Listed::is_trained);
    Tape::watching(&mut Vec::from_iter(trained.map(|entry| entry.tensor)))
}

/// Runs the backward pass. `entries` list a copy of the model, and each of them is replaced by its gradient.
fn backward(op: &'static str, tape: Tape, loss: &Tensor, sums: Sums, entries: Vec<Listed<&mut Tensor>>) -> Result<()> {
    if loss.numel() != 1 {
        bail!(Shape, op, "the loss must have one element, but its shape is {:?}; take its mean or sum", loss.shape());
    }
    if !loss.dtype().is_float() {
        bail!(DType, op, "the loss must be a float, not {}: integers and bools have no gradient", loss.dtype());
    }
    if tape.is_disconnected_from(loss.track()) {
        log::warn!("{op}: the loss does not depend on the closure's argument, so every gradient is zero");
    }
    loss.eval()?;
    let mut gradients = tape.backward_onto(sums, loss.track(), loss.ones_like())?.into_iter();
    for entry in entries {
        let gradient = if entry.is_trained() { gradients.next().flatten() } else { None };
        *entry.tensor = gradient.map_or_else(|| entry.tensor.unused_gradient(), Tensor::unmarked);
    }
    Ok(())
}
