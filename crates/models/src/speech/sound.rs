//! Mono sound: the downmix of several channels, and resampling.

use std::f64::consts::PI;
use std::fmt;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use cltensor::{DType, Device, Tensor};

use crate::Error;

const RATES: RangeInclusive<u32> = 1000..=768_000;
/// The resampling filter is a Kaiser-windowed sinc with so many zero crossings on either side. With `KAISER_BETA` and
/// `ROLLOFF`, it is flat to 0.9 of the lower Nyquist frequency, and 80 dB down from that frequency on.
const ZERO_CROSSINGS: f64 = 52.0;
const KAISER_BETA: f64 = 8.0;
const ROLLOFF: f64 = 0.95;
/// Only a rate above 150 kHz that shares almost no factor with the other needs more.
const MOST_TAPS: usize = 1 << 24;
/// A channel whose correlation with the loudest is below this is wired the wrong way round.
const INVERTED: f64 = -0.5;
/// Floats may pass full scale, which is 1, by some decibels. Beyond this they are on an integer's scale, such as ±32768.
const HEADROOM: f32 = 4.0;
/// A DC offset below this (-40 dB) does not disturb Whisper, and stays, as it does in transformers.
const HARMLESS_OFFSET: f64 = 0.01;

/// One channel of samples, with their rate.
#[derive(Clone)]
pub struct Sound {
    pub(super) samples: Vec<f32>,
    /// In hertz.
    pub(super) rate: u32,
}

fn gcd(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { gcd(b, a % b) }
}

fn mean(samples: &[f32]) -> f64 {
    samples.iter().map(|&sample| f64::from(sample)).sum::<f64>() / samples.len().max(1) as f64
}

/// The covariance times the number of samples.
fn covariance(a: &[f32], b: &[f32]) -> f64 {
    let mean_a = mean(a);
    let mean_b = mean(b);
    a.iter().zip(b).map(|(&a, &b)| (f64::from(a) - mean_a) * (f64::from(b) - mean_b)).sum()
}

/// -1 for each channel that would cancel the loudest, and 1 for the others.
fn polarities(channels: &[Vec<f32>]) -> Vec<f32> {
    if channels.len() < 2 {
        return vec![1.0; channels.len()];
    }
    let powers = Vec::from_iter(channels.iter().map(|channel| covariance(channel, channel)));
    let loudest = (0..powers.len()).fold(0, |best, index| if powers[index] > powers[best] { index } else { best });
    let polarity = |(channel, power): (&Vec<f32>, &f64)| {
        let correlation = covariance(channel, &channels[loudest]) / (power * powers[loudest]).sqrt();
        if correlation < INVERTED { -1.0 } else { 1.0 }
    };
    channels.iter().zip(&powers).map(polarity).collect()
}

/// The power of two that brings floats on an integer's scale within full scale. A few loud samples are glitches instead.
fn gain(channels: &[Vec<f32>]) -> f32 {
    let levels = || channels.iter().flatten().map(|sample| sample.abs());
    let loud = levels().filter(|&level| level > HEADROOM).count();
    let audible = levels().filter(|&level| level > 0.0).count();
    if loud > audible / 1000 { (-levels().fold(0.0, f32::max).log2().ceil()).exp2() } else { 1.0 }
}

impl Sound {
    /// Mixes channels down to one. Full scale is ±1, and the rate may be from 1 kHz to 768 kHz.
    ///
    /// It turns an inverted channel round, scales floats on an integer's scale (±32768) down, clips glitches, and removes
    /// a DC offset above -40 dB.
    pub fn from_channels(channels: &[Vec<f32>], rate: u32) -> crate::Result<Sound> {
        Sound::downmix(channels, rate).context("cannot use the sound").map_err(Error::invalid_input)
    }

    pub(super) fn check_rate(rate: u32) -> Result<()> {
        ensure!(RATES.contains(&rate), "its rate of {rate} Hz is outside {} to {}", RATES.start(), RATES.end());
        Ok(())
    }

    pub(super) fn downmix(channels: &[Vec<f32>], rate: u32) -> Result<Sound> {
        let len = channels.first().map_or(0, Vec::len);
        Sound::check_rate(rate)?;
        ensure!(channels.iter().all(|channel| channel.len() == len), "its channels differ in length");
        ensure!(channels.iter().flatten().all(|sample| sample.is_finite()), "some of its samples are not finite");

        let gain = gain(channels);
        let mut samples = vec![0.0; len];
        for (channel, polarity) in channels.iter().zip(polarities(channels)) {
            for (sum, sample) in samples.iter_mut().zip(channel) {
                *sum += (sample * gain).clamp(-HEADROOM, HEADROOM) * polarity;
            }
        }
        samples.iter_mut().for_each(|sum| *sum /= channels.len() as f32);
        let offset = mean(&samples);
        if offset.abs() > HARMLESS_OFFSET {
            samples.iter_mut().for_each(|sample| *sample -= offset as f32);
        }
        Ok(Sound { samples, rate })
    }

    /// Its length in seconds.
    pub fn seconds(&self) -> f64 {
        self.samples.len() as f64 / f64::from(self.rate)
    }

    /// Polyphase resampling, whose low-pass filter prevents aliasing.
    pub(super) fn resample(self, new_rate: u32) -> Result<Vec<f32>> {
        let rate = self.rate;
        if new_rate == rate {
            return Ok(self.samples);
        }
        // New sample `i` lies at `i * down / up` among the old ones, so the filter has `up` phases.
        let up = (new_rate / gcd(new_rate, rate)) as usize;
        let down = (rate / gcd(new_rate, rate)) as usize;
        let cutoff = ROLLOFF * (up as f64 / down as f64).min(1.0);
        let half_width = (ZERO_CROSSINGS / cutoff).ceil() as usize;
        ensure!(
            2 * half_width * up <= MOST_TAPS,
            "{rate} Hz is too odd a rate; convert it with: ffmpeg -i FILE -ar {new_rate} out.wav"
        );
        let filters = polyphase_filters(up, half_width, cutoff)?;
        let padded = [&vec![0.0; half_width - 1], &self.samples[..], &vec![0.0; half_width]].concat();
        let sample = |index: usize| dot(&filters[index * down % up], &padded[index * down / up..]);
        Ok((0..(self.samples.len() * up).div_ceil(down)).map(sample).collect())
    }
}

impl fmt::Debug for Sound {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Sound").field("seconds", &self.seconds()).field("rate", &self.rate).finish()
    }
}

/// For each phase, `2 * half_width` taps. `cutoff` is a fraction of the old rate's Nyquist frequency.
fn polyphase_filters(phases: usize, half_width: usize, cutoff: f64) -> Result<Vec<Vec<f32>>> {
    let window_len = 2 * half_width * phases + 1;
    let window = Tensor::kaiser_window(window_len, false, KAISER_BETA, DType::F32, &Device::cpu())?.to_vec::<f32>()?;
    let tap = |phase: usize, index: usize| {
        let position = (index + 1) * phases - phase;
        let angle = PI * cutoff * (position as f64 / phases as f64 - half_width as f64);
        let sinc = if angle == 0.0 { 1.0 } else { angle.sin() / angle };
        (cutoff * sinc) as f32 * window[position]
    };
    Ok((0..phases).map(|phase| (0..2 * half_width).map(|index| tap(phase, index)).collect()).collect())
}

fn dot(taps: &[f32], samples: &[f32]) -> f32 {
    taps.iter().zip(samples).map(|(tap, sample)| tap * sample).sum()
}
