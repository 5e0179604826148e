//! The public methods of `Tensor`, grouped by the subjects of PyTorch's reference. Each method checks its arguments,
//! works out the result's shape and dtype, and calls primitives.
//!
//! Elementwise methods such as `exp`, `relu`, `maximum` and `lt` have no `fn` here: they are generated from the rows of
//! `src/ops/table.rs`. The few methods that the primitives need too are in `src/primitives`: the accessors such as
//! `shape`, and `eval`, `detach`, `t`, `contiguous` and `copy`.
//!
//! Rustdoc lists `impl` blocks in the order of their modules, so each `mod.rs` declares its modules in reading order.

/// Creation: `from_vec`, `zeros`, `arange`.
mod create;

/// Conversion and printing: `to_vec`, `item`, `to_dtype`, `to_device`.
mod convert;

/// Reshaping, transposing, joining, splitting and padding: `reshape`, `permute`, `cat`, `pad`.
mod shape;

/// Slicing, indexing and writing in place: `slice`, `assign`, `gather`, `scatter_`, `masked_select`.
mod index;

/// Pointwise operations and Rust's operators: `+`, `exp`, `pow`, `clamp`, `where_cond`.
mod pointwise;

/// Reductions, statistics and scans: `sum`, `argmax`, `var`, `median`, `cumsum`.
mod reduce;

/// Sorting and searching: `sort`, `topk`, `unique`, `searchsorted`.
mod sorting;

/// Products: `matmul`, `addmm`, `dot`, `einsum`.
mod blas;

/// Solvers and factorisations, as in `torch.linalg`: `solve`, `det`, `qr`, `svd`.
mod linalg;

/// Fourier transforms, as in `torch.fft`.
mod fft;

/// Signal processing: `stft`, window functions, `fftconvolve`.
mod signal;

/// `torch.nn.functional`: linear layers, activations, normalisation, attention, convolution, pooling and losses.
mod functional;

/// Warping images, and the boxes of detectors, as in `torchvision.ops`: `grid_sample`, `roi_align`, `nms`.
mod vision;

/// `Rng`, and all that draws from it: `normal`, `multinomial`, `dropout`.
mod random;

/// `Complex`, a pair of real tensors.
mod complex;

/// `Weight`, the matrix of a linear layer or an embedding, which may be quantised.
mod weight;

/// The argument checks that many methods share.
mod check;

pub use complex::{Complex, ComplexOperand};
pub use functional::Routing;
pub use linalg::LuFactors;
pub use random::Rng;
pub use sorting::Unique;
pub(crate) use weight::Matrix;
pub use weight::Weight;
#[cfg(feature = "gguf")]
pub(crate) use weight::check_blocks;
