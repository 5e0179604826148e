//! Writes a zip archive of uncompressed members.
//!
//! Of the crates that do this, `zip` prints when a write fails, and `rawzip` takes names for paths and changes them.

use std::io::{self, Write};

/// The version of the format that brought 64-bit sizes.
const ZIP64: u16 = 45;
const MADE_ON_UNIX: u16 = 3 << 8 | ZIP64;
const UTF8_NAME: u16 = 1 << 11;
/// The first day of 1980, so that the same members always give the same bytes.
const DATE: u16 = 1 << 5 | 1;
const MIDNIGHT: u16 = 0;
const UNCOMPRESSED: u16 = 0;
const NO_COMMENT: u16 = 0;
const REGULAR_FILE: u32 = 0o100_644 << 16;
/// Stands in a 32-bit field for a value that is in a 64-bit one.
const IN_ZIP64: u32 = u32::MAX;

/// Integers as little-endian bytes, end to end.
macro_rules! fields {
    ($($value:expr),*) => { [$(&$value.to_le_bytes()[..]),*].concat() };
}

#[derive(Default)]
pub struct Archive {
    directory: Vec<u8>,
    members: u64,
    written: u64,
}

impl Archive {
    /// Writes a member that consists of `parts`. Its name has at most 65,535 bytes.
    pub fn add(&mut self, file: &mut impl Write, name: &str, parts: &[&[u8]]) -> io::Result<()> {
        let mut checksum = flate2::Crc::new();
        let name = name.as_bytes();
        parts.iter().for_each(|part| checksum.update(part));
        let size: u64 = parts.iter().map(|part| part.len() as u64).sum();
        // As in NumPy, every member has 64-bit sizes, so that one past 4 GiB is no special case.
        let shared = fields!(ZIP64, UTF8_NAME, UNCOMPRESSED, MIDNIGHT, DATE, checksum.sum(), IN_ZIP64, IN_ZIP64);
        let shared = [shared, fields!(name.len() as u16)].concat();

        // The local header, and the data.
        let sizes = zip64_field(fields!(size, size));
        let header = [b"PK\x03\x04", &shared[..], &fields!(sizes.len() as u16), name, &sizes].concat();
        file.write_all(&header)?;
        parts.iter().try_for_each(|part| file.write_all(part))?;

        // The record in the central directory, which `finish` writes.
        let sizes = zip64_field(fields!(size, size, self.written));
        let disk = 0u16;
        let is_text = 0u16;
        let rest = fields!(sizes.len() as u16, NO_COMMENT, disk, is_text, REGULAR_FILE, IN_ZIP64);
        self.directory.extend([b"PK\x01\x02", &fields!(MADE_ON_UNIX)[..], &shared, &rest, name, &sizes].concat());
        self.members += 1;
        self.written += header.len() as u64 + size;
        Ok(())
    }

    pub fn finish(self, file: &mut impl Write) -> io::Result<()> {
        file.write_all(&self.directory)?;
        let count = self.members;
        let size = self.directory.len() as u64;
        let start = self.written;
        let short_count = u16::try_from(count).unwrap_or(u16::MAX);
        let short_size = u32::try_from(size).unwrap_or(IN_ZIP64);
        let short_start = u32::try_from(start).unwrap_or(IN_ZIP64);
        // The two ZIP64 end records are written only where needed, since NumPy refuses an empty archive that begins
        // with them. The zeros are the numbers of disks.
        if short_count == u16::MAX || short_size == IN_ZIP64 || short_start == IN_ZIP64 {
            let record = fields!(MADE_ON_UNIX, ZIP64, 0u32, 0u32, count, count, size, start);
            file.write_all(&[b"PK\x06\x06", &fields!(record.len() as u64)[..], &record].concat())?;
            file.write_all(&[b"PK\x06\x07", &fields!(0u32, start + size, 1u32)[..]].concat())?;
        }
        let record = fields!(0u16, 0u16, short_count, short_count, short_size, short_start, NO_COMMENT);
        file.write_all(&[b"PK\x05\x06", &record[..]].concat())
    }
}

/// The extra field that holds a member's 64-bit values.
fn zip64_field(values: Vec<u8>) -> Vec<u8> {
    [fields!(1u16, values.len() as u16), values].concat()
}
