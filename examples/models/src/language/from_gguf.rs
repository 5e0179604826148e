//! A GGUF file, which has the weights, the tokenizer and the chat template.

use anyhow::{Context, Error, Result, bail, ensure};
use cltensor::io::{Gguf, GgufArray, GgufValue};
use cltensor::{Device, Pairs, Tensor, Weight};
use serde_json::{Map, Value, json};
use tokenizers::Tokenizer;

use super::text::Text;
use super::transformer::{Config, Transformer, Weights, frequencies};

/// The types of tokens that are matched before the merges.
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;

impl Weights for Gguf {
    fn has(&self, name: &str) -> bool {
        self.entry(name).is_some()
    }

    fn tensor(&self, name: &str, device: &Device) -> cltensor::Result<Tensor> {
        Gguf::tensor(self, name, device)
    }

    fn weight(&self, name: &str, device: &Device) -> cltensor::Result<Weight> {
        Gguf::weight(self, name, device)
    }
}

pub(super) fn load(path: &str, context: Option<usize>, device: &Device) -> Result<(Transformer, Text)> {
    let file = Gguf::open(path)?;
    let (config, text) = (config(&file)?, text(&file)?);
    Ok((Transformer::load(config, &file, context, device)?, text))
}

fn get<'a, T>(file: &'a Gguf, key: &str, read: impl Fn(&'a GgufValue) -> Option<T>) -> Result<T> {
    file.metadata().get(key).and_then(read).with_context(|| format!("its {key} is missing, or of the wrong type"))
}

fn config(file: &Gguf) -> Result<Config> {
    let family = get(file, "general.architecture", GgufValue::as_str)?;
    super::check_architecture(family)?;
    let key = |name: &str| format!("{family}.{name}");
    let size = |name: &str| get(file, &key(name), |value| usize::try_from(value.as_u64()?).ok());
    let number = |name: &str| get(file, &key(name), GgufValue::as_f64);
    ensure!(size("expert_count").unwrap_or(0) == 0, "it is a mixture of experts, which does not run here");
    let head_width = match size("attention.key_length") {
        Ok(width) => width,
        Err(_) => size("embedding_length")? / size("attention.head_count")?.max(1),
    };
    ensure!(size("rope.dimension_count").unwrap_or(head_width) == head_width, "it rotates only a part of each head");
    let mut frequencies = frequencies(number("rope.freq_base").unwrap_or(1e4), head_width)?;
    let mut divisors = vec![1.0; frequencies.len()];
    match get(file, &key("rope.scaling.type"), GgufValue::as_str).unwrap_or("linear") {
        "none" => {}
        "linear" => {
            divisors.fill(number("rope.scaling.factor").ok().filter(|&factor| factor > 0.0).unwrap_or(1.0) as f32)
        }
        other => bail!("its positions are scaled by {other:.80?}, which does not run here"),
    }
    // Llama 3's scaling comes as a tensor.
    if file.has("rope_freqs.weight") {
        divisors = file.tensor("rope_freqs.weight", &Device::cpu())?.reshape([divisors.len()])?.to_vec()?;
    }
    frequencies.iter_mut().zip(divisors).for_each(|(frequency, divisor)| *frequency /= f64::from(divisor));
    Ok(Config {
        layers: size("block_count")?,
        head_width,
        eps: number("attention.layer_norm_rms_epsilon")?,
        positions: size("context_length")?,
        frequencies,
        // llama.cpp's converter permutes the rows of Llama's queries and keys.
        pairs: if family == "llama" { Pairs::Neighbours } else { Pairs::Halves },
    })
}

fn text(file: &Gguf) -> Result<Text> {
    let tokenizer = tokenizer(file)?;
    let id = |name: &str| {
        get(file, &format!("tokenizer.ggml.{name}_token_id"), |value| u32::try_from(value.as_u64()?).ok()).ok()
    };
    let is_llama_3 = get(file, "tokenizer.ggml.pre", GgufValue::as_str).is_ok_and(|name| name.starts_with("llama"));
    let adds_bos = get(file, "tokenizer.ggml.add_bos_token", GgufValue::as_bool).unwrap_or(is_llama_3);
    Ok(Text {
        template: get(file, "tokenizer.chat_template", GgufValue::as_str).ok().map(String::from),
        bos: id("bos").and_then(|id| tokenizer.id_to_token(id)),
        eos: id("eos").and_then(|id| tokenizer.id_to_token(id)),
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
