//! The header of one file.

use std::collections::BTreeMap;

use super::reader::Reader;
use super::tensors::{TensorData, TensorInfo};
use super::value::GgufValue;
use crate::Result;
use crate::error::quote;
use crate::io::catalog::Catalog;
use crate::io::format::Format;
use crate::io::input_file::InputFile;
use crate::io::job::Job;

pub(super) type Metadata = BTreeMap<String, GgufValue>;

/// The most keys that a file may have, and the most tensors.
const MAX_COUNT: u64 = 65_536;
const DEFAULT_ALIGNMENT: u64 = 32;

pub(super) fn read(job: Job<'_>) -> Result<(Catalog<TensorData>, Metadata)> {
    let input = InputFile::open(job, &[Format::Gguf])?;
    let mut reader = Reader::new(job, &input);
    if reader.bytes()? != *b"GGUF" {
        return Err(job.error("it is not a GGUF file, which would begin with those four letters"));
    }
    match reader.u32()? {
        2 | 3 => {}
        0x0200_0000 | 0x0300_0000 => return Err(job.error("it is big-endian; convert it with gguf-convert-endian")),
        version => return Err(job.error(format!("it is version {version} of GGUF, and only 2 and 3 can be read"))),
    }
    let tensor_count = reader.u64()?;
    let key_count = reader.u64()?;
    for (count, what) in [(tensor_count, "tensors"), (key_count, "keys")] {
        if count > MAX_COUNT {
            return Err(job.error(format!("it claims {count} {what}, and the limit is {MAX_COUNT}")));
        }
    }
    let mut metadata = Metadata::new();
    for _ in 0..key_count {
        let key = reader.name()?;
        if metadata.insert(key, reader.value()?).is_some() {
            return Err(reader.error("the metadata has this key twice"));
        }
    }
    let mut infos = (0..tensor_count).map(|_| TensorInfo::read(&mut reader)).collect::<Result<Vec<_>>>()?;

    let alignment = metadata.get("general.alignment").map_or(Some(DEFAULT_ALIGNMENT), GgufValue::as_u64);
    let Some(alignment) = alignment.filter(|alignment| alignment.is_power_of_two()) else {
        return Err(job.error("its general.alignment is not a power of two"));
    };
    let data_start = reader.position.next_multiple_of(alignment);
    infos.sort_by_key(|info| (info.offset, info.bytes));
    check_offsets(job, &infos, alignment, input.length.saturating_sub(data_start))?;
    let tensors = infos.into_iter().map(|info| info.locate(data_start)).collect();
    Ok((Catalog::new(job, input, tensors)?, metadata))
}

/// Checks that each tensor is aligned, overlaps no other, and lies in the `room` bytes that follow the header. The
/// tensors must be in the order of their offsets.
fn check_offsets(job: Job<'_>, tensors: &[TensorInfo], alignment: u64, room: u64) -> Result<()> {
    let mut previous: Option<&TensorInfo> = None;
    for tensor in tensors.iter().filter(|tensor| tensor.bytes > 0) {
        let job = job.on(tensor.entry.name());
        let offset = tensor.offset;
        job.check_holds(format_args!("its data at offset {offset}"), tensor.bytes, room.saturating_sub(offset))?;
        if !offset.is_multiple_of(alignment) {
            return Err(job.error(format!("its offset {offset} is no multiple of the alignment, {alignment}")));
        }
        if let Some(previous) = previous
            && previous.offset + previous.bytes > offset
        {
            return Err(job.error(format!("its data overlaps that of {}", quote(previous.entry.name()))));
        }
        previous = Some(tensor);
    }
    Ok(())
}
