//! NumPy's `.npy`: a signature, a header that is a Python dict, and the elements.

mod descr;
mod header;

use std::io::Read;
use std::path::Path;

use super::disk::replace;
use super::entry::Entry;
use super::format::Format;
use super::job::Job;
use super::source::Source;
use crate::{Device, Result, Tensor};
pub(super) use header::{header_of, read_header};

/// Reads a file that `numpy.save` wrote. One in Fortran order gives a transposed view.
///
/// ```
/// # use cltensor::{Device, Tensor, io};
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("x.npy");
/// io::write_npy(&path, &Tensor::from_vec(vec![1i16, 2], [2, 1], &Device::cpu())?)?;
/// assert_eq!(io::read_npy(&path, &Device::cpu())?.to_vec::<i16>()?, [1, 2]);
/// # Ok::<(), cltensor::Error>(())
/// ```
pub fn read_npy(path: impl AsRef<Path>, device: &Device) -> Result<Tensor> {
    let job = Job::new("read_npy", path.as_ref());
    let source = Source::open(job, &[Format::Npy])?;
    let mut reader = source.part(0..source.length);
    let (entry, arrangement) = read_header(job, "", &mut reader, source.length)?;
    arrangement.load(job, &mut reader, &entry, device)
}

/// Writes a file for `numpy.load`. NumPy has no bf16, and reads it as `V2`: follow with `.view(ml_dtypes.bfloat16)`.
pub fn write_npy(path: impl AsRef<Path>, tensor: &Tensor) -> Result<()> {
    let job = Job::new("write_npy", path.as_ref());
    replace(job, |file| {
        job.write(file, &header_of(tensor))?;
        job.write(file, &tensor.to_bytes()?)
    })
}

/// How an array's elements lie in its file.
#[derive(Debug, Default)]
pub(super) struct Arrangement {
    /// The bytes before the first.
    pub start: usize,
    big_endian: bool,
    fortran_order: bool,
}

impl Arrangement {
    /// Reads the elements, which come next.
    pub fn load(&self, job: Job<'_>, reader: &mut impl Read, entry: &Entry, device: &Device) -> Result<Tensor> {
        let (encoding, count) = entry.check(job, device)?;
        let mut bytes = job.read(reader, count)?;
        if self.big_endian {
            bytes.chunks_exact_mut(encoding.size()).for_each(<[u8]>::reverse);
        }
        if !self.fortran_order {
            return encoding.decode(bytes, entry.shape(), device);
        }
        let (axes, shape): (Vec<usize>, Vec<usize>) = entry.shape().iter().copied().enumerate().rev().unzip();
        encoding.decode(bytes, &shape, device)?.permute(axes)
    }
}
