//! A file that is open for reading, by any number of threads at once.

use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Range;
use std::path::PathBuf;

use super::format::{self, Format};
use super::job::Job;
use crate::Result;

/// It stays open, so that its header still describes it after another file has taken its name.
#[derive(Debug)]
pub(super) struct InputFile {
    pub path: PathBuf,
    pub file: File,
    pub length: u64,
    pub format: Option<Format>,
    /// The first bytes, which tell its format.
    pub start: Vec<u8>,
}

impl InputFile {
    /// Refuses, by name, a file that is plainly in none of the `accepted` formats.
    pub fn open(job: Job<'_>, accepted: &[Format]) -> Result<InputFile> {
        let failed = |error: io::Error| job.io_error(error);
        // Asked before opening, which for a pipe would wait for a writer.
        if !fs::metadata(job.path).map_err(failed)?.is_file() {
            return Err(job.error("it is not a regular file"));
        }
        let file = File::open(job.path).map_err(failed)?;
        let mut start = Vec::new();
        (&file).take(format::START_BYTES as u64).read_to_end(&mut start).map_err(failed)?;
        let length = file.metadata().map_err(failed)?.len();
        let format = format::recognise(&start);
        match format {
            Some(other) if !accepted.contains(&other) => Err(job.error(format!("it is {}", other.describe(&start)))),
            _ => Ok(InputFile { path: job.path.into(), file, length, format, start }),
        }
    }

    pub fn reader(&self, range: Range<u64>) -> RangeReader<'_> {
        RangeReader { file: &self.file, range }
    }
}

/// An unbuffered reader of some of a file's bytes, with a position of its own.
pub(super) struct RangeReader<'a> {
    file: &'a File,
    range: Range<u64>,
}

impl Read for RangeReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.range.end.saturating_sub(self.range.start).min(buffer.len() as u64) as usize;
        #[cfg(unix)]
        let count = std::os::unix::fs::FileExt::read_at(self.file, &mut buffer[..count], self.range.start)?;
        #[cfg(windows)]
        let count = std::os::windows::fs::FileExt::seek_read(self.file, &mut buffer[..count], self.range.start)?;
        self.range.start += count as u64;
        Ok(count)
    }
}
