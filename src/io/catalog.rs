//! The named tensors of one open file or several: what every reader of one tensor at a time is made of.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::entry::Entry;
use super::input_file::InputFile;
use super::job::Job;
use crate::{Device, Result, Tensor};

/// Where a format keeps a tensor's elements, and how to get them.
pub(super) trait Place {
    /// Tensors are read in the order of this offset, which disks read fastest.
    fn offset(&self) -> u64;

    fn load(&self, job: Job<'_>, source: &InputFile, entry: &Entry, device: &Device) -> Result<Tensor>;
}

#[derive(Debug)]
struct Member<P> {
    entry: Entry,
    source: Arc<InputFile>,
    place: P,
}

impl<P> Member<P> {
    fn job(&self, op: &'static str) -> Job<'_> {
        Job::new(op, &self.source.path).on(self.entry.name())
    }
}

#[derive(Debug)]
pub(super) struct Catalog<P> {
    path: PathBuf,
    /// In the order of their names, which all differ.
    members: Vec<Member<P>>,
}

impl<P: Place> Catalog<P> {
    pub fn new(job: Job<'_>, source: InputFile, tensors: Vec<(Entry, P)>) -> Result<Catalog<P>> {
        let source = Arc::new(source);
        let members = tensors.into_iter().map(|(entry, place)| Member { entry, source: source.clone(), place });
        Catalog::sorted(job, members.collect())
    }

    /// The tensors of all the shards of a model.
    pub fn join(job: Job<'_>, shards: impl IntoIterator<Item = Catalog<P>>) -> Result<Catalog<P>> {
        Catalog::sorted(job, shards.into_iter().flat_map(|shard| shard.members).collect())
    }

    fn sorted(job: Job<'_>, mut members: Vec<Member<P>>) -> Result<Catalog<P>> {
        members.sort_unstable_by(|a, b| a.entry.name().cmp(b.entry.name()));
        match members.windows(2).find(|pair| pair[0].entry.name() == pair[1].entry.name()) {
            Some(pair) => Err(job.on(pair[0].entry.name()).error("two members have this name")),
            None => Ok(Catalog { path: job.path.into(), members }),
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&Entry) -> bool) {
        self.members.retain(|member| keep(&member.entry));
    }

    pub fn entries(&self) -> impl ExactSizeIterator<Item = &Entry> {
        self.members.iter().map(|member| &member.entry)
    }

    pub fn entry(&self, name: &str) -> Option<&Entry> {
        self.member(name).map(|member| &member.entry)
    }

    fn member(&self, name: &str) -> Option<&Member<P>> {
        self.members.binary_search_by(|member| member.entry.name().cmp(name)).ok().map(|index| &self.members[index])
    }

    pub fn tensor(&self, op: &'static str, name: &str, device: &Device) -> Result<Tensor> {
        let (job, source, entry, place) = self.find(op, name)?;
        place.load(job, source, entry, device)
    }

    /// All that reading a tensor needs.
    pub fn find(&self, op: &'static str, name: &str) -> Result<(Job<'_>, &InputFile, &Entry, &P)> {
        let Some(member) = self.member(name) else {
            let problem = format!("no tensor has this name; entries() lists the {} here", self.members.len());
            return Err(Job::new(op, &self.path).on(name).error(problem));
        };
        Ok((member.job(op), &member.source, &member.entry, &member.place))
    }

    /// Every tensor. If one is unsupported, none is read.
    pub fn tensors(&self, op: &'static str, device: &Device) -> Result<BTreeMap<String, Tensor>> {
        self.members.iter().try_for_each(|member| member.entry.check(member.job(op), device).map(drop))?;
        let mut members = Vec::from_iter(&self.members);
        members.sort_by_key(|&member| (member.source.path.as_os_str(), member.place.offset()));
        let load = |name: &str| Ok((name.to_owned(), self.tensor(op, name, device)?));
        members.into_iter().map(|member| load(member.entry.name())).collect()
    }
}
