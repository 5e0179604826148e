//! `cltensor warm`

use std::io::{self, Write};
use std::time::Instant;

use anyhow::{Result, anyhow};
use cltensor::{DType, Device, DeviceKind, FixedSet, Quantization};

use crate::output::note;

#[derive(clap::Args)]
pub struct Arguments {
    /// The float types to compute in, or that weights are stored in
    #[arg(long, value_name = "TYPE,...", value_delimiter = ',', default_value = "f32")]
    dtype: Vec<DType>,

    /// Formats of quantised weights, such as Q4_K,Q6_K,Q8_0
    #[arg(long, value_name = "FORMAT,...", value_delimiter = ',', value_parser = parse_format)]
    quantization: Vec<Quantization>,

    /// Build the backward passes too
    #[arg(long)]
    training: bool,
}

fn parse_format(name: &str) -> Result<Quantization> {
    let format = Quantization::ALL.iter().find(|format| format.to_string().eq_ignore_ascii_case(name));
    let names = || Vec::from_iter(Quantization::ALL.iter().map(Quantization::to_string)).join(", ");
    format.copied().ok_or_else(|| anyhow!("the formats are {}", names()))
}

/// It prints a line for each program, so that the log of an image's build shows the progress too.
pub fn run(arguments: &Arguments, device: &Device) -> Result<()> {
    let set = FixedSet::default().dtypes(&arguments.dtype).quantizations(&arguments.quantization);
    let started = Instant::now();
    let tell = |build: cltensor::BuildProgress<'_>| note!("compiling program {}: {}", build.done + 1, build.name);
    device.warm(&set.training(arguments.training), tell)?;

    let mut stdout = io::stdout();
    if device.info().kind == DeviceKind::Cpu {
        return Ok(writeln!(stdout, "{device} has no programs to build")?);
    }
    let seconds = started.elapsed().as_secs_f64();
    Ok(writeln!(stdout, "{device} is warm: compiled {} programs in {seconds:.0} s", device.stats().compiles)?)
}
