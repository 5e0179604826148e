//! The options of short-time transforms, and of convolution by FFT.

use crate::{Edge, Tensor};

/// How [`stft`](Tensor::stft) cuts a signal into frames, and how [`istft`](crate::Complex::istft) joins them again.
/// The options and their defaults are PyTorch's.
///
/// ```
/// use cltensor::{DType, Device, Stft, Tensor};
///
/// let device = Device::cpu();
/// let signal = Tensor::arange(0, 1000, 1, DType::F32, &device)?.sin();
/// let frames = Stft::new(64).hop_length(16).window(&Tensor::hann_window(64, true, DType::F32, &device)?);
/// let spectrum = signal.stft(frames.clone())?;
/// assert_eq!(spectrum.shape(), [33, 63]);
/// assert!(spectrum.istft(frames.length(1000))?.allclose(&signal, 0.0, 1e-5)?);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Stft {
    pub(crate) n_fft: usize,
    pub(crate) hop_length: usize,
    pub(crate) win_length: usize,
    pub(crate) window: Option<Tensor>,
    pub(crate) center: bool,
    pub(crate) pad_mode: Edge,
    pub(crate) normalized: bool,
    pub(crate) onesided: Option<bool>,
    pub(crate) align_to_window: bool,
    pub(crate) length: Option<usize>,
}

impl Stft {
    /// Frames of `n_fft` samples.
    pub fn new(n_fft: usize) -> Stft {
        Stft {
            n_fft,
            hop_length: n_fft / 4,
            win_length: n_fft,
            window: None,
            center: true,
            pad_mode: Edge::Reflect,
            normalized: false,
            onesided: None,
            align_to_window: false,
            length: None,
        }
    }

    /// The samples from one frame to the next. The default is a quarter of `n_fft`.
    pub fn hop_length(self, hop_length: usize) -> Stft {
        Stft { hop_length, ..self }
    }

    /// The length of the window, which is centred in the frame and padded with zeros. The default is `n_fft`.
    pub fn win_length(self, win_length: usize) -> Stft {
        Stft { win_length, ..self }
    }

    /// A real vector of `win_length` that multiplies each frame. The default is all ones.
    pub fn window(self, window: &Tensor) -> Stft {
        Stft { window: Some(window.clone()), ..self }
    }

    /// Whether the signal is padded, so that frame `t` has its middle at `t * hop_length`. The default is true.
    pub fn center(self, center: bool) -> Stft {
        Stft { center, ..self }
    }

    /// What `stft` pads with. The default is [`Edge::Reflect`].
    pub fn pad_mode(self, pad_mode: Edge) -> Stft {
        Stft { pad_mode, ..self }
    }

    /// Whether the spectra are divided by the square root of `n_fft`. The default is false.
    pub fn normalized(self, normalized: bool) -> Stft {
        Stft { normalized, ..self }
    }

    /// Whether the negative frequencies are left out. By default `stft` leaves them out for a real signal, and `istft`
    /// infers this option from the shape.
    pub fn onesided(self, onesided: bool) -> Stft {
        Stft { onesided: Some(onesided), ..self }
    }

    /// Whether `stft` pads so that the window, and not the frame, starts at `t * hop_length`. It needs `center(false)`.
    pub fn align_to_window(self, align_to_window: bool) -> Stft {
        Stft { align_to_window, ..self }
    }

    /// The number of samples that `istft` returns: it truncates the signal or pads it with zeros. `stft` ignores this
    /// option.
    pub fn length(self, length: usize) -> Stft {
        Stft { length: Some(length), ..self }
    }
}

/// How much of a convolution [`fftconvolve`](Tensor::fftconvolve) keeps, for a signal of `n` samples and `m` taps.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ConvolveMode {
    /// All `n + m - 1` positions.
    Full,
    /// The middle `n` positions.
    Same,
    /// The `|n - m| + 1` positions at which the two overlap completely.
    Valid,
}
