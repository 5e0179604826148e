//! Reads the fields of a header, and believes no count that the rest of the file could not hold.

use std::fmt::Display;
use std::io::{BufReader, Read};

use crate::io::input_file::{InputFile, Part};
use crate::io::job::Job;
use crate::scratch::scratch;
use crate::{Error, Result};

const MAX_HEADER: u64 = 100_000_000;

pub(super) struct Reader<'a> {
    job: Job<'a>,
    bytes: BufReader<Part<'a>>,
    length: u64,
    pub position: u64,
    /// The key or the tensor that is being read, for messages.
    pub within: Option<String>,
}

impl<'a> Reader<'a> {
    pub fn new(job: Job<'a>, source: &'a InputFile) -> Reader<'a> {
        let bytes = BufReader::new(source.part(0..source.length));
        Reader { job, bytes, length: source.length, position: 0, within: None }
    }

    pub fn error(&self, problem: impl Display) -> Error {
        self.within.as_ref().map_or(self.job, |name| self.job.on(name)).error(problem)
    }

    /// Refuses `count` items of `least` bytes or more, unless the header has room for them.
    pub fn check_room(&self, count: u64, least: usize) -> Result<usize> {
        let end = u128::from(self.position) + u128::from(count) * least as u128;
        if end > self.length.into() {
            let problem = format!("the header needs {end} bytes or more, but the file has {}", self.length);
            return Err(self.error(format!("{problem}: it is cut off or damaged")));
        }
        if end > MAX_HEADER.into() {
            return Err(self.error(format!("the header needs {end} bytes or more, and the limit is {MAX_HEADER}")));
        }
        Ok(count as usize)
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.position += self.check_room(bytes.len() as u64, 1)? as u64;
        self.bytes.read_exact(bytes).map_err(|error| self.error(&error).caused_by(Some(error)))
    }

    pub fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes).map(|()| bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    pub fn text(&mut self) -> Result<String> {
        self.text_up_to(MAX_HEADER)
    }

    /// The name of a key or a tensor, which messages give from here on.
    pub fn name(&mut self) -> Result<String> {
        self.within = None;
        let name = self.text_up_to(u16::MAX.into())?;
        Ok(self.within.insert(name).clone())
    }

    fn text_up_to(&mut self, limit: u64) -> Result<String> {
        let length = self.u64()?;
        let length = self.check_room(length, 1)?;
        if length as u64 > limit {
            return Err(self.error(format!("a name has {length} bytes, and the limit is {limit}")));
        }
        let mut bytes = scratch::<u8>(length)?;
        self.fill(&mut bytes).map(|()| String::from_utf8_lossy(&bytes).into_owned())
    }

    /// A count, and so many items of at least `least` bytes. Their memory is taken only as they arrive.
    pub fn list<T>(&mut self, least: usize, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let count = self.u64()?;
        let mut items = Vec::new();
        for _ in 0..self.check_room(count, least)? {
            items.try_reserve(1).map_err(|_| Error::host_is_full::<T>(count as usize))?;
            items.push(item(self)?);
        }
        Ok(items)
    }
}
