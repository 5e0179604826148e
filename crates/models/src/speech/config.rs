//! A Whisper's configuration. What it asks for is honoured or refused.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::spectrogram::{HOP_LENGTH, N_FFT, SAMPLE_RATE};
use super::whisper::WhisperConfig;
use crate::config::Config;
use crate::generation_config;

/// From `config.json`.
pub fn read(config: &Config) -> Result<WhisperConfig> {
    ensure!(config["model_type"] == "whisper", "it is no Whisper in the form of transformers");
    config.expect_architecture(&["WhisperForConditionalGeneration"])?;
    config.expect("activation_function", "gelu")?;
    // transformers takes `scale_embedding`, and never applies it.
    config.refuse_unknown(&[
        "activation_function",
        "decoder_attention_heads",
        "encoder_attention_heads",
        "scale_embedding",
    ])?;
    Ok(WhisperConfig {
        encoder_layers: config.size("encoder_layers")?,
        encoder_attention_heads: config.size("encoder_attention_heads")?,
        decoder_layers: config.size("decoder_layers")?,
        decoder_attention_heads: config.size("decoder_attention_heads")?,
        tie_word_embeddings: config.flag("tie_word_embeddings")? != Some(false),
    })
}

/// Decoding is greedy, and each window is decoded once and on its own.
pub fn check_generation(generation: &Config) -> Result<()> {
    generation_config::refuse_unimplemented(generation)?;
    generation.expect("stop_strings", serde_json::json!([]))?;
    generation.expect("do_sample", false)?;
    generation.expect("repetition_penalty", 1)?;
    generation.expect("condition_on_prev_tokens", false)?;
    generation.expect("compression_ratio_threshold", Value::Null)
}

/// `preprocessor_config.json` must describe the one spectrogram that is computed here.
pub fn check_preprocessor(preprocessor: &Config) -> Result<()> {
    preprocessor.expect("sampling_rate", SAMPLE_RATE)?;
    preprocessor.expect("hop_length", HOP_LENGTH)?;
    preprocessor.expect("n_fft", N_FFT)?;
    preprocessor.expect("padding_side", "right")?;
    preprocessor.expect("padding_value", 0)?;
    preprocessor.expect("dither", 0)
}
