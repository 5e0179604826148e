//! Runs a unit test in another process.

use std::process::Command;

use crate::{Device, DeviceKind};

/// Runs the current test again with one more variable set, and fails if it does.
pub(crate) fn rerun_with(variable: &str, value: &str) {
    let (mut child, thread) = (Command::new(std::env::current_exe().unwrap()), std::thread::current());
    let output = child.args(["--exact", thread.name().unwrap()]).env(variable, value).output().unwrap();
    let [text, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success() && text.contains("ok. 1 passed"), "{}:\n{text}\n{errors}", output.status);
}

/// Whether the current test has now run in a process of its own, and has nothing left to do here.
///
/// PoCL compiles one kernel at a time in each process, so tests that build many would otherwise wait for each other.
pub(crate) fn ran_apart() -> bool {
    const APART: &str = "TEST_RUNS_APART";
    let parts = std::env::var_os(APART).is_none() && Device::best().unwrap().info().kind == DeviceKind::OpenClCpu;
    if parts {
        rerun_with(APART, "1");
    }
    parts
}
