//! What Whisper hears: the logarithm of the power in each band of the mel scale, a hundred times a second.

use cltensor::{DType, Device, Edge, Result, Stft, Tensor};

pub const RATE: u32 = 16_000;
pub const HOP: usize = 160;
pub const FRAME: usize = 400;
/// The frames that are transformed together, so that a long recording takes little more memory than its samples.
const BATCH: usize = 3000;

/// Slaney's scale, which is linear up to 1 kHz, or 15 mels, and then grows 6.4 times in every 27.
fn hertz(mel: f64) -> f64 {
    if mel < 15.0 { mel * 1000.0 / 15.0 } else { 1000.0 * 6.4f64.powf((mel - 15.0) / 27.0) }
}

/// `[bands, frequencies]`: overlapping triangles of equal area.
fn filters(bands: usize, device: &Device) -> Result<Tensor> {
    let host = Device::cpu();
    let highest = 15.0 + 27.0 * (f64::from(RATE) / 2000.0).log(6.4);
    let edges = Vec::from_iter((0..bands + 2).map(|edge| hertz(highest * edge as f64 / (bands + 1) as f64)));
    let edge = |first: usize| Tensor::from_slice(&edges[first..first + bands], [bands, 1], &host);
    let low = edge(0)?;
    let peak = edge(1)?;
    let high = edge(2)?;
    let frequencies = Tensor::rfftfreq(FRAME, 1.0 / f64::from(RATE), DType::F64, &host)?;
    let triangles = ((&frequencies - &low) / (&peak - &low)).minimum((&high - &frequencies) / (&high - peak))?.relu();
    (triangles * 2.0 / (high - low)).to_dtype(DType::F32)?.to_device(device)
}

/// From samples at [`RATE`] to `[bands, frames]`, on their device.
pub fn log_mel(samples: &Tensor, bands: usize) -> Result<Tensor> {
    let device = samples.device();
    let count = samples.numel() / HOP;
    let filters = filters(bands, device)?;
    let window = Tensor::hann_window(FRAME, true, DType::F32, device)?;
    let padded = samples.pad_with(&[[FRAME as isize / 2; 2]], Edge::Reflect)?;
    let batch = |first: usize| {
        let part = padded.narrow(0, first * HOP, (BATCH.min(count - first) - 1) * HOP + FRAME)?;
        filters.matmul(&part.stft(Stft::new(FRAME).hop_length(HOP).window(&window).center(false))?.abs_square()?)
    };
    let power = Tensor::cat(&(0..count).step_by(BATCH).map(batch).collect::<Result<Vec<_>>>()?, 1)?;
    let levels = power.maximum(1e-10)?.log10();
    let scaled = (levels.maximum(levels.max(..)? - 8.0)? + 4.0) / 4.0;
    scaled.eval().map(|()| scaled)
}
