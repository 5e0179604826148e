//! A conversation's history, and the generation loop.

use std::fmt;
use std::iter::FusedIterator;
use std::time::Instant;

use cltensor::Rng;

use super::sampler::Sampler;
use super::throughput::Throughput;
use super::tokenizer::{DecodeStream, Message};
use super::{Generation, LanguageModel, Sequence};
use crate::{Error, Result};

const DEFAULT_MAX_TOKENS: usize = 512;
/// Reasoning models, such as Qwen3, think between these tags before they answer.
const THINK_START: &str = "<think>";
const THINK_END: &str = "</think>";

/// Why a reply ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum FinishReason {
    /// The model wrote a stop token.
    Stop,
    /// The reply reached [`max_tokens`](Generation::max_tokens).
    Length,
    /// The reply reached `max_tokens` inside `<think>`. The history keeps the question, with an empty answer.
    LengthWhileThinking,
}

/// The messages so far, with a KV cache that is kept from one reply to the next.
///
/// A model with no chat template sees the messages and its replies as one text, which it continues.
#[derive(Debug)]
pub struct Conversation {
    model: LanguageModel,
    pub(super) state: State,
}

/// The part of a conversation that a reply changes, while it borrows the model's tokenizer.
#[derive(Debug)]
pub(super) struct State {
    pub messages: Vec<Message>,
    sequence: Sequence,
    rng: Rng,
    prefill: Throughput,
    decode: Throughput,
}

impl Conversation {
    pub(super) fn new(model: &LanguageModel) -> Conversation {
        let state = State {
            messages: Vec::new(),
            sequence: model.sequence(),
            rng: Rng::new(0),
            prefill: Throughput::default(),
            decode: Throughput::default(),
        };
        Conversation { model: model.clone(), state }
    }

    /// Adds a system message. Without one, the chat template may supply its own.
    pub fn with_system(mut self, content: &str) -> Conversation {
        self.state.messages.push(Message { role: "system", content: content.into() });
        self
    }

    /// Seeds the sampling. The default seed is 0.
    pub fn with_seed(mut self, seed: u64) -> Conversation {
        self.state.rng = Rng::new(seed);
        self
    }

    /// Starts the reply to a user's message. The model runs as the reply is iterated.
    ///
    /// The message and its reply join the history when the reply ends. One that fails or is dropped earlier leaves the
    /// history as it was.
    pub fn reply(&mut self, message: &str, options: Generation) -> Result<Reply<'_>> {
        options.validate()?;
        let settings = options.or(&self.model.0.generation);
        let tokenizer = &self.model.0.tokenizer;
        let question = Message { role: "user", content: message.into() };
        let mut messages = self.state.messages.clone();
        messages.push(question.clone());
        let prompt = tokenizer.apply_chat_template(&messages)?;
        if prompt.len() > self.model.context() {
            return Err(Error::ContextFull { context: self.model.context(), tokens: prompt.len() });
        }
        let prompt_end = tokenizer.decode(&prompt[prompt.len().saturating_sub(16)..])?;
        self.state.sequence.keep_common_prefix(&prompt);
        Ok(Reply {
            unread: prompt[self.state.sequence.tokens().len()..].to_vec(),
            model: &self.model,
            state: &mut self.state,
            sampler: Sampler::new(&settings),
            decoder: tokenizer.decode_stream(),
            max_tokens: settings.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS),
            question,
            template_opens_think: self.model.has_chat_template() && prompt_end.trim_end().ends_with(THINK_START),
            text: String::new(),
            token_count: 0,
            status: Status::Running,
        })
    }

    /// The tokens per second at which it has read prompts.
    ///
    /// The first prompt, and any that compiled a program, count only if there were no others.
    pub fn prefill_speed(&self) -> f64 {
        self.state.prefill.tokens_per_second()
    }

    /// The tokens per second at which it has written replies.
    ///
    /// The first step, and any that compiled a program, count only if there were no others.
    pub fn decode_speed(&self) -> f64 {
        self.state.decode.tokens_per_second()
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Status {
    Running,
    Finished(FinishReason),
    Failed,
}

/// The pieces of a reply's text, as they come. Dropping it stops the reply.
#[must_use = "the model runs only as the reply is iterated"]
pub struct Reply<'a> {
    model: &'a LanguageModel,
    state: &'a mut State,
    sampler: Sampler,
    decoder: DecodeStream<'a>,
    max_tokens: usize,
    question: Message,
    /// Whether the prompt ends with `<think>`, so that the reply starts inside it.
    template_opens_think: bool,
    /// The tokens that the next step reads: the prompt's uncached part, and from then on the last token sampled.
    unread: Vec<u32>,
    text: String,
    token_count: usize,
    status: Status,
}

impl Reply<'_> {
    /// Why the reply ended. `None` until the iterator has given `None`, and after an error.
    pub fn finish_reason(&self) -> Option<FinishReason> {
        match self.status {
            Status::Finished(reason) => Some(reason),
            Status::Running | Status::Failed => None,
        }
    }

    /// The tokens that it has generated so far, without a stop token.
    pub fn token_count(&self) -> usize {
        self.token_count
    }

    /// Generates tokens until there is some text or the reply ends. A token can end within a UTF-8 character.
    fn next_piece(&mut self) -> Result<Option<String>> {
        while self.token_count < self.max_tokens {
            let token = self.next_token()?;
            if self.model.0.stop_tokens.contains(&token) {
                self.finish(FinishReason::Stop);
                return Ok(None);
            }
            self.token_count += 1;
            self.unread.clear();
            self.unread.push(token);
            if let Some(piece) = self.decoder.step(token).map_err(Error::tokenizer)? {
                self.text += &piece;
                return Ok(Some(piece));
            }
        }
        self.finish(if self.is_thinking() { FinishReason::LengthWhileThinking } else { FinishReason::Length });
        Ok(None)
    }

    fn next_token(&mut self) -> Result<u32> {
        let State { sequence, rng, prefill, decode, .. } = &mut *self.state;
        let device = self.model.device();
        let compiles = device.stats().compiles;
        let started = Instant::now();
        let token = self.sampler.sample(&sequence.read(&self.unread)?, sequence.tokens(), rng)?;
        let throughput = if self.token_count == 0 { prefill } else { decode };
        throughput.add_step(self.unread.len(), started.elapsed(), device.stats().compiles > compiles);
        Ok(token)
    }

    fn is_thinking(&self) -> bool {
        let has_opened = self.template_opens_think || self.text.trim_start().starts_with(THINK_START);
        has_opened && !self.text.contains(THINK_END)
    }

    fn finish(&mut self, reason: FinishReason) {
        // A chat template removes a closed `<think>` block from earlier turns, but would take an open one for the answer.
        let content = if reason == FinishReason::LengthWhileThinking { String::new() } else { self.text.clone() };
        self.state.messages.push(self.question.clone());
        self.state.messages.push(Message { role: "assistant", content });
        self.status = Status::Finished(reason);
    }
}

impl Iterator for Reply<'_> {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Result<String>> {
        if self.status != Status::Running {
            return None;
        }
        let piece = self.next_piece();
        if piece.is_err() {
            self.status = Status::Failed;
        }
        piece.transpose()
    }
}

impl FusedIterator for Reply<'_> {}

impl fmt::Debug for Reply<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Reply").field("text", &self.text).field("status", &self.status).finish_non_exhaustive()
    }
}
