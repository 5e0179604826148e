//! The index of a sharded model: JSON whose `weight_map` gives the file of each tensor.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use serde_core::de::{Error as _, IgnoredAny, MapAccess};

use super::header::{self, MAX_HEADER, Metadata, Span};
use super::json::{self, Fields, Object};
use crate::error::quote;
use crate::io::catalog::Catalog;
use crate::io::format::{BYTE_ORDER_MARK, Format};
use crate::io::input_file::InputFile;
use crate::io::job::Job;
use crate::{Error, Result};

const MAX_SHARD_NAME: usize = 255;

/// Opens every shard. A tensor that the index leaves out is read too, and of one in two shards the index decides.
pub fn read(job: Job<'_>, source: InputFile) -> Result<(Catalog<Span>, Metadata)> {
    if source.length > MAX_HEADER {
        return Err(job.error(format!("it is JSON of {} bytes, and an index may have {MAX_HEADER}", source.length)));
    }
    let mut index = Index(WeightMap { job, shards: BTreeMap::new(), homes: BTreeMap::new(), failure: None }, None);
    let start = if source.start.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() as u64 } else { 0 };
    let parsed = json::read(source.part(start..source.length), &mut index);
    let Index(WeightMap { shards, homes, failure, .. }, found) = index;
    parsed.map_err(|error| failure.unwrap_or_else(|| json::malformed(job, "index", error)))?;
    if found.is_none() {
        return Err(job.error(format!("it has no weight_map, and is {}", Format::Json.describe(&source.start))));
    }

    let mut catalogs = Vec::new();
    let mut metadata = Metadata::new();
    // Backwards, so that the first shard's value of a key stays.
    for mut shard in shards.into_values().rev() {
        shard.catalog.retain(|entry| homes.get(entry.name()).is_none_or(|&home| home == shard.number));
        catalogs.push(shard.catalog);
        metadata.extend(shard.metadata);
    }
    Ok((Catalog::join(job, catalogs)?, metadata))
}

/// The weight map, and whether it has been met.
struct Index<'a>(WeightMap<'a>, Option<()>);

impl Fields for Index<'_> {
    fn field<'de, A: MapAccess<'de>>(&mut self, key: &str, values: &mut A) -> Result<(), A::Error> {
        match key {
            "weight_map" => json::set(&mut self.1, ()).and_then(|()| values.next_value_seed(Object(&mut self.0))),
            _ => values.next_value().map(|IgnoredAny| ()),
        }
    }
}

struct Shard {
    number: usize,
    catalog: Catalog<Span>,
    metadata: Metadata,
}

/// Each name is looked up as it arrives, so an index can take no more memory than its shards' headers.
struct WeightMap<'a> {
    job: Job<'a>,
    shards: BTreeMap<PathBuf, Shard>,
    /// The number of each tensor's shard.
    homes: BTreeMap<String, usize>,
    /// What stopped the parser, if the JSON did not.
    failure: Option<Error>,
}

impl Fields for WeightMap<'_> {
    fn field<'de, A: MapAccess<'de>>(&mut self, name: &str, values: &mut A) -> Result<(), A::Error> {
        self.failure = self.add(name, &values.next_value::<String>()?).err();
        self.failure.as_ref().map_or(Ok(()), |error| Err(A::Error::custom(error)))
    }
}

impl WeightMap<'_> {
    fn add(&mut self, name: &str, shard_name: &str) -> Result<()> {
        let refused = |problem: &str| self.job.on(name).error(format!("its shard {} {problem}", quote(shard_name)));
        let path = beside(self.job.path, shard_name).ok_or_else(|| refused("is not a name in the index's folder"))?;
        if !self.shards.contains_key(&path) {
            let job = Job::new(self.job.op, &path);
            let (catalog, metadata) = header::read(job, InputFile::open(job, &[Format::Safetensors])?)?;
            self.shards.insert(path.clone(), Shard { number: self.shards.len(), catalog, metadata });
        }
        let shard = &self.shards[&path];
        shard.catalog.entry(name).ok_or_else(|| refused("has no tensor of this name"))?;
        match self.homes.insert(name.into(), shard.number) {
            Some(_) => Err(self.job.on(name).error("the index has this name twice")),
            None => Ok(()),
        }
    }
}

/// A shard's path, unless its name leads out of the index's folder.
///
/// No link is resolved: in Hugging Face's cache the index and the shards are each a link into another folder.
fn beside(index: &Path, name: &str) -> Option<PathBuf> {
    // A backslash and a colon are refused everywhere, so that an index means the same on Windows.
    let is_plain = name.len() <= MAX_SHARD_NAME && !name.contains(|c: char| c.is_control() || c == '\\' || c == ':');
    let parts = Path::new(name).components().filter(|part| *part != Component::CurDir);
    let stays_inside = is_plain && parts.clone().all(|part| matches!(part, Component::Normal(_)));
    Some(index.parent()?).filter(|_| stays_inside).map(|folder| folder.components().chain(parts).collect())
}
