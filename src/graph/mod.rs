//! Pending work, and the choice of what to fuse and what to store. Nothing here knows which backend runs it.
//!
//! | File | Job |
//! |---|---|
//! | `node` | The data. |
//! | `weight`, `carried` | Keep pending graphs small as they are made. |
//! | `trace`, `reading`, `guards` | Turn a graph into one expression, pushing views and padding down to its inputs. |
//! | `liveness` | Says which of its nodes are worth storing, and which buffers are free. |
//! | `product` | Makes an expression the epilogue of a matrix product. |
//! | `run` | Takes it through a backend. |
//! | `readers` | Frees a tensor from pending work before it is written to. |

mod carried;
mod fusion_cost;
mod guards;
mod liveness;
mod node;
mod product;
mod readers;
mod reading;
mod run;
#[cfg(test)]
mod tests;
mod trace;

pub(crate) use fusion_cost::defer;
pub(crate) use node::{Argument, Linear, Node, Padding, Recipe, View};
pub(crate) use readers::{note as note_reader, release};
pub(crate) use run::{consume, evaluate};
