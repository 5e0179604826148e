//! The tensors of an open file, or of all a model's shards, by name. `Npz`, `Safetensors` and `Gguf` each wrap one.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::entry::Entry;
use super::input_file::InputFile;
use super::job::Job;
use crate::{Device, Result, Tensor};

/// Where a format keeps a tensor's elements, and how to get them.
pub(super) trait Place {
    /// From the start of the file. A whole file is read in this order, so that the disk reads sequentially.
    fn offset(&self) -> u64;

    fn load(&self, job: Job<'_>, input: &InputFile, entry: &Entry, device: &Device) -> Result<Tensor>;
}

#[derive(Debug)]
struct Item<P> {
    entry: Entry,
    input: Arc<InputFile>,
    place: P,
}

impl<P> Item<P> {
    fn job(&self, op: &'static str) -> Job<'_> {
        Job::new(op, &self.input.path).on(self.entry.name())
    }
}

#[derive(Debug)]
pub(super) struct Catalog<P> {
    path: PathBuf,
    /// In the order of their names, which all differ.
    items: Vec<Item<P>>,
}

impl<P: Place> Catalog<P> {
    pub fn new(job: Job<'_>, input: InputFile, tensors: Vec<(Entry, P)>) -> Result<Catalog<P>> {
        let input = Arc::new(input);
        let items = tensors.into_iter().map(|(entry, place)| Item { entry, input: input.clone(), place });
        Catalog::sorted(job, items.collect())
    }

    /// The tensors of all the shards of a model.
    pub fn join(job: Job<'_>, shards: impl IntoIterator<Item = Catalog<P>>) -> Result<Catalog<P>> {
        Catalog::sorted(job, shards.into_iter().flat_map(|shard| shard.items).collect())
    }

    fn sorted(job: Job<'_>, mut items: Vec<Item<P>>) -> Result<Catalog<P>> {
        items.sort_unstable_by(|a, b| a.entry.name().cmp(b.entry.name()));
        match items.windows(2).find(|pair| pair[0].entry.name() == pair[1].entry.name()) {
            Some(pair) => Err(job.on(pair[0].entry.name()).error("two members have this name")),
            None => Ok(Catalog { path: job.path.into(), items }),
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&Entry) -> bool) {
        self.items.retain(|item| keep(&item.entry));
    }

    pub fn entries(&self) -> impl ExactSizeIterator<Item = &Entry> {
        self.items.iter().map(|item| &item.entry)
    }

    pub fn entry(&self, name: &str) -> Option<&Entry> {
        self.item(name).map(|item| &item.entry)
    }

    fn item(&self, name: &str) -> Option<&Item<P>> {
        let index = self.items.binary_search_by(|item| item.entry.name().cmp(name)).ok()?;
        Some(&self.items[index])
    }

    pub fn tensor(&self, op: &'static str, name: &str, device: &Device) -> Result<Tensor> {
        let (job, input, entry, place) = self.find(op, name)?;
        place.load(job, input, entry, device)
    }

    /// Looks up a tensor, and gives the arguments of [`Place::load`].
    pub fn find(&self, op: &'static str, name: &str) -> Result<(Job<'_>, &InputFile, &Entry, &P)> {
        let Some(item) = self.item(name) else {
            let problem = format!("no tensor has this name; entries() lists the {} here", self.items.len());
            return Err(Job::new(op, &self.path).on(name).error(problem));
        };
        Ok((item.job(op), &item.input, &item.entry, &item.place))
    }

    /// Every tensor. If one is unsupported, none is read.
    pub fn tensors(&self, op: &'static str, device: &Device) -> Result<BTreeMap<String, Tensor>> {
        for item in &self.items {
            item.entry.check(item.job(op), device)?;
        }
        let mut items = Vec::from_iter(&self.items);
        items.sort_by_key(|&item| (item.input.path.as_os_str(), item.place.offset()));
        let load = |name: &str| Ok((name.to_owned(), self.tensor(op, name, device)?));
        items.into_iter().map(|item| load(item.entry.name())).collect()
    }
}
