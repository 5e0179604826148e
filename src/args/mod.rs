//! The argument types that let calls be written briefly.

mod attention;
mod axes;
mod edge;
mod element;
mod fourier;
mod loss;
mod matrix;
mod operand;
mod order;
mod resize;
mod signal;
mod slice;
mod statistics;
mod window;

pub use attention::{Attention, Pairs};
pub use axes::{Axes, Axis, Position, keep};
pub use edge::Edge;
pub use element::Element;
pub use fourier::{Fft, FftNorm};
pub use loss::Loss;
pub(crate) use loss::Summary;
pub use matrix::{MatrixNorm, Triangle};
pub use operand::Operand;
pub(crate) use operand::Value;
pub use order::Order;
pub(crate) use resize::Goal;
pub use resize::{Interpolation, Resize};
pub use signal::{ConvolveMode, Stft};
pub use slice::Slice;
pub use statistics::{Indexing, Quantile, Side};
pub use window::{Conv, Extent, Pool};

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
