//! Finds the fastest GEMM kernels for a device, and keeps them for later programs.
//!
//! `cargo run --release --example tune`. `CLTENSOR_DEVICE` picks another device than the best.

use std::io::{IsTerminal, stderr};
use std::process::ExitCode;

use cltensor::{Device, Result, TuneProgress};

const BAR_WIDTH: usize = 30;
/// Returns to the start of the line and clears it.
const CLEAR_LINE: &str = "\r\x1b[K";

fn show(TuneProgress { done, total, next: (kernel, dtype), .. }: TuneProgress<'_>) {
    let bar = "#".repeat(BAR_WIDTH * done / total);
    let line = format!("[{bar:BAR_WIDTH$}] {}/{total} {dtype} {kernel}", done + 1);
    if stderr().is_terminal() {
        eprint!("{CLEAR_LINE}{line}");
    } else {
        eprintln!("{line}");
    }
}

fn tune() -> Result<()> {
    let device = Device::best()?;
    println!("Tuning {device}. Keep it idle meanwhile.");
    let report = device.tune(show);
    if stderr().is_terminal() {
        eprint!("{CLEAR_LINE}");
    }
    println!("{}", report?);
    Ok(())
}

fn main() -> ExitCode {
    if std::env::args().len() > 1 {
        eprintln!("tune takes no arguments; set CLTENSOR_DEVICE to pick a device");
        return ExitCode::from(2);
    }
    let Err(error) = tune() else { return ExitCode::SUCCESS };
    eprintln!("{error}");
    ExitCode::FAILURE
}
