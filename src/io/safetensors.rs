//! safetensors: the length of a JSON header, the header, and every tensor's elements end to end.
//!
//! The `safetensors` crate parses, checks and writes the header. Its reader wants the whole file in memory, and its
//! writer has no way to hear of a failed download, so the elements are streamed here.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use super::Job;
use crate::error::bail;
use crate::{DType, Device, Result, Tensor};

/// The format's own limit.
const MAX_HEADER: u64 = 100_000_000;
const RESERVED_NAME: &str = "__metadata__";

fn format_dtype(dtype: DType) -> Dtype {
    match dtype {
        DType::Bool => Dtype::BOOL,
        DType::U8 => Dtype::U8,
        DType::I8 => Dtype::I8,
        DType::U16 => Dtype::U16,
        DType::I16 => Dtype::I16,
        DType::U32 => Dtype::U32,
        DType::I32 => Dtype::I32,
        DType::U64 => Dtype::U64,
        DType::I64 => Dtype::I64,
        DType::F16 => Dtype::F16,
        DType::BF16 => Dtype::BF16,
        DType::F32 => Dtype::F32,
        DType::F64 => Dtype::F64,
    }
}

/// Reads every tensor of a safetensors file. Its free-form metadata is ignored.
///
/// ```
/// # use cltensor::{DType, Device, Tensor, io};
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("model.safetensors");
/// io::write_safetensors(&path, [("bias", &Tensor::zeros([8], DType::BF16, &Device::cpu())?)])?;
/// let weights = io::read_safetensors(&path, &Device::cpu())?;
/// assert_eq!(weights["bias"].dtype(), DType::BF16);
/// io::write_safetensors(&path, &weights)?;
/// # Ok::<(), cltensor::Error>(())
/// ```
pub fn read_safetensors(path: impl AsRef<Path>, device: &Device) -> Result<BTreeMap<String, Tensor>> {
    let job = Job::new("read_safetensors", path.as_ref());
    let (mut file, length) = job.open()?;
    let size: u64 = u64::from_le(bytemuck::pod_read_unaligned(&job.read(&mut file, size_of::<u64>())?));
    if size > MAX_HEADER {
        return Err(job.error(format!("it is not a safetensors file: its header would have {size} bytes")));
    }
    let left = length.saturating_sub(size_of::<u64>() as u64);
    job.check_holds("the header", size, left)?;
    // Parsing checks that the tensors follow each other without gaps, and that each has the size of its shape.
    let header: Metadata = serde_json::from_slice(&job.read(&mut file, size as usize)?)
        .map_err(|error| job.error(format!("the header is malformed: {error}")))?;
    let (data, left) = (header.data_len() as u64, left - size);
    job.check_holds("the data", data, left)?;
    if data < left {
        return Err(job.error(format!("its tensors have {data} bytes, but {left} follow the header")));
    }

    let mut entries: Vec<_> = header.tensors().into_iter().collect();
    entries.sort_by_key(|(_, info)| info.data_offsets);
    let check = |(name, info): &(String, &TensorInfo)| {
        let job = Job { tensor: Some(name), ..job };
        let Some(&dtype) = DType::ALL.iter().find(|&&dtype| format_dtype(dtype) == info.dtype) else {
            let kind = if info.dtype == Dtype::C64 { "complex" } else { "these" };
            return Err(job.error(format!("{kind} tensors ({}) are not supported; save them as f32", info.dtype)));
        };
        Ok((dtype, job.check_tensor(&info.shape, dtype, device)?))
    };
    let checked = entries.iter().map(check).collect::<Result<Vec<_>>>()?;
    let load = |((name, info), (dtype, bytes)): ((String, &TensorInfo), _)| {
        Ok((name, Tensor::from_bytes(&job.read(&mut file, bytes)?, &info.shape, dtype, device)?))
    };
    entries.into_iter().zip(checked).map(load).collect()
}

/// Writes named tensors as a safetensors file.
pub fn write_safetensors<'a>(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
) -> Result<()> {
    let job = Job::new("write_safetensors", path.as_ref());
    let mut tensors: Vec<_> = job.by_name(tensors)?.into_iter().collect();
    // With the widest elements first, each tensor is aligned for readers that map the file.
    tensors.sort_by_key(|(_, tensor)| Reverse(tensor.dtype().size()));
    let (mut entries, mut start) = (Vec::new(), 0usize);
    for (name, tensor) in &tensors {
        if name == RESERVED_NAME {
            bail!(InvalidArgument, job.op, "the format reserves the name {name:?}; rename that tensor");
        }
        let end = start.saturating_add(tensor.numel() * tensor.dtype().size());
        let (dtype, shape) = (format_dtype(tensor.dtype()), tensor.shape().to_vec());
        entries.push((name.clone(), TensorInfo { dtype, shape, data_offsets: (start, end) }));
        start = end;
    }
    let header = Metadata::new(None, entries).map_err(|error| job.error(error))?;
    let mut header = serde_json::to_vec(&header).map_err(|error| job.error(error))?;
    header.resize(header.len().next_multiple_of(size_of::<u64>()), b' ');
    let size = header.len() as u64;
    if size > MAX_HEADER {
        return Err(job.error(format!("the header would have {size} bytes, and the limit is {MAX_HEADER}")));
    }
    job.replace(|file| {
        job.write(file, &size.to_le_bytes())?;
        job.write(file, &header)?;
        tensors.iter().try_for_each(|(_, tensor)| job.write(file, &tensor.to_bytes()?))
    })
}
