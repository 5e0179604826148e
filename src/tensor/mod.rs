//! The public methods. Each checks its arguments, works out the result's shape and dtype, and calls primitives.

mod activations;
mod attention;
mod channel_norms;
mod check;
mod classes;
mod convolve;
mod copies;
mod create;
mod display;
mod elementwise;
mod functions;
mod images;
mod index;
mod interpolate;
mod linear;
mod losses;
mod masked;
mod matmul;
mod normalize;
mod operators;
mod pad;
mod pool;
mod power;
mod random;
mod reduce;
mod sampling;
mod scan;
mod scatter;
mod sort;
mod spread;
mod transfer;
mod view;
mod write;

pub use linear::Weight;
pub use random::Rng;

use crate::Tensor;
