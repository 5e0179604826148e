//! Notices and errors. Results go to standard output, and all else to standard error.

use std::io;

use anyhow::{Error, Result};

/// As `eprintln!`, but a closed standard error is no panic.
macro_rules! note {
    ($($format:tt)*) => {{
        use std::io::Write as _;
        let _ = writeln!(std::io::stderr(), $($format)*);
    }};
}
pub(crate) use note;

/// A closed pipe, as in `cltensor chat | head`, only means that the reader has had enough.
pub fn is_closed_pipe(error: &Error) -> bool {
    error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// The inputs that failed, for a command that goes on with the others.
#[derive(Default)]
pub struct Failures {
    pub count: usize,
}

impl Failures {
    /// Reports and counts a failure. Only a closed pipe is passed on, to end the command.
    pub fn report<T>(&mut self, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(error) if !is_closed_pipe(&error) => {
                note!("cltensor: {error:#}");
                self.count += 1;
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }
}
