//! A GGUF file, which has the weights, the tokenizer and the chat template.

use std::collections::BTreeMap;

use anyhow::{Context, Error, Result, bail, ensure};
use cltensor::io::{Entry, Gguf, GgufArray, GgufValue};
use cltensor::{Device, Tensor, Weight};
use hub::UsedTensors;
use serde_json::{Map, Value, json};
use tokenizers::Tokenizer;

use super::gguf_config::{self, ROPE_DIVISORS};
use super::template::Template;
use super::text::Text;
use super::transformer::{Transformer, Weights};

/// The types of tokens that are matched before the merges.
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;

struct Checkpoint<'a> {
    file: &'a Gguf,
    has_qk_norm: bool,
    used: UsedTensors,
}

impl Weights for Checkpoint<'_> {
    fn has(&self, name: &str) -> bool {
        if name.ends_with("_norm.weight") { self.has_qk_norm } else { self.file.entry(name).is_some() }
    }

    fn tensor(&self, name: &str, device: &Device) -> cltensor::Result<Tensor> {
        self.file.tensor(self.used.note(name), device)
    }

    fn weight(&self, name: &str, device: &Device) -> cltensor::Result<Weight> {
        self.file.weight(self.used.note(name), device)
    }
}

pub(super) fn load(path: &str, context: Option<usize>, device: &Device) -> Result<(Transformer, Text)> {
    let file = Gguf::open(path)?;
    let family = get(&file, "general.architecture", GgufValue::as_str)?;
    super::class_of(family)?;
    let config = gguf_config::read(&file, family)?;
    let text = text(&file)?;
    let checkpoint = Checkpoint { file: &file, has_qk_norm: family == "qwen3", used: UsedTensors::default() };
    let transformer = Transformer::load(config, &checkpoint, context, device)?;
    checkpoint.used.expect_all(file.entries().map(Entry::name).filter(|&name| name != ROPE_DIVISORS))?;
    Ok((transformer, text))
}

fn get<'a, T>(file: &'a Gguf, key: &str, read: impl Fn(&'a GgufValue) -> Option<T>) -> Result<T> {
    file.metadata().get(key).and_then(read).with_context(|| format!("its {key} is missing, or of the wrong type"))
}

fn text(file: &Gguf) -> Result<Text> {
    let tokenizer = tokenizer(file)?;
    let id = |name: &str| {
        get(file, &format!("tokenizer.ggml.{name}_token_id"), |value| u32::try_from(value.as_u64()?).ok()).ok()
    };
    let is_llama_3 = get(file, "tokenizer.ggml.pre", GgufValue::as_str).is_ok_and(|name| name.starts_with("llama"));
    let adds_bos = get(file, "tokenizer.ggml.add_bos_token", GgufValue::as_bool).unwrap_or(is_llama_3);
    let mut special_tokens = BTreeMap::new();
    for (variable, name) in
        [("bos_token", "bos"), ("eos_token", "eos"), ("unk_token", "unknown"), ("pad_token", "padding")]
    {
        let spelling = id(name).and_then(|id| tokenizer.id_to_token(id));
        special_tokens.insert(variable.into(), spelling.unwrap_or_default());
    }
    let template = get(file, "tokenizer.chat_template", GgufValue::as_str).ok();
    Ok(Text {
        template: template.map(|source| Template::new(source, special_tokens)),
        sampling: gguf_config::sampling(file)?,
        first: id("bos").filter(|_| adds_bos),
        stops: ["eos", "eot", "eom"].into_iter().filter_map(id).collect(),
        tokenizer,
    })
}

/// The file has the vocabulary and the merges, and only a name for the way that a text is first cut into words.
fn tokenizer(file: &Gguf) -> Result<Tokenizer> {
    let kind = get(file, "tokenizer.ggml.model", GgufValue::as_str)?;
    ensure!(kind == "gpt2", "its tokenizer is {kind:.80?}, and only byte-level BPE (\"gpt2\") is known here");
    let bytes =
        |cuts: bool| json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": cuts});
    let words = |digits: &str| {
        let pattern = [
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+",
            digits,
            r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
        ];
        json!([{"type": "Split", "pattern": {"Regex": pattern.join("|")}, "behavior": "Isolated", "invert": false}, bytes(false)])
    };
    let (steps, normalizer, whole_words) = match get(file, "tokenizer.ggml.pre", GgufValue::as_str)? {
        "gpt-2" => (json!([bytes(true)]), Value::Null, false),
        "smollm" => (json!([{"type": "Digits", "individual_digits": true}, bytes(true)]), Value::Null, false),
        "llama-bpe" | "llama3" | "llama-v3" => (words(r"\p{N}{1,3}"), Value::Null, true),
        "qwen2" | "deepseek-r1-qwen" => (words(r"\p{N}"), json!({"type": "NFC"}), false),
        other => bail!("its pre-tokenizer is {other:.80?}, and only gpt-2, smollm, llama-bpe and qwen2 are known here"),
    };
    let tokens = get(file, "tokenizer.ggml.tokens", GgufValue::as_strings)?;
    let types = get(file, "tokenizer.ggml.token_type", |value| match value {
        GgufValue::Array(GgufArray::I32(types)) => Some(types),
        _ => None,
    })?;
    let merges = get(file, "tokenizer.ggml.merges", GgufValue::as_strings)?;
    // The tokenizers crate would panic.
    let longest = tokens.iter().map(String::len).max().unwrap_or(0);
    ensure!(merges.iter().all(|pair| pair.len() <= longest + 1), "its tokenizer has a merge that gives no token");
    let added = tokens.iter().zip(types).enumerate().filter(|(_, (_, kind))| [CONTROL, USER_DEFINED].contains(kind));
    let added = added.map(|(id, (token, &kind))| {
        json!({"id": id, "content": token, "special": kind == CONTROL,
               "single_word": false, "lstrip": false, "rstrip": false, "normalized": false})
    });
    let description = json!({
        "added_tokens": Vec::from_iter(added),
        "normalizer": normalizer,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "decoder": bytes(false),
        "model": {
            "type": "BPE",
            "vocab": Map::from_iter(tokens.iter().enumerate().map(|(id, token)| (token.clone(), id.into()))),
            "merges": merges,
            "ignore_merges": whole_words,
        },
    });
    Tokenizer::from_bytes(description.to_string()).map_err(Error::from_boxed).context("its tokenizer is damaged")
}
