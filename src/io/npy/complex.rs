//! NumPy's complex arrays, which interleave the real and imaginary parts.

use std::io::Read;
use std::path::Path;

use super::header::header_for;
use super::{Arrangement, header_of, open};
use crate::io::disk::replace;
use crate::io::entry::Entry;
use crate::io::job::Job;
use crate::scratch::scratch;
use crate::{Complex, DType, Device, Result, Tensor};

/// Reads a file of `complex64` or `complex128`, as parts of f32 or f64. A real array gets imaginary parts of zero.
///
/// ```
/// # use cltensor::{Complex, Device, Tensor, io};
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("z.npy");
/// let z = Complex::from(Tensor::from_vec(vec![1.0f32, 2.0], [2], &Device::cpu())?) * (1.0, -1.0);
/// io::write_npy_complex(&path, &z)?;
/// assert_eq!(io::read_npy_complex(&path, &Device::cpu())?.to_string(), "[1.-1.j 2.-2.j]");
/// # Ok::<(), cltensor::Error>(())
/// ```
pub fn read_npy_complex(path: impl AsRef<Path>, device: &Device) -> Result<Complex> {
    let job = Job::new("read_npy_complex", path.as_ref());
    open(job, |mut reader, entry, arrangement| arrangement.load_complex(job, &mut reader, entry, device))
}

/// Writes `complex128` for parts of f64, and `complex64` for any others, which it holds exactly.
pub fn write_npy_complex(path: impl AsRef<Path>, numbers: &Complex) -> Result<()> {
    let job = Job::new("write_npy_complex", path.as_ref());
    let contents = NumpyArray::from(numbers).contents(job)?;
    replace(job, |file| contents.iter().try_for_each(|bytes| job.write(file, bytes)))
}

/// A reference to a [`Tensor`] or a [`Complex`], so that one archive can hold both.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum NumpyArray<'a> {
    /// A real array.
    Real(&'a Tensor),
    /// A complex array.
    Complex(&'a Complex),
}

impl<'a> From<&'a Tensor> for NumpyArray<'a> {
    fn from(tensor: &'a Tensor) -> NumpyArray<'a> {
        NumpyArray::Real(tensor)
    }
}

impl<'a> From<&'a Complex> for NumpyArray<'a> {
    fn from(numbers: &'a Complex) -> NumpyArray<'a> {
        NumpyArray::Complex(numbers)
    }
}

impl NumpyArray<'_> {
    /// The header and the elements of its `.npy` file.
    pub(in crate::io) fn contents(self, job: Job<'_>) -> Result<[Vec<u8>; 2]> {
        let numbers = match self {
            NumpyArray::Real(tensor) => return Ok([header_of(tensor), tensor.to_bytes()?]),
            NumpyArray::Complex(numbers) => numbers.checked(job.op)?,
        };
        let dtype = if numbers.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
        let numbers = numbers.cast(dtype);
        let size = dtype.size();
        numbers.eval()?;
        let mut pairs = scratch::<u8>(numbers.numel().saturating_mul(2 * size))?;
        for (start, part) in [(0, &numbers.re), (size, &numbers.im)] {
            for (pair, element) in pairs.chunks_exact_mut(2 * size).zip(part.to_bytes()?.chunks_exact(size)) {
                pair[start..start + size].copy_from_slice(element);
            }
        }
        Ok([header_for(&format!("<c{}", 2 * size), numbers.shape()), pairs])
    }
}

impl Arrangement {
    /// [`load`](Arrangement::load), for an array that may be complex.
    pub fn load_complex(
        &self,
        job: Job<'_>,
        reader: &mut impl Read,
        entry: &Entry,
        device: &Device,
    ) -> Result<Complex> {
        let Some(part) = entry.complex_part() else { return self.load(job, reader, entry, device).map(Complex::from) };
        let (encoding, count) = part.check(job, device)?;
        let pairs = job.read(reader, count.saturating_mul(2))?;
        let size = encoding.size();
        let load = |start: usize| {
            let mut bytes = scratch::<u8>(count)?;
            for (element, pair) in bytes.chunks_exact_mut(size).zip(pairs.chunks_exact(2 * size)) {
                element.copy_from_slice(&pair[start..start + size]);
            }
            self.decode(bytes, encoding, entry.shape(), device)
        };
        Ok(Complex { re: load(0)?, im: load(size)? })
    }
}
