//! Pending elementwise work, and the choice of what to fuse and what to store.
//!
//! `node` is the data, `weight` keeps pending graphs small, `trace` turns one into an expression, and `run` takes it
//! through a backend. Nothing here knows which backend that is.

mod node;
mod run;
#[cfg(test)]
mod tests;
mod trace;
mod weight;

pub(crate) use node::{Argument, Node, View};
pub(crate) use run::{consume, evaluate};
pub(crate) use weight::defer;
