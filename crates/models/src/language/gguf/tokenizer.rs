//! The tokenizer of a GGUF file: SentencePiece, or byte-level BPE, which is rebuilt as its `tokenizer.json` was.

use std::collections::BTreeMap;

use anyhow::{Context, Error, Result, bail, ensure};
use cltensor::io::{Gguf, GgufArray, GgufValue};
use serde_json::{Map, Value, json};

use super::metadata::{required, token_id};
use crate::language::sentencepiece::{Kind, Piece, PrefixSpace, SentencePiece};
use crate::language::template::ChatTemplate;
use crate::language::tokenizer::{Tokenizer, Vocabulary};

/// The variable of a chat template for each special token, and that token's name in GGUF.
const TEMPLATE_TOKENS: [(&str, &str); 4] =
    [("bos_token", "bos"), ("eos_token", "eos"), ("unk_token", "unknown"), ("pad_token", "padding")];

pub fn read(file: &Gguf) -> Result<Tokenizer> {
    let (vocabulary, usually_adds_bos) = match required(file, "tokenizer.ggml.model", GgufValue::as_str)? {
        "gpt2" => {
            let pre_tokenizer = PreTokenizer::named(required(file, "tokenizer.ggml.pre", GgufValue::as_str)?)?;
            let adds_bos = pre_tokenizer.is_like_llama_3;
            (Vocabulary::Tokenizers(byte_level_bpe(file, pre_tokenizer)?.into()), adds_bos)
        }
        "llama" => (sentencepiece(file, None)?, true),
        "gemma4" => (sentencepiece(file, Some(required(file, "tokenizer.ggml.merges", GgufValue::as_strings)?))?, true),
        other => bail!("its tokenizer is {other:.80?}, and only gpt2, llama and gemma4 are known here"),
    };
    let mut special_tokens = BTreeMap::new();
    for (variable, name) in TEMPLATE_TOKENS {
        let spelling = token_id(file, name).and_then(|id| vocabulary.spelling(id));
        special_tokens.insert(variable.into(), spelling.unwrap_or_default());
    }
    let template = required(file, "tokenizer.chat_template", GgufValue::as_str).ok();
    let template = template.map(|source| ChatTemplate::new(source, special_tokens));
    let adds_bos = required(file, "tokenizer.ggml.add_bos_token", GgufValue::as_bool).unwrap_or(usually_adds_bos);
    // Early files of Gemma 4 deny it, and llama.cpp overrules them too.
    let adds_bos = adds_bos || required(file, "tokenizer.ggml.model", GgufValue::as_str)? == "gemma4";
    Tokenizer::new(vocabulary, template, token_id(file, "bos").filter(|_| adds_bos))
}

/// Each token's text and kind.
fn tokens(file: &Gguf) -> Result<impl Iterator<Item = (&String, Kind)> + Clone> {
    let tokens = required(file, "tokenizer.ggml.tokens", GgufValue::as_strings)?;
    let kinds = required(file, "tokenizer.ggml.token_type", |value| match value {
        GgufValue::Array(GgufArray::I32(kinds)) if kinds.len() == tokens.len() => Some(kinds),
        _ => None,
    })?;
    Ok(tokens.iter().zip(kinds.iter().copied().map(Kind::numbered)))
}

/// Without `merges`, the scores decide.
fn sentencepiece(file: &Gguf, merges: Option<&[String]>) -> Result<Vocabulary> {
    let mut pieces = Vec::from_iter(tokens(file)?.map(|(text, kind)| Piece { text: text.clone(), kind, score: 0.0 }));
    if merges.is_none() {
        let scores = required(file, "tokenizer.ggml.scores", |value| match value {
            GgufValue::Array(GgufArray::F32(scores)) if scores.len() == pieces.len() => Some(scores),
            _ => None,
        })?;
        pieces.iter_mut().zip(scores).for_each(|(piece, &score)| piece.score = score);
    }
    let adds_space = required(file, "tokenizer.ggml.add_space_prefix", GgufValue::as_bool).unwrap_or(merges.is_none());
    let prefix_space = if adds_space { PrefixSpace::Always } else { PrefixSpace::Never };
    Ok(Vocabulary::SentencePiece(SentencePiece::new(pieces, merges, prefix_space)?.into()))
}

/// How a text is cut into words before the merges. A GGUF file has only a name for this.
struct PreTokenizer {
    steps: Value,
    normalizer: Value,
    /// If so, a word that is in the vocabulary skips the merges, and a text begins with BOS unless the file says not.
    is_like_llama_3: bool,
}

/// What the patterns of Llama 3 and of Qwen start with, and what they and Mistral's end with.
const CONTRACTIONS: &str = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
const SPACES: &str = r"\s*[\r\n]+|\s+(?!\S)|\s+";
/// The one character that may stand before a word's letters.
const LEAD: &str = r"[^\r\n\p{L}\p{N}]?";

impl PreTokenizer {
    fn named(name: &str) -> Result<PreTokenizer> {
        let plain = |steps| PreTokenizer { steps, normalizer: Value::Null, is_like_llama_3: false };
        let like_llama_3 = |steps| PreTokenizer { is_like_llama_3: true, ..plain(steps) };
        let with_nfc = |steps| PreTokenizer { normalizer: json!({"type": "NFC"}), ..plain(steps) };
        let words = |letters: &str, digits: &str| {
            split(&format!(r"{CONTRACTIONS}|{LEAD}[{letters}]+|{digits}| ?[^\s{letters}\p{{N}}]+[\r\n]*|{SPACES}"))
        };
        Ok(match name {
            "gpt-2" => plain(json!([byte_level(true)])),
            "smollm" => plain(json!([{"type": "Digits", "individual_digits": true}, byte_level(true)])),
            "llama-bpe" | "llama3" | "llama-v3" => like_llama_3(words(r"\p{L}", r"\p{N}{1,3}")),
            "qwen2" | "deepseek-r1-qwen" => with_nfc(words(r"\p{L}", r"\p{N}")),
            // Its words take in combining marks, and llama.cpp's tokens for those are not the ones after NFC.
            "qwen35" => plain(words(r"\p{L}\p{M}", r"\p{N}")),
            "tekken" | "pixtral" => {
                let upper = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]";
                let lower = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]";
                let others = r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*";
                like_llama_3(split(&format!("{LEAD}{upper}*{lower}+|{LEAD}{upper}+{lower}*|{others}|{SPACES}")))
            }
            _ => bail!(
                "its pre-tokenizer is {name:.80?}, and only gpt-2, smollm, llama-bpe, tekken, qwen2 and qwen35 are \
                 known here"
            ),
        })
    }
}

/// With `use_regex`, it also splits words as GPT-2 does.
fn byte_level(use_regex: bool) -> Value {
    json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": use_regex})
}

/// The steps that make a word of each match of `pattern`.
fn split(pattern: &str) -> Value {
    let split = json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false});
    json!([split, byte_level(false)])
}

fn byte_level_bpe(file: &Gguf, pre_tokenizer: PreTokenizer) -> Result<tokenizers::Tokenizer> {
    let tokens = tokens(file)?;
    let merges = required(file, "tokenizer.ggml.merges", GgufValue::as_strings)?;
    // The tokenizers crate panics on a merge that is longer than every token.
    let longest = tokens.clone().map(|(token, _)| token.len()).max().unwrap_or(0);
    ensure!(merges.iter().all(|pair| pair.len() <= longest + 1), "its tokenizer has a merge that gives no token");

    // Added tokens are matched before the merges.
    let mut added_tokens = Vec::new();
    for (id, (token, kind)) in tokens.clone().enumerate() {
        if matches!(kind, Kind::Control | Kind::UserDefined) {
            added_tokens.push(json!({
                "id": id, "content": token, "special": kind == Kind::Control,
                "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
            }));
        }
    }
    let vocab = Map::from_iter(tokens.enumerate().map(|(id, (token, _))| (token.clone(), id.into())));
    let description = json!({
        "added_tokens": added_tokens,
        "normalizer": pre_tokenizer.normalizer,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": pre_tokenizer.steps},
        "decoder": byte_level(false),
        "model": {"type": "BPE", "vocab": vocab, "merges": merges, "ignore_merges": pre_tokenizer.is_like_llama_3},
    });
    description.to_string().parse().map_err(Error::from_boxed).context("its tokenizer is damaged")
}
