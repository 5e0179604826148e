//! The options of Fourier transforms.

use crate::Axes;

/// The normalisation of a transform of `n` points, as in PyTorch's and NumPy's `norm` argument.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FftNorm {
    /// The inverse is divided by `n`.
    #[default]
    Backward,
    /// Both directions are divided by `sqrt(n)`, which makes the transform unitary.
    Ortho,
    /// The forward transform is divided by `n`.
    Forward,
}

/// The axes, lengths and normalisation of a Fourier transform. The default transforms every axis at its own length.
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
    /// A transform along these axes. A real transform keeps only the non-negative frequencies of the last of them.
    pub fn over(axes: impl Into<Axes>) -> Fft {
        Fft { axes: Some(axes.into()), ..Fft::default() }
    }

    /// The signal's length along each axis: the input is truncated or padded with zeros to it. [`INFER`](crate::INFER)
    /// keeps an axis's default length. If no axes were named, the lengths apply to the last axes.
    pub fn lengths(self, lengths: impl AsRef<[usize]>) -> Fft {
        Fft { lengths: Some(lengths.as_ref().into()), ..self }
    }

    /// The normalisation. The default is [`FftNorm::Backward`].
    pub fn norm(self, norm: FftNorm) -> Fft {
        Fft { norm, ..self }
    }
}
