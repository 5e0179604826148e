//! A loaded Whisper, and the greedy decoding of one window of 30 seconds.

use std::fmt;

use cltensor::io::Safetensors;
use cltensor::{Device, Tensor};
use tokenizers::Tokenizer;

use super::logits_processor::{LogitsProcessor, log_sum_exp};
use super::prompt::{DetectedLanguage, Prompt};
use super::vad::Thresholds;
use super::whisper::Whisper;
use super::{Sound, Transcription, config};
use crate::hub::{OnProgress, Repository};
use crate::{Error, Progress, Result};

/// A Whisper with its tokenizer and its generation settings. It is `Send + Sync`.
pub struct Transcriber {
    pub(super) network: Whisper,
    pub(super) processor: LogitsProcessor,
    prompt: Prompt,
    thresholds: Thresholds,
    /// Whether the model's settings ask for timestamps, even where the caller does not.
    return_timestamps: bool,
    tokenizer: Tokenizer,
}

/// What the model makes of one window.
pub(super) struct DecodedWindow {
    /// Without the prompt and the EOS token.
    pub tokens: Vec<u32>,
    pub language: Option<DetectedLanguage>,
    pub is_hallucination: bool,
    pub is_cut_off: bool,
}

impl Transcriber {
    /// Loads a folder or a Hugging Face id, such as `openai/whisper-tiny`.
    pub fn open(source: &str, device: &Device) -> Result<Transcriber> {
        Transcriber::open_with(source, device, None, |_| {})
    }

    /// As [`open`](Transcriber::open), for one language and with a callback for downloads.
    ///
    /// `language` is a code such as `en`, or an English name. Without one, the language is the model's own setting, or
    /// else is detected.
    pub fn open_with(
        source: &str,
        device: &Device,
        language: Option<&str>,
        on_progress: impl Fn(Progress<'_>),
    ) -> Result<Transcriber> {
        Transcriber::load(source, device, language, &on_progress).map_err(|cause| Error::load(source, cause))
    }

    /// The settings come first, so that a model that is refused does not wait for the download of its weights.
    fn load(
        source: &str,
        device: &Device,
        language: Option<&str>,
        on_progress: OnProgress<'_>,
    ) -> anyhow::Result<Transcriber> {
        let repository = Repository::open(source, on_progress)?;
        let model_config = repository.config("config.json")?;
        let whisper_config = config::read(&model_config)?;
        let generation_config = repository.config("generation_config.json")?;
        config::check_generation(&generation_config)?;
        if let Some(preprocessor_config) = repository.optional_config("preprocessor_config.json")? {
            config::check_preprocessor(&preprocessor_config)?;
        }
        let vocab_size = model_config.size("vocab_size")?;
        let prompt = Prompt::new(&generation_config, &model_config, language, vocab_size)?;
        let processor = LogitsProcessor::new(&generation_config, vocab_size)?;

        let file = Safetensors::open(repository.file("model.safetensors")?)?;
        let network = Whisper::load(&whisper_config, &file, device)?;
        model_config.expect("vocab_size", network.vocab_size()?)?;
        Ok(Transcriber {
            network,
            processor,
            prompt,
            thresholds: Thresholds::new(&generation_config)?,
            return_timestamps: generation_config["return_timestamps"] == true,
            tokenizer: repository.tokenizer()?,
        })
    }

    /// Starts to transcribe a sound of any length and rate. The model runs as the transcription is iterated.
    ///
    /// A sound of up to 30 seconds usually comes as one segment, which spans all of it.
    pub fn transcribe(&self, sound: Sound) -> Result<Transcription<'_>> {
        Transcription::new(self, sound, self.return_timestamps)
    }

    /// As [`transcribe`](Transcriber::transcribe), but the model times each segment, however short the sound is.
    pub fn transcribe_with_timestamps(&self, sound: Sound) -> Result<Transcription<'_>> {
        Transcription::new(self, sound, true)
    }

    /// The tokens without the special ones and the timestamps.
    fn text_tokens(&self, tokens: &[u32]) -> Vec<u32> {
        tokens.iter().copied().filter(|&token| token < self.processor.eos_token).collect()
    }

    pub(super) fn decode_text(&self, tokens: &[u32]) -> Result<String> {
        Ok(self.tokenizer.decode(&self.text_tokens(tokens), true).map_err(Error::tokenizer)?.trim().into())
    }

    /// Decodes greedily. `language` is what an earlier window detected.
    pub(super) fn decode_window(
        &self,
        input_features: &Tensor,
        language: Option<DetectedLanguage>,
        with_timestamps: bool,
    ) -> Result<DecodedWindow> {
        let Transcriber { network, prompt, processor, thresholds, .. } = self;
        let mut cache = network.encode(input_features)?;

        // The logits after the start token tell the language, and whether there is speech.
        let mut hidden_state = network.decode(prompt.start_token, &mut cache)?;
        let logits = network.logits(&hidden_state)?;
        let no_speech_prob = (logits[processor.no_speech_token()] - log_sum_exp(&logits)).exp();
        let language = language.or_else(|| prompt.detect_language(&logits));

        let mut forced_tokens = prompt.language_and_task(language.as_ref());
        if !with_timestamps {
            forced_tokens.push(processor.no_timestamps_token);
        }
        for &token in &forced_tokens {
            hidden_state = network.decode(token, &mut cache)?;
        }

        let mut tokens = Vec::new();
        let mut sum_logprob = 0.0;
        for _ in 1 + forced_tokens.len()..network.max_target_positions()? {
            let mut logits = network.logits(&hidden_state)?;
            if !logits.iter().all(|logit| logit.is_finite()) {
                return Err(Error::Model("the model's logits are not finite".into()));
            }
            processor.apply(&mut logits, &tokens, with_timestamps);
            let token = argmax(&logits);
            // The sum costs a pass over the logits, and matters only above this threshold.
            if no_speech_prob > thresholds.no_speech {
                sum_logprob += logits[token as usize] - log_sum_exp(&logits);
            }
            tokens.push(token);
            if token == processor.eos_token {
                break;
            }
            hidden_state = network.decode(token, &mut cache)?;
        }
        let avg_logprob = sum_logprob / tokens.len() as f32;
        let is_hallucination =
            thresholds.is_hallucination(no_speech_prob, avg_logprob, self.text_tokens(&tokens).len());
        let is_cut_off = tokens.pop_if(|token| *token == processor.eos_token).is_none();
        Ok(DecodedWindow { tokens, language, is_hallucination, is_cut_off })
    }
}

/// The first of the largest.
fn argmax(logits: &[f32]) -> u32 {
    (0..logits.len()).fold(0, |best, token| if logits[token] > logits[best] { token } else { best }) as u32
}

impl fmt::Debug for Transcriber {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Transcriber").field("device", self.network.device()).finish_non_exhaustive()
    }
}
