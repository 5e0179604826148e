//! Loads a GGUF file, which has the weights, the tokenizer and the chat template.

mod architecture;
mod checkpoint;
mod metadata;
pub(super) mod tokenizer;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use cltensor::Device;
use cltensor::io::Gguf;
use regex::Regex;

use super::model::{LoadOptions, Loaded};
use super::transformer::Transformer;
use crate::hub::{OnProgress, Repository, is_id};
use checkpoint::GgufCheckpoint;

/// The GGUF file that `source` names, if it names one. That of `ID:FILE` is downloaded, with its other shards.
pub fn locate(source: &str, on_progress: OnProgress<'_>) -> Result<Option<PathBuf>> {
    let is_gguf = source.to_lowercase().ends_with(".gguf");
    // The owner tells an id from a drive's letter.
    let on_hub = source.split_once(':').filter(|(id, _)| id.contains('/') && is_id(id) && !Path::new(source).exists());
    let Some((id, name)) = on_hub else {
        return Ok((Path::new(source).is_file() || is_gguf).then(|| source.into()));
    };
    ensure!(is_gguf, "the part after the colon must be the whole name of a file, such as model-Q4_K_M.gguf");
    let repository = Repository::open_having(id, name, on_progress)?;
    let path = repository.file(name)?;
    let shard_name = Regex::new(r"^(.*)-[0-9]{5}-of-([0-9]{5})\.gguf$").expect("the pattern is valid");
    if let Some((_, [stem, count])) = shard_name.captures(name).map(|parts| parts.extract()) {
        for number in 1..=count.parse::<u32>()? {
            repository.file(&format!("{stem}-{number:05}-of-{count}.gguf"))?;
        }
    }
    Ok(Some(path))
}

pub fn load(path: &Path, devices: &[Device], options: LoadOptions) -> Result<Loaded> {
    let file = Gguf::open(path)?;
    let architecture = architecture::read(&file)?;
    let context = options.context_within(architecture.longest_context())?;
    let tokenizer = tokenizer::read(&file)?;
    let generation = metadata::read_generation(&file)?;
    let stop_tokens = ["eos", "eot", "eom"].into_iter().filter_map(|name| metadata::token_id(&file, name)).collect();
    let suppressed_tokens = metadata::suppressed_tokens(&file)?;

    let checkpoint = GgufCheckpoint::new(&file, &architecture)?;
    let network = Box::new(Transformer::load(&architecture, &checkpoint, devices, options)?);
    checkpoint.expect_all_used()?;
    Ok(Loaded { network, context, tokenizer, stop_tokens, suppressed_tokens, generation })
}
