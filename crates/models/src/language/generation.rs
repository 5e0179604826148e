//! The settings of sampling, as the caller or the model's `generation_config.json` gives them.

use serde_json::Value;

use crate::config::Config;
use crate::{Error, Result};

/// Sampling and a limit, as in transformers' `GenerationConfig`.
///
/// What is not set comes from the model's own generation settings, and failing that, is the default that each method names.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Generation {
    pub(super) temperature: Option<f64>,
    pub(super) top_k: Option<usize>,
    pub(super) top_p: Option<f64>,
    pub(super) min_p: Option<f64>,
    pub(super) repetition_penalty: Option<f64>,
    pub(super) max_tokens: Option<usize>,
    pub(super) stop_strings: Option<Vec<String>>,
}

impl Generation {
    /// Divides the logits. At 0, decoding is greedy. The default is 0.7.
    pub fn temperature(self, temperature: f64) -> Generation {
        Generation { temperature: Some(temperature), ..self }
    }

    /// Samples from the `top_k` likeliest tokens. The default is 40.
    pub fn top_k(self, top_k: usize) -> Generation {
        Generation { top_k: Some(top_k), ..self }
    }

    /// Nucleus sampling: keeps the fewest of the top-k tokens whose probabilities reach `top_p`. The default is 0.95.
    pub fn top_p(self, top_p: f64) -> Generation {
        Generation { top_p: Some(top_p), ..self }
    }

    /// Leaves out the tokens that are less than `min_p` times as likely as the likeliest. The default is 0.
    pub fn min_p(self, min_p: f64) -> Generation {
        Generation { min_p: Some(min_p), ..self }
    }

    /// Above 1, the tokens that are in the conversation already become less likely. The default is 1.
    pub fn repetition_penalty(self, penalty: f64) -> Generation {
        Generation { repetition_penalty: Some(penalty), ..self }
    }

    /// The most tokens in a reply. The default is 512.
    #[doc(alias = "max_new_tokens")]
    pub fn max_tokens(self, tokens: usize) -> Generation {
        Generation { max_tokens: Some(tokens), ..self }
    }

    /// Ends the reply where its text first has one of these, which is left out. The default is none.
    #[doc(alias("stop", "stop_sequences"))]
    pub fn stop_strings<S: Into<String>>(self, strings: impl IntoIterator<Item = S>) -> Generation {
        Generation { stop_strings: Some(strings.into_iter().map(Into::into).collect()), ..self }
    }

    /// Refuses a setting that is out of range. [`reply`](super::Conversation::reply) does so too, but needs a model.
    pub fn validate(&self) -> Result<()> {
        let check = |name: &str, value: Option<f64>, least: f64, most: f64, range: &str| match value {
            Some(value) if !(least..=most).contains(&value) => {
                Err(Error::InvalidInput(format!("{name} must be {range}, not {value}")))
            }
            _ => Ok(()),
        };
        if self.stop_strings.iter().flatten().any(String::is_empty) {
            return Err(Error::InvalidInput("a stop string may not be empty".into()));
        }
        check("temperature", self.temperature, 0.0, f64::MAX, "0 or more")?;
        check("top_k", self.top_k.map(|top_k| top_k as f64), 1.0, f64::MAX, "1 or more")?;
        check("top_p", self.top_p, 0.0, 1.0, "from 0 to 1")?;
        check("min_p", self.min_p, 0.0, 1.0, "from 0 to 1")?;
        check("repetition_penalty", self.repetition_penalty, f64::MIN_POSITIVE, f64::MAX, "above 0")?;
        check("max_tokens", self.max_tokens.map(|tokens| tokens as f64), 1.0, f64::MAX, "1 or more")
    }

    /// These settings, with those that are not set taken from `fallback`.
    pub(super) fn or(&self, fallback: &Generation) -> Generation {
        Generation {
            temperature: self.temperature.or(fallback.temperature),
            top_k: self.top_k.or(fallback.top_k),
            top_p: self.top_p.or(fallback.top_p),
            min_p: self.min_p.or(fallback.min_p),
            repetition_penalty: self.repetition_penalty.or(fallback.repetition_penalty),
            max_tokens: self.max_tokens.or(fallback.max_tokens),
            stop_strings: self.stop_strings.as_ref().or(fallback.stop_strings.as_ref()).cloned(),
        }
    }

    /// Reads the keys of `generation_config.json`. There, a `top_k` of 0 means no limit.
    pub(super) fn from_config(config: &Config) -> anyhow::Result<Generation> {
        let number =
            |key: &str, most: f64| config.get(key, |value| value.as_f64().filter(|x| (0.0..=most).contains(x)));
        let count = |key: &str| config.get(key, |value| usize::try_from(value.as_u64()?).ok());
        let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(String::from);
        let stated = Generation {
            temperature: number("temperature", f64::MAX)?,
            top_k: count("top_k")?.map(|top_k| if top_k == 0 { usize::MAX } else { top_k }),
            top_p: number("top_p", 1.0)?,
            min_p: number("min_p", 1.0)?,
            repetition_penalty: config.get("repetition_penalty", |value| value.as_f64().filter(|&x| x > 0.0))?,
            max_tokens: count("max_new_tokens")?.filter(|&tokens| tokens > 0),
            stop_strings: config.get("stop_strings", |value| match value {
                Value::Array(strings) => strings.iter().map(text).collect(),
                string => Some(vec![text(string)?]),
            })?,
        };
        let transformers_defaults = Generation::default().temperature(1.0).top_k(50).top_p(1.0);
        Ok(match config.flag("do_sample")? {
            Some(true) => stated.or(&transformers_defaults),
            Some(false) => stated.temperature(0.0),
            None => stated,
        })
    }
}
