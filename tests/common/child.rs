//! Runs tests again in child processes. That is for what belongs to a whole process, such as its OpenCL library or a limit
//! on its memory, and for building on several cores. A device's settings and counters need no child: see `common::own`.
//!
//! The crate's unit tests include this file too.

use std::ffi::OsStr;
use std::io::{Read, Seek};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

/// Tells a child which of its test's roles it plays.
const ROLE: &str = "TEST_ROLE";
/// A child that takes longer has hung.
const PATIENCE: Duration = Duration::from_secs(900);

/// The role that this process was started for, or `None` in the parent.
pub fn role() -> Option<String> {
    std::env::var(ROLE).ok()
}

/// This test program, to be started again with this process's environment and an empty role.
pub struct Child(Command);

impl Child {
    /// For the running test alone.
    pub fn this_test() -> Child {
        let thread = std::thread::current();
        Child::tests(&[thread.name().expect("a test's thread has its name"), "--exact", "--include-ignored"])
    }

    /// For the tests that these arguments of the test harness pick.
    pub fn tests(arguments: &[&str]) -> Child {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(arguments).arg("--nocapture");
        Child(command).role("")
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Child {
        self.0.env(name, value);
        self
    }

    pub fn env_remove(mut self, name: &str) -> Child {
        self.0.env_remove(name);
        self
    }

    pub fn role(self, role: &str) -> Child {
        self.env(ROLE, role)
    }

    /// With a file in the place of its cache folder. PoCL builds a program twice if it is to be kept.
    pub fn keeping_no_programs(self) -> Child {
        self.env("CLTENSOR_CACHE_DIR", std::env::current_exe().unwrap())
    }

    /// Starts it, and returns the call that waits for it to succeed and gives what it printed.
    ///
    /// A child also fails if it finds no test to run, or if the shim sees it break a rule.
    pub fn start(mut self) -> impl FnOnce() -> String {
        let mut log = tempfile::tempfile().unwrap();
        let mut child = self.0.stdout(log.try_clone().unwrap()).stderr(log.try_clone().unwrap()).spawn().unwrap();
        move || {
            let started = Instant::now();
            while child.try_wait().unwrap().is_none() {
                if started.elapsed() > PATIENCE {
                    child.kill().unwrap();
                }
                std::thread::sleep(Duration::from_millis(5));
            }
            let status = child.wait().unwrap();
            let mut output = Vec::new();
            log.rewind().and_then(|()| log.read_to_end(&mut output)).unwrap();
            let output = String::from_utf8_lossy(&output).into_owned();
            let clean = status.success() && !output.contains("running 0 tests") && !output.contains("shim: breach");
            assert!(clean, "{:?} ended with {status}:\n{output}", self.0);
            output
        }
    }

    pub fn run(self) -> String {
        self.start()()
    }

    /// Runs a child that may die, and says how it ended.
    pub fn status(mut self) -> ExitStatus {
        self.0.output().unwrap().status
    }
}

/// Runs `body` in a process of its own.
pub fn alone(body: impl FnOnce()) {
    in_shares(1, |_| body());
}

/// Runs each share of the current test in a process of its own, all at once. PoCL builds one program at a time in each
/// process, and builds take nearly all the time.
pub fn in_shares(shares: usize, work: impl FnOnce(usize)) {
    if let Some(share) = role() {
        return work(share.parse().unwrap());
    }
    let start = |share: usize| Child::this_test().role(&share.to_string()).keeping_no_programs().start();
    let waits: Vec<_> = (0..shares).map(start).collect();
    // On threads, so that one child's failure leaves no other running unheard.
    std::thread::scope(|scope| {
        for wait in waits {
            scope.spawn(|| print!("{}", wait()));
        }
    });
}
