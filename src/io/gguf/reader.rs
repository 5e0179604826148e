//! Reads the fields of a header, and believes no count that the rest of the file could not hold.

use std::fmt::Display;
use std::io::{BufReader, Read};

use crate::io::input_file::{InputFile, RangeReader};
use crate::io::job::Job;
use crate::scratch::scratch;
use crate::{Error, Result};

const MAX_HEADER: u64 = 100_000_000;

pub(super) struct Reader<'a> {
    job: Job<'a>,
    bytes: BufReader<RangeReader<'a>>,
    length: u64,
    pub position: u64,
    /// The key or the tensor that is being read, for messages.
    current_name: Option<String>,
}

impl<'a> Reader<'a> {
    pub fn new(job: Job<'a>, input: &'a InputFile) -> Reader<'a> {
        let bytes = BufReader::new(input.reader(0..input.length));
        Reader { job, bytes, length: input.length, position: 0, current_name: None }
    }

    pub fn error(&self, problem: impl Display) -> Error {
        self.current_name.as_ref().map_or(self.job, |name| self.job.on(name)).error(problem)
    }

    /// Refuses `count` items of `item_bytes` bytes or more, unless the header has room for them.
    pub fn check_room(&self, count: u64, item_bytes: usize) -> Result<usize> {
        let end = u128::from(self.position) + u128::from(count) * item_bytes as u128;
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
        self.fill(&mut bytes)?;
        Ok(bytes)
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
        self.current_name = None;
        let name = self.text_up_to(u16::MAX.into())?;
        self.current_name = Some(name.clone());
        Ok(name)
    }

    fn text_up_to(&mut self, limit: u64) -> Result<String> {
        let length = self.u64()?;
        let length = self.check_room(length, 1)?;
        if length as u64 > limit {
            return Err(self.error(format!("a name has {length} bytes, and the limit is {limit}")));
        }
        let mut bytes = scratch::<u8>(length)?;
        self.fill(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// A count, and so many items of at least `item_bytes` bytes. Their memory is taken only as they arrive.
    pub fn list<T>(&mut self, item_bytes: usize, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let count = self.u64()?;
        let mut items = Vec::new();
        for _ in 0..self.check_room(count, item_bytes)? {
            items.try_reserve(1).map_err(|_| Error::host_is_full::<T>(count as usize))?;
            items.push(item(self)?);
        }
        Ok(items)
    }
}
