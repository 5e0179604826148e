//! Clipping gradients by their norm.

use crate::error::{Result, bail};
use crate::parameters::{Listed, listed_mut};
use crate::{DType, Device, Parameters, Tensor};

/// Scales all gradients down together, so that their Euclidean norm is at most `max_norm`. It gives the norm before.
///
/// It does not wait for a device that holds them all. The scaling is lazy, and joins the optimiser's launches.
///
/// ```
/// use cltensor::{Device, Tensor, optim};
///
/// let mut gradient = Tensor::from_vec(vec![30.0f32, 40.0], [2], &Device::cpu())?;
/// assert_eq!(optim::clip_grad_norm(&mut gradient, 5.0)?.item::<f32>()?, 50.0);
/// assert_eq!(gradient.round().to_vec::<f32>()?, [3.0, 4.0]);
/// # Ok::<(), cltensor::Error>(())
/// ```
pub fn clip_grad_norm(gradients: &mut impl Parameters, max_norm: f64) -> Result<Tensor> {
    clip(trained(listed_mut(gradients)), max_norm)
}

pub(super) fn trained(entries: Vec<Listed<&mut Tensor>>) -> Vec<&mut Tensor> {
    entries.into_iter().filter(|entry| entry.is_trained).map(|entry| entry.tensor).collect()
}

/// Joins what `measure` makes of each gradient, on the device of the first.
pub(super) fn over_all(
    gradients: &[&mut Tensor],
    measure: fn(&Tensor) -> Result<Tensor>,
    join: fn(Tensor, Tensor) -> Tensor,
) -> Result<Option<Tensor>> {
    // All are measured first. Launches between the joins would make the graph take their chain for a loop's state.
    let measures = gradients.iter().map(|gradient| measure(gradient)?.to_device(gradients[0].device()));
    Ok(measures.collect::<Result<Vec<_>>>()?.into_iter().reduce(join))
}

fn clip(gradients: Vec<&mut Tensor>, max_norm: f64) -> Result<Tensor> {
    if max_norm.is_nan() || max_norm < 0.0 {
        bail!(InvalidArgument, "clip_grad_norm", "max_norm must be zero or more, not {max_norm}");
    }
    let Some(squares) = over_all(&gradients, |gradient| gradient.widened().square().sum(..), |a, b| a + b)? else {
        return Tensor::zeros([], DType::F32, &Device::cpu());
    };
    let norm = squares.dense()?.sqrt();
    let factor = (max_norm / (&norm + 1e-6)).minimum(1.0)?;
    crate::eval([&norm, &factor])?;
    let factors =
        gradients.iter().map(|gradient| factor.cast(gradient.dtype().computed_in()).to_device(gradient.device()));
    let factors: Vec<_> = factors.collect::<Result<_>>()?;
    gradients.into_iter().zip(factors).for_each(|(gradient, factor)| *gradient *= factor);
    Ok(norm)
}
