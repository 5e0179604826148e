//! The cache folder: small files that are whole or absent, written by their user or by root, and bounded in total.
//!
//! Nothing here fails: a file that cannot be written or trusted is a miss. There are no lock files, which hang on
//! NFS and outlive a kill; a file appears by rename, and carries its length and checksum.

#[cfg(all(test, unix))]
mod tests;

use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tempfile::NamedTempFile;

const MAGIC: &[u8; 8] = b"cltensr1";
const HEADER_BYTES: usize = 24;
/// The total size of the compiled programs.
const CAPACITY: u64 = 256 << 20;
/// Only files named like these are ever deleted: the folder may hold others.
const PROGRAM_SUFFIX: &str = ".clprogram";
const UNFINISHED_PREFIX: &str = ".cltensor-unfinished-";
/// An unfinished file of this age was left by a process that died.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);
/// Past this many, the oldest go at any age. Deleting one that is still being written only costs a build.
const MOST_UNFINISHED: usize = 16;
/// A record of crashes has a byte for each process that crashed before any had read it.
const LONGEST_CRASH_RECORD: u64 = 4096;

#[derive(Debug, Clone)]
pub(crate) struct CacheFolder {
    path: PathBuf,
    capacity: u64,
}

impl CacheFolder {
    pub fn at(path: impl Into<PathBuf>) -> CacheFolder {
        CacheFolder { path: path.into(), capacity: CAPACITY }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What `write` stored under this name, if it is there, whole, and trusted.
    pub fn read(&self, name: &str) -> Option<Vec<u8>> {
        let path = self.path.join(name);
        // Opening a pipe would block.
        let mut file = File::open(Some(&path).filter(|path| path.is_file())?).ok()?;
        let metadata = file.metadata().ok()?;
        let mut bytes = Vec::new();
        if is_trusted(&metadata) && metadata.len() <= self.capacity {
            file.read_to_end(&mut bytes).ok()?;
        }
        if bytes.split_at_checked(HEADER_BYTES).is_none_or(|(stored, contents)| stored != header(contents)) {
            log::warn!("ignoring {}: it is damaged, or another user could have written it", path.display());
            return None;
        }
        // Eviction goes by this time, which Windows sets only through a handle for writing. A read-only folder
        // refuses, and then evicts nothing either.
        let _ = File::options().write(true).open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        Some(bytes.split_off(HEADER_BYTES))
    }

    /// Replaces a file in one step. After an error the old one is as it was.
    pub fn write(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        // First, since a process that is always killed while writing would never come to it.
        self.delete_abandoned();
        let mut file = self.unfinished_file()?;
        file.write_all(&header(contents))?;
        file.write_all(contents)?;
        #[cfg(unix)]
        if is_shared() {
            file.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
        }
        file.persist(self.path.join(name))?;
        Ok(())
    }

    pub fn check_writable(&self) -> io::Result<()> {
        self.unfinished_file()?.write_all(MAGIC)
    }

    fn create(&self) -> io::Result<()> {
        let mut folder = DirBuilder::new();
        #[cfg(unix)]
        let missing =
            Vec::from_iter(self.path.ancestors().take_while(|path| path.file_name().is_some() && !path.exists()));
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
        folder.recursive(true).create(&self.path)?;
        // A mode that is given at creation would pass through the umask.
        #[cfg(unix)]
        for made in missing.into_iter().filter(|_| is_shared()) {
            fs::set_permissions(made, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
        }
        Ok(())
    }

    fn unfinished_file(&self) -> io::Result<NamedTempFile> {
        self.create()?;
        tempfile::Builder::new().prefix(UNFINISHED_PREFIX).tempfile_in(&self.path)
    }

    /// Where crashes in the build for this key are recorded, and what is there so far. A crashing process can only
    /// append a byte, so such a file has no header, and its folder is made now.
    pub(super) fn crash_record(&self, key: &str) -> (PathBuf, Vec<u8>) {
        let _ = self.create();
        let path = self.path.join(format!("{:016x}.crashed", checksum(key.as_bytes())));
        let is_record = |file: Metadata| file.is_file() && is_trusted(&file) && file.len() <= LONGEST_CRASH_RECORD;
        let marks = fs::metadata(&path).is_ok_and(is_record).then(|| fs::read(&path).ok()).flatten();
        (path, marks.unwrap_or_default())
    }

    /// The binary that was stored for exactly this key. The file holds the key, so a hash collision is a miss.
    pub(super) fn read_program(&self, key: &str) -> Option<Vec<u8>> {
        let contents = self.read(&program_name(key))?;
        Some(contents.strip_prefix(key.as_bytes())?.strip_prefix(b"\0")?.to_vec())
    }

    pub(super) fn write_program(&self, key: &str, binary: &[u8]) {
        self.report(self.write(&program_name(key), &[key.as_bytes(), b"\0", binary].concat()));
        self.trim();
    }

    pub(super) fn accepts_programs(&self) -> bool {
        self.report(self.check_writable())
    }

    /// Whether a write succeeded.
    fn report(&self, written: io::Result<()>) -> bool {
        let warn = |error: &_| log::warn!("cannot keep a compiled program in {}: {error}", self.path.display());
        written.inspect_err(warn).is_ok()
    }

    /// The time, size and path of each file whose name is wanted, newest first.
    fn files(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<(SystemTime, u64, PathBuf)> {
        let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        let describe = |entry: fs::DirEntry| {
            let metadata = entry.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), entry.path()))
        };
        let mut files: Vec<_> =
            entries.filter(|entry| is_wanted(&entry.file_name().to_string_lossy())).filter_map(describe).collect();
        files.sort_unstable_by(|left, right| right.cmp(left));
        files
    }

    fn delete_abandoned(&self) {
        for (newer, (written, _, path)) in
            self.files(|name| name.starts_with(UNFINISHED_PREFIX)).into_iter().enumerate()
        {
            if newer >= MOST_UNFINISHED || written.elapsed().is_ok_and(|age| age > ABANDONED_AFTER) {
                let _ = fs::remove_file(path);
            }
        }
    }

    /// Deletes the programs least recently used beyond the capacity.
    fn trim(&self) {
        let mut kept = 0;
        for (_, bytes, path) in self.files(|name| name.ends_with(PROGRAM_SUFFIX)) {
            kept += bytes;
            if kept > self.capacity {
                let _ = fs::remove_file(path);
            }
        }
    }
}

fn program_name(key: &str) -> String {
    format!("{:016x}{PROGRAM_SUFFIX}", checksum(key.as_bytes()))
}

fn header(contents: &[u8]) -> Vec<u8> {
    [*MAGIC, (contents.len() as u64).to_le_bytes(), checksum(contents).to_le_bytes()].concat()
}

/// FNV-1a, which is the same in every release and on every machine.
pub(crate) fn checksum(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

#[cfg(unix)]
const ROOT: u32 = 0;

/// Whether other users may read what this process writes. Root fills a cache for them as it builds an image.
#[cfg(unix)]
fn is_shared() -> bool {
    super::system::user_id() == ROOT
}

/// A cached binary is code that this process will run, so only its own user or root may have been able to write it.
#[cfg(unix)]
fn is_trusted(metadata: &Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    [super::system::user_id(), ROOT].contains(&metadata.uid()) && metadata.mode() & 0o022 == 0
}

/// The default folder lies in the user's profile, whose access list keeps others out.
#[cfg(not(unix))]
fn is_trusted(_: &Metadata) -> bool {
    true
}
