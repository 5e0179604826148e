//! The tests download ResNet-18, SmolLM2 and Whisper, and need espeak-ng. They run on the device that `CLTENSOR_DEVICE` selects.

mod chat;
mod checkpoints;
mod classify;
mod conversation;
mod downloads;
mod server;
mod templates;
mod train_cnn;
mod transcribe;
mod wav;

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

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

#[derive(Debug)]
struct Outcome {
    succeeded: bool,
    stdout: String,
    stderr: String,
}

fn run_with_input(command: &mut Command, input: &[u8]) -> Outcome {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Outcome { succeeded: output.status.success(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

#[track_caller]
fn assert_fails<T>(outcome: anyhow::Result<T>, words: &str) {
    assert_refused(outcome.map(|_| String::new()).map_err(|error| format!("{error:#}")), words);
}

/// One of the tiny language models that `language.py` writes.
fn tiny(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/models/language").join(name)
}

/// A copy of a model's folder, for a test to change.
struct Variant(TempDir);

impl Variant {
    fn of(folder: &Path) -> Variant {
        let copy = tempfile::tempdir().unwrap();
        for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
            fs::copy(entry.path(), copy.path().join(entry.file_name())).unwrap();
        }
        Variant(copy)
    }

    fn path(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Sets some keys of a JSON file, which need not exist.
    fn set(&self, name: &str, keys: &Value) {
        let mut all = fs::read(self.file(name)).map_or(json!({}), |bytes| serde_json::from_slice(&bytes).unwrap());
        all.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        fs::write(self.file(name), all.to_string()).unwrap();
    }

    /// Sets them only while `work` runs.
    fn with<T>(&self, name: &str, keys: &Value, work: impl FnOnce(&str) -> T) -> T {
        let original = fs::read(self.file(name));
        self.set(name, keys);
        let outcome = work(self.path());
        match original {
            Ok(bytes) => fs::write(self.file(name), bytes).unwrap(),
            Err(_) => fs::remove_file(self.file(name)).unwrap(),
        }
        outcome
    }
}
