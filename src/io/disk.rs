//! Opens a file to read, and replaces one without ever leaving it half written.

use std::fs::{self, File};
use std::io::{BufReader, BufWriter, Read, Seek, Write};
use std::iter::successors;
use std::path::{Path, PathBuf};

use super::Job;
use crate::Result;

const MAX_LINKS: usize = 40;

/// What a file that begins so is, if that is known, and the function that reads it.
fn recognise(start: &[u8]) -> Option<(&'static str, Option<&'static str>)> {
    Some(match start {
        [] => ("empty", None),
        // Its first bytes are a length, which could be any of the signatures below but for these zeros.
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => ("a safetensors file", Some("read_safetensors")),
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => ("a .npy file", Some("read_npy")),
        [b'P', b'K', 3, 4, ..] if start.windows(9).any(|name| name == b"/data.pkl") => {
            ("a pickle from torch.save; write it with safetensors.torch.save_file", None)
        }
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => ("a zip archive", Some("read_npz")),
        _ if start.starts_with(b"version https://git-lfs") => ("a Git LFS pointer; run git lfs pull", None),
        _ => return None,
    })
}

impl Job<'_> {
    /// The file and its length. A file that is plainly of another kind is refused as such.
    pub(super) fn open(self) -> Result<(BufReader<File>, u64)> {
        // Asked before opening, which for a pipe would wait for a writer.
        if !fs::metadata(self.path).map_err(|error| self.error(error))?.is_file() {
            return Err(self.error("it is not a regular file"));
        }
        let mut start = Vec::new();
        let opened = File::open(self.path).and_then(|mut file| {
            (&file).take(320).read_to_end(&mut start)?;
            file.rewind()?;
            let length = file.metadata()?.len();
            Ok((BufReader::new(file), length))
        });
        let opened = opened.map_err(|error| self.error(error))?;
        match recognise(&start) {
            Some((kind, None)) => Err(self.error(format!("it is {kind}"))),
            Some((kind, Some(reader))) if reader != self.op => Err(self.error(format!("it is {kind}; use {reader}"))),
            _ => Ok(opened),
        }
    }

    /// Has `fill` write a temporary file, which then takes the place of the job's. After an error that is as it was.
    ///
    /// As with a write in place, a link is followed and the old file's permissions stay.
    pub(super) fn replace(self, fill: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<()> {
        let failed = |error: std::io::Error| self.error(error);
        // Step by step, since the last link may name a file that is not there yet.
        let followed = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
        let target = successors(Some(self.path.into()), followed).take(MAX_LINKS).last().unwrap_or_default();
        if target.is_symlink() {
            return Err(self.error("its links form a loop"));
        }
        let permissions = match fs::metadata(&target) {
            Ok(old) if !old.is_file() => return Err(self.error("it is not a regular file")),
            Ok(old) if old.permissions().readonly() => return Err(self.error("it is read-only")),
            old => old.ok().map(|old| old.permissions()),
        };
        let folder = target.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        // `create_new` gives the permissions of any new file, where tempfile's own are for the owner alone.
        let temporary = tempfile::Builder::new().prefix(".cltensor-").make_in(folder, |path| File::create_new(path));
        let temporary = temporary.map_err(failed)?;
        if let Some(Err(error)) = permissions.map(|permissions| temporary.as_file().set_permissions(permissions)) {
            log::debug!("{} loses its permissions: {error}", target.display());
        }
        let mut writer = BufWriter::new(temporary.as_file());
        fill(&mut writer)?;
        // Without the sync, a power cut could leave the new name on data that never reached the disk.
        writer.flush().and_then(|()| writer.get_ref().sync_all()).map_err(failed)?;
        drop(writer);
        temporary.persist(&target).map(drop).map_err(|error| failed(error.error))
    }
}
