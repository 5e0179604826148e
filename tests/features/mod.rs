//! Errors, transfers and printing, and the features that are built on the tensor methods with no kernels of their own.

mod complex;
mod copies;
mod errors;
mod expr;
#[cfg(all(feature = "npz", feature = "safetensors"))]
mod files;
mod logging;
mod operators;
mod statistics;
mod tensors;
