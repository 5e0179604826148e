//! Functions that the tape sees as one operation, with a rule that the caller decides.

use crate::error::{Result, bail, quote};
use crate::parameters::{Listed, check_same_structure, listed, listed_mut};
use crate::primitives::Tape;
use crate::{Parameters, Tensor};

/// Runs `forward` unrecorded, and has `backward` give its gradient. That is how a [`Kernel`](crate::Kernel) takes part.
///
/// `backward` has the inputs, the result and the result's gradient. It gives the inputs' gradients, in their structure,
/// shapes and devices. Every tensor that needs a gradient must be among the inputs.
///
/// ```
/// use cltensor::{Device, Tensor, custom_grad, value_and_grad};
///
/// // Rounds, and lets the gradient straight through.
/// let round = |x: &Tensor| custom_grad(x, |x| Ok(x.round()), |_x, _result, gradient| Ok(gradient.clone()));
/// let x = Tensor::from_vec(vec![1.3f32, 2.8], [2], &Device::cpu())?;
/// let (_, slope) = value_and_grad(&x, |x| round(x)?.square().sum(..))?;
/// assert_eq!(slope.to_vec::<f32>()?, [2.0, 6.0]);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[doc(alias("Function", "custom_vjp"))]
pub fn custom_grad<P: Parameters + Clone + Send + Sync + 'static>(
    inputs: &P,
    forward: impl FnOnce(&P) -> Result<Tensor>,
    backward: impl Fn(&P, &Tensor, &Tensor) -> Result<P> + Send + Sync + 'static,
) -> Result<Tensor> {
    let op = "custom_grad";
    let result = unrecorded(op, inputs, forward)?;
    let entries = listed(inputs);
    Ok(result.with_vjp(&Vec::from_iter(entries.iter().map(|entry| entry.tensor.track())), |result| {
        let saved = inputs.clone();
        let result = result.clone();
        move |gradient, inputs| {
            let gradients = backward(&saved, &result, &gradient)?;
            let own = listed(&saved);
            let gradients = listed(&gradients);
            check_same_structure(op, "the gradient", &own, &gradients)?;
            let pairs = own.iter().zip(gradients).enumerate();
            pairs.filter(|(_, (_, given))| !given.tensor.marks.role.is_unused()).try_for_each(
                |(input, (own, given))| {
                    inputs.add(input, || {
                        own.tensor.same_device(op, given.tensor)?;
                        if !given.tensor.dtype().is_float() {
                            bail!(
                                DType,
                                op,
                                "the gradient {} is {}, not a float",
                                quote(&own.name),
                                given.tensor.dtype()
                            );
                        }
                        Ok(given.tensor.cast(own.tensor.dtype()))
                    })
                },
            )
        }
    }))
}

/// Runs `function`, and keeps only its inputs. The backward pass runs it again, which trades time for memory.
///
/// Every tensor that needs a gradient must be among the inputs. Both runs must give the same result, so draw from a clone
/// of a generator that is the function's own, as [`Rng::fork`](crate::Rng::fork) gives. A batch norm in training runs on a
/// clone of its input, and updates the model's running statistics once.
///
/// ```
/// use cltensor::{DType, Device, Rng, checkpoint, nn, value_and_grad};
///
/// let (mut rng, device) = (Rng::new(1), Device::cpu());
/// let (layer, x) = (nn::Linear::new(4, 4, &mut rng, &device)?, rng.normal([8, 4], DType::F32, &device)?);
/// let (_, gradients) = value_and_grad(&layer, |layer| {
///     let own = rng.fork();
///     let inputs = (layer.clone(), x);
///     checkpoint(&inputs, move |(layer, x)| own.clone().dropout(&layer.forward(x)?.gelu(), 0.1))?.sum(..)
/// })?;
/// assert_eq!(gradients.weight.shape(), [4, 4]);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[doc(alias = "remat")]
pub fn checkpoint<P: Parameters + Clone + Send + Sync + 'static>(
    inputs: &P,
    function: impl Fn(&P) -> Result<Tensor> + Send + Sync + 'static,
) -> Result<Tensor> {
    let op = "checkpoint";
    let result = unrecorded(op, inputs, &function)?;
    let entries = listed(inputs);
    // A pending result would keep what it was made from.
    result.eval()?;
    Ok(result.with_vjp(&Vec::from_iter(entries.iter().map(|entry| entry.tensor.track())), |_| {
        let saved = inputs.clone();
        move |gradient, inputs| {
            let mut watched = saved.clone();
            listed_mut(&mut watched).into_iter().for_each(|entry| entry.tensor.unlink_state());
            let numbered = listed_mut(&mut watched).into_iter().map(|entry| entry.tensor).enumerate();
            let (wanted, mut tensors): (Vec<_>, Vec<_>) = numbered.filter(|&(input, _)| inputs.wants(input)).unzip();
            let tape = Tape::watching(&mut tensors);
            let again = function(&watched)?;
            if (again.shape(), again.dtype(), again.device()) != (gradient.shape(), gradient.dtype(), gradient.device())
            {
                bail!(InvalidArgument, op, "the function gave {gradient:?} at first, and then {again:?}");
            }
            let track = again.track().clone();
            drop(again);
            let mut found = wanted.into_iter().zip(tape.backward(&track, gradient)?);
            found.try_for_each(|(input, gradient)| {
                gradient.map_or(Ok(()), |gradient| inputs.add(input, || Ok(gradient)))
            })
        }
    }))
}

fn unrecorded<P: Parameters + Clone>(
    op: &'static str,
    inputs: &P,
    function: impl FnOnce(&P) -> Result<Tensor>,
) -> Result<Tensor> {
    let mut detached = inputs.clone();
    listed_mut(&mut detached)
        .into_iter()
        .for_each(|Listed { tensor, .. }| *tensor = tensor.marked_copy(tensor.detach()));
    let result = function(&detached)?;
    if result.is_tracked() {
        bail!(Unsupported, op, "the function uses a tensor that needs a gradient; make that an input, or detach it");
    }
    Ok(result)
}
