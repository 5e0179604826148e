//! Measures a language model as llama.cpp's tools do: its speed, or its perplexity.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use cltensor::{Device, Loss, Tensor};
use lexopt::prelude::*;
use models::command;
use models::language::text::Text;
use models::language::transformer::Transformer;
use models::language::{self, DEFAULT_MODEL};

const USAGE: &str = "measure [--model MODEL]

Times a prefill of 512 tokens and the decoding of 128, as llama-bench does. MODEL is as for chat.

  --profile           show where the time goes
  --perplexity FILE   score a text instead, as llama-perplexity does: the second half of every 512 tokens";

const PREFILL: usize = 512;
const DECODED: usize = 128;
const ROUNDS: usize = 3;

struct Options {
    model: String,
    profile: bool,
    text: Option<PathBuf>,
}

/// `None` asks for help.
fn parse_options() -> Result<Option<Options>, lexopt::Error> {
    let mut options = Options { model: DEFAULT_MODEL.into(), profile: false, text: None };
    let mut parser = lexopt::Parser::from_env();
    while let Some(argument) = parser.next()? {
        match argument {
            Long("model") => options.model = parser.value()?.string()?,
            Long("profile") => options.profile = true,
            Long("perplexity") => options.text = Some(parser.value()?.into()),
            Short('h') | Long("help") => return Ok(None),
            _ => return Err(argument.unexpected()),
        }
    }
    Ok(Some(options))
}

fn perplexity(model: &mut Transformer, text: &Text, words: &str, device: &Device) -> Result<f64> {
    let tokens = Vec::from_iter(text.first.into_iter().chain(text.encode(words)?));
    ensure!(tokens.len() >= PREFILL, "the text has {} tokens, and needs {PREFILL}", tokens.len());
    let mut total = 0.0;
    let half = PREFILL / 2;
    for mut piece in tokens.as_chunks::<PREFILL>().0.iter().copied() {
        piece[0] = text.first.unwrap_or(piece[0]);
        model.keep_start_of(&[]);
        let states = model.read(&piece)?.narrow(0, half, half - 1)?;
        let following = Tensor::from_slice(&piece[half + 1..], [half - 1], device)?;
        total += model.logits(&states)?.cross_entropy(&following, Loss::default())?.item::<f64>()?;
    }
    Ok((total / (tokens.len() / PREFILL) as f64).exp())
}

/// Reads so many tokens at each of `steps`, from an empty cache, and gives the tokens per second.
fn speed(model: &mut Transformer, tokens: usize, steps: usize) -> Result<f64> {
    model.keep_start_of(&[]);
    let started = Instant::now();
    let mut token = 0;
    for _ in 0..steps {
        token = model.next_logits(&vec![token; tokens])?.argmax(..)?.item()?;
    }
    Ok((tokens * steps) as f64 / started.elapsed().as_secs_f64())
}

fn measure(options: Options) -> Result<()> {
    let read = |path: &PathBuf| std::fs::read_to_string(path).with_context(|| path.display().to_string());
    let words = options.text.as_ref().map(read).transpose()?;
    let device = Device::best()?;
    let mut out = io::stdout();
    eprintln!("{} on {device}", options.model);
    let (mut model, text) = language::load(&options.model, Some(PREFILL), &device)?;
    if let Some(words) = words {
        return Ok(writeln!(out, "perplexity {:.4}", perplexity(&mut model, &text, &words, &device)?)?);
    }
    for (name, tokens, steps) in [("prefill", PREFILL, 1), ("decode", 1, DECODED)] {
        command::warm_up(&device, || speed(&mut model, tokens, steps.min(2)))?;
        let before = device.stats().launches;
        let mut speeds = (0..ROUNDS).map(|_| speed(&mut model, tokens, steps)).collect::<Result<Vec<_>>>()?;
        speeds.sort_by(f64::total_cmp);
        let launches = (device.stats().launches - before) as usize / (ROUNDS * steps);
        writeln!(out, "{name} {:.1} tokens/s, in {launches} launches a step", speeds[ROUNDS / 2])?;
        if options.profile {
            let (outcome, profile) = device.profile(|| speed(&mut model, tokens, steps))?;
            outcome.and_then(|_| Ok(writeln!(out, "{profile}")?))?;
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    command::main("measure", USAGE, parse_options(), measure)
}
