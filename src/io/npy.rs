//! NumPy's `.npy`: a signature, a header that is a Python dict, and the elements.
//!
//! `py_literal` parses the header. The crates that wrap it allocate what a header claims before they check it.

use std::io::{Read, Write};
use std::path::Path;

use py_literal::Value;

use super::Job;
use crate::dtype::Kind;
use crate::{DType, Device, Result, Tensor};

const SIGNATURE: &[u8] = b"\x93NUMPY";
/// What version 1 can hold. Only structured arrays have ever needed more.
const MAX_HEADER: usize = u16::MAX as usize;
/// NumPy starts the elements at a multiple of this.
const ALIGNMENT: usize = 64;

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
    let (mut file, length) = job.open()?;
    Header::read(job, &mut file, length, device)?.load(job, &mut file, device)
}

/// Writes a file for `numpy.load`. NumPy has no bf16, and reads it as `V2`: follow with `.view(ml_dtypes.bfloat16)`.
pub fn write_npy(path: impl AsRef<Path>, tensor: &Tensor) -> Result<()> {
    let job = Job::new("write_npy", path.as_ref());
    job.replace(|file| write(job, file, tensor))
}

pub(super) fn write(job: Job<'_>, writer: &mut impl Write, tensor: &Tensor) -> Result<()> {
    let dtype = tensor.dtype();
    let order = if dtype.size() == 1 { '|' } else { '<' };
    let sizes: String = tensor.shape().iter().map(|size| format!("{size},")).collect();
    let dict = format!("{{'descr': '{order}{}', 'fortran_order': False, 'shape': ({sizes}), }}", code(dtype));
    let before = SIGNATURE.len() + 4;
    let width = (before + dict.len() + 1).next_multiple_of(ALIGNMENT) - before - 1;
    let text = format!("{dict:width$}\n");
    job.write(writer, &[SIGNATURE, &[1, 0], &(text.len() as u16).to_le_bytes(), text.as_bytes()].concat())?;
    job.write(writer, &tensor.to_bytes()?)
}

/// NumPy's code for a dtype, without the byte order. bf16 is two raw bytes, as `ml_dtypes` has it.
fn code(dtype: DType) -> String {
    let letter = match dtype.kind() {
        Kind::Bool => 'b',
        Kind::Unsigned => 'u',
        Kind::Signed => 'i',
        Kind::Float if dtype == DType::BF16 => 'V',
        Kind::Float => 'f',
    };
    format!("{letter}{}", dtype.size())
}

pub(super) struct Header {
    dtype: DType,
    big_endian: bool,
    fortran_order: bool,
    shape: Vec<usize>,
}

impl Header {
    /// Reads up to the elements, and checks that `device` can have them and that `length` bytes in all hold them.
    pub fn read(job: Job<'_>, reader: &mut impl Read, length: u64, device: &Device) -> Result<Header> {
        let start = job.read(reader, SIGNATURE.len() + 2)?;
        let width = match start.strip_prefix(SIGNATURE) {
            Some([1, 0]) => 2,
            Some([2 | 3, 0]) => 4,
            Some([major, minor]) => return Err(job.error(format!("its version is {major}.{minor}, not 1.0 to 3.0"))),
            _ => return Err(job.error("it is not in the .npy format")),
        };
        let size = job.read(reader, width)?.iter().rfold(0, |size, &byte| size << 8 | usize::from(byte));
        let left = length.saturating_sub((start.len() + width) as u64);
        job.check_holds("the header", size as u64, left)?;
        if size > MAX_HEADER {
            return Err(job.error(format!("the header has {size} bytes, and the limit is {MAX_HEADER}")));
        }
        let text = job.read(reader, size)?;
        let header = Header::parse(String::from_utf8_lossy(&text).trim()).map_err(|problem| job.error(problem))?;
        let Header { dtype, shape, .. } = &header;
        let bytes = job.check_tensor(shape, *dtype, device)?;
        job.check_holds(format_args!("the shape {shape:?} of {dtype}"), bytes as u64, left - size as u64)?;
        Ok(header)
    }

    fn parse(text: &str) -> Result<Header, String> {
        let malformed = || format!("the header is malformed: {:?}", text.chars().take(200).collect::<String>());
        if text.contains("[(") {
            return Err("structured arrays are not supported; save each field as an array".into());
        }
        // The dict, the shape and a date's unit have a bracket each. Deep nesting takes the parser exponential time.
        if text.matches(['{', '(', '[']).count() > 3 {
            return Err(malformed());
        }
        // Python 2 wrote sizes as `3L`.
        let literal = text.replace("L,", ",").replace("L)", ")").parse::<Value>().map_err(|_| malformed())?;
        let field = |name: &str| {
            let is_named = |key: &Value| key.as_string().is_some_and(|key| key == name);
            literal.as_dict()?.iter().find(|(key, _)| is_named(key)).map(|(_, value)| value)
        };
        let (Some(Value::String(descr)), Some(&Value::Boolean(fortran_order)), Some(Value::Tuple(sizes))) =
            (field("descr"), field("fortran_order"), field("shape"))
        else {
            return Err(malformed());
        };
        let shape: Option<_> = sizes.iter().map(|size| usize::try_from(size.as_integer()?).ok()).collect();
        let (dtype, big_endian) = (dtype(descr)?, descr.starts_with('>'));
        Ok(Header { dtype, big_endian, fortran_order, shape: shape.ok_or_else(malformed)? })
    }

    /// Reads the elements, which come next.
    pub fn load(mut self, job: Job<'_>, reader: &mut impl Read, device: &Device) -> Result<Tensor> {
        let size = self.dtype.size();
        let mut bytes = job.read(reader, self.shape.iter().product::<usize>() * size)?;
        if self.big_endian {
            bytes.chunks_exact_mut(size).for_each(<[u8]>::reverse);
        }
        if !self.fortran_order {
            return Tensor::from_bytes(&bytes, self.shape, self.dtype, device);
        }
        self.shape.reverse();
        let reversed: Vec<usize> = (0..self.shape.len()).rev().collect();
        Tensor::from_bytes(&bytes, self.shape, self.dtype, device)?.permute(reversed)
    }
}

/// The dtype of one of NumPy's type strings, such as `<f4`.
fn dtype(descr: &str) -> Result<DType, String> {
    let wanted = descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr);
    DType::ALL.iter().copied().find(|&dtype| code(dtype) == wanted).ok_or_else(|| {
        let (kind, advice) = match wanted.chars().next() {
            Some('O') => ("object", "they hold pickled Python, so convert with astype"),
            Some('S' | 'U' | 'a') => ("string", "save numbers only"),
            Some('c') => ("complex", "save the real and imaginary parts"),
            Some('M') => ("datetime", "convert with astype('int64')"),
            Some('m') => ("timedelta", "convert with astype('int64')"),
            _ => ("these", "convert with astype('float32')"),
        };
        format!("{kind} arrays ({descr:?}) are not supported; {advice}")
    })
}
