//! Speech to text with Whisper, which takes 30 seconds at a time.

mod activity;
mod config;
mod prompt;
mod rules;
mod sound;
pub mod spectrogram;
pub mod wav;
pub mod whisper;

use anyhow::{Context, Error, Result, ensure};
use cltensor::io::Safetensors;
use cltensor::{Device, Tensor};
use hub::Repository;
use tokenizers::Tokenizer;

pub use activity::Reason;
use activity::Thresholds;
pub use prompt::Detected;
use prompt::Prompt;
use rules::{Rules, log_sum_exp};
pub use sound::Sound;
use spectrogram::{HOP, RATE, log_mel};
use whisper::Whisper;

pub const DEFAULT_MODEL: &str = "openai/whisper-tiny";

/// A sentence or so.
#[derive(Debug)]
pub struct Segment {
    pub text: String,
    /// With any timestamps among them.
    pub tokens: Vec<u32>,
    /// Its start and its end in the recording.
    pub seconds: [f64; 2],
}

/// What a transcription finds, in the order of the recording.
#[derive(Debug)]
pub enum Event {
    /// It is detected in the first window with speech.
    Language(Detected),
    Segment(Segment),
    /// A window has sound, but no text. One whose samples are all zero is not reported.
    PassedOver {
        seconds: [f64; 2],
        reason: Reason,
    },
    /// A window's text reached the most tokens that the model can write, so its end may be missing.
    CutOff {
        seconds: [f64; 2],
    },
}

/// What the model makes of one window.
struct Draft {
    tokens: Vec<u32>,
    language: Option<Detected>,
    is_made_up: bool,
    is_cut_off: bool,
}

pub struct Transcriber {
    pub network: Whisper,
    prompt: Prompt,
    rules: Rules,
    thresholds: Thresholds,
    /// Whether the model asks to write timestamps even where nobody needs them.
    always_stamps: bool,
    tokenizer: Tokenizer,
}

impl Transcriber {
    /// `model` is a Hugging Face id or a folder. `language` is a code such as `en`, or an English name. Without one, it
    /// is the model's own setting, or else is detected.
    pub fn load(model: &str, language: Option<&str>, device: &Device) -> Result<Transcriber> {
        let repository = Repository::open(model)?;
        Transcriber::read(&repository, language, device).with_context(|| format!("cannot use {model}"))
    }

    fn read(repository: &Repository, language: Option<&str>, device: &Device) -> Result<Transcriber> {
        // A model that does not run should not wait for its weights.
        let settings = repository.config("config.json")?;
        let [encoder, decoder] = config::sizes(&settings)?;
        let generation = repository.config("generation_config.json")?;
        config::check_generation(&generation)?;
        if let Some(preprocessor) = repository.optional_config("preprocessor_config.json")? {
            config::check_preprocessor(&preprocessor)?;
        }
        let vocabulary = settings.size("vocab_size")?;
        let prompt = Prompt::new(&generation, &settings, language, vocabulary)?;
        let rules = Rules::new(&generation, vocabulary)?;

        let file = Safetensors::open(repository.file("model.safetensors")?)?;
        let is_tied = settings.flag("tie_word_embeddings")? != Some(false);
        let network = Whisper::load(&file, encoder, decoder, is_tied, device)?;
        settings.expect("vocab_size", network.text_sizes()?[1])?;
        let described = hub::read_text(&repository.file("tokenizer.json")?)?;
        Ok(Transcriber {
            network,
            prompt,
            rules,
            thresholds: Thresholds::new(&generation)?,
            always_stamps: generation["return_timestamps"] == true,
            tokenizer: described.parse().map_err(Error::from_boxed).context("tokenizer.json")?,
        })
    }

    /// Gives what it finds in samples at [`RATE`] to `found`, as soon as each window is done. The model writes timestamps
    /// if they are wanted, or if there is more than one window.
    pub fn transcribe(
        &self,
        samples: &[f32],
        wants_timestamps: bool,
        mut found: impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        let [bands, window] = self.network.window()?;
        let signal = Tensor::from_slice(samples, [samples.len()], self.network.device())?;
        let spectrogram = log_mel(&signal.pad(0, 0, (window * HOP).saturating_sub(samples.len()), 0)?, bands)?;
        let total = spectrogram.size(1)?;
        let is_stamped = wants_timestamps || self.always_stamps || total > window;
        let sample_at = |frame: usize| (frame * HOP).min(samples.len());
        let second_at = |frame: usize| sample_at(frame) as f64 / f64::from(RATE);
        let mut language = None;
        let mut start = 0;
        while start < total {
            let frames = window.min(total - start);
            let seconds = [start, start + frames].map(second_at);
            let sound = &samples[sample_at(start)..sample_at(start + frames)];
            let part = spectrogram.narrow(1, start, frames)?;
            if let Some(reason) = activity::reason_to_skip(sound, &part)? {
                if sound.iter().any(|&sample| sample != 0.0) {
                    found(Event::PassedOver { seconds, reason })?;
                }
                start += frames;
                continue;
            }
            let draft = self.write(&part.pad(1, 0, window - frames, 0)?, language.clone(), is_stamped)?;
            if draft.is_made_up {
                found(Event::PassedOver { seconds, reason: Reason::NoSpeech(self.text_of(&draft.tokens)?) })?;
                start += frames;
                continue;
            }
            if let (None, Some(detected)) = (&language, draft.language) {
                found(Event::Language(detected.clone()))?;
                language = Some(detected);
            }
            let (spans, done) = self.rules.segments(&draft.tokens, frames);
            for span in spans.into_iter().filter(|span| !span.tokens.is_empty()) {
                let text = self.text_of(&span.tokens)?;
                let seconds = span.frames.map(|frame| second_at(start + frame));
                found(Event::Segment(Segment { text, tokens: span.tokens, seconds }))?;
            }
            if draft.is_cut_off && done == frames {
                found(Event::CutOff { seconds })?;
            }
            start += done;
        }
        Ok(())
    }

    fn words_of(&self, tokens: &[u32]) -> Vec<u32> {
        tokens.iter().copied().filter(|&token| token < self.rules.end).collect()
    }

    fn text_of(&self, tokens: &[u32]) -> Result<String> {
        Ok(self.tokenizer.decode(&self.words_of(tokens), true).map_err(Error::from_boxed)?.trim().into())
    }

    /// Greedy decoding of one window. `language` is what an earlier window detected.
    fn write(&self, window: &Tensor, language: Option<Detected>, is_stamped: bool) -> Result<Draft> {
        let Transcriber { network, prompt, rules, thresholds, .. } = self;
        let mut memory = network.listen(window)?;
        let mut state = network.read(prompt.start, &mut memory)?;
        let logits = network.logits(&state)?;
        let no_speech = (logits[rules.no_speech()] - log_sum_exp(&logits)).exp();
        let language = language.or_else(|| prompt.detect(&logits));
        let mut rest = prompt.after_start(language.as_ref());
        if !is_stamped {
            rest.push(rules.no_timestamps);
        }
        for &token in &rest {
            state = network.read(token, &mut memory)?;
        }

        let mut tokens = Vec::new();
        let mut log_probability = 0.0;
        for _ in 1 + rest.len()..network.text_sizes()?[0] {
            let mut logits = network.logits(&state)?;
            ensure!(logits.iter().all(|logit| logit.is_finite()), "the model's logits are not finite");
            rules.restrict(&mut logits, &tokens, is_stamped);
            let best = (0..logits.len()).fold(0, |best, token| if logits[token] > logits[best] { token } else { best });
            if no_speech > thresholds.no_speech {
                log_probability += logits[best] - log_sum_exp(&logits);
            }
            tokens.push(best as u32);
            if best as u32 == rules.end {
                break;
            }
            state = network.read(best as u32, &mut memory)?;
        }
        let mean_log_probability = log_probability / tokens.len() as f32;
        let is_made_up = thresholds.is_made_up(no_speech, mean_log_probability, self.words_of(&tokens).len());
        let is_cut_off = tokens.pop_if(|token| *token == rules.end).is_none();
        Ok(Draft { tokens, language, is_made_up, is_cut_off })
    }
}
