//! The files of a model that is in a folder or on the Hugging Face Hub.

#[cfg(feature = "download")]
mod cache;
#[cfg(not(feature = "download"))]
#[path = "no_download.rs"]
mod cache;
#[cfg(feature = "download")]
mod client;

use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::config::Config;
use cache::Snapshot;

/// What happens while a model is opened.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress<'a> {
    /// A part of a file has arrived. A download that is resumed does not start at 0.
    #[non_exhaustive]
    Downloading {
        /// The file's name in the model's repository.
        file: &'a str,
        /// The bytes that are on disk.
        bytes: u64,
        /// The file's size, if the server gives it.
        total: Option<u64>,
    },
    /// A file is complete.
    #[non_exhaustive]
    Downloaded {
        /// The file's name in the model's repository.
        file: &'a str,
    },
    /// An optional file is not cached, and the Hub cannot be asked whether the model has it. The model opens without it.
    #[non_exhaustive]
    Skipped {
        /// The file's name, such as `chat_template.jinja`.
        file: &'a str,
        /// Why the Hub cannot be asked.
        reason: &'a str,
    },
}

/// The folder that holds these files of a model, for an architecture that you write yourself.
///
/// `source` is a folder, or a Hugging Face id whose files are downloaded unless they are cached.
///
/// ```no_run
/// let folder = cltensor_models::fetch("sentence-transformers/all-MiniLM-L6-v2", &["model.safetensors"], |_| {})?;
/// let weights = cltensor::io::Safetensors::open(folder.join("model.safetensors"))?;
/// # Ok::<(), cltensor_models::Error>(())
/// ```
#[doc(alias("snapshot_download", "hf_hub_download"))]
pub fn fetch(source: &str, files: &[&str], on_progress: impl Fn(Progress<'_>)) -> crate::Result<PathBuf> {
    let fetch_all = || {
        let repository = Repository::open(source, &on_progress)?;
        for name in files {
            repository.file(name)?;
        }
        Ok(repository.folder)
    };
    fetch_all().map_err(|cause| crate::Error::load(source, cause))
}

pub type OnProgress<'a> = &'a dyn Fn(Progress<'_>);

/// The Hub cannot be asked or does not answer, so it is unknown which files a model has.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
struct Unavailable(String);

/// A model's files. Each is downloaded when it is first asked for, into the cache that Hugging Face's own libraries use.
pub struct Repository<'a> {
    folder: PathBuf,
    /// `None` for a model in a folder of the user's.
    snapshot: Option<Snapshot>,
    on_progress: OnProgress<'a>,
}

impl<'a> Repository<'a> {
    /// `source` is a folder, or an id such as `openai/whisper-tiny`.
    pub fn open(source: &str, on_progress: OnProgress<'a>) -> Result<Repository<'a>> {
        Repository::open_having(source, "config.json", on_progress)
    }

    /// For a model that is known to have this file. A repository of GGUF files often has no `config.json`.
    pub fn open_having(source: &str, file: &str, on_progress: OnProgress<'a>) -> Result<Repository<'a>> {
        check_stays_inside(file)?;
        if Path::new(source).is_dir() {
            return Ok(Repository { folder: source.into(), snapshot: None, on_progress });
        }
        ensure!(is_id(source), "it is neither a folder nor a model id, which is OWNER/NAME");
        let snapshot = Snapshot::open(source, file)?;
        Ok(Repository { folder: snapshot.folder().into(), snapshot: Some(snapshot), on_progress })
    }

    /// The folder with the files that have been fetched.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn file(&self, name: &str) -> Result<PathBuf> {
        self.file_if_any(name)?.with_context(|| format!("it has no {name}"))
    }

    /// `None` if the model is known to have no such file.
    pub fn file_if_any(&self, name: &str) -> Result<Option<PathBuf>> {
        check_stays_inside(name)?;
        let path = self.folder.join(name);
        if let Some(snapshot) = &self.snapshot
            && !path.exists()
        {
            snapshot.fetch(name, self.on_progress).with_context(|| format!("cannot get {name}"))?;
        }
        Ok(path.exists().then_some(path))
    }

    /// A file that the model can run without. As in transformers, it also counts as absent if it is not cached and the
    /// Hub is unavailable, so a cached model runs offline.
    pub fn optional_file(&self, name: &str) -> Result<Option<PathBuf>> {
        match self.file_if_any(name) {
            Err(error) if error.is::<Unavailable>() => {
                (self.on_progress)(Progress::Skipped { file: name, reason: &error.root_cause().to_string() });
                Ok(None)
            }
            outcome => outcome,
        }
    }

    pub fn optional_text(&self, name: &str) -> Result<Option<String>> {
        self.optional_file(name)?.as_deref().map(read_text).transpose()
    }

    pub fn config(&self, name: &str) -> Result<Config> {
        Config::parse(name, &read_text(&self.file(name)?)?)
    }

    pub fn optional_config(&self, name: &str) -> Result<Option<Config>> {
        self.optional_text(name)?.map(|text| Config::parse(name, &text)).transpose()
    }

    #[cfg(any(feature = "language", feature = "speech"))]
    pub fn tokenizer(&self) -> Result<tokenizers::Tokenizer> {
        // `Tokenizer::from_file` is generic, so its whole parser would be compiled and optimised in this crate.
        let parsed = read_text(&self.file("tokenizer.json")?)?.parse();
        parsed.map_err(anyhow::Error::from_boxed).context("cannot read tokenizer.json")
    }
}

fn check_stays_inside(name: &str) -> Result<()> {
    let stays_inside = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
    ensure!(stays_inside, "{name} is not a path within the model's folder");
    Ok(())
}

/// A UTF-8 file, without the byte order mark that an editor may have added.
fn read_text(path: &Path) -> Result<String> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{FEFF}').into())
}

pub fn is_id(source: &str) -> bool {
    let is_name = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric())
            && part.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
    };
    source.splitn(2, '/').all(is_name)
}

/// A copy of a model on the Hub that has at least these files, for a test to change.
#[cfg(test)]
pub fn downloaded_copy(id: &str, files: &[&str]) -> crate::fixtures::Variant {
    let repository = Repository::open(id, &|_| {}).unwrap();
    for name in files {
        repository.file(name).unwrap();
    }
    crate::fixtures::Variant::copy_of(repository.folder())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fetch_gives_the_folder_and_names_a_file_that_is_not_in_it() {
        let folder = "tests/data/language/llama";
        let refusal = |name| fetch(folder, &["config.json", name], |_| {}).unwrap_err().to_string();
        assert_eq!(fetch(folder, &["config.json"], |_| {}).unwrap(), Path::new(folder));
        assert!(refusal("absent.json").ends_with("it has no absent.json"));
        assert!(refusal("../llama.gguf").contains("not a path within"));
    }
}
