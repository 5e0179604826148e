//! The files and the configuration of a model that is in a folder or on Hugging Face.

mod cache;
mod client;
mod config;
mod generation;
mod tensors;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use cache::Snapshot;
pub use config::Config;
pub use generation::{Generation, Sampling};
pub use tensors::UsedTensors;

/// A model's files. Each is downloaded when it is first asked for, into the cache that Hugging Face's own libraries use.
pub struct Repository {
    model: String,
    /// `None` for a model in a folder of the user's.
    snapshot: Option<Snapshot>,
}

impl Repository {
    /// `model` is a folder, or an id such as `openai/whisper-tiny`.
    pub fn open(model: &str) -> Result<Repository> {
        if Path::new(model).is_dir() {
            return Ok(Repository { model: model.into(), snapshot: None });
        }
        ensure!(is_id(model), "{model:?} is neither a folder nor a model id, which is OWNER/NAME");
        let snapshot = Snapshot::open(model).with_context(|| format!("cannot get {model}"))?;
        Ok(Repository { model: model.into(), snapshot: Some(snapshot) })
    }

    /// The folder with the files that have been fetched.
    pub fn folder(&self) -> &Path {
        self.snapshot.as_ref().map_or(Path::new(&self.model), |snapshot| &snapshot.folder)
    }

    /// The folder, once it has all of these files.
    pub fn folder_with(&self, names: &[&str]) -> Result<&Path> {
        for name in names {
            self.file(name)?;
        }
        Ok(self.folder())
    }

    pub fn file(&self, name: &str) -> Result<PathBuf> {
        self.file_if_any(name)?.with_context(|| format!("{} has no {name}", self.model))
    }

    /// `None` if the model is known to have no such file.
    pub fn file_if_any(&self, name: &str) -> Result<Option<PathBuf>> {
        let path = self.folder().join(name);
        if let Some(snapshot) = &self.snapshot
            && !path.exists()
        {
            snapshot.fetch(name).with_context(|| format!("cannot get {name} of {}", self.model))?;
        }
        Ok(path.exists().then_some(path))
    }

    /// A file that the model can run without. As in transformers, it also counts as absent if it is not cached and the
    /// hub is unavailable, so a cached model runs offline.
    pub fn optional_file(&self, name: &str) -> Result<Option<PathBuf>> {
        match self.file_if_any(name) {
            Err(error) if error.is::<client::Unavailable>() => {
                eprintln!("going on without {name}, if the model has one: {}", error.root_cause());
                Ok(None)
            }
            outcome => outcome,
        }
    }

    pub fn optional_text(&self, name: &str) -> Result<Option<String>> {
        self.optional_file(name)?.as_deref().map(read_text).transpose()
    }

    pub fn config(&self, name: &str) -> Result<Config> {
        Config::read(&self.file(name)?)
    }

    pub fn optional_config(&self, name: &str) -> Result<Option<Config>> {
        self.optional_file(name)?.as_deref().map(Config::read).transpose()
    }
}

/// A UTF-8 file, without the byte order mark that an editor may have added.
pub fn read_text(path: &Path) -> Result<String> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{FEFF}').into())
}

fn is_id(model: &str) -> bool {
    let is_name = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric())
            && part.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
    };
    model.splitn(2, '/').all(is_name)
}
