//! The header of a safetensors file: its length, then JSON that gives each tensor's dtype, shape and bytes.
//!
//! The `safetensors` crate is not used. It drops a repeated name, puts no limit on a shape, and refuses a whole file
//! for one dtype that it does not know.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_core::de::{Error, IgnoredAny, MapAccess};
use serde_json::Value;

use super::json::{self, Fields, Numbers, Object};
use crate::error::{bail, quote};
use crate::io::catalog::{Catalog, Place};
use crate::io::entry::{Encoding, Entry};
use crate::io::float8::Float8;
use crate::io::input_file::InputFile;
use crate::io::job::Job;
use crate::{DType, Device, Result, Tensor};

/// The format's own limit.
pub const MAX_HEADER: u64 = 100_000_000;
const MAX_METADATA_KEYS: usize = 1 << 16;
const METADATA: &str = "__metadata__";
/// The bytes that give the header's length.
const PREFIX: usize = size_of::<u64>();

pub type Metadata = BTreeMap<String, String>;

/// The format's name for a dtype: `BOOL`, `U8`, `BF16`.
fn dtype_name(dtype: DType) -> String {
    dtype.to_string().to_uppercase()
}

fn encoding(stored: &str) -> Result<Encoding, String> {
    Ok(Encoding::Float8(match stored {
        "F8_E4M3" => Float8::E4M3,
        "F8_E5M2" => Float8::E5M2,
        "F8_E4M3FNUZ" => Float8::E4M3Fnuz,
        "F8_E5M2FNUZ" => Float8::E5M2Fnuz,
        "F8_E8M0" => Float8::E8M0,
        "C64" => return Err("complex tensors (C64) are not supported; save the real and imaginary parts".into()),
        _ => {
            let plain = DType::ALL.iter().copied().find(|&dtype| dtype_name(dtype) == stored).map(Encoding::Plain);
            return plain
                .ok_or_else(|| format!("these tensors ({}) are not supported; save them as f32", quote(stored)));
        }
    }))
}

/// A tensor's bytes in the file.
#[derive(Debug)]
pub struct ByteRange(Range<u64>);

impl Place for ByteRange {
    fn offset(&self) -> u64 {
        self.0.start
    }

    fn load(&self, job: Job<'_>, input: &InputFile, entry: &Entry, device: &Device) -> Result<Tensor> {
        let (encoding, count) = entry.check(job, device)?;
        encoding.decode(job.read(&mut input.reader(self.0.clone()), count)?, entry.shape(), device)
    }
}

/// Reads the header, and checks that the tensors fill the rest of the file, with no gap and no overlap.
pub fn read(job: Job<'_>, input: InputFile) -> Result<(Catalog<ByteRange>, Metadata)> {
    let prefix = job.read(&mut &input.start[..], PREFIX)?;
    let size = u64::from_le(bytemuck::pod_read_unaligned(&prefix));
    if size > MAX_HEADER {
        let problem = format!("its header would have {size} bytes, and the limit is {MAX_HEADER}");
        return Err(job.error(format!("it is not a safetensors file: {problem}")));
    }
    job.check_holds("the header", size, input.length.saturating_sub(PREFIX as u64))?;
    let mut header = Header::default();
    let data_start = PREFIX as u64 + size;
    json::read(input.reader(PREFIX as u64..data_start), &mut header)
        .map_err(|error| json::malformed(job, "header", error))?;

    header.tensors.sort_by_key(|(_, ByteRange(bytes))| (bytes.start, bytes.end));
    let mut data_bytes = 0;
    for (entry, ByteRange(range)) in &mut header.tensors {
        if range.start != data_bytes {
            let problem = format!("the header is malformed: it starts at {}, and should at {data_bytes}", range.start);
            return Err(job.on(entry.name()).error(problem));
        }
        data_bytes = range.end;
        *range = data_start.saturating_add(range.start)..data_start.saturating_add(range.end);
    }
    let left = input.length.saturating_sub(data_start);
    job.check_holds("the data", data_bytes, left)?;
    if data_bytes < left {
        return Err(job.error(format!("its tensors have {data_bytes} bytes, but {left} follow the header")));
    }
    Ok((Catalog::new(job, input, header.tensors)?, header.metadata.unwrap_or_default()))
}

#[derive(Default)]
struct Header {
    /// Their ranges count from the end of the header.
    tensors: Vec<(Entry, ByteRange)>,
    metadata: Option<Metadata>,
}

impl Fields for Header {
    fn field<'de, A: MapAccess<'de>>(&mut self, name: &str, values: &mut A) -> Result<(), A::Error> {
        if name == METADATA {
            let mut metadata = Metadata::new();
            values.next_value_seed(Object(&mut metadata))?;
            return json::set(&mut self.metadata, metadata);
        }
        let mut description = Description::default();
        values.next_value_seed(Object(&mut description))?;
        self.tensors.push(description.check(name).map_err(Error::custom)?);
        Ok(())
    }
}

impl Fields for Metadata {
    fn field<'de, A: MapAccess<'de>>(&mut self, key: &str, values: &mut A) -> Result<(), A::Error> {
        if self.len() == MAX_METADATA_KEYS {
            return Err(Error::custom(format!("there are more than {MAX_METADATA_KEYS} keys")));
        }
        match self.insert(key.into(), values.next_value()?) {
            Some(_) => Err(json::repeated()),
            None => Ok(()),
        }
    }
}

#[derive(Default)]
struct Description {
    dtype: Option<String>,
    shape: Option<Vec<u64>>,
    offsets: Option<Vec<u64>>,
}

impl Fields for Description {
    fn field<'de, A: MapAccess<'de>>(&mut self, key: &str, values: &mut A) -> Result<(), A::Error> {
        match key {
            "dtype" => json::set(&mut self.dtype, values.next_value()?),
            "shape" => json::set(&mut self.shape, values.next_value::<Numbers>()?.list()?),
            "data_offsets" => json::set(&mut self.offsets, values.next_value::<Numbers>()?.list()?),
            _ => values.next_value().map(|IgnoredAny| ()),
        }
    }
}

impl Description {
    fn check(self, name: &str) -> Result<(Entry, ByteRange), String> {
        let (Some(stored), Some(shape), Some(&[start, end])) = (self.dtype, self.shape, self.offsets.as_deref()) else {
            return Err("it needs a dtype, a shape and two data_offsets".into());
        };
        let shape = shape.into_iter().map(|size| usize::try_from(size).unwrap_or(usize::MAX)).collect();
        let entry = Entry::new(name.into(), shape, &stored, encoding(&stored));
        let given = end.checked_sub(start).ok_or("its data_offsets are in the wrong order")?;
        match entry.bytes() {
            Some(needed) if needed as u64 != given => {
                Err(format!("its shape needs {needed} bytes, and it has {given}"))
            }
            _ => Ok((entry, ByteRange(start..end))),
        }
    }
}

/// All that comes before the elements of `tensors`, which follow in this order.
pub fn write(job: Job<'_>, tensors: &[(String, &Tensor)], metadata: Metadata) -> Result<Vec<u8>> {
    let mut fields = Vec::new();
    let mut start = 0u64;
    if metadata.len() > MAX_METADATA_KEYS {
        bail!(
            InvalidArgument,
            job.op,
            "the metadata has {} keys, and the limit is {MAX_METADATA_KEYS}",
            metadata.len()
        );
    }
    if !metadata.is_empty() {
        fields.push(format!(r#""{METADATA}":{}"#, Value::from_iter(metadata)));
    }
    for (name, tensor) in tensors {
        if name == METADATA {
            bail!(InvalidArgument, job.op, "the format reserves the name {name:?}; rename that tensor");
        }
        let end = start.saturating_add((tensor.numel() * tensor.dtype().size()) as u64);
        let name = Value::from(&name[..]);
        let dtype = dtype_name(tensor.dtype());
        let shape = Value::from(tensor.shape());
        fields.push(format!(r#"{name}:{{"dtype":"{dtype}","shape":{shape},"data_offsets":[{start},{end}]}}"#));
        start = end;
    }
    let mut header = format!("{{{}}}", fields.join(",")).into_bytes();
    header.resize(header.len().next_multiple_of(PREFIX), b' ');
    let size = header.len() as u64;
    if size > MAX_HEADER {
        return Err(job.error(format!("the header would have {size} bytes, and the limit is {MAX_HEADER}")));
    }
    Ok([&size.to_le_bytes()[..], &header].concat())
}
