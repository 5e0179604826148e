//! A Whisper's configuration. What it asks for is honoured or refused.

use anyhow::{Result, ensure};
use hub::{Config, Generation};
use serde_json::Value;

use super::spectrogram::{FRAME, HOP, RATE};
use super::whisper::Sizes;

/// The sizes of the encoder and of the decoder, from `config.json`.
pub fn sizes(config: &Config) -> Result<[Sizes; 2]> {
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
    let sizes = |stack: &str| -> Result<Sizes> {
        let layers = config.size(&format!("{stack}_layers"))?;
        let heads = config.size(&format!("{stack}_attention_heads"))?;
        Ok(Sizes { layers, heads })
    };
    Ok([sizes("encoder")?, sizes("decoder")?])
}

/// Decoding is greedy, and each window is decoded once and on its own.
pub fn check_generation(generation: &Config) -> Result<()> {
    Generation::refuse_unimplemented(generation)?;
    generation.expect("do_sample", false)?;
    generation.expect("repetition_penalty", 1)?;
    generation.expect("condition_on_prev_tokens", false)?;
    generation.expect("compression_ratio_threshold", Value::Null)
}

/// `preprocessor_config.json` must describe the one spectrogram that is computed here.
pub fn check_preprocessor(preprocessor: &Config) -> Result<()> {
    preprocessor.expect("sampling_rate", RATE)?;
    preprocessor.expect("hop_length", HOP)?;
    preprocessor.expect("n_fft", FRAME)?;
    preprocessor.expect("padding_side", "right")?;
    preprocessor.expect("padding_value", 0)?;
    preprocessor.expect("dither", 0)
}
