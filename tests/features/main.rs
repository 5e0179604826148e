//! The features that are built on the tensor methods, with no kernels of their own.

#[path = "../common/mod.rs"]
mod common;
mod complex;
mod copies;
mod errors;
mod expr;
#[cfg(all(feature = "npz", feature = "safetensors"))]
mod files;
mod logging;
mod operators;
mod statistics;
