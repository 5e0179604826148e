//! Reading and writing with errors that name the call, the file and the tensor.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Read, Write};
use std::path::Path;

use crate::error::{bail, quote};
use crate::scratch::scratch;
use crate::{Error, Result};

/// The context of an error: the public call, its file, and the tensor in that file if it has come to one.
#[derive(Clone, Copy)]
pub(super) struct Job<'a> {
    pub op: &'static str,
    pub path: &'a Path,
    tensor: Option<&'a str>,
}

impl<'a> Job<'a> {
    pub fn new(op: &'static str, path: &'a Path) -> Job<'a> {
        Job { op, path, tensor: None }
    }

    /// The same job, whose errors also name this tensor.
    pub fn on(self, tensor: &'a str) -> Job<'a> {
        Job { tensor: Some(tensor), ..self }
    }

    pub fn describe(self, problem: impl Display) -> String {
        self.tensor.map_or_else(|| problem.to_string(), |name| format!("{}: {problem}", quote(name)))
    }

    pub fn error(self, problem: impl Display) -> Error {
        Error::File { op: self.op, path: self.path.into(), detail: self.describe(problem), source: None }
    }

    /// An error with the message of `cause`, which it keeps as its source.
    pub fn io_error(self, cause: io::Error) -> Error {
        self.error(&cause).caused_by(Some(cause))
    }

    /// Refuses a claim of more bytes than are left.
    pub fn check_holds(self, what: impl Display, claimed: u64, left: u64) -> Result<()> {
        if claimed <= left {
            return Ok(());
        }
        Err(self.error(format!("{what} needs {claimed} bytes, but {left} are left: the file is cut off or damaged")))
    }

    /// The next `count` bytes. Their memory is touched only as they arrive.
    pub fn read(self, reader: &mut impl Read, count: usize) -> Result<Vec<u8>> {
        let mut bytes = scratch::<u8>(count)?;
        reader.read_exact(&mut bytes).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => {
                self.error("it ends too soon: the file is cut off or damaged").caused_by(Some(error))
            }
            _ => self.io_error(error),
        })?;
        Ok(bytes)
    }

    pub fn write(self, writer: &mut impl Write, bytes: &[u8]) -> Result<()> {
        writer.write_all(bytes).map_err(|error| self.io_error(error))
    }

    /// A caller's items in the order of their names, so that the same ones always give the same file.
    pub fn by_name<T>(
        self,
        what: &str,
        items: impl IntoIterator<Item = (impl AsRef<str>, T)>,
    ) -> Result<BTreeMap<String, T>> {
        let mut named = BTreeMap::new();
        for (name, item) in items {
            let name = name.as_ref();
            if named.insert(name.to_owned(), item).is_some() {
                bail!(InvalidArgument, self.op, "two {what} have the name {}; rename one", quote(name));
            }
        }
        Ok(named)
    }
}
