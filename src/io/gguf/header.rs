//! The header of one file.

use std::collections::BTreeMap;

use super::reader::Reader;
use super::tensors::{Listed, Stored};
use super::value::GgufValue;
use crate::Result;
use crate::error::quote;
use crate::io::catalog::Catalog;
use crate::io::format::Format;
use crate::io::input_file::InputFile;
use crate::io::job::Job;

pub(super) type Metadata = BTreeMap<String, GgufValue>;

/// Of keys, and of tensors, in a file.
const MAX_COUNT: u64 = 65_536;
const DEFAULT_ALIGNMENT: u64 = 32;

pub(super) fn read(job: Job<'_>) -> Result<(Catalog<Stored>, Metadata)> {
    let source = InputFile::open(job, &[Format::Gguf])?;
    let mut reader = Reader::new(job, &source);
    if reader.bytes()? != *b"GGUF" {
        return Err(job.error("it is not a GGUF file, which would begin with those four letters"));
    }
    match reader.u32()? {
        2 | 3 => {}
        0x0200_0000 | 0x0300_0000 => return Err(job.error("it is big-endian; convert it with gguf-convert-endian")),
        version => return Err(job.error(format!("it is version {version} of GGUF, and only 2 and 3 can be read"))),
    }
    let tensors = reader.u64()?;
    let keys = reader.u64()?;
    for (count, what) in [(tensors, "tensors"), (keys, "keys")] {
        if count > MAX_COUNT {
            return Err(job.error(format!("it claims {count} {what}, and the limit is {MAX_COUNT}")));
        }
    }
    let mut metadata = Metadata::new();
    for _ in 0..keys {
        if metadata.insert(reader.name()?, reader.value()?).is_some() {
            return Err(reader.error("the metadata has this key twice"));
        }
    }
    let mut listed = (0..tensors).map(|_| Listed::read(&mut reader)).collect::<Result<Vec<_>>>()?;

    let alignment = metadata.get("general.alignment").map_or(Some(DEFAULT_ALIGNMENT), GgufValue::as_u64);
    let alignment = (alignment.filter(|alignment| alignment.is_power_of_two()))
        .ok_or_else(|| job.error("its general.alignment is not a power of two"))?;
    let data = reader.position.next_multiple_of(alignment);
    listed.sort_by_key(|tensor| (tensor.offset, tensor.bytes));
    check_places(job, &listed, alignment, source.length.saturating_sub(data))?;
    let tensors = listed.into_iter().map(|tensor| tensor.placed(data)).collect();
    Ok((Catalog::new(job, source, tensors)?, metadata))
}

/// The tensors are in the order of their offsets, and `room` bytes follow the header.
fn check_places(job: Job<'_>, tensors: &[Listed], alignment: u64, room: u64) -> Result<()> {
    let mut last: Option<&Listed> = None;
    for tensor in tensors.iter().filter(|tensor| tensor.bytes > 0) {
        let job = job.on(tensor.entry.name());
        let offset = tensor.offset;
        job.check_holds(format_args!("its data at offset {offset}"), tensor.bytes, room.saturating_sub(offset))?;
        if !offset.is_multiple_of(alignment) {
            return Err(job.error(format!("its offset {offset} is no multiple of the alignment, {alignment}")));
        }
        if let Some(last) = last.replace(tensor).filter(|last| last.offset + last.bytes > offset) {
            return Err(job.error(format!("its data overlaps that of {}", quote(last.entry.name()))));
        }
    }
    Ok(())
}
