//! The members of a zip archive.
//!
//! `rawzip` gives every record of the directory as it stands, where other crates drop a repeated name, trust the end
//! record's count, and search the whole file for another end record if that one fails.

use std::io::{BufReader, Read};
use std::ops::Range;

use flate2::bufread::DeflateDecoder;
use rawzip::extra_fields::ExtraFieldId;
use rawzip::{CompressionMethod, FileReader, ZipFileHeaderRecord, ZipLocator};

use crate::Result;
use crate::io::input_file::InputFile;
use crate::io::job::Job;

/// The end record and the longest comment that can follow it.
const MAX_TAIL: u64 = 22 + u16::MAX as u64;
/// Room for a record with the longest name.
const BUFFER: usize = 1 << 17;
/// The header of a member with no name. The checksum and sizes that may follow a member are shorter.
const SMALLEST_MEMBER: u64 = 30;
/// The most that deflate can shrink anything: 258 bytes to two bits.
const MAX_DEFLATE_RATIO: u64 = 1032;
/// The upper half of code page 437, which is the format's encoding for a name that is not marked as UTF-8.
const CP437: &str = "ÇüéâäàåçêëèïîìÄÅÉæÆôöòûùÿÖÜ¢£¥₧ƒáíóúñÑªº¿⌐¬½¼¡«»░▒▓│┤╡╢╖╕╣║╗╝╜╛┐\
                     └┴┬├─┼╞╟╚╔╩╦╠═╬╧╨╤╥╙╘╒╓╫╪┘┌█▄▌▐▀αßΓπΣσµτΦΘΩδ∞φε∩≡±≥≤⌠⌡÷≈°∙·√ⁿ²■\u{A0}";

#[derive(Debug)]
pub struct Member {
    /// The offset of its local header.
    header: u64,
    /// Where its data lies in the archive.
    pub compressed: Range<u64>,
    /// Uncompressed, as the directory claims.
    pub size: u64,
    pub checksum: u32,
    method: CompressionMethod,
    encrypted: bool,
}

impl Member {
    /// A reader of the contents, which may give more or fewer bytes than `size` claims.
    pub fn open<'a>(&self, job: Job<'_>, input: &'a InputFile) -> Result<Box<dyn Read + 'a>> {
        let data = input.reader(self.compressed.clone());
        let size = self.size;
        let (reader, max_ratio): (Box<dyn Read>, _) = match self.method {
            _ if self.encrypted => return Err(job.error("it is encrypted; unpack the archive, and zip it again")),
            CompressionMethod::STORE => (Box::new(data), 1),
            CompressionMethod::DEFLATE => (Box::new(DeflateDecoder::new(BufReader::new(data))), MAX_DEFLATE_RATIO),
            other => return Err(job.error(format!("its compression is {other}; write it with numpy.savez_compressed"))),
        };
        let compressed = self.compressed.end - self.compressed.start;
        if size > compressed.saturating_mul(max_ratio) {
            return Err(
                job.error(format!("it claims {size} bytes, more than its {compressed} in the archive can hold"))
            );
        }
        Ok(reader)
    }
}

/// Every member with its path, or an error if the directory does not account for the whole file.
pub fn read(job: Job<'_>, input: &InputFile) -> Result<Vec<(String, Member)>> {
    let damaged = |error: rawzip::Error| {
        let failure = job.error(format!("it is cut off, damaged or not a .npz file: {error}"));
        failure.caused_by(if let rawzip::ErrorKind::IO(cause) = error.into_kind() { Some(cause) } else { None })
    };
    let file = FileReader::from(input.file.try_clone().map_err(|error| job.io_error(error))?);
    let mut buffer = vec![0; BUFFER];
    let mut members = Vec::new();
    let archive = ZipLocator::new().max_search_space(MAX_TAIL).locate_in_reader(file, &mut buffer, input.length);
    let archive = archive.map_err(|(_, error)| damaged(error))?;
    // The records are read to the directory's end, whatever their declared count: some writers let that wrap around.
    let mut records = archive.entries(&mut buffer);
    while let Some(record) = records.next_entry().map_err(damaged)? {
        let (start, end) = archive.get_entry(record.wayfinder()).map_err(damaged)?.compressed_data_range();
        let path = path(&record);
        job.on(&path).check_holds("the member", end - start, archive.directory_offset().saturating_sub(start))?;
        let header = record.local_header_offset();
        let size = record.uncompressed_size_hint();
        let checksum = record.crc32();
        let method = record.compression_method();
        let encrypted = record.flags().is_encrypted();
        members.push((path, Member { header, compressed: start..end, size, checksum, method, encrypted }));
    }
    let declared = archive.entries_hint();
    let found = members.len();
    if declared > found as u64 {
        return Err(job.error(format!("it is damaged: it declares {declared} members, and lists {found}")));
    }

    members.sort_by_key(|(_, member)| member.header);
    check_coverage(job, &members, archive.directory_offset()..input.length)?;
    Ok(members)
}

/// Checks that the members, which are in the file's order, neither overlap nor leave room for one that is not listed.
fn check_coverage(job: Job<'_>, members: &[(String, Member)], directory: Range<u64>) -> Result<()> {
    let spans = members.iter().map(|(_, member)| member.header..member.compressed.end);
    let mut reached = 0;
    for span in spans.chain([directory]) {
        // Members that shared their bytes could inflate them any number of times.
        let gap = span.start.checked_sub(reached).ok_or_else(|| job.error("it is damaged: its members overlap"))?;
        if gap >= SMALLEST_MEMBER {
            let problem = format!("its directory leaves out {gap} bytes at {reached}, so arrays may be missing");
            return Err(job.error(format!("{problem}: it is cut off, damaged or several archives in a row")));
        }
        reached = span.end;
    }
    Ok(())
}

fn path(record: &ZipFileHeaderRecord<'_>) -> String {
    let bytes = record.file_path().as_bytes();
    // Info-ZIP's Unicode path field has a version, the checksum of the name that it replaces, and that name in UTF-8.
    let prefix = [&[1][..], &rawzip::crc32(bytes).to_le_bytes()].concat();
    let mut fields = record.extra_fields().filter(|(id, _)| *id == ExtraFieldId::INFO_ZIP_UNICODE_PATH);
    match fields.find_map(|(_, field)| field.strip_prefix(&prefix[..])) {
        Some(unicode_path) => String::from_utf8_lossy(unicode_path).into(),
        None if record.flags().is_utf8() => String::from_utf8_lossy(bytes).into(),
        None => bytes.iter().copied().map(from_cp437).collect(),
    }
}

fn from_cp437(byte: u8) -> char {
    let upper_half = byte.checked_sub(128).and_then(|index| CP437.chars().nth(index.into()));
    upper_half.unwrap_or(byte.into())
}
