//! Progress on standard error, for downloads and for kernel builds. It shows only on a terminal.

use std::cell::RefCell;
use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Error, Result};
use cltensor::{BuildProgress, Device};
use cltensor_models::Progress;
use indicatif::{ProgressBar, ProgressStyle};

use crate::output::note;

const DOWNLOAD_BAR: &str = "{msg:18} {wide_bar} {bytes}/{total_bytes}, {eta} left";

/// The callback for opening a model. It draws a bar for each file.
pub fn downloads() -> impl Fn(Progress<'_>) {
    let current = RefCell::new(None);
    move |progress| match progress {
        Progress::Downloading { file, bytes, total, .. } => {
            current.borrow_mut().get_or_insert_with(|| download_bar(file, bytes, total)).set_position(bytes);
        }
        Progress::Downloaded { .. } => {
            if let Some(bar) = current.take() {
                bar.finish();
            }
        }
        Progress::Skipped { file, reason, .. } => note!("going on without {file}, if the model has one: {reason}"),
        _ => {}
    }
}

fn download_bar(file: &str, bytes: u64, total: Option<u64>) -> ProgressBar {
    let style = ProgressStyle::with_template(DOWNLOAD_BAR).expect("the template is valid");
    let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new);
    bar.with_style(style).with_message(file.to_owned()).with_position(bytes)
}

/// Runs `work`, and shows a spinner if the device has to compile programs for it. `work` must print nothing.
pub fn with_builds<T, E: Into<Error>>(device: &Device, work: impl FnOnce() -> Result<T, E>) -> Result<T> {
    with_spinner(|report| device.reporting_builds(work, report))?.map_err(E::into)
}

/// As [`with_builds`], but it builds all that later runs of `work` could need, so that none is timed with a build.
pub fn warming_up<T, E: Into<Error>>(device: &Device, work: impl FnOnce() -> Result<T, E>) -> Result<T> {
    with_spinner(|report| device.warm_up(work, report))?.map_err(E::into)
}

fn with_spinner<T>(work: impl FnOnce(&mut (dyn FnMut(BuildProgress<'_>) + Send)) -> T) -> T {
    let spinner = ProgressBar::new_spinner();
    let mut compiled = 0;
    let outcome = work(&mut |build| {
        compiled = build.done + 1;
        spinner.enable_steady_tick(Duration::from_millis(100));
        spinner.set_message(format!("compiling program {compiled}: {}", build.name));
    });
    spinner.finish_and_clear();
    if compiled > 0 && io::stderr().is_terminal() {
        note!("compiled {compiled} programs for this device; later runs load them from the cache");
    }
    outcome
}
