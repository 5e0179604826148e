//! Tensors in NumPy's `.npy` and `.npz` files, and in safetensors files.
//!
//! Each format is a Cargo feature of its name, and all three are on by default.
//!
//! - Every header is checked against the file's length before anything is allocated for the data.
//! - Tensors pass through host memory one at a time, in both directions.
//! - A write goes to a temporary file beside its destination, which it replaces only once it is complete.
//!
//! Whatever is wrong with a file is an [`Error::File`].

mod disk;
#[cfg(feature = "npy")]
mod npy;
#[cfg(feature = "npz")]
mod npz;
#[cfg(feature = "safetensors")]
mod safetensors;

use std::fmt::Display;
use std::io::Read;
use std::path::Path;

#[cfg(feature = "safetensors")]
pub use self::safetensors::{read_safetensors, write_safetensors};
#[cfg(feature = "npy")]
pub use npy::{read_npy, write_npy};
#[cfg(feature = "npz")]
pub use npz::{read_npz, write_npz};

use crate::layout::check_shape;
use crate::{DType, Device, Error, Result};

/// A call's work on a file, or on one tensor in it: what an error names.
#[derive(Clone, Copy)]
struct Job<'a> {
    op: &'static str,
    path: &'a Path,
    tensor: Option<&'a str>,
}

impl Job<'_> {
    fn new<'a>(op: &'static str, path: &'a Path) -> Job<'a> {
        Job { op, path, tensor: None }
    }

    fn describe(self, problem: impl Display) -> String {
        self.tensor.map_or_else(|| problem.to_string(), |name| format!("{name:?}: {problem}"))
    }

    fn error(self, problem: impl Display) -> Error {
        Error::File { op: self.op, path: self.path.into(), detail: self.describe(problem) }
    }

    /// Refuses a claim of more bytes than are left.
    fn check_holds(self, what: impl Display, claimed: u64, left: u64) -> Result<()> {
        if claimed <= left {
            return Ok(());
        }
        Err(self.error(format!("{what} needs {claimed} bytes, but {left} are left: the file is cut off or damaged")))
    }

    /// Refuses a tensor that `device` cannot have, and gives its size in bytes.
    fn check_tensor(self, shape: &[usize], dtype: DType, device: &Device) -> Result<usize> {
        if !device.supports(dtype) {
            let problem = format!("{device} has no {dtype}; read the file on Device::cpu(), and convert it there");
            let detail = format!("{}: {}", self.path.display(), self.describe(problem));
            return Err(Error::Unsupported { op: self.op, detail });
        }
        match check_shape(self.op, shape) {
            Err(Error::Shape { detail, .. }) => Err(self.error(detail)),
            count => Ok(count? * dtype.size()),
        }
    }

    /// The next `count` bytes. Their memory is touched only as they arrive.
    fn read(self, reader: &mut impl Read, count: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(count).map_err(|_| Error::host_is_full::<u8>(count))?;
        reader.take(count as u64).read_to_end(&mut bytes).map_err(|error| self.error(error))?;
        self.check_holds("the next part", count as u64, bytes.len() as u64).map(|()| bytes)
    }

    fn write(self, writer: &mut impl std::io::Write, bytes: &[u8]) -> Result<()> {
        writer.write_all(bytes).map_err(|error| self.error(error))
    }

    /// The tensors in the order of their names, so that the same ones always give the same file.
    #[cfg(any(feature = "npz", feature = "safetensors"))]
    fn by_name<'t>(
        self,
        tensors: impl IntoIterator<Item = (impl AsRef<str>, &'t crate::Tensor)>,
    ) -> Result<std::collections::BTreeMap<String, &'t crate::Tensor>> {
        let mut named = std::collections::BTreeMap::new();
        for (name, tensor) in tensors {
            let name = name.as_ref();
            if named.insert(name.to_owned(), tensor).is_some() {
                crate::error::bail!(InvalidArgument, self.op, "two tensors have the name {name:?}; rename one");
            }
        }
        Ok(named)
    }
}
