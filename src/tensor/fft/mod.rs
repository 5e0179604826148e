//! Fourier transforms of real and complex tensors. `stft` is in `signal`.

/// `fft`, `rfft`, their inverses, and their forms for several axes.
mod transform;

/// `fftfreq`, `rfftfreq`, `fftshift`, `ifftshift`.
mod frequencies;
