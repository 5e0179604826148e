//! The tests download ResNet-18, SmolLM2 and Whisper, and need espeak-ng. They run on the device that `CLTENSOR_DEVICE` selects.

mod chat;
mod classify;
mod train_cnn;
mod transcribe;

use std::ffi::OsStr;
use std::process::Command;

/// Its standard output if it succeeded, and otherwise its standard error.
fn run(program: &str, arguments: &[&dyn AsRef<OsStr>]) -> Result<String, String> {
    let output = Command::new(program).args(arguments).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[track_caller]
fn assert_refused(outcome: Result<String, String>, words: &str) {
    assert!(outcome.as_ref().is_err_and(|message| message.contains(words)), "{outcome:?} does not say {words:?}");
}
