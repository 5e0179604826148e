//! The `cltensor` command. It has the arguments, the progress and the printing; the models are in `cltensor-models`
//! and `cltensor-onnx`.

mod chat;
mod classify;
mod devices;
mod input;
mod onnx;
mod output;
mod progress;
mod transcribe;
mod warm;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use cltensor::Device;

use output::{is_closed_pipe, note};

/// Runs pretrained models on any OpenCL device, or on plain Rust where there is none.
#[derive(Parser)]
#[command(name = "cltensor", version)]
struct Arguments {
    /// cpu, gpu, opencl, opencl:NUMBER or opencl:NAME, as `cltensor devices` lists them
    /// chat also takes a list, such as gpu,cpu, and spreads a model that is too large for the first
    /// [default: $CLTENSOR_DEVICE, or else the best one]
    #[arg(long, global = true, verbatim_doc_comment, value_name = "SELECTOR")]
    device: Option<String>,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Answer a prompt, or without one each line of standard input
    Chat(chat::Arguments),
    /// Print the speech in a WAV file
    Transcribe(transcribe::Arguments),
    /// Name what is in each picture
    Classify(classify::Arguments),
    /// Describe, run or time an ONNX model
    #[command(subcommand)]
    Onnx(onnx::Command),
    /// Build the programs that models wait for, and keep them in the cache folder
    Warm(warm::Arguments),
    /// List the devices that --device can select
    Devices,
}

fn run(arguments: Arguments) -> Result<()> {
    let device = || match &arguments.device {
        Some(selector) => Device::open(selector),
        None => Device::best(),
    };
    let devices = || match &arguments.device {
        Some(selectors) => selectors.split(',').map(|selector| Device::open(selector.trim())).collect(),
        None => Device::best().map(|device| vec![device]),
    };
    match &arguments.command {
        Command::Chat(chat) => chat::run(chat, &devices()?),
        Command::Transcribe(arguments) => transcribe::run(arguments, &device()?),
        Command::Classify(arguments) => classify::run(arguments, &device()?),
        Command::Onnx(command) => onnx::run(command, device()),
        Command::Warm(arguments) => warm::run(arguments, &device()?),
        Command::Devices => devices::run(device(), arguments.device.is_some()),
    }
}

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Err(error) if !is_closed_pipe(&error) => {
            note!("cltensor: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
