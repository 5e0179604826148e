//! External data: tensors whose bytes are in another file of the model's folder.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::format::{LFS_POINTER, other_format};
use super::open_file;
use super::proto::Entry;
use crate::error::Quoted;

/// What a tensor's `external_data` says.
pub(super) struct Reference {
    pub location: String,
    pub offset: u64,
    pub length: Option<u64>,
}

impl Reference {
    pub fn new(entries: &[Entry]) -> Result<Reference> {
        let text = |key: &str| {
            let entry = entries.iter().find(|entry| entry.key == key.as_bytes())?;
            Some(String::from_utf8_lossy(&entry.value))
        };
        let number = |key: &str| {
            let parse = |text: &str| text.parse().with_context(|| format!("its external {key} is {}", Quoted(text)));
            text(key).as_deref().map(parse).transpose()
        };
        let location = text("location").context("its external data has no location")?.into_owned();
        // As in ONNX Runtime, a length of 0 is none.
        let length = number("length")?.filter(|&length| length > 0);
        Ok(Reference { location, offset: number("offset")?.unwrap_or(0), length })
    }
}

/// Opens the file that a model names, unless the name or a link leads out of the model's folder. It also gives the
/// file's canonical path.
pub(super) fn open(model: &Path, location: &str) -> Result<(File, PathBuf)> {
    // A model that was saved on Windows may separate folders with a backslash. A colon there names a drive or a stream.
    let relative = location.replace('\\', "/");
    let has_drive = matches!(relative.as_bytes(), [_, b':', b'/', ..]) || (cfg!(windows) && relative.contains(':'));
    let is_plain = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    ensure!(!has_drive && Path::new(&relative).components().all(is_plain), "it is outside the model's folder");

    let model = std::path::absolute(model)?;
    let folder = model.parent().context("the model has no folder")?.canonicalize()?;
    let target = folder.join(relative).canonicalize().map_err(|error| match error.kind() {
        ErrorKind::NotFound => anyhow!("it is missing: put it in the model's folder, under that name"),
        _ => error.into(),
    })?;
    let is_allowed = target.starts_with(&folder) || is_stored_with(&target, &model)?;
    ensure!(is_allowed, "it is a link that leads outside the model's folder");

    let mut file = open_file(&target)?;
    let mut start = Vec::new();
    file.by_ref().take(64).read_to_end(&mut start)?;
    if other_format(&start) == Some(LFS_POINTER) {
        bail!("it is {LFS_POINTER}");
    }
    Ok((file, target))
}

/// Whether the model is a link too, and `data` is where that leads. In Hugging Face's cache both lead into a folder
/// of `blobs`, or into sub-folders of it.
fn is_stored_with(data: &Path, model: &Path) -> Result<bool> {
    if !model.is_symlink() {
        return Ok(false);
    }
    let model = model.canonicalize()?;
    let blobs = model.ancestors().skip(1).take(2).find(|folder| folder.ends_with("blobs"));
    Ok(blobs.or(model.parent()).is_some_and(|store| data.starts_with(store)))
}
