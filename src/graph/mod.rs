//! Lazy evaluation and kernel fusion: what one kernel computes, and what is stored. Nothing here knows which backend
//! runs it.
//!
//! A node is *pending* while it is only a recipe. A kernel *fuses* a pending node if it computes the elements in
//! registers, and *materialises* it if it stores them in a buffer. A node that was fused is still pending, so a later
//! kernel may *rematerialise* it: compute it again.
//!
//! | When | File | Job |
//! |---|---|---|
//! | Always | `node` | Nodes, recipes and views. |
//! | A node is made | `defer`, `fusion_cost` | Keep each pending graph small enough for one kernel. |
//! | | `loop_carried` | Finds a loop's state, whose graph would grow in each step. |
//! | | `bounds/` | Finds the range of an integer node's values. |
//! | A node is read | `evaluate`, `consume` | The entry points: to store a node, or to feed it to another kernel. |
//! | | `trace` | Turns a graph into one expression. |
//! | | `index_map`, `padding` | Push views and padding down to the loads. |
//! | | `rematerialize` | Chooses between computing a node again and materialising it. |
//! | | `liveness` | Finds the nodes that outlive the kernel, and the buffers that it may overwrite. |
//! | | `epilogue` | Runs an expression as the epilogue of a GEMM. |
//! | | `multi_tensor` | Lets small maps of one expression share a launch. |
//! | | `launch` | Donates or allocates buffers, runs the plan, and publishes the results. |
//! | A weight is copied | `rearrange` | Keeps the copy in place of the node's own buffer. |
//! | A node is written | `pending_readers` | Materialises the work that would force a copy-on-write. |
//! | | `deferred_write` | Puts off a write until a temporary view is gone. |

mod bounds;
mod consume;
mod defer;
mod deferred_write;
mod epilogue;
mod evaluate;
mod fusion_cost;
mod index_map;
mod launch;
mod liveness;
mod loop_carried;
mod multi_tensor;
mod node;
mod padding;
mod pending_readers;
mod rearrange;
mod rematerialize;
#[cfg(test)]
mod tests;
mod trace;

pub(crate) use bounds::Bounds;
pub(crate) use consume::{consume, write, write_each};
pub(crate) use defer::defer;
pub(crate) use deferred_write::defer_write;
pub(crate) use evaluate::{evaluate, evaluate_each};
pub(crate) use node::{Argument, Node, Padding, PendingGemm, Recipe, View};
pub(crate) use pending_readers::{materialize_readers, register_reader};
pub(crate) use rearrange::Portion;
