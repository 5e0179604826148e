//! Continues a text with GPT-2.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow};
use cltensor::{DType, Device};
use gpt2::hub::{Repository, Sampling};
use gpt2::model::{FILES, Model};
use gpt2::sampler::Sampler;
use indicatif::ProgressBar;
use lexopt::prelude::*;

const USAGE: &str = "Continues a text with GPT-2, on the best device or the one that CLTENSOR_DEVICE selects.

  --prompt TEXT      the start of the text (default: none)
  --tokens N         the most tokens to add (default: the model's own setting, or 50)
  --temperature T    0 always takes the likeliest token (default: the model's own setting, or 0.8)
  --top-k K          draw from the K likeliest tokens (default: the model's own setting, or 40)
  --seed N           the seed of the draws (default: 0)
  --dtype TYPE       f32, f16 or bf16 (default: f32)
  --model MODEL      a Hugging Face id or a folder (default: distilbert/distilgpt2)";

/// The prompt and one step after it need all of the programs.
const WARM_UP_TOKENS: usize = 2;

struct Options {
    prompt: String,
    sampling: Sampling,
    seed: u64,
    dtype: DType,
    model: String,
}

/// `None` asks for help.
fn parse_options() -> Result<Option<Options>, lexopt::Error> {
    let mut options = Options {
        prompt: String::new(),
        sampling: Sampling::default(),
        seed: 0,
        dtype: DType::F32,
        model: gpt2::DEFAULT_MODEL.into(),
    };
    let mut parser = lexopt::Parser::from_env();
    while let Some(argument) = parser.next()? {
        match argument {
            Long("prompt") => options.prompt = parser.value()?.string()?,
            Long("tokens") => options.sampling.max_new_tokens = Some(parser.value()?.parse()?),
            Long("temperature") => options.sampling.temperature = Some(parser.value()?.parse()?),
            Long("top-k") => options.sampling.top_k = Some(parser.value()?.parse()?),
            Long("seed") => options.seed = parser.value()?.parse()?,
            Long("dtype") => options.dtype = parser.value()?.parse_with(gpt2::parse_dtype)?,
            Long("model") => options.model = parser.value()?.string()?,
            Short('h') | Long("help") => return Ok(None),
            _ => return Err(argument.unexpected()),
        }
    }
    Ok(Some(options))
}

fn generate(options: &Options) -> Result<()> {
    let device = Device::best()?;
    eprintln!("{} in {} on {device}", options.model, options.dtype);
    let repository = Repository::open(&options.model)?;
    let generation = gpt2::read_generation(&repository)?;
    let sampling = options.sampling.or(generation.sampling);
    let most_tokens = sampling.max_new_tokens.unwrap_or(50);
    let mut sampler = Sampler::new(sampling.temperature.unwrap_or(0.8), sampling.top_k.unwrap_or(40), options.seed)?;
    let folder = repository.folder_with(&[&FILES[..], &[gpt2::TOKENIZER]].concat())?;
    let model = Model::load(folder, options.dtype, &device)?;
    let tokenizer = gpt2::read_tokenizer(folder)?;

    let mut unseen = tokenizer.encode(&*options.prompt, false).map_err(Error::from_boxed)?.get_ids().to_vec();
    if unseen.is_empty() {
        // In training, each document followed the end of another.
        unseen.push(model.config.end_of_text);
    }
    let prompt_tokens = unseen.len();
    let mut cache = model.cache(prompt_tokens.saturating_add(most_tokens))?;
    let mut times = Vec::new();
    let mut next = || -> Result<u32> {
        let start = Instant::now();
        let token = sampler.pick(&model.forward(&unseen, &mut cache)?)?;
        times.push(start.elapsed().as_secs_f64());
        unseen = vec![token];
        Ok(token)
    };
    let first = warm_up(&device, || (0..most_tokens.min(WARM_UP_TOKENS)).map(|_| next()).collect::<Result<Vec<_>>>())?;

    // A token can end within a character, which the stream then holds back.
    let mut text = tokenizer.decode_stream(true);
    show(&options.prompt)?;
    for token in first.into_iter().map(Ok).chain(std::iter::repeat_with(next)).take(most_tokens) {
        match token? {
            token if generation.stops.contains(&token) => break,
            token => show(&text.step(token).map_err(Error::from_boxed)?.unwrap_or_default())?,
        }
    }
    show("\n")?;

    if let Some(prefill) = times.first() {
        eprintln!("prompt: {prompt_tokens} tokens in {prefill:.2} s");
    }
    if let Some(steps @ [_, ..]) = times.get(WARM_UP_TOKENS..) {
        eprintln!("decoding: {:.1} tokens per second", steps.len() as f64 / steps.iter().sum::<f64>());
    }
    Ok(())
}

/// Runs `work`, and shows a spinner if the device has to compile programs for it, as it does on a first run.
fn warm_up<T>(device: &Device, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let spinner = ProgressBar::new_spinner();
    let mut compiled = 0;
    let outcome = device.warm_up(work, |build| {
        compiled = build.done + 1;
        spinner.enable_steady_tick(Duration::from_millis(100));
        spinner.set_message(format!("compiling program {compiled}: {}", build.name));
    });
    spinner.finish_and_clear();
    if compiled > 0 {
        eprintln!("compiled {compiled} programs for this device; later runs load them from the cache");
    }
    outcome?
}

fn show(text: &str) -> io::Result<()> {
    let mut output = io::stdout();
    output.write_all(text.as_bytes())?;
    output.flush()
}

fn main() -> ExitCode {
    let outcome = match parse_options() {
        Ok(Some(options)) => generate(&options),
        Ok(None) => show(&format!("{USAGE}\n")).map_err(Error::from),
        Err(mistake) => Err(anyhow!("{mistake}; see --help")),
    };
    // A closed pipe, as in `gpt2 | head`, only means that the reader has had enough.
    let closed =
        |error: &Error| error.downcast_ref().is_some_and(|io: &io::Error| io.kind() == io::ErrorKind::BrokenPipe);
    match outcome {
        Err(error) if !closed(&error) => {
            eprintln!("gpt2: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
