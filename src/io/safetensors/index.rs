//! The index of a sharded model: JSON whose `weight_map` gives the file of each tensor.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use serde_core::de::{Error as _, IgnoredAny, MapAccess};

use super::header::{self, ByteRange, MAX_HEADER, Metadata};
use super::json::{self, Fields, Object};
use crate::error::quote;
use crate::io::catalog::Catalog;
use crate::io::format::{BYTE_ORDER_MARK, Format};
use crate::io::input_file::InputFile;
use crate::io::job::Job;
use crate::{Error, Result};

const MAX_SHARD_NAME: usize = 255;

/// Opens every shard. A tensor that the index leaves out is read too. If two shards have a tensor, the index decides.
pub fn read(job: Job<'_>, input: InputFile) -> Result<(Catalog<ByteRange>, Metadata)> {
    if input.length > MAX_HEADER {
        return Err(job.error(format!("it is JSON of {} bytes, and an index may have {MAX_HEADER}", input.length)));
    }
    let weight_map = WeightMap { job, shards: BTreeMap::new(), shard_of: BTreeMap::new(), failure: None };
    let mut index = Index { weight_map, has_weight_map: false };
    let start = if input.start.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() as u64 } else { 0 };
    let parsed = json::read(input.reader(start..input.length), &mut index);
    let WeightMap { shards, shard_of, failure, .. } = index.weight_map;
    parsed.map_err(|error| failure.unwrap_or_else(|| json::malformed(job, "index", error)))?;
    if !index.has_weight_map {
        return Err(job.error(format!("it has no weight_map, and is {}", Format::Json.describe(&input.start))));
    }

    let mut catalogs = Vec::new();
    let mut metadata = Metadata::new();
    // Backwards, so that the first shard's value of a key stays.
    for mut shard in shards.into_values().rev() {
        shard.catalog.retain(|entry| shard_of.get(entry.name()).is_none_or(|&number| number == shard.number));
        catalogs.push(shard.catalog);
        metadata.extend(shard.metadata);
    }
    Ok((Catalog::join(job, catalogs)?, metadata))
}

struct Index<'a> {
    weight_map: WeightMap<'a>,
    has_weight_map: bool,
}

impl Fields for Index<'_> {
    fn field<'de, A: MapAccess<'de>>(&mut self, key: &str, values: &mut A) -> Result<(), A::Error> {
        match key {
            "weight_map" if self.has_weight_map => Err(json::repeated()),
            "weight_map" => {
                self.has_weight_map = true;
                values.next_value_seed(Object(&mut self.weight_map))
            }
            _ => values.next_value().map(|IgnoredAny| ()),
        }
    }
}

struct Shard {
    number: usize,
    catalog: Catalog<ByteRange>,
    metadata: Metadata,
}

/// Each name is looked up as it arrives, so an index can take no more memory than its shards' headers.
struct WeightMap<'a> {
    job: Job<'a>,
    shards: BTreeMap<PathBuf, Shard>,
    /// The number of each tensor's shard.
    shard_of: BTreeMap<String, usize>,
    /// What stopped the parser, if the JSON did not.
    failure: Option<Error>,
}

impl Fields for WeightMap<'_> {
    fn field<'de, A: MapAccess<'de>>(&mut self, name: &str, values: &mut A) -> Result<(), A::Error> {
        let shard_name: String = values.next_value()?;
        self.add(name, &shard_name).map_err(|error| {
            let for_the_parser = A::Error::custom(&error);
            self.failure = Some(error);
            for_the_parser
        })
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
        match self.shard_of.insert(name.into(), shard.number) {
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
    let folder = index.parent()?;
    stays_inside.then(|| folder.components().chain(parts).collect())
}
