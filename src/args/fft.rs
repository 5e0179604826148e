//! The options of Fourier transforms.

use crate::Axes;

/// Which direction of a transform of `n` points is scaled.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FftNorm {
    /// The inverse is divided by `n`.
    #[default]
    Backward,
    /// Both are divided by the root of `n`.
    Ortho,
    /// The forward transform is divided by `n`.
    Forward,
}

/// The axes, lengths and norm of a transform. The default takes every axis as it is.
///
/// ```
/// use cltensor::{DType, Device, Fft, FftNorm, Tensor};
///
/// let images = Tensor::ones([3, 30, 50], DType::F32, &Device::cpu())?;
/// let spectra = images.rfftn(Fft::over([1, 2]).lengths([32, 64]).norm(FftNorm::Ortho))?;
/// assert_eq!(spectra.re.shape(), [3, 32, 33]);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Fft {
    pub(crate) axes: Option<Axes>,
    pub(crate) lengths: Option<Vec<usize>>,
    pub(crate) norm: FftNorm,
}

impl Fft {
    /// A transform along these axes. A real one keeps half the frequencies of the last.
    pub fn over(axes: impl Into<Axes>) -> Fft {
        Fft { axes: Some(axes.into()), ..Fft::default() }
    }

    /// The signal's length along each axis, to which it is cut or padded with zeros. [`INFER`](crate::INFER) keeps the
    /// default. If no axes were named, these are the last ones.
    pub fn lengths(self, lengths: impl AsRef<[usize]>) -> Fft {
        Fft { lengths: Some(lengths.as_ref().into()), ..self }
    }

    /// Chooses the scaling.
    pub fn norm(self, norm: FftNorm) -> Fft {
        Fft { norm, ..self }
    }
}
