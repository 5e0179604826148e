//! How a model asks to be decoded: the stop tokens and the sampling settings of `generation_config.json`.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::{Value, json};

use crate::{Config, Repository};

/// Settings that may each be left open.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Sampling {
    /// At 0, decoding is greedy.
    pub temperature: Option<f64>,
    pub top_k: Option<usize>,
    pub top_p: Option<f64>,
    pub min_p: Option<f64>,
    pub repetition_penalty: Option<f64>,
    pub max_new_tokens: Option<usize>,
}

impl Sampling {
    /// These settings, with those that are open taken from `fallback`.
    pub fn or(self, fallback: Sampling) -> Sampling {
        Sampling {
            temperature: self.temperature.or(fallback.temperature),
            top_k: self.top_k.or(fallback.top_k),
            top_p: self.top_p.or(fallback.top_p),
            min_p: self.min_p.or(fallback.min_p),
            repetition_penalty: self.repetition_penalty.or(fallback.repetition_penalty),
            max_new_tokens: self.max_new_tokens.or(fallback.max_new_tokens),
        }
    }

    /// Under transformers' names. A `top_k` of 0 means no limit.
    pub fn read(config: &Config) -> Result<Sampling> {
        let number =
            |key: &str, most: f64| config.get(key, |value| value.as_f64().filter(|x| (0.0..=most).contains(x)));
        let count = |key: &str| config.get(key, |value| usize::try_from(value.as_u64()?).ok());
        let stated = Sampling {
            temperature: number("temperature", f64::MAX)?,
            top_k: count("top_k")?.map(|top_k| if top_k == 0 { usize::MAX } else { top_k }),
            top_p: number("top_p", 1.0)?,
            min_p: number("min_p", 1.0)?,
            repetition_penalty: config.get("repetition_penalty", |value| value.as_f64().filter(|&x| x > 0.0))?,
            max_new_tokens: count("max_new_tokens")?.filter(|&tokens| tokens > 0),
        };
        let of_transformers =
            Sampling { temperature: Some(1.0), top_k: Some(50), top_p: Some(1.0), ..Sampling::default() };
        Ok(match config.flag("do_sample")? {
            Some(true) => stated.or(of_transformers),
            Some(false) => Sampling { temperature: Some(0.0), ..stated },
            None => stated,
        })
    }
}

#[derive(Debug, Clone, Default)]
pub struct Generation {
    /// The tokens that end a text.
    pub stops: Vec<u32>,
    pub sampling: Sampling,
}

impl Generation {
    /// The model's `generation_config.json`. Older models have those settings in `config.json`, which is `model_config`.
    pub fn config(repository: &Repository, model_config: &Config) -> Result<Config> {
        Ok(repository.optional_config("generation_config.json")?.unwrap_or_else(|| model_config.clone()))
    }

    /// For a model that continues a text. The stop tokens of both files count.
    pub fn read(config: &Config, model_config: &Config) -> Result<Generation> {
        Generation::refuse_unimplemented(config)?;
        for key in ["suppress_tokens", "begin_suppress_tokens", "forced_decoder_ids"] {
            config.expect(key, json!([]))?;
        }
        let token = |id: &Value| u32::try_from(id.as_u64()?).ok();
        let tokens = |ids: &Value| match ids {
            Value::Array(ids) => ids.iter().map(token).collect(),
            id => Some(vec![token(id)?]),
        };
        let mut stops = BTreeSet::new();
        for file in [model_config, config] {
            stops.extend(file.get("eos_token_id", tokens)?.unwrap_or_default());
        }
        Ok(Generation { stops: Vec::from_iter(stops), sampling: Sampling::read(config)? })
    }

    /// Refuses the options of transformers' `generate` that change its tokens, and that no command here has.
    pub fn refuse_unimplemented(config: &Config) -> Result<()> {
        let off_at_one = "num_beams num_beam_groups typical_p encoder_repetition_penalty guidance_scale";
        let off_at_zero = "min_length min_new_tokens no_repeat_ngram_size encoder_no_repeat_ngram_size epsilon_cutoff \
            eta_cutoff penalty_alpha";
        let off_if_empty = "bad_words_ids force_words_ids constraints sequence_bias stop_strings";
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
            keys.split(' ').try_for_each(|key| config.expect(key, neutral.clone()))?;
        }
        Ok(())
    }
}
