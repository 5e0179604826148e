//! From messages to tokens, and from tokens to text.

use tokenizers::{DecoderWrapper, ModelWrapper, NormalizerWrapper, PostProcessorWrapper, PreTokenizerWrapper};

use super::template::ChatTemplate;
use crate::{Error, Result};

pub type DecodeStream<'a> = tokenizers::DecodeStream<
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

/// A tokenizer with its chat template, as transformers pairs them.
pub struct Tokenizer {
    pub inner: tokenizers::Tokenizer,
    pub chat_template: Option<ChatTemplate>,
    /// The token that every text must begin with.
    pub bos_token: Option<u32>,
    /// The token that stands for an empty prompt, for a model that has no BOS token.
    pub empty_prompt_token: Option<u32>,
}

impl Tokenizer {
    pub fn vocab_size(&self) -> usize {
        self.inner.get_vocab_size(true)
    }

    /// Each special token, and its spelling, such as `<|im_end|>`.
    pub fn special_tokens(&self) -> Vec<(u32, String)> {
        let added = self.inner.get_added_tokens_decoder();
        added.into_iter().filter(|(_, token)| token.special).map(|(id, token)| (id, token.content)).collect()
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.inner.encode_fast(text, false).map_err(Error::tokenizer)?.get_ids().into())
    }

    /// Spells the special tokens out.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.inner.decode(tokens, false).map_err(Error::tokenizer)
    }

    /// Decodes one token at a time, and leaves the special ones out.
    pub fn decode_stream(&self) -> DecodeStream<'_> {
        self.inner.decode_stream(true)
    }

    /// The tokens that ask for the next reply. With no chat template, they are those of the messages' joined text.
    ///
    /// A message that spells a special token, such as `<|im_end|>`, stays text. For that, a separator is put inside the
    /// spelling, and the pieces between separators are encoded apart.
    pub fn apply_chat_template(&self, messages: &[Message]) -> Result<Vec<u32>> {
        let separator = unused_character(messages)?;
        let mut messages = messages.to_vec();
        for (_, spelling) in self.special_tokens() {
            let mut separated = spelling.clone();
            separated.insert(spelling.chars().next().map_or(0, char::len_utf8), separator);
            for message in &mut messages {
                message.content = message.content.replace(&spelling, &separated);
            }
        }
        let text = match &self.chat_template {
            Some(template) => template.render(&messages)?,
            None => messages.into_iter().map(|message| message.content).collect(),
        };
        let mut tokens = Vec::new();
        for piece in text.split(separator) {
            tokens.extend(self.encode(piece)?);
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
}

/// A character of Unicode's private use planes that no message has.
fn unused_character(messages: &[Message]) -> Result<char> {
    let is_unused = |&character: &char| messages.iter().all(|message| !message.content.contains(character));
    let unused = ('\u{F0000}'..='\u{10FFFF}').find(is_unused);
    unused.ok_or_else(|| Error::InvalidInput("the text has every private-use character".into()))
}
