//! What a header says of one tensor, in any format.

use super::float8::Float8;
use super::job::Job;
use crate::layout::check_shape;
use crate::{DType, Device, Error, Result, Tensor};

/// The most axes that a header may give a tensor, which is NumPy's limit. A tensor with more axes than a `Tensor` can
/// have is still listed, though it cannot be read.
pub(super) const MAX_LISTED_AXES: usize = 64;
/// In characters.
const MAX_STORED_DTYPE: usize = 64;

/// How a file encodes a tensor's elements.
#[derive(Debug, Clone, Copy)]
pub(super) enum Encoding {
    Plain(DType),
    Float8(Float8),
}

impl Encoding {
    fn dtype(self) -> DType {
        match self {
            Encoding::Plain(dtype) => dtype,
            Encoding::Float8(_) => DType::BF16,
        }
    }

    /// An element's bytes in the file.
    pub fn size(self) -> usize {
        match self {
            Encoding::Plain(dtype) => dtype.size(),
            Encoding::Float8(_) => 1,
        }
    }

    /// A tensor of a file's little-endian elements, in row-major order.
    pub fn decode(self, mut bytes: Vec<u8>, shape: &[usize], device: &Device) -> Result<Tensor> {
        if let Encoding::Float8(kind) = self {
            bytes = kind.widen(&bytes)?;
        }
        Tensor::from_bytes(&bytes, shape, self.dtype(), device)
    }
}

/// A tensor in a file, as the header describes it. One that cannot be read has an entry too.
#[derive(Debug, Clone)]
pub struct Entry {
    name: String,
    shape: Vec<usize>,
    stored_dtype: String,
    /// An error says why the tensor cannot be read.
    encoding: Result<Encoding, String>,
    complex_dtype: Option<DType>,
}

impl Entry {
    pub(super) fn new(name: String, shape: Vec<usize>, stored: &str, encoding: Result<Encoding, String>) -> Entry {
        let encoding = encoding.and_then(|encoding| match check_shape("", &shape) {
            Err(Error::Shape { detail, .. }) => Err(detail),
            _ => Ok(encoding),
        });
        Entry {
            name,
            shape,
            stored_dtype: stored.chars().take(MAX_STORED_DTYPE).collect(),
            encoding,
            complex_dtype: None,
        }
    }

    pub(super) fn with_complex_dtype(self, complex_dtype: Option<DType>) -> Entry {
        Entry { complex_dtype, ..self }
    }

    /// For a complex array, the entry that its real or its imaginary part would have alone.
    pub(super) fn complex_part(&self) -> Option<Entry> {
        let encoding = Ok(Encoding::Plain(self.complex_dtype?));
        Some(Entry::new(self.name.clone(), self.shape.clone(), &self.stored_dtype, encoding))
    }

    /// The name that reads it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The size of each axis. It is empty for a member of an archive that is not an array.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The dtype that reading gives, or `None` if there is a [`problem`](Entry::problem). 8-bit floats give bf16.
    pub fn dtype(&self) -> Option<DType> {
        self.encoding.as_ref().ok().map(|encoding| encoding.dtype())
    }

    /// For NumPy's `complex64` and `complex128`, the dtype of the parts that `Npz::complex` gives.
    pub fn complex_dtype(&self) -> Option<DType> {
        self.complex_dtype
    }

    /// The file's own word for the dtype, such as `F8_E4M3` or `<c8`, up to 64 characters of it.
    pub fn stored_dtype(&self) -> &str {
        &self.stored_dtype
    }

    /// Why no device can read this as a [`Tensor`], and the way out.
    pub fn problem(&self) -> Option<&str> {
        self.encoding.as_ref().err().map(String::as_str)
    }

    /// The bytes of its elements in the file, if it can be read.
    pub(super) fn bytes(&self) -> Option<usize> {
        self.encoding.as_ref().ok().map(|encoding| self.shape.iter().product::<usize>() * encoding.size())
    }

    /// Refuses a tensor that `device` cannot have, and gives its encoding and its bytes in the file.
    pub(super) fn check(&self, job: Job<'_>, device: &Device) -> Result<(Encoding, usize)> {
        let encoding = *self.encoding.as_ref().map_err(|problem| job.error(problem))?;
        let dtype = encoding.dtype();
        if !device.supports(dtype) {
            let problem = format!("{device} has no {dtype}; read the file on Device::cpu(), and convert it there");
            let detail = format!("{}: {}", job.path.display(), job.describe(problem));
            return Err(Error::Unsupported { op: job.op, detail });
        }
        Ok((encoding, self.bytes().unwrap_or_default()))
    }
}
