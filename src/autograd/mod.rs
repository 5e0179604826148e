//! Reverse-mode automatic differentiation: the tape, the backward pass and gradient accumulation.
//!
//! The *forward pass* runs the caller's closure. Each operation on a tracked value appends an entry to the tape, with
//! its *VJP* (vector-Jacobian product): a closure that turns the gradient of the result into the gradients of the
//! inputs. The *backward pass* calls the VJPs from the last entry to the first.
//!
//! | Where | What |
//! |---|---|
//! | `track` | The forward pass: a value's links to the open tapes, and how an operation is recorded. |
//! | `tape` | Opening a tape, and the backward pass. |
//! | `accumulation` | The sum of gradients for each value, to which the VJPs add. |
//! | `src/primitives` | Each operation's VJP. `primitives/vjp.rs` joins `Tensor` to this engine. |
//! | `src/grad` | The public transforms, such as `value_and_grad`, which open a tape and call `backward`. |
//!
//! A tensor holds a [`Track`], and a VJP computes with tensors. The engine is generic over [`Differentiable`] so that
//! it can lie below `Tensor` all the same.

mod accumulation;
mod tape;
mod track;

pub(crate) use accumulation::InputGradients;
pub(crate) use tape::{Differentiable, Tape};
pub(crate) use track::{Track, Vjp};
