//! Voice activity detection (VAD). Whisper hallucinates text for a window with no speech, so such a window is skipped.

use std::fmt;

use cltensor::{Device, Tensor};
use serde_json::Value;

use super::spectrogram::HOP_LENGTH;
use crate::config::Config;

/// The amplitude of -70 dB.
const SILENCE: f32 = 3e-4;

/// The spectrogram is averaged over blocks of about a syllable (0.2 s) and a tenth of the mel bins.
const BLOCK_FRAMES: usize = 20;
const BLOCK_MEL_BINS: usize = 8;
/// A shorter sound could be a single vowel.
const FEWEST_BLOCKS: usize = 5;
/// The blocks of white noise differ by under 4 dB, and those of speech in noise 5 dB louder than it by about 10.
const STEADY_DECIBELS: f32 = 5.0;
/// The spectrogram holds a quarter of the power's base-10 logarithm.
const DECIBELS_PER_UNIT: f32 = 40.0;
/// The frames at each end of a recording also hold the step from silence to its first or last sample.
const EDGE_FRAMES: usize = 2;

/// For a click or a burst of noise, Whisper is sure that there is no speech, and yet sure of a word such as "you".
const SURELY_NO_SPEECH: f32 = 0.8;
const FILLER_TOKENS: usize = 3;

/// Why a window with sound was skipped.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum SkipReason {
    /// No sample passes -70 dB.
    Quiet,
    /// It lasts over a second, and no part of its spectrum varies by 5 dB.
    Steady,
    /// The model finds no speech in it. This is the text that the model guesses.
    NoSpeech(String),
}

impl fmt::Display for SkipReason {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            SkipReason::Quiet => write!(formatter, "it stays below -70 dB"),
            SkipReason::Steady => write!(formatter, "it is a steady sound, such as hiss, hum or an offset"),
            SkipReason::NoSpeech(guess) => write!(formatter, "the model finds no speech in it, and guesses {guess:?}"),
        }
    }
}

/// Judges a window by its samples and its spectrogram, without the model. The spectrogram may be padded.
pub fn reason_to_skip(samples: &[f32], spectrogram: &Tensor) -> cltensor::Result<Option<SkipReason>> {
    if samples.iter().all(|sample| sample.abs() <= SILENCE) {
        return Ok(Some(SkipReason::Quiet));
    }
    let blocks = (samples.len() / HOP_LENGTH).saturating_sub(2 * EDGE_FRAMES) / BLOCK_FRAMES;
    if blocks < FEWEST_BLOCKS {
        return Ok(None);
    }
    let groups = spectrogram.size(0)? / BLOCK_MEL_BINS;
    let on_host = spectrogram.to_device(&Device::cpu())?;
    let whole_blocks = on_host.narrow(0, 0, groups * BLOCK_MEL_BINS)?.narrow(1, EDGE_FRAMES, blocks * BLOCK_FRAMES)?;
    let levels = whole_blocks.reshape([groups, BLOCK_MEL_BINS, blocks, BLOCK_FRAMES])?.mean([1, 3])?;
    let widest_range: f32 = (levels.max(1)? - levels.min(1)?).max(..)?.item()?;
    Ok((widest_range * DECIBELS_PER_UNIT < STEADY_DECIBELS).then_some(SkipReason::Steady))
}

/// The limits at which the model's own verdict counts.
pub struct Thresholds {
    pub no_speech: f32,
    logprob: f32,
}

impl Thresholds {
    /// Those of `generation_config.json`, or else OpenAI's.
    pub fn new(generation: &Config) -> anyhow::Result<Thresholds> {
        Ok(Thresholds {
            no_speech: generation.get("no_speech_threshold", Value::as_f64)?.unwrap_or(0.6) as f32,
            logprob: generation.get("logprob_threshold", Value::as_f64)?.unwrap_or(-1.0) as f32,
        })
    }

    /// `text_tokens` leaves out the special tokens and the timestamps.
    pub fn is_hallucination(&self, no_speech_prob: f32, avg_logprob: f32, text_tokens: usize) -> bool {
        let is_filler = no_speech_prob > SURELY_NO_SPEECH && text_tokens <= FILLER_TOKENS;
        no_speech_prob > self.no_speech && (avg_logprob < self.logprob || is_filler)
    }
}
