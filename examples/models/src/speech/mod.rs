//! Speech to text with Whisper, which takes 30 seconds at a time.

mod rules;
mod sound;
pub mod spectrogram;
pub mod wav;
pub mod whisper;

use std::path::Path;

use anyhow::{Context, Error, Result, ensure};
use cltensor::io::Safetensors;
use cltensor::{Device, Tensor};
use hub::Hub;
use serde_json::Value;
use tokenizers::Tokenizer;

use rules::{Rules, log_sum_exp};
pub use sound::Sound;
use spectrogram::{HOP, RATE, log_mel};
use whisper::{Sizes, Whisper};

pub const DEFAULT_MODEL: &str = "openai/whisper-tiny";
const FILES: [&str; 4] = ["config.json", "generation_config.json", "tokenizer.json", "model.safetensors"];
/// Whisper makes words up for silence, so a window with no sample above this (-70 dB) is passed over.
const SILENCE: f32 = 3e-4;
/// So is one where it finds no speech this likely, and its tokens' mean log-probability is below the second. These are
/// OpenAI's limits.
const NO_SPEECH: f32 = 0.6;
const UNSURE: f32 = -1.0;

/// A sentence or so.
pub struct Segment {
    pub text: String,
    /// With any timestamps among them.
    pub tokens: Vec<u32>,
    /// Its start and its end in the recording.
    pub seconds: [f64; 2],
}

pub struct Transcriber {
    pub network: Whisper,
    rules: Rules,
    tokenizer: Tokenizer,
}

fn read_json(path: &Path) -> Result<Value> {
    let read = || Ok::<_, Error>(serde_json::from_slice(&std::fs::read(path)?)?);
    read().with_context(|| format!("cannot read {}", path.display()))
}

impl Transcriber {
    /// `model` is a Hugging Face id or a folder, and `language` a code such as `en`.
    pub fn load(model: &str, language: &str, device: &Device) -> Result<Transcriber> {
        let hub = Hub::from_environment()?;
        let config = read_json(&hub.folder(model, &FILES[..1])?.join(FILES[0]))?;
        let sizes = |stack: &str| {
            let size = |name: &str| config[format!("{stack}_{name}")].as_u64().filter(|&size| size > 0);
            Some(Sizes { layers: size("layers")? as usize, heads: size("attention_heads")? as usize })
        };
        let sizes = sizes("encoder").zip(sizes("decoder")).filter(|_| config["model_type"] == "whisper");
        let (encoder, decoder) = sizes.with_context(|| format!("{model} is no Whisper in the form of transformers"))?;
        let folder = hub.folder(model, &FILES)?;
        let network = Whisper::load(&Safetensors::open(folder.join(FILES[3]))?, encoder, decoder, device)?;
        let rules = Rules::new(&read_json(&folder.join(FILES[1]))?, language, network.text_sizes()?[1]);
        let tokenizer = Tokenizer::from_file(folder.join(FILES[2])).map_err(Error::msg).context(FILES[2])?;
        Ok(Transcriber { network, rules: rules.with_context(|| format!("cannot use {model}"))?, tokenizer })
    }

    /// Gives each segment of samples at [`RATE`] to `found`, as soon as its window is done. The model writes timestamps if
    /// they are wanted, or if there is more than one window.
    pub fn transcribe(
        &self,
        samples: &[f32],
        wants_timestamps: bool,
        mut found: impl FnMut(Segment) -> Result<()>,
    ) -> Result<()> {
        let ([bands, window], device) = (self.network.window()?, self.network.device());
        let signal = Tensor::from_slice(samples, [samples.len()], device)?;
        let spectrogram = log_mel(&signal.pad(0, 0, (window * HOP).saturating_sub(samples.len()), 0)?, bands)?;
        let (total, mut start) = (spectrogram.size(1)?, 0);
        while start < total {
            let frames = window.min(total - start);
            let mut tokens = Vec::new();
            if samples.iter().skip(start * HOP).take(frames * HOP).any(|sample| sample.abs() > SILENCE) {
                let part = spectrogram.narrow(1, start, frames)?.pad(1, 0, window - frames, 0)?;
                tokens = self.write(&part, wants_timestamps || total > window)?;
            }
            let (spans, done) = self.rules.segments(&tokens, frames);
            for span in spans.into_iter().filter(|span| !span.tokens.is_empty()) {
                let words = Vec::from_iter(span.tokens.iter().copied().filter(|&token| token < self.rules.end));
                let text = self.tokenizer.decode(&words, true).map_err(Error::msg)?.trim().into();
                let seconds =
                    span.frames.map(|frame| ((start + frame) * HOP).min(samples.len()) as f64 / f64::from(RATE));
                found(Segment { text, tokens: span.tokens, seconds })?;
            }
            start += done;
        }
        Ok(())
    }

    /// The likeliest token at each step, for one window. There are none if it has no speech.
    fn write(&self, window: &Tensor, is_stamped: bool) -> Result<Vec<u32>> {
        let Transcriber { network, rules, .. } = self;
        let mut memory = network.listen(window)?;
        let mut state = network.read(rules.prompt[0], &mut memory)?;
        let logits = network.logits(&state)?;
        let no_speech = (logits[rules.no_speech()] - log_sum_exp(&logits)).exp();
        let rest =
            [&rules.prompt[1..], if is_stamped { &[] } else { std::slice::from_ref(&rules.no_timestamps) }].concat();
        for &token in &rest {
            state = network.read(token, &mut memory)?;
        }
        let (mut tokens, mut log_probability) = (Vec::new(), 0.0);
        for _ in 1 + rest.len()..network.text_sizes()?[0] {
            let mut logits = network.logits(&state)?;
            ensure!(logits.iter().all(|logit| logit.is_finite()), "the model's logits are not finite");
            rules.restrict(&mut logits, &tokens, is_stamped);
            let best = (0..logits.len()).fold(0, |best, token| if logits[token] > logits[best] { token } else { best });
            if no_speech > NO_SPEECH {
                log_probability += logits[best] - log_sum_exp(&logits);
            }
            tokens.push(best as u32);
            if best as u32 == rules.end {
                break;
            }
            state = network.read(best as u32, &mut memory)?;
        }
        if no_speech > NO_SPEECH && log_probability < UNSURE * tokens.len() as f32 {
            tokens.clear();
        }
        tokens.pop_if(|token| *token == rules.end);
        Ok(tokens)
    }
}
