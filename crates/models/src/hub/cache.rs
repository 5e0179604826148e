//! One commit of a model in Hugging Face's cache, and downloads into it that can be resumed.
//!
//! `hf-hub` can fill the cache itself, but it starts every download from the first byte, and keeps an error page as if
//! it were the file.

use std::cell::OnceCell;
use std::fs::{self, File};
use std::io::{Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::client::{self, Body, Client, NotFound};
use super::{OnProgress, Progress, Unavailable};

/// The bytes in one request over a slow link. For a file in the Hub's Xet storage, `hf-hub` gives nothing until a block of
/// many megabytes has arrived, which such a link cannot do within the timeout.
const SMALL_RANGE: u64 = 1 << 20;

pub struct Snapshot {
    model: String,
    folder: PathBuf,
    /// The model's folder in the cache, with `refs`, `snapshots`, `blobs` and `.no_exist`.
    root: PathBuf,
    commit: String,
    /// A cached model needs none.
    client: OnceCell<Client>,
    /// A Hub that was unavailable is not waited for again.
    outage: OnceCell<Unavailable>,
}

fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.chars().all(|digit| digit.is_ascii_hexdigit())
}

impl Snapshot {
    /// The commit that is cached, or else the latest that has this file.
    pub fn open(model: &str, file: &str) -> Result<Snapshot> {
        let root = client::cache_folder().join(format!("models--{}", model.replace('/', "--")));
        let reference = root.join("refs/main");
        let commit = match fs::read_to_string(&reference) {
            Ok(commit) if is_commit(&commit) => commit,
            _ => {
                let commit = Client::new(model)?.latest_commit(file)?;
                ensure!(is_commit(&commit), "the server gives {commit:.80?} as its commit");
                for folder in [root.join("refs"), root.join("snapshots").join(&commit)] {
                    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
                }
                fs::write(reference, &commit)?;
                commit
            }
        };
        let folder = root.join("snapshots").join(&commit);
        Ok(Snapshot { model: model.into(), folder, root, commit, client: OnceCell::new(), outage: OnceCell::new() })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Downloads a file into the folder, or notes that the model has none.
    pub fn fetch(&self, name: &str, on_progress: OnProgress<'_>) -> Result<()> {
        let absent = self.root.join(".no_exist").join(&self.commit).join(name);
        if absent.is_file() {
            return Ok(());
        }
        if let Some(outage) = self.outage.get() {
            return Err(outage.clone().into());
        }
        let answer = self.client().and_then(|client| client.get(&self.commit, name, None));
        if let Some(outage) = answer.as_ref().err().and_then(|error| error.downcast_ref::<Unavailable>()) {
            self.outage.get_or_init(|| outage.clone());
        }
        match answer? {
            Ok(body) => self.download(name, body, on_progress),
            Err(NotFound::Unexplained) => Ok(()),
            Err(NotFound::InCommit) => {
                // The note only saves a request, and a shared cache may be read-only.
                let _ = fs::create_dir_all(absent.parent().unwrap_or(&absent)).and_then(|()| fs::write(&absent, ""));
                Ok(())
            }
        }
    }

    fn client(&self) -> Result<&Client> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let client = Client::new(&self.model)?;
        Ok(self.client.get_or_init(|| client))
    }

    /// The file gets its name only when it is whole. Until then it has one fixed name, where the next run finds it.
    fn download(&self, name: &str, whole: Body, on_progress: OnProgress<'_>) -> Result<()> {
        let target = self.folder.join(name);
        let path = self.root.join("blobs").join(format!("{}-{}.incomplete", self.commit, name.replace('/', "--")));
        let open = || {
            fs::create_dir_all(self.root.join("blobs"))?;
            fs::create_dir_all(target.parent().unwrap_or(&self.folder))?;
            File::options().write(true).create(true).truncate(false).open(&path)
        };
        let mut partial = open().with_context(|| format!("cannot write {}", path.display()))?;
        partial.lock()?;
        if target.exists() {
            // Another process got there first, and has renamed its own partial file.
            let _ = fs::remove_file(&path);
            return Ok(());
        }

        let length = whole.length;
        let report = |bytes| on_progress(Progress::Downloading { file: name, bytes, total: length });
        let mut saved = partial.metadata()?.len();
        let mut unread = (saved == 0).then_some(whole);
        let mut range_size = u64::MAX;
        // A transfer that breaks off is resumed for as long as each attempt gets further.
        loop {
            let outcome = self.append(name, length, range_size, unread.take(), &mut partial, &report);
            let before = saved;
            saved = partial.metadata()?.len();
            let left = length.map_or(0, |length| length.saturating_sub(saved));
            match outcome {
                Ok(()) if left == 0 => break,
                Ok(()) => {}
                Err(_) if saved > before => {}
                Err(_) if range_size.min(left) > SMALL_RANGE => range_size = SMALL_RANGE,
                Err(error) => bail!("{error:#}; try again to resume from byte {saved}"),
            }
        }
        partial.sync_all()?;
        fs::rename(path, target)?;
        on_progress(Progress::Downloaded { file: name });
        Ok(())
    }

    /// Adds to `partial`, from `unread` if that is given, and otherwise with a request for at most `range_size` bytes.
    fn append(
        &self,
        name: &str,
        length: Option<u64>,
        range_size: u64,
        mut unread: Option<Body>,
        partial: &mut File,
        report: &dyn Fn(u64),
    ) -> Result<()> {
        let client = self.client()?;
        let saved = partial.seek(SeekFrom::End(0))?;
        if let Some(length) = length.filter(|&length| unread.is_none() && saved < length) {
            let count = range_size.min(length - saved);
            let range = client.get(&self.commit, name, Some(saved..saved + count))?;
            // A server may ignore the range.
            unread = range.ok().filter(|range| range.length == Some(count));
        }
        let mut body = match unread {
            Some(body) => body,
            None => {
                let whole = client.get(&self.commit, name, None)?.ok().context("it is gone from the server")?;
                partial.set_len(0)?;
                partial.rewind()?;
                whole
            }
        };
        let start = partial.stream_position()?;
        let mut received = 0;
        report(start);
        while let Some(chunk) = client.next_chunk(&mut body)? {
            partial.write_all(chunk.as_ref())?;
            received += chunk.as_ref().len() as u64;
            report(start + received);
        }
        ensure!(body.length.is_none_or(|length| length == received), "the download broke off");
        ensure!(received > 0 || length.is_none_or(|length| length == 0), "the server sent an empty file");
        Ok(())
    }
}
