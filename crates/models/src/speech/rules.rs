//! Which tokens may follow which, and how a window's tokens divide into segments. Both are as in transformers.

use anyhow::Result;
use hub::Config;
use serde_json::Value;

/// The frames of the spectrogram from one timestamp to the next.
const FRAMES_PER_STAMP: usize = 2;
const BARRED: f32 = f32::NEG_INFINITY;

pub struct Rules {
    /// The end of a text. The tokens before it are words, and those after it are marks.
    pub end: u32,
    /// The last mark. Every later token is a timestamp.
    pub no_timestamps: u32,
    never: Vec<u32>,
    never_first: Vec<u32>,
    latest_first_stamp: usize,
}

/// Some tokens, and the frames of their window that they span.
pub struct Span {
    pub tokens: Vec<u32>,
    pub frames: [usize; 2],
}

pub fn log_sum_exp(logits: &[f32]) -> f32 {
    let peak = logits.iter().copied().fold(BARRED, f32::max);
    if peak == BARRED { peak } else { peak + logits.iter().map(|logit| (logit - peak).exp()).sum::<f32>().ln() }
}

impl Rules {
    /// From a model's `generation_config.json`.
    pub fn new(config: &Config, vocabulary: usize) -> Result<Rules> {
        let token = |value: &Value| value.as_u64().filter(|&id| id < vocabulary as u64).map(|id| id as u32);
        let list = |name: &str| config[name].as_array().into_iter().flatten().filter_map(token).collect();
        Ok(Rules {
            end: config.required("eos_token_id", token)?,
            no_timestamps: config.required("no_timestamps_token_id", token)?,
            never: list("suppress_tokens"),
            never_first: list("begin_suppress_tokens"),
            latest_first_stamp: config["max_initial_timestamp_index"]
                .as_u64()
                .map_or(vocabulary, |index| index as usize),
        })
    }

    /// The mark whose probability, straight after the start, is that of a window with no speech.
    pub fn no_speech(&self) -> usize {
        (self.no_timestamps as usize).saturating_sub(1)
    }

    fn is_stamp(&self, token: u32) -> bool {
        token > self.no_timestamps
    }

    /// Bars the tokens that may not follow those that have been written.
    pub fn restrict(&self, logits: &mut [f32], written: &[u32], is_stamped: bool) {
        let first = if written.is_empty() { &self.never_first[..] } else { &[] };
        self.never.iter().chain(first).for_each(|&token| logits[token as usize] = BARRED);
        if !is_stamped {
            return;
        }
        logits[self.no_timestamps as usize] = BARRED;
        let (text, stamps) = logits.split_at_mut(self.no_timestamps as usize + 1);
        // A segment is its start, its words and its end. The next starts no earlier than that end.
        let mut has_ended = false;
        match *written {
            [] => {
                text.fill(BARRED);
                stamps.iter_mut().skip(self.latest_first_stamp + 1).for_each(|logit| *logit = BARRED);
            }
            [.., before, last] if self.is_stamp(last) && !self.is_stamp(before) => {
                text.iter_mut().take(self.end as usize).for_each(|logit| *logit = BARRED);
                has_ended = true;
            }
            [.., last] if self.is_stamp(last) => stamps.fill(BARRED),
            _ => {}
        }
        if let Some(latest) = written.iter().rfind(|&&token| self.is_stamp(token)) {
            stamps[..(latest - self.no_timestamps) as usize - usize::from(has_ended)].fill(BARRED);
        }
        // A timestamp's probability is spread over its neighbours, so together they compete with the best word.
        if log_sum_exp(stamps) > text.iter().copied().fold(BARRED, f32::max) {
            text.fill(BARRED);
        }
    }

    /// The segments that a window of so many frames has finished, and the frames that are done with. A segment that the
    /// window's edge has cut is left for the next window, which starts where the last whole one ended.
    pub fn segments(&self, tokens: &[u32], frames: usize) -> (Vec<Span>, usize) {
        let frame = |token: u32| token.saturating_sub(self.no_timestamps + 1) as usize * FRAMES_PER_STAMP;
        let mut pieces = Vec::from_iter(tokens.chunk_by(|&a, &b| !(self.is_stamp(a) && self.is_stamp(b))));
        if pieces.len() < 2 {
            let end = tokens.iter().map(|&token| frame(token)).rfind(|&frame| frame > 0).unwrap_or(frames);
            return (vec![Span { tokens: tokens.into(), frames: [0, end] }], frames);
        }
        let is_finished = matches!(*tokens, [.., word, last] if !self.is_stamp(word) && self.is_stamp(last));
        let unfinished = if is_finished { None } else { pieces.pop() };
        let span = |piece: &[u32]| Span { tokens: piece.into(), frames: [piece[0], piece[piece.len() - 1]].map(frame) };
        let mut spans = Vec::from_iter(pieces.into_iter().map(span));
        let (Some(unfinished), Some(last)) = (unfinished, spans.last_mut()) else { return (spans, frames) };
        // transformers keeps the timestamp that opens the unfinished segment.
        last.tokens.push(unfinished[0]);
        let done = if last.frames[1] == 0 { frames } else { last.frames[1] };
        (spans, done)
    }
}
