//! Clipping gradients by their norm or by their values.

use crate::error::{Result, bail};
use crate::parameters::{Listed, listed_mut};
use crate::{DType, Device, Parameters, Tensor};

/// Copying a gradient of up to this many elements costs less than a launch of its own to measure it.
const MAX_JOINED_GRADIENT: usize = 1 << 16;
/// The most gradients in one such copy, which bounds its memory.
const MAX_JOINED: usize = 128;
/// Joining fewer would save no launch.
const MIN_JOINED: usize = 4;

/// Scales all gradients by one factor, so that their joint Euclidean norm is at most `max_norm`. Returns the norm
/// before clipping.
///
/// If all gradients are on one device, it does not wait for that device. The scaling is lazy, and fuses into the
/// optimiser's kernels. The norm is accurate for gradients of any magnitude: their squares neither overflow nor
/// underflow.
///
/// ```
/// use cltensor::{Device, Tensor, optim};
///
/// let mut gradient = Tensor::from_vec(vec![30.0f32, 40.0], [2], &Device::cpu())?;
/// assert_eq!(optim::clip_grad_norm(&mut gradient, 5.0)?.item::<f32>()?, 50.0);
/// assert_eq!(gradient.round().to_vec::<f32>()?, [3.0, 4.0]);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[doc(alias = "clip_grad_norm_")]
pub fn clip_grad_norm(gradients: &mut impl Parameters, max_norm: f64) -> Result<Tensor> {
    clip(used_gradients(listed_mut(gradients)), max_norm)
}

/// Limits each element of the gradients to the range from `-clip_value` to `clip_value`. NaN passes through.
///
/// It launches nothing: the clipping is lazy, and fuses into the optimiser's kernels.
///
/// ```
/// use cltensor::{Device, Tensor, optim};
///
/// let mut gradient = Tensor::from_vec(vec![-30.0f32, 0.5, 40.0], [3], &Device::cpu())?;
/// optim::clip_grad_value(&mut gradient, 1.0)?;
/// assert_eq!(gradient.to_vec::<f32>()?, [-1.0, 0.5, 1.0]);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[doc(alias = "clip_grad_value_")]
pub fn clip_grad_value(gradients: &mut impl Parameters, clip_value: f64) -> Result<()> {
    clamp(used_gradients(listed_mut(gradients)), clip_value)
}

fn clamp(gradients: Vec<&mut Tensor>, clip_value: f64) -> Result<()> {
    if clip_value.is_nan() || clip_value < 0.0 {
        bail!(InvalidArgument, "clip_grad_value", "clip_value must be zero or more, not {clip_value}");
    }
    let clamped = gradients.iter().map(|gradient| gradient.clamp(-clip_value, clip_value));
    let clamped: Vec<_> = clamped.collect::<Result<_>>()?;
    gradients.into_iter().zip(clamped).for_each(|(gradient, clamped)| gradient.set_values(clamped));
    Ok(())
}

/// The gradients that an optimiser would use.
pub(super) fn used_gradients(entries: Vec<Listed<&mut Tensor>>) -> Vec<&mut Tensor> {
    let used = entries.into_iter().filter(|entry| entry.is_trained() && !entry.tensor.marks.role.is_unused());
    used.map(|entry| entry.tensor).collect()
}

/// `measure` of each large gradient, and of copies that join the small ones, moved to the device of the first.
///
/// All are measured before any results are combined. With launches in between, the graph would mistake the running
/// total for a loop-carried state, and store it at each step.
pub(super) fn measure_each(gradients: &[&mut Tensor], measure: fn(&Tensor) -> Result<Tensor>) -> Result<Vec<Tensor>> {
    let mut large = Vec::new();
    // A list for each device and dtype.
    let mut small = Vec::<Vec<&Tensor>>::new();
    for gradient in gradients.iter().map(|gradient| &**gradient) {
        let is_alike = |other: &Tensor| other.device() == gradient.device() && other.dtype() == gradient.dtype();
        if gradient.numel() > MAX_JOINED_GRADIENT || !gradient.layout().in_memory_order().is_contiguous() {
            large.push(gradient);
        } else if let Some(list) = small.iter_mut().find(|list| is_alike(list[0])) {
            list.push(gradient);
        } else {
            small.push(vec![gradient]);
        }
    }
    let mut measures = Vec::new();
    for part in large.chunks(1).chain(small.iter().flat_map(|list| list.chunks(MAX_JOINED))) {
        if part.len() >= MIN_JOINED {
            // A measure does not depend on the order, and the gradient of a convolution's weight is permuted.
            let flatten = |gradient: &&Tensor| gradient.viewed(|layout| layout.in_memory_order()).flatten();
            let flattened = Vec::from_iter(part.iter().map(flatten));
            measures.push(measure(&Tensor::cat(&flattened, 0)?)?);
        } else {
            for gradient in part {
                measures.push(measure(gradient)?);
            }
        }
    }
    measures.iter().map(|measure| measure.to_device(gradients[0].device())).collect()
}

fn clip(gradients: Vec<&mut Tensor>, max_norm: f64) -> Result<Tensor> {
    if max_norm.is_nan() || max_norm < 0.0 {
        bail!(InvalidArgument, "clip_grad_norm", "max_norm must be zero or more, not {max_norm}");
    }
    if gradients.is_empty() {
        return Tensor::zeros([], DType::F32, &Device::cpu());
    }
    // Squares of narrower floats are in range in f64, and a plain sum of them is quicker than a scaled one.
    let can_widen =
        gradients.iter().all(|gradient| gradient.dtype() != DType::F64 && gradient.device().supports(DType::F64));
    let norm = if can_widen {
        total(measure_each(&gradients, |gradient| gradient.cast(DType::F64).square().sum(..))?)?.sqrt()
    } else {
        joint_norm(&measure_each(&gradients, |gradient| gradient.widened().norm(.., 2.0))?)?
    };
    let factor = (max_norm / (&norm + 1e-6)).minimum(1.0)?;
    let [norm, factor] = [norm, factor].map(|number| if can_widen { number.cast(DType::F32) } else { number });
    crate::eval([&norm, &factor])?;
    let factors =
        gradients.iter().map(|gradient| factor.cast(gradient.dtype().computed_in()).to_device(gradient.device()));
    let factors: Vec<_> = factors.collect::<Result<_>>()?;
    gradients.into_iter().zip(factors).for_each(|(gradient, factor)| *gradient *= factor);
    Ok(norm)
}

/// The Euclidean norm of one or more norms, pending. They are divided by the largest before they are squared, which
/// keeps them in range.
fn joint_norm(norms: &[Tensor]) -> Result<Tensor> {
    let largest = norms[1..].iter().try_fold(norms[0].detach(), |largest, norm| largest.maximum(norm.detach()))?;
    let scale = largest.usable_as_scale()?.dense()?;
    Ok(total(norms.iter().map(|norm| (norm / &scale).square()))?.sqrt() * scale)
}

/// The sum of one or more terms, evaluated.
fn total(terms: impl IntoIterator<Item = Tensor>) -> Result<Tensor> {
    terms.into_iter().reduce(|sum, term| sum + term).expect("there is a term").dense()
}
