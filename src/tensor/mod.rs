//! The public methods. Each checks its arguments, works out the result's shape and dtype, and calls primitives.

mod activations;
mod arrange;
mod attention;
mod channel_norms;
mod check;
mod classes;
mod complex;
mod convolve;
mod copies;
mod covariance;
mod create;
mod display;
mod distances;
mod einsum;
mod elementwise;
mod floats;
mod fourier;
mod functions;
mod histogram;
mod images;
mod index;
mod interpolate;
mod linalg;
mod linear;
mod losses;
mod masked;
mod matmul;
mod normalize;
mod operators;
mod pad;
mod pool;
mod power;
mod products;
mod quantile;
mod random;
mod reduce;
mod sampling;
mod scan;
mod scatter;
mod sets;
mod sort;
mod spread;
mod transfer;
mod view;
mod weight;
mod write;

pub use complex::Complex;
pub use linalg::LuFactors;
pub use random::Rng;
pub use sets::Unique;
pub(crate) use weight::Matrix;
pub use weight::Weight;
#[cfg(feature = "gguf")]
pub(crate) use weight::check_blocks;

use crate::Tensor;
