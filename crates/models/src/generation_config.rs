//! The check of `generation_config.json` that language models and Whisper share.

use anyhow::Result;
use serde_json::{Value, json};

use crate::config::Config;

/// Refuses the options of transformers' `generate` that change its tokens, and that no model here implements.
pub fn refuse_unimplemented(config: &Config) -> Result<()> {
    let off_at_one = "num_beams num_beam_groups typical_p encoder_repetition_penalty guidance_scale";
    let off_at_zero = "min_length min_new_tokens no_repeat_ngram_size encoder_no_repeat_ngram_size epsilon_cutoff \
        eta_cutoff penalty_alpha";
    let off_if_empty = "bad_words_ids force_words_ids constraints sequence_bias";
    let off_if_null = "forced_bos_token_id forced_eos_token_id exponential_decay_length_penalty top_h dola_layers \
        watermarking_config";
    let neutral_values = [
        (off_at_one, json!(1)),
        (off_at_zero, json!(0)),
        (off_if_empty, json!([])),
        (off_if_null, Value::Null),
        ("token_healing", json!(false)),
    ];
    for (keys, neutral) in neutral_values {
        for key in keys.split(' ') {
            config.expect(key, neutral.clone())?;
        }
    }
    Ok(())
}
