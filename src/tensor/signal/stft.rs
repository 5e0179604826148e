//! The short-time Fourier transform, and its inverse.

use crate::error::{Result, bail};
use crate::layout::check_shape;
use crate::tensor::check::promote;
use crate::{Complex, DType, Edge, Fft, FftNorm, Stft, Tensor};

/// The NOLA (nonzero overlap-add) condition, with PyTorch's threshold: a sample is lost if the squared windows over it
/// sum to less.
const MIN_ENVELOPE: f64 = 1e-11;

/// # Short-time Fourier transform
impl Tensor {
    /// The spectrum of each frame of the last axis: from `[.., samples]` to `[.., frequencies, frames]`. See [`Stft`].
    pub fn stft(&self, options: Stft) -> Result<Complex> {
        let (window, dtype) = options.checked("stft", self)?;
        let frames = options.frames(self, &window)?;
        let is_onesided = options.onesided.unwrap_or(true);
        let spectra = if is_onesided { frames.rfftn(options.fft())? } else { frames.fftn(options.fft())? };
        spectra.cast(dtype).transpose(-2, -1)
    }
}

impl Complex {
    /// [`Tensor::stft`] of a complex signal, which has all `n_fft` frequencies.
    pub fn stft(&self, options: Stft) -> Result<Complex> {
        let signal = self.checked("stft")?;
        let (window, dtype) = options.checked("stft", &signal.re)?;
        if options.onesided == Some(true) {
            bail!(InvalidArgument, "stft", "the spectrum of a complex signal cannot be onesided");
        }
        // A constant to pad with is a real number.
        let pad_mode =
            if let Edge::Constant(_) = options.pad_mode { Edge::Constant(0.into()) } else { options.pad_mode };
        let re = options.frames(&signal.re, &window)?;
        let im = options.clone().pad_mode(pad_mode).frames(&signal.im, &window)?;
        Complex { re, im }.fftn(options.fft())?.cast(dtype).transpose(-2, -1)
    }

    /// The real signal whose [`stft`](Tensor::stft) with these options is nearest to this `[.., frequencies, frames]`.
    ///
    /// It is an error if the windows leave a sample uncovered, as a Hann window does at the ends with `center(false)`.
    /// That check waits for the device.
    pub fn istft(&self, options: Stft) -> Result<Tensor> {
        let (spectra, synthesis) = Synthesis::new("istft", self, &options)?;
        let half = spectra.narrow(-1, 0, options.n_fft / 2 + 1)?;
        synthesis.join(&half.irfftn(options.fft().lengths([options.n_fft]))?)
    }

    /// [`istft`](Complex::istft) for a complex signal: PyTorch's `return_complex=True`.
    pub fn istft_complex(&self, options: Stft) -> Result<Complex> {
        let (spectra, synthesis) = Synthesis::new("istft_complex", self, &options)?;
        if spectra.re.size(-1)? != options.n_fft || options.onesided == Some(true) {
            bail!(Shape, "istft_complex", "a complex signal needs all {} frequencies; use istft", options.n_fft);
        }
        spectra.ifftn(options.fft())?.each_part("istft_complex", |frames| synthesis.join(frames))
    }
}

impl Stft {
    /// Checks the options. Returns the window, padded to a frame and in the dtype to compute in, and the result's
    /// dtype.
    fn checked(&self, op: &'static str, signal: &Tensor) -> Result<(Tensor, DType)> {
        let Stft { n_fft, hop_length, win_length, .. } = *self;
        if hop_length == 0 || !(1..=n_fft).contains(&win_length) {
            let given = format!("n_fft is {n_fft}, win_length {win_length} and hop_length {hop_length}");
            bail!(InvalidArgument, op, "needs 0 < win_length <= n_fft and 0 < hop_length, but {given}");
        }
        if self.align_to_window && self.center {
            bail!(InvalidArgument, op, "align_to_window needs center(false)");
        }
        check_shape(op, &[n_fft])?;
        let ones = || Tensor::full_unchecked(&[win_length], 1.into(), signal.dtype(), signal.device());
        let window = self.window.clone().unwrap_or_else(ones);
        signal.same_device(op, &window)?;
        if window.shape() != [win_length] {
            bail!(Shape, op, "the window has the shape {:?}, but win_length is {win_length}", window.shape());
        }
        let dtype = promote(op, signal.dtype(), window.dtype())?.or_f32();
        let window_padding = n_fft - win_length;
        Ok((window.cast(dtype.computed_in()).pad(0, window_padding / 2, window_padding.div_ceil(2), 0)?, dtype))
    }

    fn fft(&self) -> Fft {
        Fft::over(-1).norm(if self.normalized { FftNorm::Ortho } else { FftNorm::Backward })
    }

    /// The windowed frames of a signal, as `[.., frames, n_fft]`.
    fn frames(&self, signal: &Tensor, window: &Tensor) -> Result<Tensor> {
        let op = "stft";
        let n_fft = self.n_fft;
        let window_padding = self.n_fft - self.win_length;
        let Some(&samples) = signal.shape().last() else {
            bail!(Shape, op, "needs [.., samples], but there are no axes")
        };
        let amounts = match (self.center, self.align_to_window) {
            (true, _) => [n_fft / 2; 2],
            (false, true) => [window_padding / 2, window_padding.div_ceil(2)],
            (false, false) => [0; 2],
        };
        let min_samples = match self.pad_mode {
            Edge::Reflect => amounts[1] + 1,
            Edge::Circular => amounts[1],
            Edge::Replicate => 1,
            Edge::Constant(_) => 0,
        };
        let min_samples = min_samples.max(n_fft - amounts[0] - amounts[1]);
        if samples < min_samples {
            bail!(
                Shape,
                op,
                "frames of {n_fft} with this padding need at least {min_samples} samples, but there are {samples}"
            );
        }
        let padded = signal.cast(window.dtype()).pad_with(&[amounts.map(|amount| amount as isize)], self.pad_mode)?;
        // Overlapping frames would compute each sample several times.
        padded.eval()?;
        padded.unfold(-1, n_fft, self.hop_length)?.try_mul(window)
    }
}

/// Turns frames back into a signal, by weighted overlap-add.
struct Synthesis {
    window: Tensor,
    hop: usize,
    /// The first sample that is kept.
    start: usize,
    /// For each sample that is kept, the sum of the squared windows over it.
    envelope: Tensor,
    length: usize,
    dtype: DType,
}

impl Synthesis {
    /// Also gives the spectra as `[.., frames, frequencies]`.
    fn new(op: &'static str, spectra: &Complex, options: &Stft) -> Result<(Complex, Synthesis)> {
        let spectra = spectra.checked(op)?;
        let Stft { n_fft, hop_length: hop, win_length, .. } = *options;
        let (window, dtype) = options.checked(op, &spectra.re)?;

        let &[.., frequencies, frames @ (1..)] = spectra.shape() else {
            bail!(
                Shape,
                op,
                "needs [.., frequencies, frames] with a frame or more, but the shape is {:?}",
                spectra.shape()
            );
        };
        let expected = if options.onesided.unwrap_or(frequencies != n_fft) { n_fft / 2 + 1 } else { n_fft };
        if frequencies != expected {
            bail!(Shape, op, "frames of {n_fft} have {expected} frequencies, but the shape is {:?}", spectra.shape());
        }
        if hop > win_length {
            bail!(InvalidArgument, op, "a hop_length of {hop} leaves gaps between windows of {win_length}");
        }
        let squares = overlap_add(&window.square().expand([frames, n_fft])?, hop)?;
        let start = match (options.center, options.align_to_window) {
            (true, _) => n_fft / 2,
            (false, true) => (n_fft - win_length) / 2,
            (false, false) => 0,
        };
        let end = if options.align_to_window { (n_fft - win_length).div_ceil(2) } else { start };
        let length = options.length.unwrap_or(squares.numel() - start - end);
        check_shape(op, &[&spectra.shape()[..spectra.ndim() - 2], &[length]].concat())?;
        let envelope = squares.narrow(0, start, length.min(squares.numel() - start))?;
        let is_lost = envelope.lt(MIN_ENVELOPE)?;
        if is_lost.any(..)?.item::<bool>()? {
            let sample = is_lost.cast(DType::F32).argmax(..)?.item::<i64>()?;
            let advice = "use a shorter hop_length, center(true), or a window with no zeros";
            bail!(InvalidArgument, op, "every window over sample {sample} is zero there, so it is lost; {advice}");
        }
        let spectra = spectra.cast(window.dtype()).transpose(-2, -1)?;
        Ok((spectra, Synthesis { window, hop, start, envelope, length, dtype }))
    }

    fn join(&self, frames: &Tensor) -> Result<Tensor> {
        let sums = overlap_add(&frames.try_mul(&self.window)?, self.hop)?;
        let kept = self.envelope.numel();
        let signal = sums.narrow(-1, self.start, kept)?.try_div(&self.envelope)?;
        signal.cast(self.dtype).pad(-1, 0, self.length - kept, 0)
    }
}

/// Overlap-add: sums `[.., frames, width]` into `[.., samples]`, with each frame `hop` samples after the last.
///
/// Each frame is cut into pieces of `hop` samples. Piece `j` of frame `i` lands on piece `i + j` of the signal, so the
/// signal is the sums along the antidiagonals of a grid of pieces. Padding the rows, and then reading them as one piece
/// shorter, shifts row `i` by `i` pieces. That turns the antidiagonals into columns.
fn overlap_add(frames: &Tensor, hop: usize) -> Result<Tensor> {
    let (batch, &[count, width]) = frames.shape().split_last_chunk().expect("there are two axes");
    let lines = batch.iter().product();
    let pieces = width.div_ceil(hop);
    let grid = frames.pad(-1, 0, pieces * hop - width, 0)?.reshape([lines, count, pieces, hop])?;
    // With the shorter side as its rows, padding at most doubles the grid.
    let grid = if pieces < count { grid.transpose(1, 2)? } else { grid };
    let rows = pieces.min(count);
    let span = (count + pieces - 1) * hop;
    let flat = grid.pad(2, 0, rows, 0)?.reshape([lines, rows * (span + hop)])?;
    let sums = flat.narrow(1, 0, rows * span)?.reshape([lines, rows, span])?.sum(1)?;
    sums.reshape([batch, &[span]].concat())?.narrow(-1, 0, (count - 1) * hop + width)
}
