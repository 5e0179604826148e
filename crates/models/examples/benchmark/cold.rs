//! What a first run costs, with nothing in any cache of programs, and then a second.

use std::io::{self, Write};
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use cltensor::{DType, Device};

use crate::speed::{SHORT_PROMPT, SHORT_STEPS, greedy};

/// Where cltensor keeps programs, and then PoCL and NVIDIA's, Intel's, AMD's and Mesa's drivers.
const CACHE_VARIABLES: [&str; 6] = [
    "CLTENSOR_CACHE_DIR",
    "POCL_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "NEO_CACHE_DIR",
    "AMD_COMGR_CACHE_DIR",
    "MESA_SHADER_CACHE_DIR",
];

/// Each run is a process of its own, because drivers read their settings once.
pub fn print_table(source: &str, dtype: Option<DType>) -> Result<()> {
    // Opening the model here keeps its download out of the times.
    let device = crate::open(source, dtype)?.device().clone();
    device.empty_cache();
    let mut stdout = io::stdout();
    writeln!(stdout, "On {device}, from the start of the process:\n")?;
    writeln!(stdout, "| Run | Loaded | First token | {SHORT_STEPS} more tokens | Programs built |")?;
    writeln!(stdout, "|---|--:|--:|--:|--:|")?;
    let caches = tempfile::tempdir()?;
    for title in ["First, with empty caches", "Second"] {
        let mut child = Command::new(std::env::current_exe()?);
        child.args(["--cold-child", "--model", source]).args(dtype.iter().flat_map(|dtype| ["--dtype", dtype.name()]));
        child.envs(CACHE_VARIABLES.map(|name| (name, caches.path().join(name))));
        let output = child.output()?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "a run ended with {}: {complaint}", output.status);
        write!(stdout, "| {title} | {}", String::from_utf8_lossy(&output.stdout))?;
    }
    Ok(())
}

/// One run, from the start of this process.
pub fn print_cells(source: &str, dtype: Option<DType>) -> Result<()> {
    let started = Instant::now();
    let model = crate::open_on(&Device::best()?, source, dtype)?;
    let loaded = started.elapsed().as_secs_f64();
    let run = greedy(&mut model.sequence(), &SHORT_PROMPT, 1 + SHORT_STEPS)?;
    let first_token = loaded + run.seconds[0];
    let last_token = started.elapsed().as_secs_f64();
    let programs = model.device().stats().compiles;
    Ok(writeln!(io::stdout(), "{loaded:.2} s | {first_token:.2} s | {last_token:.2} s | {programs} |")?)
}
