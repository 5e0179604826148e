//! The speed of prefill and of greedy decoding, once the programs are built.

use std::io::{self, Write};
use std::time::Instant;

use anyhow::Result;
use cltensor_models::{LanguageModel, Sequence};
use serde_json::{Value, json};

pub const PREFILL_TOKENS: usize = 512;
/// As llama-bench.
const DECODE_TOKENS: usize = 128;
const ROUNDS: usize = 3;

/// "The first thing to know about a graphics card is", to GPT-2.
pub const SHORT_PROMPT: [u32; 10] = [464, 717, 1517, 284, 760, 546, 257, 9382, 2657, 318];
/// The steps of decoding that follow that prompt's prefill.
pub const SHORT_STEPS: usize = 50;
/// The runs for the JSON, after one more that warms up.
const JSON_RUNS: usize = 5;

/// The tokens that greedy decoding chose, and the seconds that each took. The first one's time is the prefill's.
pub struct Run {
    tokens: Vec<u32>,
    pub seconds: Vec<f64>,
}

/// Starts the sequence again from `prompt`, and generates `count` tokens.
pub fn greedy(sequence: &mut Sequence, prompt: &[u32], count: usize) -> Result<Run> {
    sequence.truncate(0);
    let mut tokens = Vec::new();
    let mut seconds = Vec::new();
    for _ in 0..count {
        let started = Instant::now();
        let unread = tokens.last().map_or(prompt, std::slice::from_ref);
        tokens.push(sequence.read(unread)?.argmax(..)?.item()?);
        seconds.push(started.elapsed().as_secs_f64());
    }
    Ok(Run { tokens, seconds })
}

/// The median time of several runs, without each one's first `untimed` tokens.
fn median_seconds(sequence: &mut Sequence, prompt: &[u32], count: usize, untimed: usize, runs: usize) -> Result<f64> {
    let mut totals = Vec::<f64>::new();
    for _ in 0..runs {
        totals.push(greedy(sequence, prompt, count)?.seconds[untimed..].iter().sum());
    }
    totals.sort_by(f64::total_cmp);
    Ok(totals[runs / 2])
}

pub fn print_throughput(model: &LanguageModel, with_profile: bool) -> Result<()> {
    let device = model.device();
    let mut sequence = model.sequence();
    writeln!(io::stdout(), "on {device}")?;
    for (phase, prompt, steps) in [("prefill", &[0; PREFILL_TOKENS][..], 1), ("decode", &[0], DECODE_TOKENS)] {
        // This builds the programs.
        greedy(&mut sequence, prompt, steps.min(2))?;
        let before = device.stats().launches;
        let speed = (prompt.len() * steps) as f64 / median_seconds(&mut sequence, prompt, steps, 0, ROUNDS)?;
        let launches = (device.stats().launches - before) as usize / (ROUNDS * steps);
        writeln!(io::stdout(), "{phase} {speed:.1} tokens/s, in {launches} launches a step")?;
        if with_profile {
            let (run, profile) = device.profile(|| greedy(&mut sequence, prompt, steps))?;
            run?;
            writeln!(io::stdout(), "{profile}")?;
        }
    }
    Ok(())
}

/// `scripts/compare.py` repeats the same work in transformers.
pub fn print_json(model: &LanguageModel) -> Result<()> {
    let mut sequence = model.sequence();
    let mut measure = |prompt: &[u32], count: usize, untimed: usize| -> Result<Value> {
        let tokens = greedy(&mut sequence, prompt, count)?.tokens;
        let seconds = median_seconds(&mut sequence, prompt, count, untimed, JSON_RUNS)?;
        Ok(json!({"prompt": prompt, "tokens": tokens, "untimed": untimed, "runs": JSON_RUNS, "seconds": seconds}))
    };
    let long_prompt = Vec::from_iter((0..PREFILL_TOKENS).map(|index| (index * 97 % model.vocab_size()) as u32));
    let decoding = measure(&SHORT_PROMPT, 1 + SHORT_STEPS, 1)?;
    let prefill = measure(&long_prompt, 1, 0)?;
    let report = json!({"device": model.device().to_string(), "decoding": decoding, "prefill": prefill});
    Ok(writeln!(io::stdout(), "{report}")?)
}
