//! A model that llama.cpp has split: files named `-00001-of-00003.gguf` and so on, whose metadata says the same.

use super::header::{self, Metadata};
use super::tensors::Stored;
use crate::Result;
use crate::io::catalog::Catalog;
use crate::io::job::Job;

fn number(metadata: &Metadata, key: &str) -> Option<u64> {
    metadata.get(key)?.as_u64()
}

pub(super) fn read(job: Job<'_>) -> Result<(Catalog<Stored>, Metadata)> {
    let (catalog, metadata) = header::read(job)?;
    let Some(count) = number(&metadata, "split.count").filter(|&count| count > 1) else {
        return Ok((catalog, metadata));
    };
    let ending = |place: u64| format!("-{:05}-of-{count:05}.gguf", place.saturating_add(1));
    let own = ending(number(&metadata, "split.no").unwrap_or(0));
    let Some(stem) = job.path.file_name().and_then(|name| name.to_str()?.strip_suffix(&own)) else {
        return Err(
            job.error(format!("it is one of {count} shards, and its name must end in {own} to find the others"))
        );
    };
    drop((catalog, metadata));

    let mut catalogs = Vec::new();
    let mut first = None;
    for place in 0..count {
        let path = job.path.with_file_name(format!("{stem}{}", ending(place)));
        let job = Job::new(job.op, &path);
        let (catalog, metadata) = header::read(job)?;
        if ["split.no", "split.count"].map(|key| number(&metadata, key)) != [Some(place), Some(count)] {
            return Err(job.error(format!("its metadata does not say that it is shard {} of {count}", place + 1)));
        }
        catalogs.push(catalog);
        first.get_or_insert(metadata);
    }
    let catalog = Catalog::join(job, catalogs)?;
    let metadata = first.unwrap_or_default();
    let found = catalog.entries().len();
    match number(&metadata, "split.tensors.count").filter(|&claimed| claimed != found as u64) {
        Some(claimed) => Err(job.error(format!("the model has {claimed} tensors, but its shards hold {found}"))),
        None => Ok((catalog, metadata)),
    }
}
