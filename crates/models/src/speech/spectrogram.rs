//! Whisper's input: the log-mel spectrogram, at a hundred frames a second.

use cltensor::{DType, Device, Edge, Result, Stft, Tensor};

pub const SAMPLE_RATE: u32 = 16_000;
pub const HOP_LENGTH: usize = 160;
pub const N_FFT: usize = 400;
/// The frames that are transformed together, so that a long recording takes little more memory than its samples.
const CHUNK_FRAMES: usize = 3000;

/// Slaney's mel scale is linear up to 1 kHz, which is 15 mels. From there the frequency grows 6.4 times in every 27 mels.
fn mel_to_hertz(mel: f64) -> f64 {
    if mel < 15.0 { mel * 1000.0 / 15.0 } else { 1000.0 * 6.4f64.powf((mel - 15.0) / 27.0) }
}

/// `[mel_bins, frequencies]`: overlapping triangles of equal area, from 0 Hz to the Nyquist frequency.
fn mel_filter_bank(mel_bins: usize, device: &Device) -> Result<Tensor> {
    let host = Device::cpu();
    let nyquist_mel = 15.0 + 27.0 * (f64::from(SAMPLE_RATE) / 2000.0).log(6.4);
    let edges = (0..mel_bins + 2).map(|edge| mel_to_hertz(nyquist_mel * edge as f64 / (mel_bins + 1) as f64));
    let edges = Tensor::from_vec(edges.collect(), [mel_bins + 2, 1], &host)?;
    let low = edges.narrow(0, 0, mel_bins)?;
    let peak = edges.narrow(0, 1, mel_bins)?;
    let high = edges.narrow(0, 2, mel_bins)?;

    let frequencies = Tensor::rfftfreq(N_FFT, 1.0 / f64::from(SAMPLE_RATE), DType::F64, &host)?;
    let rising = (&frequencies - &low) / (&peak - &low);
    let falling = (&high - &frequencies) / (&high - peak);
    let triangles = rising.minimum(falling)?.relu();
    (triangles * 2.0 / (high - low)).to_dtype(DType::F32)?.to_device(device)
}

/// From samples at [`SAMPLE_RATE`] to `[mel_bins, frames]`, on their device.
pub fn log_mel_spectrogram(samples: &Tensor, mel_bins: usize) -> Result<Tensor> {
    let device = samples.device();
    let total_frames = samples.numel() / HOP_LENGTH;
    let filters = mel_filter_bank(mel_bins, device)?;
    let window = Tensor::hann_window(N_FFT, true, DType::F32, device)?;
    let padded = samples.pad_with(&[[N_FFT as isize / 2; 2]], Edge::Reflect)?;
    let mel_power_from = |first_frame: usize| {
        let frames = CHUNK_FRAMES.min(total_frames - first_frame);
        let chunk = padded.narrow(0, first_frame * HOP_LENGTH, (frames - 1) * HOP_LENGTH + N_FFT)?;
        let stft = Stft::new(N_FFT).hop_length(HOP_LENGTH).window(&window).center(false);
        filters.matmul(&chunk.stft(stft)?.abs_square()?)
    };
    let chunk_starts = (0..total_frames).step_by(CHUNK_FRAMES);
    let mel_power = Tensor::cat(&chunk_starts.map(mel_power_from).collect::<Result<Vec<_>>>()?, 1)?;

    // Whisper keeps the 80 dB below the peak, and scales them to about -1..1.
    let log_mel = mel_power.maximum(1e-10)?.log10();
    Ok((log_mel.maximum(log_mel.max(..)? - 8.0)? + 4.0) / 4.0)
}
