//! Times greedy decoding and a long prefill, and prints JSON. `compare.py` does the same work in transformers.
//!
//! It takes `--model` and `--dtype` as `gpt2` does. `--profile` adds the profiler's tables on standard error.

use std::time::Instant;

use anyhow::Result;
use cltensor::{DType, Device};
use gpt2::hub::Hub;
use gpt2::model::{FILES, Model};
use lexopt::prelude::*;

/// "The first thing to know about a graphics card is"
const PROMPT: [u32; 10] = [464, 717, 1517, 284, 760, 546, 257, 9382, 2657, 318];
const STEPS: usize = 50;
const PREFILL: u32 = 512;
/// After one more run, which warms up.
const RUNS: usize = 5;

/// The tokens that follow `prompt`, and the seconds that each took.
fn greedy(model: &Model, prompt: &[u32], count: usize) -> Result<(Vec<u32>, Vec<f64>)> {
    let mut cache = model.cache(prompt.len() + count)?;
    let (mut tokens, mut times) = (Vec::new(), Vec::new());
    for _ in 0..count {
        let start = Instant::now();
        let unseen = tokens.last().map_or(prompt, std::slice::from_ref);
        tokens.push(model.forward(unseen, &mut cache)?.argmax(..)?.item()?);
        times.push(start.elapsed().as_secs_f64());
    }
    Ok((tokens, times))
}

/// The tokens of the first run, and the median time of the others without their first `untimed` tokens.
fn measure(model: &Model, prompt: &[u32], count: usize, untimed: usize) -> Result<serde_json::Value> {
    let (tokens, _) = greedy(model, prompt, count)?;
    let run = |_| Ok(greedy(model, prompt, count)?.1[untimed..].iter().sum());
    let mut times = (0..RUNS).map(run).collect::<Result<Vec<f64>>>()?;
    times.sort_by(f64::total_cmp);
    let seconds = times[RUNS / 2];
    Ok(serde_json::json!({ "prompt": prompt, "tokens": tokens, "untimed": untimed, "runs": RUNS, "seconds": seconds }))
}

fn main() -> Result<()> {
    let (mut name, mut dtype, mut profile) = (gpt2::DEFAULT_MODEL.to_string(), DType::F32, false);
    let mut parser = lexopt::Parser::from_env();
    while let Some(argument) = parser.next()? {
        match argument {
            Long("model") => name = parser.value()?.string()?,
            Long("dtype") => dtype = parser.value()?.parse_with(gpt2::parse_dtype)?,
            Long("profile") => profile = true,
            _ => return Err(argument.unexpected().into()),
        }
    }
    let device = Device::best()?;
    let model = Model::load(&Hub::from_environment()?.folder(&name, &FILES)?, dtype, &device)?;
    let long_prompt: Vec<u32> = (0..PREFILL).map(|index| index * 97).collect();

    let decoding = measure(&model, &PROMPT, 1 + STEPS, 1)?;
    let prefill = measure(&model, &long_prompt, 1, 0)?;
    println!("{}", serde_json::json!({ "device": device.to_string(), "decoding": decoding, "prefill": prefill }));
    if profile {
        for (title, prompt, count) in [("decoding", &PROMPT[..1], STEPS), ("prefill", &long_prompt[..], 1)] {
            let (outcome, table) = device.profile(|| greedy(&model, prompt, count))?;
            outcome?;
            eprintln!("\n{title}\n{table}");
        }
    }
    Ok(())
}
