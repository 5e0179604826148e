//! A conversation with a language model: its history, and the generation of each reply.

use std::time::{Duration, Instant};

use anyhow::{Error, Result, ensure};
use hub::Sampling;

use super::sampler::Sampler;
use super::text::{Message, Text};
use super::transformer::Transformer;
use crate::command;

const DEFAULT_REPLY_TOKENS: usize = 512;
/// Reasoning models, such as Qwen3, think between these before they answer.
const THOUGHT_START: &str = "<think>";
const THOUGHT_END: &str = "</think>";

/// Why a reply ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    StopToken,
    /// It was cut off after so many tokens.
    Limit(usize),
    /// It was cut off after so many tokens, while the model was still thinking.
    LimitInThought(usize),
}

/// Tokens and their time. The first step loads its programs, so it counts only if there was no other, as does one that
/// compiled.
#[derive(Default)]
pub struct Speed {
    warm: Total,
    cold: Total,
}

#[derive(Default)]
struct Total {
    tokens: usize,
    time: Duration,
}

impl Speed {
    fn add(&mut self, has_compiled: bool, tokens: usize, time: Duration) {
        let total = if has_compiled || self.cold.tokens == 0 { &mut self.cold } else { &mut self.warm };
        total.tokens += tokens;
        total.time += time;
    }

    pub fn per_second(&self) -> f64 {
        let total = [&self.warm, &self.cold].into_iter().find(|total| total.tokens > 0);
        total.map_or(0.0, |total| total.tokens as f64 / total.time.as_secs_f64())
    }
}

pub struct Conversation {
    model: Transformer,
    text: Text,
    sampler: Sampler,
    reply_tokens: usize,
    pub messages: Vec<Message>,
    pub prefill: Speed,
    pub decode: Speed,
}

impl Conversation {
    /// The settings that `chosen` leaves open are the model's own.
    pub fn new(model: Transformer, text: Text, chosen: Sampling, seed: u64) -> Conversation {
        let settings = chosen.or(text.sampling);
        Conversation {
            model,
            text,
            sampler: Sampler::new(settings, seed),
            reply_tokens: settings.max_new_tokens.unwrap_or(DEFAULT_REPLY_TOKENS),
            messages: Vec::new(),
            prefill: Speed::default(),
            decode: Speed::default(),
        }
    }

    /// Gives the reply to `show` piece by piece. After an error, the history is as it was before the question.
    pub fn ask(&mut self, question: &str, show: impl FnMut(&str) -> Result<()>) -> Result<Ending> {
        let question = Message { role: "user", content: question.into() };
        let prompt = self.text.prompt(&[&self.messages[..], std::slice::from_ref(&question)].concat())?;
        // Some templates open the thought themselves.
        let prompt_end = self.text.decode(&prompt[prompt.len().saturating_sub(16)..])?;
        let starts_in_thought = self.text.template.is_some() && prompt_end.trim_end().ends_with(THOUGHT_START);
        let (reply, has_stopped) = self.generate(prompt, show)?;

        // A template removes whole thoughts from earlier turns, but would take half of one for the answer.
        let opens_thought = starts_in_thought || reply.trim_start().starts_with(THOUGHT_START);
        let is_half_thought = !has_stopped && opens_thought && !reply.contains(THOUGHT_END);
        let content = if is_half_thought { String::new() } else { reply };
        self.messages.extend([question, Message { role: "assistant", content }]);
        Ok(match (has_stopped, is_half_thought) {
            (true, _) => Ending::StopToken,
            (false, false) => Ending::Limit(self.reply_tokens),
            (false, true) => Ending::LimitInThought(self.reply_tokens),
        })
    }

    /// The text that follows `tokens`, and whether the model ended it. The KV cache keeps all that they share with what
    /// it has seen.
    fn generate(&mut self, mut tokens: Vec<u32>, mut show: impl FnMut(&str) -> Result<()>) -> Result<(String, bool)> {
        let context = self.model.context();
        let device = self.model.device().clone();
        let full = format!("the context of {context} tokens is full; say less, start again, or raise --context");
        ensure!(tokens.len() <= context, "{full}: the conversation has {}", tokens.len());
        let mut cached = self.model.keep_start_of(&tokens);
        let mut decoder = self.text.tokenizer.decode_stream(true);
        let mut reply = String::new();
        for step in 0..self.reply_tokens {
            ensure!(tokens.len() <= context, "{full}");
            let started = Instant::now();
            let compiles = device.stats().compiles;
            let mut pick = || Ok(self.sampler.pick(&self.model.next_logits(&tokens[cached..])?, &tokens)?);
            let token = if step < 2 { command::warm_up(&device, pick)? } else { pick()? };
            let speed = if step == 0 { &mut self.prefill } else { &mut self.decode };
            speed.add(device.stats().compiles > compiles, tokens.len() - cached, started.elapsed());
            if self.text.stops.contains(&token) {
                return Ok((reply, true));
            }
            let piece = decoder.step(token).map_err(Error::from_boxed)?.unwrap_or_default();
            show(&piece)?;
            reply += &piece;
            cached = tokens.len();
            tokens.push(token);
        }
        Ok((reply, false))
    }
}
