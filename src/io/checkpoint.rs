//! A training run in one safetensors file. `docs/training.md` gives the format, which every later release reads.

use std::collections::BTreeMap;
use std::path::Path;

use super::Safetensors;
use super::job::Job;
use crate::error::{Result, bail, quote};
use crate::{Device, Tensor};

const VERSION_KEY: &str = "cltensor.checkpoint";
const VERSION: &str = "1";
const PART: &str = "part.";
const NOTE: &str = "note.";

/// The states of a model, an optimiser, a generator and whatever else a run needs to go on, bit for bit. They share one
/// file, which is replaced only once it is complete.
///
/// ```
/// use cltensor::optim::{AdamW, Optimizer};
/// use cltensor::{Device, Parameters, Rng, io::Checkpoint, nn};
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("run.safetensors");
///
/// let (mut rng, mut optimizer) = (Rng::new(1), AdamW::new(1e-3));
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
        let parts = self.parts.iter();
        let tensors =
            parts.flat_map(|(part, state)| state.iter().map(move |(name, tensor)| (format!("{part}.{name}"), tensor)));
        let listed = self.parts.keys().map(|part| (format!("{PART}{part}"), ""));
        let notes = self.notes.iter().map(|(name, text)| (format!("{NOTE}{name}"), &text[..]));
        Safetensors::write(path, tensors, listed.chain(notes).chain([(VERSION_KEY.into(), VERSION)]))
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
        let under = |prefix| {
            file.metadata().iter().filter_map(move |(key, text)| Some((key.strip_prefix(prefix)?.into(), text)))
        };
        let mut parts: BTreeMap<String, _> = under(PART).map(|(name, _)| (name, BTreeMap::new())).collect();
        for entry in file.entries() {
            let place = entry.name().split_once('.').and_then(|(part, name)| Some((parts.get_mut(part)?, name)));
            let (part, name) = place.ok_or_else(|| job.on(entry.name()).error("it belongs to no part"))?;
            part.insert(name.into(), file.tensor(entry.name(), &Device::cpu())?);
        }
        Ok(Checkpoint { parts, notes: under(NOTE).map(|(name, text)| (name, text.clone())).collect() })
    }
}
