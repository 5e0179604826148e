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
const REGULAR_FILE: u32 = 0o100_644 << 16;
/// Stands in a 32-bit field for a value that is in a 64-bit one.
const ELSEWHERE: u32 = u32::MAX;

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
        let (method, time) = (0u16, 0u16);
        // As in NumPy, every member has 64-bit sizes, so that one past 4 GiB is no special case.
        let shared = fields!(ZIP64, UTF8_NAME, method, time, DATE, checksum.sum(), ELSEWHERE, ELSEWHERE);
        let shared = [shared, fields!(name.len() as u16)].concat();

        let sizes = wide_field(fields!(size, size));
        let header = [b"PK\x03\x04", &shared[..], &fields!(sizes.len() as u16), name, &sizes].concat();
        [&header[..]].iter().chain(parts).try_for_each(|part| file.write_all(part))?;

        let sizes = wide_field(fields!(size, size, self.written));
        let (comment_length, disk, is_text) = (0u16, 0u16, 0u16);
        let rest = fields!(sizes.len() as u16, comment_length, disk, is_text, REGULAR_FILE, ELSEWHERE);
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
        let [short_size, short_start] = [size, start].map(|value| u32::try_from(value).unwrap_or(ELSEWHERE));
        // The zeros are the numbers of disks. Only the last of these three records may begin a file that NumPy reads.
        if short_count == u16::MAX || short_size == ELSEWHERE || short_start == ELSEWHERE {
            let record = fields!(MADE_ON_UNIX, ZIP64, 0u32, 0u32, count, count, size, start);
            file.write_all(&[b"PK\x06\x06", &fields!(record.len() as u64)[..], &record].concat())?;
            file.write_all(&[b"PK\x06\x07", &fields!(0u32, start + size, 1u32)[..]].concat())?;
        }
        let comment_length = 0u16;
        let record = fields!(0u16, 0u16, short_count, short_count, short_size, short_start, comment_length);
        file.write_all(&[b"PK\x05\x06", &record[..]].concat())
    }
}

/// The extra field that holds a member's 64-bit values.
fn wide_field(values: Vec<u8>) -> Vec<u8> {
    [fields!(1u16, values.len() as u16), values].concat()
}
