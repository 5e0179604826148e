//! Voice activity detection. Whisper makes words up for a window with no speech, so such a window is passed over.

use std::fmt;

use anyhow::Result;
use cltensor::Tensor;
use hub::Config;
use serde_json::Value;

/// -70 dB.
const SILENCE: f32 = 3e-4;

/// The spectrogram is averaged over blocks of about a syllable (0.2 s) and a tenth of the mel bands.
const BLOCK_FRAMES: usize = 20;
const BLOCK_BANDS: usize = 8;
/// A shorter sound could be a single vowel.
const FEWEST_BLOCKS: usize = 5;
/// The blocks of white noise differ by under 4 dB, and those of speech in noise 5 dB louder than it by about 10.
const STEADY_DECIBELS: f32 = 5.0;
const DECIBELS_PER_UNIT: f32 = 40.0;
/// The frames at each end of a recording also hold the step from silence to its first or last sample.
const EDGE_FRAMES: usize = 2;

/// For a click or a burst of noise, Whisper is sure that there is no speech, and yet sure of a word such as "you".
const SURELY_NO_SPEECH: f32 = 0.8;
const FILLER_TOKENS: usize = 3;

/// Why a window with sound was passed over.
#[derive(Debug, Clone, PartialEq)]
pub enum Reason {
    Quiet,
    Steady,
    /// With what the model would have written.
    NoSpeech(String),
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Reason::Quiet => write!(formatter, "it stays below -70 dB"),
            Reason::Steady => write!(formatter, "it is a steady sound, such as hiss, hum or an offset"),
            Reason::NoSpeech(guess) => write!(formatter, "the model finds no speech in it, and guesses {guess:?}"),
        }
    }
}

/// Judges a window by its samples and its spectrogram, without the model. The spectrogram may be padded.
pub fn reason_to_skip(samples: &[f32], spectrogram: &Tensor) -> Result<Option<Reason>> {
    if samples.iter().all(|sample| sample.abs() <= SILENCE) {
        return Ok(Some(Reason::Quiet));
    }
    let blocks = (samples.len() / super::spectrogram::HOP).saturating_sub(2 * EDGE_FRAMES) / BLOCK_FRAMES;
    if blocks < FEWEST_BLOCKS {
        return Ok(None);
    }
    let groups = spectrogram.size(0)? / BLOCK_BANDS;
    let on_host = spectrogram.to_device(&cltensor::Device::cpu())?;
    let whole_blocks = on_host.narrow(0, 0, groups * BLOCK_BANDS)?.narrow(1, EDGE_FRAMES, blocks * BLOCK_FRAMES)?;
    let levels = whole_blocks.reshape([groups, BLOCK_BANDS, blocks, BLOCK_FRAMES])?.mean([1, 3])?;
    let widest_range: f32 = (levels.max(1)? - levels.min(1)?).max(..)?.item()?;
    Ok((widest_range * DECIBELS_PER_UNIT < STEADY_DECIBELS).then_some(Reason::Steady))
}

/// The limits at which the model's own verdict counts.
pub struct Thresholds {
    pub no_speech: f32,
    log_probability: f32,
}

impl Thresholds {
    /// Those of `generation_config.json`, or else OpenAI's.
    pub fn new(generation: &Config) -> Result<Thresholds> {
        Ok(Thresholds {
            no_speech: generation.get("no_speech_threshold", Value::as_f64)?.unwrap_or(0.6) as f32,
            log_probability: generation.get("logprob_threshold", Value::as_f64)?.unwrap_or(-1.0) as f32,
        })
    }

    /// From the probability of the no-speech token, the mean log-probability of the text, and its tokens without marks.
    pub fn is_made_up(&self, no_speech: f32, mean_log_probability: f32, word_tokens: usize) -> bool {
        let is_filler = no_speech > SURELY_NO_SPEECH && word_tokens <= FILLER_TOKENS;
        no_speech > self.no_speech && (mean_log_probability < self.log_probability || is_filler)
    }
}
