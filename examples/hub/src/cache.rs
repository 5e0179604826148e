//! One commit of a model in Hugging Face's cache, and downloads into it that can be resumed.
//!
//! `hf-hub` can fill the cache itself, but it starts every download from the first byte, and keeps an error page as if
//! it were the file.

use std::cell::OnceCell;
use std::fs::{self, File};
use std::io::{Seek, SeekFrom, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use crate::client::{self, Body, Client, Unavailable};

pub struct Snapshot {
    model: String,
    pub folder: PathBuf,
    /// The model's folder in the cache, with `refs`, `snapshots`, `blobs` and `.no_exist`.
    root: PathBuf,
    commit: String,
    /// A cached model needs none.
    client: OnceCell<Client>,
    /// A hub that was unavailable is not waited for again.
    outage: OnceCell<Unavailable>,
}

fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.chars().all(|digit| digit.is_ascii_hexdigit())
}

impl Snapshot {
    /// The commit that is cached, or else the latest.
    pub fn open(model: &str) -> Result<Snapshot> {
        let root = client::cache_folder().join(format!("models--{}", model.replace('/', "--")));
        let reference = root.join("refs/main");
        let commit = match fs::read_to_string(&reference) {
            Ok(commit) if is_commit(&commit) => commit,
            _ => {
                let commit = Client::new(model)?.latest_commit()?;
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

    /// Downloads a file into the folder, or notes that the model has none.
    pub fn fetch(&self, name: &str) -> Result<()> {
        let absent = self.root.join(".no_exist").join(&self.commit);
        if absent.join(name).exists() {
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
            Some(body) => self.download(name, body),
            None => {
                // The note only saves a request, and a shared cache may be read-only.
                let _ = fs::create_dir_all(&absent).and_then(|()| fs::write(absent.join(name), ""));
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
    fn download(&self, name: &str, whole: Body) -> Result<()> {
        let target = self.folder.join(name);
        let path = self.root.join("blobs").join(format!("{}-{name}.incomplete", self.commit));
        let open = || {
            fs::create_dir_all(self.root.join("blobs"))?;
            fs::create_dir_all(&self.folder)?;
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
        let style = ProgressStyle::with_template("{msg:18} {wide_bar} {bytes}/{total_bytes}, {eta} left")?;
        let bar = length.map_or_else(ProgressBar::no_length, ProgressBar::new);
        let bar = bar.with_style(style).with_message(name.to_string());
        let mut saved = partial.metadata()?.len();
        let mut unread = (saved == 0).then_some(whole);
        // A transfer that breaks off is resumed for as long as each attempt gets further.
        while let Err(error) = self.append(name, length, unread.take(), &mut partial, &bar) {
            let now_saved = partial.metadata()?.len();
            ensure!(now_saved > saved, "{error:#}; run the command again to resume from byte {now_saved}");
            saved = now_saved;
        }
        partial.sync_all()?;
        fs::rename(path, target)?;
        bar.finish();
        Ok(())
    }

    /// Completes `partial`, from `unread` if that is given, and otherwise with a new request.
    fn append(
        &self,
        name: &str,
        length: Option<u64>,
        mut unread: Option<Body>,
        partial: &mut File,
        bar: &ProgressBar,
    ) -> Result<()> {
        let client = self.client()?;
        let saved = partial.seek(SeekFrom::End(0))?;
        if let Some(length) = length.filter(|&length| unread.is_none() && saved < length) {
            let rest = client.get(&self.commit, name, Some(saved..length))?;
            // A server may ignore the range.
            unread = rest.filter(|rest| rest.length == Some(length - saved));
        }
        let mut body = match unread {
            Some(body) => body,
            None => {
                let whole = client.get(&self.commit, name, None)?.context("it is gone from the server")?;
                partial.set_len(0)?;
                partial.rewind()?;
                whole
            }
        };
        bar.set_position(partial.stream_position()?);
        while let Some(chunk) = client.next_chunk(&mut body)? {
            partial.write_all(chunk.as_ref())?;
            bar.inc(chunk.as_ref().len() as u64);
        }
        let saved = partial.stream_position()?;
        ensure!(length.is_none_or(|length| length == saved), "the download broke off");
        Ok(())
    }
}
