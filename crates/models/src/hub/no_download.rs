//! What takes the place of `cache.rs` without the feature `download`: a snapshot that can never be opened.

use std::path::Path;

use anyhow::{Result, bail};

use super::OnProgress;

pub enum Snapshot {}

impl Snapshot {
    pub fn open(_id: &str, _file: &str) -> Result<Snapshot> {
        bail!("it is no folder, and a Hugging Face id needs the feature \"download\" of cltensor-models")
    }

    pub fn folder(&self) -> &Path {
        match *self {}
    }

    pub fn fetch(&self, _name: &str, _: OnProgress<'_>) -> Result<()> {
        match *self {}
    }
}
