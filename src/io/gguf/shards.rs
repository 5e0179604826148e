//! A model that llama.cpp has split: files named `-00001-of-00003.gguf` and so on, whose metadata says the same.

use super::header::{self, Metadata};
use super::tensors::TensorData;
use crate::Result;
use crate::io::catalog::Catalog;
use crate::io::job::Job;

fn number(metadata: &Metadata, key: &str) -> Option<u64> {
    metadata.get(key)?.as_u64()
}

pub(super) fn read(job: Job<'_>) -> Result<(Catalog<TensorData>, Metadata)> {
    let (catalog, metadata) = header::read(job)?;
    let Some(count) = number(&metadata, "split.count").filter(|&count| count > 1) else {
        return Ok((catalog, metadata));
    };
    let suffix = |index: u64| format!("-{:05}-of-{count:05}.gguf", index.saturating_add(1));
    let own_suffix = suffix(number(&metadata, "split.no").unwrap_or(0));
    let Some(stem) = job.path.file_name().and_then(|name| name.to_str()?.strip_suffix(&own_suffix)) else {
        let problem = format!("it is one of {count} shards, and its name must end in {own_suffix} to find the others");
        return Err(job.error(problem));
    };
    // The loop below reads this shard again.
    drop((catalog, metadata));

    let mut catalogs = Vec::new();
    let mut first_metadata = None;
    for index in 0..count {
        let path = job.path.with_file_name(format!("{stem}{}", suffix(index)));
        let job = Job::new(job.op, &path);
        let (catalog, metadata) = header::read(job)?;
        if number(&metadata, "split.no") != Some(index) || number(&metadata, "split.count") != Some(count) {
            return Err(job.error(format!("its metadata does not say that it is shard {} of {count}", index + 1)));
        }
        catalogs.push(catalog);
        first_metadata.get_or_insert(metadata);
    }
    let catalog = Catalog::join(job, catalogs)?;
    let metadata = first_metadata.unwrap_or_default();
    let found = catalog.entries().len();
    match number(&metadata, "split.tensors.count").filter(|&claimed| claimed != found as u64) {
        Some(claimed) => Err(job.error(format!("the model has {claimed} tensors, but its shards hold {found}"))),
        None => Ok((catalog, metadata)),
    }
}
