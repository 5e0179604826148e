//! What the commands share: how they end, and how they show a first run's compiling.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use cltensor::Device;
use indicatif::ProgressBar;

/// Runs a command with its options, or shows its usage if there are none.
pub fn main<O>(
    name: &str,
    usage: &str,
    options: Result<Option<O>, lexopt::Error>,
    run: fn(O) -> Result<()>,
) -> ExitCode {
    let outcome = match options {
        Ok(Some(options)) => run(options),
        Ok(None) => writeln!(io::stdout(), "{usage}").map_err(Error::from),
        Err(mistake) => Err(anyhow!("{mistake}; see --help")),
    };
    // A closed pipe only means that the reader has had enough.
    let closed =
        |error: &Error| error.downcast_ref().is_some_and(|io: &io::Error| io.kind() == io::ErrorKind::BrokenPipe);
    match outcome {
        Err(error) if !closed(&error) => {
            eprintln!("{name}: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Runs `work`, and shows a spinner if the device has to compile programs for it.
pub fn warm_up<T>(device: &Device, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let (spinner, mut compiled) = (ProgressBar::new_spinner(), 0);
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
