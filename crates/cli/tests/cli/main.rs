//! The command, as a user runs it. The models themselves are tested in `cltensor-models`.

mod chat;
mod classify;
mod devices;
mod downloads;
#[path = "../../../models/src/fixtures.rs"]
mod fixtures;
mod onnx;
#[allow(dead_code)]
#[path = "../../../onnx/tests/onnx/proto.rs"]
mod proto;
mod server;
mod transcribe;
mod warm;

use std::io::Write;
use std::process::{Command, Stdio};

#[derive(Debug)]
struct Outcome {
    succeeded: bool,
    stdout: String,
    stderr: String,
}

impl Outcome {
    #[track_caller]
    fn assert_refused(&self, words: &str) {
        assert!(!self.succeeded && self.stderr.contains(words), "{self:?} does not say {words:?}");
    }

    #[track_caller]
    fn into_stdout(self) -> String {
        assert!(self.succeeded, "{self:?}");
        self.stdout
    }
}

fn cltensor(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cltensor"));
    command.args(arguments);
    command
}

fn run(command: &mut Command) -> Outcome {
    run_with_input(command, b"")
}

fn run_with_input(command: &mut Command, input: &[u8]) -> Outcome {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Outcome { succeeded: output.status.success(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

/// Runs a command whose standard error is a terminal, through util-linux's `script`.
/// With `clears_env`, the command sees only the variables that it sets itself.
#[cfg(target_os = "linux")]
fn run_on_terminal(command: &Command, clears_env: bool) -> Outcome {
    let stdout = tempfile::NamedTempFile::new().unwrap();
    let quote = |word: &std::ffi::OsStr| format!("'{}'", word.to_str().unwrap().replace('\'', r"'\''"));
    let words = Vec::from_iter(std::iter::once(command.get_program()).chain(command.get_args()).map(quote));
    let line = format!("{} >{}", words.join(" "), quote(stdout.path().as_os_str()));

    let mut script = Command::new("script");
    if clears_env {
        script.env_clear();
    }
    script.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    script.env("TERM", "xterm").env("SHELL", "/bin/sh");
    let outcome = run(script.args(["--quiet", "--return", "--command", &line, "/dev/null"]));
    Outcome { succeeded: outcome.succeeded, stdout: std::fs::read_to_string(stdout).unwrap(), stderr: outcome.stdout }
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    let closed_pipe = || std::io::pipe().unwrap().1;
    let model = fixtures::tiny("qwen3");
    for arguments in [&["chat", "--model", &model, "--prompt", "hello"][..], &["devices"], &["--help"]] {
        let mut command = cltensor(arguments);
        command.env("CLTENSOR_DEVICE", "cpu");
        let output = command.stdout(closed_pipe()).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success() && !said.contains("cltensor:"), "{arguments:?}: {said}");
        assert!(command.stderr(closed_pipe()).status().unwrap().success(), "{arguments:?}");
    }
}
