//! One channel of sound: its mixing from several, and its conversion to another rate.

use std::f64::consts::PI;

use anyhow::{Result, ensure};
use cltensor::{DType, Device, Tensor};

/// The filter's zeros on either side of its peak. With `BETA`, it is flat to 0.9 of the lower Nyquist frequency, and
/// 80 dB down from that frequency on.
const ZEROS: f64 = 52.0;
const BETA: f64 = 8.0;
const CUTOFF: f64 = 0.95;
/// Only a rate above 150 kHz that shares almost no factor with the other needs more.
const MOST_TAPS: usize = 1 << 24;
/// A channel whose correlation with the loudest is below this is wired the wrong way round.
const INVERTED: f64 = -0.5;
/// Floats may pass full scale, which is 1, by some decibels. Beyond this they are on an integer's scale, such as ±32768.
const HEADROOM: f32 = 4.0;
/// A DC offset below this (-40 dB) does not disturb Whisper, and stays, as it does in transformers.
const HARMLESS_OFFSET: f64 = 0.01;

pub struct Sound {
    pub samples: Vec<f32>,
    /// In hertz.
    pub rate: u32,
}

fn common_divisor(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { common_divisor(b, a % b) }
}

fn mean(samples: &[f32]) -> f64 {
    samples.iter().map(|&sample| f64::from(sample)).sum::<f64>() / samples.len().max(1) as f64
}

/// Times the number of samples.
fn covariance(a: &[f32], b: &[f32]) -> f64 {
    let [mean_a, mean_b] = [a, b].map(mean);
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
    /// The mean of the channels, in phase with each other, within full scale and without a large DC offset.
    pub fn mixed(channels: &[Vec<f32>], rate: u32) -> Sound {
        let gain = gain(channels);
        let mut samples = vec![0.0; channels.first().map_or(0, Vec::len)];
        for (channel, polarity) in channels.iter().zip(polarities(channels)) {
            samples
                .iter_mut()
                .zip(channel)
                .for_each(|(sum, sample)| *sum += (sample * gain).clamp(-HEADROOM, HEADROOM) * polarity);
        }
        samples.iter_mut().for_each(|sum| *sum /= channels.len() as f32);
        let offset = mean(&samples);
        if offset.abs() > HARMLESS_OFFSET {
            samples.iter_mut().for_each(|sample| *sample -= offset as f32);
        }
        Sound { samples, rate }
    }

    pub fn seconds(&self) -> f64 {
        self.samples.len() as f64 / f64::from(self.rate)
    }

    /// The samples at another rate, through a windowed sinc, which keeps what that rate cannot hold from folding back.
    pub fn resampled(self, rate: u32) -> Result<Vec<f32>> {
        if rate == self.rate {
            return Ok(self.samples);
        }
        // New sample `i` lies at `i * down / up` among the old, so there are `up` positions between two of those.
        let [up, down] = [rate, self.rate].map(|hertz| (hertz / common_divisor(rate, self.rate)) as usize);
        let band = CUTOFF * (up as f64 / down as f64).min(1.0);
        let reach = (ZEROS / band).ceil() as usize;
        let given = self.rate;
        ensure!(
            2 * reach * up <= MOST_TAPS,
            "{given} Hz is too odd a rate; convert it with: ffmpeg -i FILE -ar {rate} out.wav"
        );
        let window =
            Tensor::kaiser_window(2 * reach * up + 1, false, BETA, DType::F32, &Device::cpu())?.to_vec::<f32>()?;
        let tap = |phase: usize, tap: usize| {
            let place = (tap + 1) * up - phase;
            let angle = PI * band * (place as f64 / up as f64 - reach as f64);
            (band * if angle == 0.0 { 1.0 } else { angle.sin() / angle }) as f32 * window[place]
        };
        let filters = Vec::from_iter((0..up).map(|phase| Vec::from_iter((0..2 * reach).map(|at| tap(phase, at)))));
        let padded = [&vec![0.0; reach - 1], &self.samples[..], &vec![0.0; reach]].concat();
        let sample = |index: usize| dot(&filters[index * down % up], &padded[index * down / up..]);
        Ok((0..(self.samples.len() * up).div_ceil(down)).map(sample).collect())
    }
}

fn dot(taps: &[f32], samples: &[f32]) -> f32 {
    taps.iter().zip(samples).map(|(tap, sample)| tap * sample).sum()
}
