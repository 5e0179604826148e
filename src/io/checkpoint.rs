//! A training run in one safetensors file. `docs/training.md` gives the format, which every later release reads.

use std::collections::BTreeMap;
use std::path::Path;

use super::Safetensors;
use super::job::Job;
use crate::error::{Result, bail, quote};
use crate::{Device, Tensor};

const VERSION_KEY: &str = "cltensor.checkpoint";
const VERSION: &str = "1";
/// The prefixes of the metadata's keys. Each part has a key, so that one with no tensors is still found.
const PART_PREFIX: &str = "part.";
const NOTE_PREFIX: &str = "note.";

/// The states of a model, an optimiser, a generator and whatever else a run needs to go on, bit for bit. They share one
/// file, which is replaced only once it is complete.
///
/// ```
/// use cltensor::optim::{AdamW, Optimizer};
/// use cltensor::{Device, Parameters, Rng, io::Checkpoint, nn};
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("run.safetensors");
///
/// let mut rng = Rng::new(1);
/// let mut optimizer = AdamW::new(1e-3);
/// let mut model = nn::Linear::new(4, 2, &mut rng, &Device::cpu())?;
/// Checkpoint::default()
///     .with_part("model", model.state_dict()?)
///     .with_part("optimizer", optimizer.state())
///     .with_part("rng", rng.state()?)
///     .with_note("step", 100)
///     .write(&path)?;
///
/// let saved = Checkpoint::read(&path)?;
/// model.load_state_dict(saved.part("model")?)?;
/// optimizer.load_state(saved.part("optimizer")?)?;
/// rng.load_state(saved.part("rng")?)?;
/// assert_eq!(saved.note("step")?, "100");
/// # Ok::<(), cltensor::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Checkpoint {
    parts: BTreeMap<String, BTreeMap<String, Tensor>>,
    notes: BTreeMap<String, String>,
}

impl Checkpoint {
    /// Adds or replaces a part. Its name may not hold a dot, which `write` checks.
    pub fn with_part(mut self, name: &str, state: BTreeMap<String, Tensor>) -> Checkpoint {
        self.parts.insert(name.into(), state);
        self
    }

    /// Adds or replaces a text, such as the number of the step.
    pub fn with_note(mut self, name: &str, text: impl ToString) -> Checkpoint {
        self.notes.insert(name.into(), text.to_string());
        self
    }

    /// The part of this name.
    pub fn part(&self, name: &str) -> Result<BTreeMap<String, Tensor>> {
        let Some(part) = self.parts.get(name) else {
            bail!(InvalidArgument, "Checkpoint::part", "the checkpoint has no part {}", quote(name));
        };
        Ok(part.clone())
    }

    /// The note of this name.
    pub fn note(&self, name: &str) -> Result<&str> {
        let Some(note) = self.notes.get(name) else {
            bail!(InvalidArgument, "Checkpoint::note", "the checkpoint has no note {}", quote(name));
        };
        Ok(note)
    }

    /// Writes the file.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        if let Some(name) = self.parts.keys().find(|name| name.contains('.')) {
            bail!(InvalidArgument, "Checkpoint::write", "the part {} has a dot in its name; rename it", quote(name));
        }
        let mut tensors = Vec::new();
        let mut metadata = vec![(VERSION_KEY.to_owned(), VERSION)];
        for (part, state) in &self.parts {
            metadata.push((format!("{PART_PREFIX}{part}"), ""));
            tensors.extend(state.iter().map(|(name, tensor)| (format!("{part}.{name}"), tensor)));
        }
        for (name, text) in &self.notes {
            metadata.push((format!("{NOTE_PREFIX}{name}"), text.as_str()));
        }
        Safetensors::write(path, tensors, metadata)
    }

    /// Reads the whole file into host memory. Whatever loads a part moves it to its own device.
    pub fn read(path: impl AsRef<Path>) -> Result<Checkpoint> {
        let job = Job::new("Checkpoint::read", path.as_ref());
        let file = Safetensors::open_for(job)?;
        match file.metadata().get(VERSION_KEY).map(String::as_str) {
            Some(VERSION) => {}
            Some(other) => {
                let problem =
                    format!("it has version {}, and this release reads {VERSION}; upgrade cltensor", quote(other));
                return Err(job.error(problem));
            }
            None => return Err(job.error("it is no checkpoint; for a model's weights alone, use load_safetensors")),
        }
        let mut checkpoint = Checkpoint::default();
        for (key, text) in file.metadata() {
            if let Some(part) = key.strip_prefix(PART_PREFIX) {
                checkpoint.parts.insert(part.into(), BTreeMap::new());
            } else if let Some(name) = key.strip_prefix(NOTE_PREFIX) {
                checkpoint.notes.insert(name.into(), text.clone());
            }
        }
        for entry in file.entries() {
            let stray = || job.on(entry.name()).error("it belongs to no part");
            let (part, name) = entry.name().split_once('.').ok_or_else(stray)?;
            let state = checkpoint.parts.get_mut(part).ok_or_else(stray)?;
            state.insert(name.into(), file.tensor(entry.name(), &Device::cpu())?);
        }
        Ok(checkpoint)
    }
}
