//! The tokenizer of a GGUF file, rebuilt as the `tokenizer.json` that it came from.

use std::collections::BTreeMap;

use anyhow::{Context, Error, Result, bail, ensure};
use cltensor::io::{Gguf, GgufArray, GgufValue};
use serde_json::{Map, Value, json};

use super::{metadata, token_id};
use crate::language::template::ChatTemplate;
use crate::language::tokenizer::Tokenizer;

/// The values of `token_type` for added tokens, which are matched before the merges. A control token is a special one.
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;
/// The variable of a chat template for each special token, and that token's name in GGUF.
const TEMPLATE_TOKENS: [(&str, &str); 4] =
    [("bos_token", "bos"), ("eos_token", "eos"), ("unk_token", "unknown"), ("pad_token", "padding")];

pub fn read(file: &Gguf) -> Result<Tokenizer> {
    let kind = metadata(file, "tokenizer.ggml.model", GgufValue::as_str)?;
    ensure!(kind == "gpt2", "its tokenizer is {kind:.80?}, and only byte-level BPE (\"gpt2\") is known here");
    let pre_tokenizer = metadata(file, "tokenizer.ggml.pre", GgufValue::as_str)?;
    let inner = byte_level_bpe(file, PreTokenizer::named(pre_tokenizer)?)?;

    let mut special_tokens = BTreeMap::new();
    for (variable, name) in TEMPLATE_TOKENS {
        let spelling = token_id(file, name).and_then(|id| inner.id_to_token(id));
        special_tokens.insert(variable.into(), spelling.unwrap_or_default());
    }
    let template = metadata(file, "tokenizer.chat_template", GgufValue::as_str).ok();
    let is_llama_3 = pre_tokenizer.starts_with("llama");
    let adds_bos = metadata(file, "tokenizer.ggml.add_bos_token", GgufValue::as_bool).unwrap_or(is_llama_3);
    Ok(Tokenizer {
        inner,
        chat_template: template.map(|source| ChatTemplate::new(source, special_tokens)),
        bos_token: token_id(file, "bos").filter(|_| adds_bos),
        empty_prompt_token: None,
    })
}

/// How a text is cut into words before the merges. A GGUF file has only a name for this.
struct PreTokenizer {
    steps: Value,
    normalizer: Value,
    /// Whether a word that is in the vocabulary skips the merges.
    ignore_merges: bool,
}

impl PreTokenizer {
    fn named(name: &str) -> Result<PreTokenizer> {
        let plain = |steps| PreTokenizer { steps, normalizer: Value::Null, ignore_merges: false };
        Ok(match name {
            "gpt-2" => plain(json!([byte_level(true)])),
            "smollm" => plain(json!([{"type": "Digits", "individual_digits": true}, byte_level(true)])),
            "llama-bpe" | "llama3" | "llama-v3" => PreTokenizer { ignore_merges: true, ..plain(split(r"\p{N}{1,3}")) },
            "qwen2" | "deepseek-r1-qwen" => {
                PreTokenizer { normalizer: json!({"type": "NFC"}), ..plain(split(r"\p{N}")) }
            }
            _ => bail!("its pre-tokenizer is {name:.80?}, and only gpt-2, smollm, llama-bpe and qwen2 are known here"),
        })
    }
}

/// With `use_regex`, it also splits words as GPT-2 does.
fn byte_level(use_regex: bool) -> Value {
    json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": use_regex})
}

/// The steps of Llama 3 and Qwen2, whose patterns differ only in how they match `digits`.
fn split(digits: &str) -> Value {
    let words = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+";
    let punctuation_and_spaces = r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
    let pattern = format!("{words}|{digits}|{punctuation_and_spaces}");
    let split = json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false});
    json!([split, byte_level(false)])
}

fn byte_level_bpe(file: &Gguf, pre_tokenizer: PreTokenizer) -> Result<tokenizers::Tokenizer> {
    let tokens = metadata(file, "tokenizer.ggml.tokens", GgufValue::as_strings)?;
    let token_types = metadata(file, "tokenizer.ggml.token_type", |value| match value {
        GgufValue::Array(GgufArray::I32(types)) => Some(types),
        _ => None,
    })?;
    let merges = metadata(file, "tokenizer.ggml.merges", GgufValue::as_strings)?;
    // The tokenizers crate panics on a merge that is longer than every token.
    let longest = tokens.iter().map(String::len).max().unwrap_or(0);
    ensure!(merges.iter().all(|pair| pair.len() <= longest + 1), "its tokenizer has a merge that gives no token");

    let mut added_tokens = Vec::new();
    for (id, (token, &token_type)) in tokens.iter().zip(token_types).enumerate() {
        if token_type == CONTROL || token_type == USER_DEFINED {
            added_tokens.push(json!({
                "id": id, "content": token, "special": token_type == CONTROL,
                "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
            }));
        }
    }
    let vocab = Map::from_iter(tokens.iter().enumerate().map(|(id, token)| (token.clone(), id.into())));
    let description = json!({
        "added_tokens": added_tokens,
        "normalizer": pre_tokenizer.normalizer,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": pre_tokenizer.steps},
        "decoder": byte_level(false),
        "model": {"type": "BPE", "vocab": vocab, "merges": merges, "ignore_merges": pre_tokenizer.ignore_merges},
    });
    description.to_string().parse().map_err(Error::from_boxed).context("its tokenizer is damaged")
}
