//! NumPy's `.npy`: a signature, a header that is a Python dict, and the elements.

mod complex;
mod descr;
mod header;

use std::io::Read;
use std::path::Path;

use super::disk::replace;
use super::entry::{Encoding, Entry};
use super::format::Format;
use super::input_file::InputFile;
use super::job::Job;
use crate::{Device, Result, Tensor};
pub use complex::{NumpyArray, read_npy_complex, write_npy_complex};
use header::header_of;
pub(super) use header::read_header;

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
#[doc(alias = "load")]
pub fn read_npy(path: impl AsRef<Path>, device: &Device) -> Result<Tensor> {
    let job = Job::new("read_npy", path.as_ref());
    open(job, |mut reader, entry, arrangement| arrangement.load(job, &mut reader, entry, device))
}

/// Reads the header, and has `load` read the elements.
fn open<T>(job: Job<'_>, load: impl FnOnce(&mut dyn Read, &Entry, &Arrangement) -> Result<T>) -> Result<T> {
    let input = InputFile::open(job, &[Format::Npy])?;
    let mut reader = input.reader(0..input.length);
    let (entry, arrangement) = read_header(job, "", &mut reader, input.length)?;
    load(&mut reader, &entry, &arrangement)
}

/// Writes a file for `numpy.load`. NumPy has no bf16, and reads it as `V2`: follow with `.view(ml_dtypes.bfloat16)`.
#[doc(alias = "save")]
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
    /// The offset of the first element.
    pub start: usize,
    big_endian: bool,
    fortran_order: bool,
}

impl Arrangement {
    /// Reads the elements, which come next.
    pub fn load(&self, job: Job<'_>, reader: &mut impl Read, entry: &Entry, device: &Device) -> Result<Tensor> {
        let (encoding, bytes) = entry.check(job, device)?;
        self.decode(job.read(reader, bytes)?, encoding, entry.shape(), device)
    }

    fn decode(&self, mut bytes: Vec<u8>, encoding: Encoding, shape: &[usize], device: &Device) -> Result<Tensor> {
        if self.big_endian {
            bytes.chunks_exact_mut(encoding.size()).for_each(<[u8]>::reverse);
        }
        if !self.fortran_order {
            return encoding.decode(bytes, shape, device);
        }
        // Fortran order is row-major order with the axes reversed.
        let reversed_axes: Vec<usize> = (0..shape.len()).rev().collect();
        let reversed_shape: Vec<usize> = shape.iter().rev().copied().collect();
        encoding.decode(bytes, &reversed_shape, device)?.permute(reversed_axes)
    }
}
