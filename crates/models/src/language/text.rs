//! Between a conversation and tokens.

use anyhow::{Context, Error, Result};
use hub::Sampling;
use tokenizers::Tokenizer;

use super::template::Template;

#[derive(Debug, Clone)]
pub struct Message {
    /// `system`, `user` or `assistant`.
    pub role: &'static str,
    pub content: String,
}

pub struct Text {
    pub tokenizer: Tokenizer,
    /// Without one, the model continues plain text.
    pub template: Option<Template>,
    /// The token that every text must begin with.
    pub first: Option<u32>,
    /// The tokens that end a reply.
    pub stops: Vec<u32>,
    /// How the model asks for its tokens to be chosen.
    pub sampling: Sampling,
}

impl Text {
    pub fn vocabulary(&self) -> usize {
        self.tokenizer.get_vocab_size(true)
    }

    /// The tokens that ask for the next reply.
    ///
    /// A message that spells a control token, such as `<|im_end|>`, stays text. A mark is put inside that spelling, and
    /// the pieces between marks are encoded apart.
    pub fn prompt(&self, messages: &[Message]) -> Result<Vec<u32>> {
        let is_free = |&mark: &char| messages.iter().all(|message| !message.content.contains(mark));
        let mark = ('\u{F0000}'..='\u{10FFFF}').find(is_free).context("the text has every private character")?;
        let controls = self.tokenizer.get_added_tokens_decoder();
        let marked = |content: &str| {
            controls.values().filter(|token| token.special).fold(content.to_owned(), |content, token| {
                let (first, rest) = token.content.split_at(token.content.chars().next().map_or(0, char::len_utf8));
                content.replace(&token.content, &format!("{first}{mark}{rest}"))
            })
        };
        let messages = messages.iter().map(|message| Message { content: marked(&message.content), ..*message });
        let mut tokens = Vec::new();
        for piece in self.render(&Vec::from_iter(messages))?.split(mark) {
            tokens.extend(self.encode(piece)?);
        }
        let missing = self.first.filter(|first| tokens.first() != Some(first));
        Ok(missing.into_iter().chain(tokens).collect())
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.tokenizer.encode_fast(text, false).map_err(Error::from_boxed)?.get_ids().into())
    }

    /// With the spellings of any control tokens.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.tokenizer.decode(tokens, false).map_err(Error::from_boxed)
    }

    fn render(&self, messages: &[Message]) -> Result<String> {
        match &self.template {
            Some(template) => template.render(messages),
            None => Ok(messages.iter().map(|message| &message.content[..]).collect()),
        }
    }
}
