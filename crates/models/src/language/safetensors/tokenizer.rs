//! The tokenizer and the chat template of a model as transformers saves it.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Error, Result, ensure};
use prost::Message;
use serde_json::{Value, json};
use tokenizers::NormalizerWrapper;
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};

use crate::config::Config;
use crate::hub::Repository;
use crate::language::sentencepiece::{Kind, Piece, PrefixSpace, SentencePiece};
use crate::language::template::ChatTemplate;
use crate::language::tokenizer::{Tokenizer, Vocabulary};

/// The keys of `tokenizer_config.json` that a chat template gets as variables.
const TEMPLATE_TOKENS: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

/// Also gives the `eos_token` of `tokenizer_config.json`.
pub fn read(repository: &Repository<'_>, model_config: &Config) -> Result<(Tokenizer, Option<u32>)> {
    let has_json = repository.file_if_any("tokenizer.json")?.is_some();
    let config = repository.optional_config("tokenizer_config.json")?.unwrap_or(Config::new("", json!({})));
    let mut special_tokens = BTreeMap::new();
    for key in TEMPLATE_TOKENS {
        if let Some(spelling) = config[key].as_str().or(config[key]["content"].as_str()) {
            special_tokens.insert(key.to_owned(), spelling.to_owned());
        }
    }
    let (vocabulary, bos_token) = if has_json {
        from_json(repository.tokenizer()?, &config, model_config["model_type"] == "llama")?
    } else {
        let path = repository.file_if_any("tokenizer.model")?.context("it has no tokenizer.json")?;
        let inner = from_protobuf(&fs::read(path)?, &config).context("cannot read tokenizer.model")?;
        let bos_token = inner.token(special_tokens.get("bos_token").map_or("<s>", String::as_str));
        (Vocabulary::SentencePiece(inner.into()), bos_token.filter(|_| config["add_bos_token"] != false))
    };
    let eos_token = special_tokens.get("eos_token").and_then(|spelling| vocabulary.token(spelling));

    let template = match repository.optional_text("chat_template.jinja")? {
        Some(text) => Some(text),
        None => default_template(&config),
    };
    // A model with a part for pictures may keep its template with its processor.
    let template = match template {
        None if model_config.section("text_config").is_some() => {
            repository.optional_config("chat_template.json")?.as_ref().and_then(default_template)
        }
        template => template,
    };
    let chat_template = template.map(|source| ChatTemplate::new(&source, special_tokens));
    Ok((Tokenizer::new(vocabulary, chat_template, bos_token)?, eos_token))
}

/// Also gives the token that every text begins with.
fn from_json(mut inner: tokenizers::Tokenizer, config: &Config, is_llama: bool) -> Result<(Vocabulary, Option<u32>)> {
    // Fine-tuning leaves these in the file, and they would cut or pad a prompt.
    inner.with_padding(None).with_truncation(None).map_err(Error::from_boxed)?;
    // Llama 2's file puts a space after every special token, and transformers replaces that rule.
    let has_llama_class = config["tokenizer_class"].as_str().is_some_and(|class| class.starts_with("LlamaTokenizer"));
    let prepends_space = json!(inner.get_normalizer())["normalizers"][0]["prepend"] == "▁";
    if is_llama && has_llama_class && prepends_space {
        let scheme = match prefix_space(config, true) {
            PrefixSpace::Never => PrependScheme::Never,
            PrefixSpace::AtStart => PrependScheme::First,
            PrefixSpace::Always => PrependScheme::Always,
        };
        inner.with_normalizer(None::<NormalizerWrapper>).map_err(Error::from_boxed)?;
        inner.with_pre_tokenizer(Some(Metaspace::new('▁', scheme, false)));
    }
    let bos_token = inner.encode_fast("", true).map_err(Error::from_boxed)?.get_ids().first().copied();
    Ok((Vocabulary::Tokenizers(inner.into()), bos_token))
}

fn prefix_space(config: &Config, by_default: bool) -> PrefixSpace {
    match config["add_prefix_space"].as_bool().unwrap_or(by_default) {
        false => PrefixSpace::Never,
        true if config["legacy"] == true => PrefixSpace::Always,
        true => PrefixSpace::AtStart,
    }
}

/// The fields of SentencePiece's `ModelProto` that decide its tokens.
#[derive(Message)]
struct ModelProto {
    #[prost(message, repeated, tag = "1")]
    pieces: Vec<PieceProto>,
    #[prost(message, required, tag = "2")]
    trainer_spec: TrainerSpec,
    #[prost(message, required, tag = "3")]
    normalizer_spec: NormalizerSpec,
}

#[derive(Message)]
struct PieceProto {
    #[prost(string, tag = "1")]
    piece: String,
    #[prost(float, tag = "2")]
    score: f32,
    #[prost(int32, tag = "3")]
    kind: i32,
}

#[derive(Message)]
struct TrainerSpec {
    #[prost(int32, tag = "3")]
    model_type: i32,
}

#[derive(Message)]
struct NormalizerSpec {
    #[prost(bytes = "vec", tag = "2")]
    precompiled_charsmap: Vec<u8>,
    #[prost(bool, optional, tag = "3")]
    add_dummy_prefix: Option<bool>,
}

fn from_protobuf(bytes: &[u8], config: &Config) -> Result<SentencePiece> {
    const BPE: i32 = 2;
    let ModelProto { pieces, trainer_spec, normalizer_spec } = ModelProto::decode(bytes)?;
    let is_plain_bpe = trainer_spec.model_type == BPE && normalizer_spec.precompiled_charsmap.is_empty();
    ensure!(is_plain_bpe, "it is not BPE without normalisation; save the tokenizer as tokenizer.json");
    let piece = |PieceProto { piece, score, kind }| Piece { text: piece, kind: Kind::numbered(kind), score };
    let mut pieces = Vec::from_iter(pieces.into_iter().map(piece));

    let mut added = BTreeMap::new();
    for (id, token) in config["added_tokens_decoder"].as_object().into_iter().flatten() {
        let kind = if token["special"] == true { Kind::Control } else { Kind::UserDefined };
        let text = token["content"].as_str().context("an added token has no content")?.into();
        added.insert(id.parse::<usize>()?, Piece { text, kind, score: 0.0 });
    }
    for (id, piece) in added {
        ensure!(id <= pieces.len(), "tokenizer_config.json adds token {id}, but none before it");
        match pieces.get_mut(id) {
            Some(known) if known.kind == Kind::Unknown => {}
            Some(known) => *known = piece,
            None => pieces.push(piece),
        }
    }
    SentencePiece::new(pieces, None, prefix_space(config, normalizer_spec.add_dummy_prefix.unwrap_or(true)))
}

/// `chat_template` is one template, or a list of named ones.
fn default_template(tokenizer_config: &Config) -> Option<String> {
    let template = match &tokenizer_config["chat_template"] {
        Value::Array(templates) => templates.iter().find(|named| named["name"] == "default")?["template"].as_str(),
        template => template.as_str(),
    };
    template.map(String::from)
}
