//! The crate's one error type.

use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::PathBuf;
use std::sync::Arc;

/// The result of a call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed: one variant per cause that a caller may handle differently.
///
/// Messages name the operation, the values and, where there is one, the way out.
///
/// ```
/// use cltensor::{DType, Device, Error, Tensor};
///
/// let x = Tensor::zeros([2, 3], DType::F32, &Device::cpu())?;
/// let error = x.reshape([4, 2]).unwrap_err();
/// assert!(matches!(error, Error::Shape { op: "reshape", .. }));
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No OpenCL library could be loaded.
    #[error("no OpenCL library could be loaded: {detail}")]
    #[non_exhaustive]
    NoOpenCl {
        /// Every candidate, with the reason it failed.
        detail: String,
    },
    /// No usable device matches a selector.
    #[error("no device for \"{selector}\": {detail}")]
    #[non_exhaustive]
    NoDevice {
        /// What was asked for.
        selector: String,
        /// What there is instead.
        detail: String,
    },
    /// The device cannot hold what was asked of it. Freeing tensors and trying again may succeed.
    #[error("out of memory on {device}: cannot allocate {requested} bytes: {detail}")]
    #[non_exhaustive]
    OutOfMemory {
        /// The device's name.
        device: String,
        /// The size of the request in bytes.
        requested: u64,
        /// The limit that it met.
        detail: String,
    },
    /// The device was reset or disconnected. Every later call on it fails too.
    #[error("the device {device} is lost, and its tensors with it: {detail}")]
    #[non_exhaustive]
    DeviceLost {
        /// The device's name.
        device: String,
        /// The failure that showed it.
        detail: String,
    },
    /// The operands are on different devices.
    #[error("{op}: the operands are on different devices, {left} and {right}; move one with to_device")]
    #[non_exhaustive]
    DeviceMismatch {
        /// The operation that was called.
        op: &'static str,
        /// The first operand's device.
        left: String,
        /// The other operand's device.
        right: String,
    },
    /// The device or the file format cannot do this.
    #[error("{op}: {detail}")]
    #[non_exhaustive]
    Unsupported {
        /// The operation that was called.
        op: &'static str,
        /// What is missing.
        detail: String,
    },
    /// A shape or an axis does not suit the operation.
    #[error("{op}: {detail}")]
    #[non_exhaustive]
    Shape {
        /// The operation that was called.
        op: &'static str,
        /// The shapes, and what is wrong with them.
        detail: String,
    },
    /// A dtype does not suit the operation, or a value does not fit a dtype.
    #[error("{op}: {detail}")]
    #[non_exhaustive]
    DType {
        /// The operation that was called.
        op: &'static str,
        /// The dtypes, and what is wrong with them.
        detail: String,
    },
    /// A position, a range or an index is out of bounds.
    #[error("{op}: {detail}")]
    #[non_exhaustive]
    Index {
        /// The operation that was called.
        op: &'static str,
        /// The index and the size.
        detail: String,
    },
    /// Any other wrong argument.
    #[error("{op}: {detail}")]
    #[non_exhaustive]
    InvalidArgument {
        /// The operation that was called.
        op: &'static str,
        /// The value, and what is wrong with it.
        detail: String,
    },
    /// A matrix's values do not suit a solver: it is singular, not positive definite or not finite.
    #[error("{op}: {detail}")]
    #[non_exhaustive]
    Numerical {
        /// The operation that was called.
        op: &'static str,
        /// Which matrix of the batch, and what is wrong with it.
        detail: String,
    },
    /// The driver's compiler refused a kernel.
    #[error("cannot build the kernel {name}:\n{log}")]
    #[non_exhaustive]
    Build {
        /// The kernel's name.
        name: String,
        /// The driver's build log.
        log: String,
    },
    /// An OpenCL call failed for a reason that no other variant covers.
    #[error("{call} failed with {name} ({code})")]
    #[non_exhaustive]
    Driver {
        /// The OpenCL function.
        call: &'static str,
        /// Its error code.
        code: i32,
        /// The code's name in the OpenCL headers.
        name: &'static str,
    },
    /// A file could not be read or written.
    #[error("{op}: {}: {detail}", path.display())]
    #[non_exhaustive]
    File {
        /// The operation that was called.
        op: &'static str,
        /// The file.
        path: PathBuf,
        /// What is wrong with the file.
        detail: String,
        /// The [`std::io::Error`], if one caused this. Its message is part of `detail`.
        source: Option<ErrorSource>,
    },
    /// An error of the caller's own, from [`Error::custom`]. It has the message of its source.
    #[error("{}", &**source)]
    #[non_exhaustive]
    Custom {
        /// The error that was given.
        source: ErrorSource,
    },
}

impl Error {
    /// Wraps any error or message, so that a closure given to this crate can return it.
    ///
    /// [`source`](std::error::Error::source) gives the error back, and can be downcast to its type.
    ///
    /// ```
    /// use std::error::Error as _;
    /// use std::num::ParseFloatError;
    ///
    /// use cltensor::{DType, Device, Error, Tensor, value_and_grad};
    ///
    /// let x = Tensor::ones([], DType::F32, &Device::cpu())?;
    /// let error = value_and_grad(&x, |x| Ok(x * "two".parse::<f64>().map_err(Error::custom)?)).unwrap_err();
    /// assert!(error.source().unwrap().is::<ParseFloatError>());
    /// assert_eq!(Error::custom("the batch is empty").to_string(), "the batch is empty");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn custom(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
        Error::Custom { source: ErrorSource::new(error) }
    }

    /// Sets the source of an [`Error::File`].
    #[cfg(any(feature = "gguf", feature = "npy", feature = "safetensors"))]
    pub(crate) fn caused_by(mut self, cause: Option<std::io::Error>) -> Error {
        if let Error::File { source, .. } = &mut self {
            *source = cause.map(ErrorSource::new);
        }
        self
    }

    /// The host has no room for `count` values of `T`.
    pub(crate) fn host_is_full<T>(count: usize) -> Error {
        let requested = count as u64 * size_of::<T>() as u64;
        Error::OutOfMemory { device: "the host".into(), requested, detail: "the system's allocator refused".into() }
    }
}

/// The underlying error that an [`Error`] holds. It dereferences to that error, and clones share it.
// It must not implement `std::error::Error`: `source()` would then give this wrapper, and downcasts would fail.
#[derive(Debug, Clone)]
pub struct ErrorSource(Arc<dyn std::error::Error + Send + Sync>);

impl ErrorSource {
    pub(crate) fn new(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> ErrorSource {
        ErrorSource(error.into().into())
    }
}

impl Deref for ErrorSource {
    type Target = dyn std::error::Error + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

// An `Error` may cross `catch_unwind`, which a bare trait object would forbid. This crate only reads the source.
impl UnwindSafe for ErrorSource {}
impl RefUnwindSafe for ErrorSource {}

/// Returns an [`Error`] of one of the `{ op, detail }` variants: `bail!(Shape, "matmul", "…{a:?}…")`.
macro_rules! bail {
    ($variant:ident, $op:expr, $($message:tt)+) => {
        return Err($crate::Error::$variant { op: $op, detail: format!($($message)+) })
    };
}
pub(crate) use bail;

/// Room for the longest names in real models.
const MAX_QUOTED: usize = 120;

/// Text from a file or a caller, for a message: in quotes, escaped, and cut short.
pub(crate) fn quote(text: &str) -> String {
    let mut room = MAX_QUOTED;
    let overflows = |letter: char| {
        room = room.saturating_sub(letter.escape_debug().len());
        room == 0
    };
    text.find(overflows).map_or_else(|| format!("{text:?}"), |end| format!("{:?}...", &text[..end]))
}
