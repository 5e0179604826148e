//! Functions that the tape sees as one operation: a custom VJP, and activation checkpointing.

use crate::error::{Result, bail, quote};
use crate::parameters::{Listed, check_same_structure, listed, listed_mut};
use crate::primitives::{InputGradients, Tape};
use crate::{Parameters, Tensor};

/// Runs `forward` with nothing recorded, and has `backward` give its gradient. That is how a [`Kernel`](crate::Kernel)
/// takes part.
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
/// let (_, gradient) = value_and_grad(&x, |x| round(x)?.square().sum(..))?;
/// assert_eq!(gradient.to_vec::<f32>()?, [2.0, 6.0]);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[doc(alias("Function", "custom_vjp"))]
pub fn custom_grad<P: Parameters + Clone + Send + Sync + 'static>(
    inputs: &P,
    forward: impl FnOnce(&P) -> Result<Tensor>,
    backward: impl Fn(&P, &Tensor, &Tensor) -> Result<P> + Send + Sync + 'static,
) -> Result<Tensor> {
    let result = run_untracked("custom_grad", inputs, forward)?;
    let entries = listed(inputs);
    let tracks = Vec::from_iter(entries.iter().map(|entry| entry.tensor.track()));
    Ok(result.with_vjp(&tracks, |result| {
        let saved_inputs = inputs.clone();
        let result = result.clone();
        move |gradient, input_gradients| {
            let given = backward(&saved_inputs, &result, &gradient)?;
            add_custom_gradients(&listed(&saved_inputs), &listed(&given), input_gradients)
        }
    }))
}

/// Checks the gradients that the caller's `backward` has given, and adds them. An unused gradient adds nothing.
fn add_custom_gradients(
    inputs: &[Listed<&Tensor>],
    given: &[Listed<&Tensor>],
    input_gradients: &mut InputGradients<'_>,
) -> Result<()> {
    let op = "custom_grad";
    check_same_structure(op, "the gradient", inputs, given)?;
    for (number, (input, given)) in inputs.iter().zip(given).enumerate() {
        let gradient = given.tensor;
        if gradient.marks.role.is_unused() {
            continue;
        }
        input_gradients.add(number, || {
            input.tensor.same_device(op, gradient)?;
            if !gradient.dtype().is_float() {
                bail!(DType, op, "the gradient {} is {}, not a float", quote(&input.name), gradient.dtype());
            }
            Ok(gradient.cast(input.tensor.dtype()))
        })?;
    }
    Ok(())
}

/// Runs `function`, and keeps only its inputs. The backward pass runs it again, which trades time for memory.
///
/// Every tensor that needs a gradient must be among the inputs. Both runs must give the same result, so draw from a
/// clone of a generator that is the function's own, as [`Rng::fork`](crate::Rng::fork) gives. A batch norm in training
/// runs on a clone of its input, and updates the model's running statistics once.
///
/// ```
/// use cltensor::{DType, Device, Rng, checkpoint, nn, value_and_grad};
///
/// let mut rng = Rng::new(1);
/// let device = Device::cpu();
/// let layer = nn::Linear::new(4, 4, &mut rng, &device)?;
/// let x = rng.normal([8, 4], DType::F32, &device)?;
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
    let result = run_untracked("checkpoint", inputs, &function)?;
    // A pending result would keep the activations that it is made from.
    result.eval()?;
    let entries = listed(inputs);
    let tracks = Vec::from_iter(entries.iter().map(|entry| entry.tensor.track()));
    Ok(result.with_vjp(&tracks, |_| {
        let saved_inputs = inputs.clone();
        move |gradient, input_gradients| recompute_and_backward(&saved_inputs, &function, gradient, input_gradients)
    }))
}

/// The VJP of a checkpoint: runs the function again on a tape of its own, and then that tape's backward pass.
fn recompute_and_backward<P: Parameters + Clone>(
    inputs: &P,
    function: impl Fn(&P) -> Result<Tensor>,
    gradient: Tensor,
    input_gradients: &mut InputGradients<'_>,
) -> Result<()> {
    let mut inputs = inputs.clone();
    let mut watched_numbers = Vec::new();
    let mut watched = Vec::new();
    for (number, Listed { tensor, .. }) in listed_mut(&mut inputs).into_iter().enumerate() {
        // The first run has updated the running state already.
        tensor.unlink_state();
        if input_gradients.wants(number) {
            watched_numbers.push(number);
            watched.push(tensor);
        }
    }
    let tape = Tape::watching(&mut watched);

    let result = function(&inputs)?;
    if result.shape() != gradient.shape() || result.dtype() != gradient.dtype() || result.device() != gradient.device()
    {
        bail!(InvalidArgument, "checkpoint", "the function gave {gradient:?} at first, and then {result:?}");
    }
    // Only its place on the tape is needed, and its values can be freed.
    let track = result.track().clone();
    drop(result);

    for (number, gradient) in watched_numbers.into_iter().zip(tape.backward(&track, gradient)?) {
        if let Some(gradient) = gradient {
            input_gradients.add(number, || Ok(gradient))?;
        }
    }
    Ok(())
}

/// Runs a function on detached copies of its inputs.
fn run_untracked<P: Parameters + Clone>(
    op: &'static str,
    inputs: &P,
    function: impl FnOnce(&P) -> Result<Tensor>,
) -> Result<Tensor> {
    let mut detached = inputs.clone();
    for Listed { tensor, .. } in listed_mut(&mut detached) {
        *tensor = tensor.marked_copy(tensor.detach());
    }
    let result = function(&detached)?;
    if result.is_tracked() {
        bail!(Unsupported, op, "the function uses a tensor that needs a gradient; make that an input, or detach it");
    }
    Ok(result)
}
