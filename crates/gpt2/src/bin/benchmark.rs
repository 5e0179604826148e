//! Times greedy decoding and a long prefill, and prints JSON. `compare.py` does the same work in transformers.
//!
//! It takes `--model` and `--dtype` as `gpt2` does. `--random` uses random weights of distilgpt2's size, or with
//! `--small` of a tiny model. `--profile` adds the profiler's tables on standard error. `--cold` prints a table instead:
//! what a first run costs, with nothing in any cache, and then a second.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use cltensor::{DType, Device};
use gpt2::hub::Repository;
use gpt2::model::{FILES, Model};
use lexopt::prelude::*;

/// "The first thing to know about a graphics card is"
const PROMPT: [u32; 10] = [464, 717, 1517, 284, 760, 546, 257, 9382, 2657, 318];
const STEPS: usize = 50;
const PREFILL: u32 = 512;
/// After one more run, which warms up.
const RUNS: usize = 5;
/// Where cltensor keeps programs, and then PoCL and NVIDIA's, Intel's, AMD's and Mesa's drivers.
const CACHES: [&str; 6] = [
    "CLTENSOR_CACHE_DIR",
    "POCL_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "NEO_CACHE_DIR",
    "AMD_COMGR_CACHE_DIR",
    "MESA_SHADER_CACHE_DIR",
];

/// The tokens that follow `prompt`, and the seconds that each took.
fn greedy(model: &Model, prompt: &[u32], count: usize) -> Result<(Vec<u32>, Vec<f64>)> {
    let mut cache = model.cache(prompt.len() + count)?;
    let mut tokens = Vec::new();
    let mut times = Vec::new();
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

/// Prints the cells of one run from the start of a process, as a user meets it.
fn one_run(folder: &Path, dtype: DType) -> Result<()> {
    let start = Instant::now();
    let device = Device::best()?;
    let model = Model::load(folder, dtype, &device)?;
    let loaded = start.elapsed().as_secs_f64();
    let (_, times) = greedy(&model, &PROMPT, 1 + STEPS)?;
    let first = loaded + times[0];
    let all = start.elapsed().as_secs_f64();
    let built = device.stats().compiles;
    println!("{loaded:.2} s | {first:.2} s | {all:.2} s | {built} |");
    Ok(())
}

/// Each run is a process of its own, because drivers read their settings once.
fn cold_and_cached(folder: &Path, dtype: DType) -> Result<()> {
    println!("GPT-2 in {dtype} on {}, from the start of the process:\n", Device::best()?);
    println!("| Run | Loaded | First token | {STEPS} more tokens | Programs built |\n|---|--:|--:|--:|--:|");
    let caches = tempfile::tempdir()?;
    for title in ["First, with empty caches", "Second"] {
        let mut run = Command::new(std::env::current_exe()?);
        run.args(["--once", "--dtype", dtype.name(), "--model"]).arg(folder);
        let output = run.envs(CACHES.map(|name| (name, caches.path().join(name)))).output()?;
        ensure!(
            output.status.success(),
            "a run ended with {}: {}",
            output.status,
            String::from_utf8_lossy(&output.stderr)
        );
        print!("| {title} | {}", String::from_utf8_lossy(&output.stdout));
    }
    Ok(())
}

fn main() -> Result<()> {
    let mut name = None;
    let mut dtype = DType::F32;
    let [mut profile, mut random, mut small, mut cold, mut once] = [false; 5];
    let mut parser = lexopt::Parser::from_env();
    while let Some(argument) = parser.next()? {
        match argument {
            Long("model") => name = Some(parser.value()?.string()?),
            Long("dtype") => dtype = parser.value()?.parse_with(gpt2::parse_dtype)?,
            Long("profile") => profile = true,
            Long("random") => random = true,
            Long("small") => small = true,
            Long("cold") => cold = true,
            Long("once") => once = true,
            _ => return Err(argument.unexpected().into()),
        }
    }
    ensure!(!(random && name.is_some()), "--random and --model both choose the weights; give one");
    ensure!(random || !small, "--small goes with --random");
    let scratch = tempfile::tempdir()?;
    let folder = if random {
        let (layers, heads) = if small { (2, 2) } else { (6, 12) };
        gpt2::random::write_checkpoint(scratch.path(), layers, heads)?;
        scratch.path().into()
    } else {
        Repository::open(name.as_deref().unwrap_or(gpt2::DEFAULT_MODEL))?.folder_with(&FILES)?.to_owned()
    };
    match (cold, once) {
        (true, _) => cold_and_cached(&folder, dtype),
        (_, true) => one_run(&folder, dtype),
        _ => warm_runs(&folder, dtype, profile),
    }
}

fn warm_runs(folder: &Path, dtype: DType, profile: bool) -> Result<()> {
    let device = Device::best()?;
    let model = Model::load(folder, dtype, &device)?;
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
