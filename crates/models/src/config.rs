//! A JSON file of settings, such as `config.json`, and the checks that none of them is ignored.

use std::ops::Index;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

/// A key with one of these words in its name is taken to describe the computation.
const COMPUTATION_WORDS: &str = "act activation alibi attention attn bias bidirectional causal clamp clip embed \
    embedding expert experts layernorm logit logits moe multiplier norm pool position quantization residual rope rotary \
    scale scalar scaling softcap softcapping stride window";
/// A key with one of these words concerns only training or the choice of a kernel, whatever its other words are.
const HARMLESS_WORDS: &str = "autoset checkpointing dropout flash implementation init initializer loss pdrop summary";

/// The product of a few sizes cannot overflow.
const MAX_SIZE: f64 = (1 << 30) as f64;

/// Some files write a whole number as `16384.0`.
pub fn as_count(value: &Value) -> Option<usize> {
    value
        .as_f64()
        .filter(|&count| (0.0..=MAX_SIZE).contains(&count) && count.fract() == 0.0)
        .map(|count| count as usize)
}

#[derive(Debug, Clone)]
pub struct Config {
    /// The file's name, for messages.
    name: String,
    values: Value,
}

/// A key that is absent gives null.
impl Index<&str> for Config {
    type Output = Value;

    fn index(&self, key: &str) -> &Value {
        &self.values[key]
    }
}

impl Config {
    pub fn new(name: &str, values: Value) -> Config {
        Config { name: name.into(), values }
    }

    pub fn parse(name: &str, text: &str) -> Result<Config> {
        let values: Value = serde_json::from_str(text).with_context(|| format!("cannot read {name} as JSON"))?;
        ensure!(values.is_object(), "{name} is not a JSON object");
        Ok(Config::new(name, values))
    }

    /// The settings under a key, if there are any.
    pub fn section(&self, key: &str) -> Option<Config> {
        let has_any = self[key].as_object().is_some_and(|settings| !settings.is_empty());
        has_any.then(|| Config::new(&format!("{key} in {}", self.name), self[key].clone()))
    }

    /// `None` if the key is absent or null. A value that `read` does not take is an error.
    pub fn get<'a, T>(&'a self, key: &str, read: impl FnOnce(&'a Value) -> Option<T>) -> Result<Option<T>> {
        match &self[key] {
            Value::Null => Ok(None),
            value => read(value).map(Some).ok_or_else(|| self.unsupported(key)),
        }
    }

    pub fn required<'a, T>(&'a self, key: &str, read: impl FnOnce(&'a Value) -> Option<T>) -> Result<T> {
        self.get(key, read)?.with_context(|| format!("{} has no {key}", self.name))
    }

    /// A whole number from 1 to [`MAX_SIZE`].
    pub fn size(&self, key: &str) -> Result<usize> {
        self.required(key, |value| as_count(value).filter(|&size| size > 0))
    }

    /// A whole number up to [`MAX_SIZE`], unless it is absent, null or zero.
    pub fn optional_size(&self, key: &str) -> Result<Option<usize>> {
        Ok(self.get(key, as_count)?.filter(|&size| size > 0))
    }

    /// A number above zero, unless it is absent or null.
    pub fn positive(&self, key: &str) -> Result<Option<f64>> {
        self.get(key, |value| value.as_f64().filter(|&number| number > 0.0))
    }

    /// These settings, and the entries of `defaults` that they lack. A key that is null stays so.
    pub fn with_defaults(&self, defaults: Value) -> Config {
        let mut values = if let Value::Object(entries) = defaults { entries } else { Default::default() };
        values.extend(self.values.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), value.clone())));
        Config::new(&self.name, Value::Object(values))
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.get(key, Value::as_bool)
    }

    /// Refuses a key that is set to anything but the one value that is implemented.
    pub fn expect(&self, key: &str, implemented: impl Into<Value>) -> Result<()> {
        let implemented = implemented.into();
        let value = &self[key];
        let is_same_number = value.is_number() && value.as_f64() == implemented.as_f64();
        if value.is_null() || *value == implemented || is_same_number {
            return Ok(());
        }
        bail!("{}: only {implemented} is", self.unsupported(key))
    }

    /// Refuses a model that names any other class of transformers, or has code of its own in that class's place.
    pub fn expect_architecture(&self, classes: &[&str]) -> Result<()> {
        let is_known = |class: &Value| class.as_str().is_some_and(|class| classes.contains(&class));
        let all_known = self.get("architectures", |named| named.as_array()?.iter().all(is_known).then_some(()));
        all_known.with_context(|| format!("it is no {}", classes[0]))?;
        let mut custom_classes = self["auto_map"].as_object().into_iter().flat_map(|map| map.keys());
        if let Some(class) = custom_classes.find(|class| class.starts_with("AutoModel")) {
            bail!("{} has an auto_map with Python code for {class:.80}, which does not run here", self.name);
        }
        Ok(())
    }

    /// Refuses any key besides the `understood` that is switched on and, by its name, describes the computation.
    /// Published files have many other keys, such as `unsloth_version`, which transformers also ignores.
    pub fn refuse_unknown(&self, understood: &[&str]) -> Result<()> {
        for (key, value) in self.values.as_object().into_iter().flatten() {
            let has_any = |words: &str| key.split('_').any(|word| words.split(' ').any(|listed| listed == word));
            let is_on = !value.is_null() && *value != false;
            if is_on && !understood.contains(&key.as_str()) && has_any(COMPUTATION_WORDS) && !has_any(HARMLESS_WORDS) {
                return Err(self.unsupported(key));
            }
        }
        Ok(())
    }

    /// Refuses every key that is set, besides the `understood`.
    pub fn refuse_others(&self, understood: &[&str]) -> Result<()> {
        let mut entries = self.values.as_object().into_iter().flatten();
        match entries.find(|(key, value)| !value.is_null() && !understood.contains(&key.as_str())) {
            Some((key, _)) => Err(self.unsupported(key)),
            None => Ok(()),
        }
    }

    pub fn unsupported(&self, key: &str) -> anyhow::Error {
        anyhow::anyhow!("{} sets {key:.80} to {:.200}, which is not supported", self.name, self[key].to_string())
    }
}
