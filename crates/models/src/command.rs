//! What the commands share: how they end, how they go on after a bad input, and how they show a first run's compiling.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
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
    match outcome {
        Err(error) if !is_closed_pipe(&error) => {
            eprintln!("{name}: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// A closed pipe only means that the reader has had enough.
fn is_closed_pipe(error: &Error) -> bool {
    error.downcast_ref().is_some_and(|io: &io::Error| io.kind() == io::ErrorKind::BrokenPipe)
}

/// The inputs that failed, for a command that takes several.
pub struct Failures {
    command: &'static str,
    pub count: usize,
}

impl Failures {
    pub fn new(command: &'static str) -> Failures {
        Failures { command, count: 0 }
    }

    /// Reports and counts a failure. Only a closed pipe is passed on, to end the command.
    pub fn go_on<T>(&mut self, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(error) if !is_closed_pipe(&error) => {
                eprintln!("{}: {error:#}", self.command);
                self.count += 1;
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }
}

/// A line of input, without a byte order mark or a carriage return.
pub fn text_of(line: &[u8]) -> Result<&str> {
    let text = str::from_utf8(line).ok().context("it is not UTF-8")?;
    ensure!(!text.contains('\0'), "it has NUL bytes, as UTF-16 does; save it as UTF-8");
    Ok(text.trim_start_matches('\u{FEFF}').trim_end_matches('\r'))
}

/// Runs `work`, and shows a spinner if the device has to compile programs for it.
pub fn warm_up<T>(device: &Device, work: impl FnOnce() -> Result<T>) -> Result<T> {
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
