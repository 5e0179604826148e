//! Whisper's logits processors, which suppress the tokens that may not come next, and the division of a window's tokens
//! into segments. Both are as in transformers.
//!
//! The vocabulary has the text tokens first, then the special tokens from EOS to `<|notimestamps|>`, and then the timestamps.

use std::ops::Range;

use anyhow::Result;
use serde_json::Value;

use crate::config::Config;

/// The frames of the spectrogram from one timestamp to the next.
const FRAMES_PER_TIMESTAMP: usize = 2;
const SUPPRESSED: f32 = f32::NEG_INFINITY;

pub struct LogitsProcessor {
    pub eos_token: u32,
    pub no_timestamps_token: u32,
    suppress_tokens: Vec<u32>,
    /// These are suppressed only as the first token.
    begin_suppress_tokens: Vec<u32>,
    max_initial_timestamp_index: usize,
}

/// A segment's tokens, and the frames of their window that they span.
pub struct Span {
    pub tokens: Vec<u32>,
    pub frames: Range<usize>,
}

fn max(logits: &[f32]) -> f32 {
    logits.iter().copied().fold(SUPPRESSED, f32::max)
}

pub fn log_sum_exp(logits: &[f32]) -> f32 {
    let max = max(logits);
    if max == SUPPRESSED { max } else { max + logits.iter().map(|logit| (logit - max).exp()).sum::<f32>().ln() }
}

impl LogitsProcessor {
    pub fn new(generation_config: &Config, vocab_size: usize) -> Result<LogitsProcessor> {
        let token = |value: &Value| value.as_u64().filter(|&id| id < vocab_size as u64).map(|id| id as u32);
        let tokens = |key: &str| generation_config[key].as_array().into_iter().flatten().filter_map(token).collect();
        let max_initial_timestamp_index = generation_config["max_initial_timestamp_index"].as_u64();
        Ok(LogitsProcessor {
            eos_token: generation_config.required("eos_token_id", token)?,
            no_timestamps_token: generation_config.required("no_timestamps_token_id", token)?,
            suppress_tokens: tokens("suppress_tokens"),
            begin_suppress_tokens: tokens("begin_suppress_tokens"),
            max_initial_timestamp_index: max_initial_timestamp_index.map_or(vocab_size, |index| index as usize),
        })
    }

    /// Straight after the start token, this token's probability is that of a window with no speech.
    pub fn no_speech_token(&self) -> usize {
        (self.no_timestamps_token as usize).saturating_sub(1)
    }

    fn is_timestamp(&self, token: u32) -> bool {
        token > self.no_timestamps_token
    }

    /// Suppresses the tokens that may not follow those that have been `generated`.
    pub fn apply(&self, logits: &mut [f32], generated: &[u32], with_timestamps: bool) {
        let at_begin = if generated.is_empty() { &self.begin_suppress_tokens[..] } else { &[] };
        for &token in self.suppress_tokens.iter().chain(at_begin) {
            logits[token as usize] = SUPPRESSED;
        }
        if with_timestamps {
            self.apply_timestamp_rules(logits, generated);
        }
    }

    /// transformers' `WhisperTimeStampLogitsProcessor`. A segment is a timestamp, some text and another timestamp.
    fn apply_timestamp_rules(&self, logits: &mut [f32], generated: &[u32]) {
        logits[self.no_timestamps_token as usize] = SUPPRESSED;
        let (others, timestamps) = logits.split_at_mut(self.no_timestamps_token as usize + 1);
        let mut has_closed_segment = false;
        match *generated {
            // The window opens with an early timestamp.
            [] => {
                others.fill(SUPPRESSED);
                timestamps.iter_mut().skip(self.max_initial_timestamp_index + 1).for_each(|logit| *logit = SUPPRESSED);
            }
            // A closing timestamp is followed by an opening one, or by EOS.
            [.., before, last] if self.is_timestamp(last) && !self.is_timestamp(before) => {
                others.iter_mut().take(self.eos_token as usize).for_each(|logit| *logit = SUPPRESSED);
                has_closed_segment = true;
            }
            // An opening timestamp is followed by text.
            [.., last] if self.is_timestamp(last) => timestamps.fill(SUPPRESSED),
            _ => {}
        }
        // Timestamps increase, except that a segment may open at the time when the last one closed.
        if let Some(latest) = generated.iter().rfind(|&&token| self.is_timestamp(token)) {
            let first_allowed = (latest - self.no_timestamps_token) as usize - usize::from(has_closed_segment);
            timestamps[..first_allowed].fill(SUPPRESSED);
        }
        // A timestamp's probability is spread over its neighbours, so together they compete with the best other token.
        if log_sum_exp(timestamps) > max(others) {
            others.fill(SUPPRESSED);
        }
    }

    /// The segments that a window of so many frames has finished, and the frames that those account for.
    ///
    /// A segment that the window's edge has cut is left for the next window, which starts where the last whole one ended.
    pub fn split_into_segments(&self, tokens: &[u32], frames: usize) -> (Vec<Span>, usize) {
        let frame_of = |token: u32| token.saturating_sub(self.no_timestamps_token + 1) as usize * FRAMES_PER_TIMESTAMP;
        // Two timestamps in a row close one segment and open the next.
        let mut segments = Vec::from_iter(tokens.chunk_by(|&a, &b| !(self.is_timestamp(a) && self.is_timestamp(b))));
        if segments.len() < 2 {
            let end = tokens.iter().map(|&token| frame_of(token)).rfind(|&frame| frame > 0).unwrap_or(frames);
            return (vec![Span { tokens: tokens.into(), frames: 0..end }], frames);
        }
        let is_last_closed = matches!(*tokens, [.., text, last] if !self.is_timestamp(text) && self.is_timestamp(last));
        let unfinished = if is_last_closed { None } else { segments.pop() };
        let mut spans = Vec::new();
        for segment in segments {
            let frames = frame_of(segment[0])..frame_of(segment[segment.len() - 1]);
            spans.push(Span { tokens: segment.into(), frames });
        }
        let (Some(unfinished), Some(last)) = (unfinished, spans.last_mut()) else { return (spans, frames) };
        // transformers keeps the timestamp that opens the unfinished segment.
        last.tokens.push(unfinished[0]);
        let finished_frames = if last.frames.end == 0 { frames } else { last.frames.end };
        (spans, finished_frames)
    }
}
