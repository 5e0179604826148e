//! Signal processing, composed from the Fourier transforms.

/// `stft`, `istft`, `istft_complex`.
mod stft;

/// The Hann, Hamming, Blackman, Bartlett and Kaiser windows.
mod windows;

/// `fftconvolve`.
mod fftconvolve;
