//! Measures a language model: its speed, its perplexity, or the cost of a first run.
//!
//! `cargo run --release -p cltensor-models --features language --example benchmark -- --help`

mod cold;
mod perplexity;
mod random;
mod speed;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use cltensor::{DType, Device, DeviceOptions, Specialize};
use cltensor_models::Progress;
use cltensor_models::language::{LanguageModel, LoadOptions};

/// Times a prefill of 512 tokens and the decoding of 128, as llama-bench does, on the best device or the one that
/// CLTENSOR_DEVICE selects.
#[derive(Parser)]
struct Arguments {
    /// A GGUF file, a Hugging Face id or a folder
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,

    /// A GPT-2 of distilgpt2's size with random weights, which needs no download
    #[arg(long, conflicts_with = "model")]
    random: bool,

    /// With --random, a tiny model
    #[arg(long, requires = "random")]
    small: bool,

    /// f32, f16 or bf16 [default: whichever is fast and safe for each part]
    #[arg(long)]
    dtype: Option<DType>,

    /// Also show where the time goes
    #[arg(long, group = "mode")]
    profile: bool,

    /// Score a text instead, as llama-perplexity does: the second half of every 512 tokens
    #[arg(long, group = "mode", value_name = "FILE")]
    perplexity: Option<PathBuf>,

    /// Time a first run instead, from the start of its process and with empty caches, and then a second
    #[arg(long, group = "mode")]
    cold: bool,

    /// Print the tokens and times of greedy decoding as JSON instead, for scripts/compare.py
    #[arg(long, group = "mode")]
    json: bool,

    /// One of the processes that --cold starts
    #[arg(long, group = "mode", hide = true)]
    cold_child: bool,
}

/// For the steady state: each expression has its own program from its first launch.
fn open(source: &str, dtype: Option<DType>) -> Result<LanguageModel> {
    let options = DeviceOptions::default().specialize(Specialize::Always);
    open_on(&Device::open_with(&Device::best()?.info().selector, &options)?, source, dtype)
}

fn open_on(device: &Device, source: &str, dtype: Option<DType>) -> Result<LanguageModel> {
    let options = dtype.into_iter().fold(LoadOptions::default().context(speed::PREFILL_TOKENS), LoadOptions::dtype);
    let on_progress = |progress: Progress<'_>| {
        if let Progress::Downloaded { file, .. } = progress {
            eprintln!("downloaded {file}");
        }
    };
    Ok(LanguageModel::open_with(source, device, options, on_progress)?)
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let scratch = tempfile::tempdir()?;
    let mut source = arguments.model;
    if arguments.random {
        random::write_gpt2(scratch.path(), arguments.small)?;
        source = scratch.path().to_string_lossy().into();
    }
    let dtype = arguments.dtype;
    if arguments.cold {
        cold::print_table(&source, dtype)
    } else if arguments.cold_child {
        cold::print_cells(&source, dtype)
    } else if arguments.json {
        speed::print_json(&open(&source, dtype)?)
    } else if let Some(path) = arguments.perplexity {
        perplexity::print(&source, dtype, &path)
    } else {
        speed::print_throughput(&open(&source, dtype)?, arguments.profile)
    }
}
