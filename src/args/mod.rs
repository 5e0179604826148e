//! The argument types of the public methods: axes, slices and operands, and the options of each family of operations.
//! A file of options has the name of its operation's file or folder in `src/tensor`.

mod affine;
mod attention;
mod axes;
mod convolution;
mod element;
mod extent;
mod fft;
mod interpolate;
mod linalg;
mod loss;
mod meshgrid;
mod operand;
mod pad;
mod pooling;
mod quantile;
mod signal;
mod slice;
mod sorting;
mod vision;

pub use affine::Affine;
pub use attention::{Attention, Pairs};
pub use axes::{Axes, Axis, Position, keep};
pub use convolution::Conv;
pub use element::Element;
pub use extent::Extent;
pub use fft::{Fft, FftNorm};
pub(crate) use interpolate::ResizeTarget;
pub use interpolate::{Interpolation, Resize};
pub use linalg::{MatrixNorm, Triangle};
pub use loss::Loss;
pub(crate) use loss::LossReduction;
pub use meshgrid::Indexing;
pub use operand::Operand;
pub(crate) use operand::Value;
pub use pad::Edge;
pub use pooling::Pool;
pub use quantile::Quantile;
pub use signal::{ConvolveMode, Stft};
pub use slice::Slice;
pub use sorting::{Order, Side};
pub use vision::{GridPadding, GridSample, Nms, RoiAlign};

/// In a `reshape`, the one size to be worked out; in an `expand`, a size to keep.
///
/// ```
/// use cltensor::{DType, Device, INFER, Tensor};
///
/// let x = Tensor::zeros([2, 6], DType::F32, &Device::cpu())?;
/// assert_eq!(x.reshape([INFER, 4])?.shape(), [3, 4]);
/// # Ok::<(), cltensor::Error>(())
/// ```
pub const INFER: usize = usize::MAX;
