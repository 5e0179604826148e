//! The generation loop.

use std::fmt;
use std::iter::FusedIterator;
use std::time::Instant;

use super::conversation::State;
use super::sampler::Sampler;
use super::stop_strings::StopStrings;
use super::throughput::Throughput;
use super::tokenizer::{Message, THOUGHT_TAGS, TextStream};
use super::{Generation, LanguageModel};
use crate::Result;

const DEFAULT_MAX_TOKENS: usize = 512;

/// Why a reply ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum FinishReason {
    /// The model wrote a stop token.
    Stop,
    /// The model wrote one of the [`stop_strings`](Generation::stop_strings).
    StopString,
    /// The reply reached [`max_tokens`](Generation::max_tokens).
    Length,
    /// The reply reached `max_tokens` inside a thought, such as one that `<think>` opens. The history keeps the
    /// question, with an empty answer.
    LengthWhileThinking,
}

/// What a reply answers.
pub(super) struct Prompt {
    pub question: Message,
    /// The whole conversation. Its sequence has read a prefix of these.
    pub tokens: Vec<u32>,
    /// After so many of them, the sequence saves its state.
    pub lasting: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Status {
    Running,
    Finished(FinishReason),
    Failed,
}

/// The pieces of a reply's text, as they come. Dropping it stops the reply.
///
/// At its end it says [why it ended](Reply::finish_reason) and [how fast it was](Reply::decode_speed). To ask that,
/// iterate over `&mut reply`.
#[must_use = "the model runs only as the reply is iterated"]
pub struct Reply<'a> {
    model: &'a LanguageModel,
    state: &'a mut State,
    prompt: Prompt,
    sampler: Sampler,
    text_stream: TextStream<'a>,
    stop_strings: StopStrings,
    max_tokens: usize,
    /// The tag with which the prompt opens a thought, so that the reply starts inside it.
    opened_thought: Option<&'static str>,
    /// The token that the next step reads. The first step reads the prompt.
    last_token: Option<u32>,
    text: String,
    token_count: usize,
    status: Status,
    prefill: Throughput,
    decode: Throughput,
}

impl<'a> Reply<'a> {
    pub(super) fn new(
        model: &'a LanguageModel,
        state: &'a mut State,
        prompt: Prompt,
        settings: Generation,
    ) -> Result<Reply<'a>> {
        let tokenizer = &model.0.tokenizer;
        let prompt_end = tokenizer.decode(&prompt.tokens[prompt.tokens.len().saturating_sub(16)..])?;
        // Gemma 4 names the channel of its thought behind the tag.
        let prompt_end = prompt_end.trim_end().trim_end_matches("thought");
        let opened_thought = THOUGHT_TAGS.map(|[start, _]| start).into_iter().find(|tag| prompt_end.ends_with(tag));
        Ok(Reply {
            sampler: Sampler::new(&settings).suppressing(
                &model.0.suppressed_tokens,
                model.vocab_size(),
                model.device(),
            )?,
            text_stream: tokenizer.text_stream(!model.has_chat_template())?,
            max_tokens: settings.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS),
            stop_strings: StopStrings::new(settings.stop_strings.unwrap_or_default()),
            opened_thought: opened_thought.filter(|_| model.has_chat_template()),
            model,
            state,
            prompt,
            last_token: None,
            text: String::new(),
            token_count: 0,
            status: Status::Running,
            prefill: Throughput::default(),
            decode: Throughput::default(),
        })
    }

    /// Why the reply ended. `None` while it runs, and after an error.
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

    /// The tokens per second at which it read the part of its prompt that was not cached.
    pub fn prefill_speed(&self) -> f64 {
        self.prefill.tokens_per_second()
    }

    /// The tokens per second at which it has been written.
    ///
    /// Its first step, and any that compiled a program, count only if there were no others.
    pub fn decode_speed(&self) -> f64 {
        self.decode.tokens_per_second()
    }

    /// Generates tokens until there is some text or the reply ends. A token can end within a UTF-8 character.
    fn next_piece(&mut self) -> Result<String> {
        loop {
            if self.token_count == self.max_tokens {
                return Ok(self.finish(String::new(), FinishReason::Length));
            }
            let token = self.next_token()?;
            if self.model.0.stop_tokens.contains(&token) {
                return Ok(self.finish(String::new(), FinishReason::Stop));
            }
            self.token_count += 1;
            let (piece, has_stop_string) = self.stop_strings.push(&self.text_stream.push(token)?);
            if has_stop_string {
                return Ok(self.finish(piece, FinishReason::StopString));
            }
            if !piece.is_empty() {
                self.text += &piece;
                return Ok(piece);
            }
        }
    }

    fn next_token(&mut self) -> Result<u32> {
        let State { sequence, rng, prefill, decode, .. } = &mut *self.state;
        let device = self.model.device();
        let compiles = device.stats().compiles;
        let started = Instant::now();
        let already_read = sequence.tokens().len();
        let logits = match self.last_token {
            Some(token) => sequence.read(&[token])?,
            None => {
                if let Some(lasting) = self.prompt.lasting.filter(|&lasting| lasting >= already_read) {
                    sequence.skim(&self.prompt.tokens[already_read..lasting])?;
                    sequence.save_state();
                }
                sequence.read(&self.prompt.tokens[sequence.tokens().len()..])?
            }
        };
        let token = self.sampler.sample(&logits, sequence.tokens(), rng)?;

        let time = started.elapsed();
        let has_compiled = device.stats().compiles > compiles;
        let meters = if self.last_token.is_none() { [prefill, &mut self.prefill] } else { [decode, &mut self.decode] };
        meters.into_iter().for_each(|meter| meter.add_step(sequence.tokens().len() - already_read, time, has_compiled));
        self.last_token = Some(token);
        Ok(token)
    }

    fn is_thinking(&self) -> bool {
        THOUGHT_TAGS.into_iter().any(|[start, end]| {
            let has_opened = self.opened_thought == Some(start) || self.text.trim_start().starts_with(start);
            has_opened && !self.text.contains(end)
        })
    }

    /// Gives the last piece, which is `piece` and any text that was held back.
    fn finish(&mut self, piece: String, reason: FinishReason) -> String {
        let piece = piece + &self.stop_strings.finish();
        self.text += &piece;
        // A chat template removes a closed thought from earlier turns, but would take an open one for the answer.
        let is_cut_off_thinking = reason != FinishReason::Stop && self.is_thinking();
        let content = if is_cut_off_thinking { String::new() } else { self.text.clone() };
        self.state.messages.push(self.prompt.question.clone());
        self.state.messages.push(Message { role: "assistant", content });
        let was_thinking = reason == FinishReason::Length && is_cut_off_thinking;
        self.status = Status::Finished(if was_thinking { FinishReason::LengthWhileThinking } else { reason });
        piece
    }
}

impl Iterator for Reply<'_> {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Result<String>> {
        if self.status != Status::Running {
            return None;
        }
        match self.next_piece() {
            Ok(piece) => Some(piece).filter(|piece| !piece.is_empty()).map(Ok),
            Err(error) => {
                self.status = Status::Failed;
                Some(Err(error))
            }
        }
    }
}

impl FusedIterator for Reply<'_> {}

impl fmt::Debug for Reply<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Reply").field("text", &self.text).field("status", &self.status).finish_non_exhaustive()
    }
}
