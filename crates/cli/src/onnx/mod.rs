//! `cltensor onnx`

mod bench;
mod info;
mod inputs;
mod run;

use anyhow::Result;
use cltensor::{Device, Tensor};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List a model's inputs, outputs and operators, and say whether it will run
    Info(info::Arguments),
    /// Run a model on NumPy arrays
    Run(run::Arguments),
    /// Time a model on random inputs, or check the device on it
    Bench(bench::Arguments),
}

pub fn run(command: &Command, device: cltensor::Result<Device>) -> Result<()> {
    match command {
        Command::Info(arguments) => info::run(arguments, device),
        Command::Run(arguments) => run::run(arguments, &device?),
        Command::Bench(arguments) => bench::run(arguments, &device?),
    }
}

/// The name comes from a file, so it is quoted, which escapes control characters.
fn describe(name: &str, tensor: &Tensor) -> String {
    format!("{name:?}: {} {:?}", tensor.dtype(), tensor.shape())
}
