//! From messages to tokens, and from tokens to text.

use std::collections::BTreeMap;

use aho_corasick::AhoCorasick;
use tokenizers::{DecoderWrapper, ModelWrapper, NormalizerWrapper, PostProcessorWrapper, PreTokenizerWrapper};

use super::sentencepiece::{self, SentencePiece};
use super::template::{ChatTemplate, TemplateArguments};
use crate::{Error, Result};

/// Reasoning models think between a pair of these before they answer: Qwen, Gemma 4 and Mistral.
pub const THOUGHT_TAGS: [[&str; 2]; 3] =
    [["<think>", "</think>"], ["<|channel>", "<channel|>"], ["[THINK]", "[/THINK]"]];
/// A text that joins no other in a token. What follows it is coded as the middle of a text, with no space put in front.
const LEAD_IN: &str = "\n";

type DecodeStream<'a> = tokenizers::DecodeStream<
    'a,
    ModelWrapper,
    NormalizerWrapper,
    PreTokenizerWrapper,
    PostProcessorWrapper,
    DecoderWrapper,
>;

#[derive(Debug, Clone)]
pub struct Message {
    /// `system`, `user` or `assistant`.
    pub role: &'static str,
    pub content: String,
}

/// What turns text into tokens and back.
pub enum Vocabulary {
    /// A `tokenizer.json`, or the byte-level BPE of a GGUF file.
    Tokenizers(Box<tokenizers::Tokenizer>),
    SentencePiece(Box<SentencePiece>),
}

impl Vocabulary {
    pub fn spelling(&self, token: u32) -> Option<String> {
        match self {
            Vocabulary::Tokenizers(inner) => inner.id_to_token(token),
            Vocabulary::SentencePiece(inner) => inner.pieces().get(token as usize).map(|piece| piece.text.clone()),
        }
    }

    pub fn token(&self, spelling: &str) -> Option<u32> {
        match self {
            Vocabulary::Tokenizers(inner) => inner.token_to_id(spelling),
            Vocabulary::SentencePiece(inner) => inner.token(spelling),
        }
    }
}

/// A vocabulary with its chat template, as transformers pairs them.
pub struct Tokenizer {
    vocabulary: Vocabulary,
    /// The spelling of each special token, such as `<|im_end|>`.
    special_tokens: BTreeMap<u32, String>,
    special_spellings: AhoCorasick,
    pub chat_template: Option<ChatTemplate>,
    /// The token that every text must begin with.
    pub bos_token: Option<u32>,
    /// The token that stands for an empty prompt, for a model that has no BOS token.
    pub empty_prompt_token: Option<u32>,
}

impl Tokenizer {
    pub fn new(
        vocabulary: Vocabulary,
        chat_template: Option<ChatTemplate>,
        bos_token: Option<u32>,
    ) -> anyhow::Result<Self> {
        let mut special_tokens: BTreeMap<u32, String> = match &vocabulary {
            Vocabulary::Tokenizers(inner) => {
                let added = inner.get_added_tokens_decoder().into_iter();
                added.filter(|(_, token)| token.special).map(|(id, token)| (id, token.content)).collect()
            }
            Vocabulary::SentencePiece(inner) => {
                let special = (0..).zip(inner.pieces()).filter(|(_, piece)| piece.kind.is_special());
                special.map(|(id, piece)| (id, piece.text.clone())).collect()
            }
        };
        special_tokens.retain(|_, spelling| !spelling.is_empty());
        let special_spellings = AhoCorasick::new(special_tokens.values())?;
        Ok(Tokenizer {
            vocabulary,
            special_tokens,
            special_spellings,
            chat_template,
            bos_token,
            empty_prompt_token: None,
        })
    }

    /// How many embeddings it needs. Special tokens at the end need none: a model of text may lack those for pictures.
    pub fn vocab_size(&self) -> usize {
        let all = match &self.vocabulary {
            Vocabulary::Tokenizers(inner) => inner.get_vocab_size(true),
            Vocabulary::SentencePiece(inner) => inner.pieces().len(),
        };
        (0..all).rfind(|&token| !self.special_tokens.contains_key(&(token as u32))).map_or(0, |last| last + 1)
    }

    pub fn special_tokens(&self) -> &BTreeMap<u32, String> {
        &self.special_tokens
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        match &self.vocabulary {
            Vocabulary::Tokenizers(inner) => {
                Ok(inner.encode_fast(text, false).map_err(Error::tokenizer)?.get_ids().into())
            }
            Vocabulary::SentencePiece(inner) => inner.encode(text).map_err(Error::tokenizer),
        }
    }

    /// The tokens of a text that goes on from another.
    fn encode_continuation(&self, text: &str) -> Result<Vec<u32>> {
        match self.encode(&format!("{LEAD_IN}{text}"))?.strip_prefix(&self.encode(LEAD_IN)?[..]) {
            Some(tokens) => Ok(tokens.into()),
            None => self.encode(text),
        }
    }

    /// Spells the special tokens out.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        match &self.vocabulary {
            Vocabulary::Tokenizers(inner) => inner.decode(tokens, false).map_err(Error::tokenizer),
            Vocabulary::SentencePiece(inner) => Ok(inner.decode(tokens)),
        }
    }

    /// Unless it `continues` a text, a space that SentencePiece puts in front of one is dropped.
    pub fn text_stream(&self, continues: bool) -> Result<TextStream<'_>> {
        let decoder = match &self.vocabulary {
            Vocabulary::Tokenizers(inner) => Decoder::Tokenizers(inner.decode_stream(false)),
            Vocabulary::SentencePiece(inner) => Decoder::SentencePiece(inner.decode_stream()),
        };
        let mut stream = TextStream { decoder, special_tokens: &self.special_tokens };
        if continues {
            self.encode(LEAD_IN)?.into_iter().try_for_each(|token| stream.push(token).map(drop))?;
        }
        Ok(stream)
    }

    /// The tokens of a conversation. With no chat template, they are those of the messages' joined text.
    ///
    /// A message that spells a special token, such as `<|im_end|>`, stays text. For that, a separator is put inside the
    /// spelling, and the pieces between separators are encoded apart.
    pub fn apply_chat_template(
        &self,
        messages: &[Message],
        arguments: &TemplateArguments,
        add_generation_prompt: bool,
    ) -> Result<Vec<u32>> {
        let separator = unused_character(messages)?;
        let separated = |message: &Message| Message { content: self.separated(message, separator), ..*message };
        let messages = Vec::from_iter(messages.iter().map(separated));
        let text = match &self.chat_template {
            Some(template) => template.render(&messages, arguments, add_generation_prompt)?,
            None => messages.into_iter().map(|message| message.content).collect(),
        };
        let mut tokens = Vec::new();
        for (index, piece) in text.split(separator).enumerate() {
            tokens.extend(if index == 0 { self.encode(piece)? } else { self.encode_continuation(piece)? });
        }
        if let Some(bos_token) = self.bos_token
            && tokens.first() != Some(&bos_token)
        {
            tokens.insert(0, bos_token);
        }
        if tokens.is_empty() {
            tokens.extend(self.empty_prompt_token);
        }
        Ok(tokens)
    }

    /// A message's text, with `separator` behind the first character of each special token's spelling.
    ///
    /// The tags of the model's own thoughts stay whole, since a template looks for them.
    fn separated(&self, Message { role, content }: &Message, separator: char) -> String {
        let is_own_tag = |spelling: &str| *role == "assistant" && THOUGHT_TAGS.as_flattened().contains(&spelling);
        let mut is_start = vec![false; content.len()];
        for found in self.special_spellings.find_overlapping_iter(content) {
            is_start[found.start()] |= !is_own_tag(&content[found.range()]);
        }
        let characters = content.char_indices();
        characters.flat_map(|(at, character)| [Some(character), is_start[at].then_some(separator)]).flatten().collect()
    }
}

/// Decodes one token at a time. It leaves the special ones out, except for the tags of a thought.
pub struct TextStream<'a> {
    decoder: Decoder<'a>,
    special_tokens: &'a BTreeMap<u32, String>,
}

enum Decoder<'a> {
    Tokenizers(DecodeStream<'a>),
    SentencePiece(sentencepiece::DecodeStream<'a>),
}

impl TextStream<'_> {
    /// The text that this token completes. It is empty if the token ends within a character.
    pub fn push(&mut self, token: u32) -> Result<String> {
        let is_hidden = |spelling: &String| !THOUGHT_TAGS.as_flattened().contains(&spelling.as_str());
        if self.special_tokens.get(&token).is_some_and(is_hidden) {
            return Ok(String::new());
        }
        match &mut self.decoder {
            Decoder::Tokenizers(stream) => Ok(stream.step(token).map_err(Error::tokenizer)?.unwrap_or_default()),
            Decoder::SentencePiece(stream) => Ok(stream.step(token)),
        }
    }
}

/// A character of Unicode's private use planes that no message has.
fn unused_character(messages: &[Message]) -> Result<char> {
    let is_unused = |&character: &char| messages.iter().all(|message| !message.content.contains(character));
    let unused = ('\u{F0000}'..='\u{10FFFF}').find(is_unused);
    unused.ok_or_else(|| Error::InvalidInput("the text has every private-use character".into()))
}
