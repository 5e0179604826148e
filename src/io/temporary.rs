//! The files that writes fill, and the removal of those that killed writers leave.
//!
//! A writer locks its file, and the system lets go when the writer dies. A network folder may keep each machine's locks
//! from the others, so the file, once locked, is renamed to say on which machine.

use std::collections::BTreeMap;
use std::fs::{self, DirEntry, File};
use std::hash::BuildHasher;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use crate::sync::lock;

const PREFIX: &str = ".cltensor-";
const RANDOM_LETTERS: usize = 12;
/// How long a file must lie unchanged if its lock may not show here.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 60 * 60);
/// How much of a folder's listing a write pays for, on average.
const NAMES_PER_WRITE: usize = 256;

/// The end of the name of a file that was locked on this machine.
static HERE: LazyLock<String> = LazyLock::new(|| format!("{:016x}", rustc_hash::FxBuildHasher.hash_one(machine())));

/// A file that is removed when dropped, unless it was given its final name.
pub(super) struct Temporary {
    pub file: File,
    path: PathBuf,
}

impl Temporary {
    pub fn create(folder: &Path) -> io::Result<Temporary> {
        let mut builder = tempfile::Builder::new();
        // `create_new` gives the permissions of any new file, where tempfile's own are for the owner alone.
        let created = builder.prefix(PREFIX).rand_bytes(RANDOM_LETTERS).make_in(folder, |path| File::create_new(path));
        let (file, path) = created?.keep()?;
        let marked = path.with_extension(&*HERE);
        let mut temporary = Temporary { file, path };
        if hold(&temporary.file) && fs::rename(&temporary.path, &marked).is_ok() {
            temporary.path = marked;
        }
        Ok(temporary)
    }

    pub fn persist(mut self, target: &Path) -> io::Result<()> {
        fs::rename(&self.path, target).map(|()| self.path.clear())
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        if !self.path.as_os_str().is_empty() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Removes the temporary files in `folder` whose writers have died. A large folder is searched on some calls only, or
/// filling it would take quadratic time.
pub(super) fn remove_abandoned(folder: &Path) {
    static CALLS_TO_SKIP: Mutex<BTreeMap<PathBuf, usize>> = Mutex::new(BTreeMap::new());
    if let Some(calls @ 1..) = lock(&CALLS_TO_SKIP).get_mut(folder) {
        *calls -= 1;
        return;
    }
    let mut names = 0;
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        names += 1;
        if is_abandoned(&entry) == Some(true) && fs::remove_file(entry.path()).is_ok() {
            log::info!("removed {}, which a write left unfinished", entry.path().display());
        }
    }
    if names >= NAMES_PER_WRITE {
        lock(&CALLS_TO_SKIP).insert(folder.into(), names / NAMES_PER_WRITE);
    }
}

fn is_abandoned(entry: &DirEntry) -> Option<bool> {
    let name = entry.file_name();
    let name = name.to_str()?.strip_prefix(PREFIX)?;
    let (random, machine) = name.split_once('.').map_or((name, None), |(random, machine)| (random, Some(machine)));
    let is_ours = random.bytes().all(|letter| letter.is_ascii_alphanumeric())
        && match machine {
            Some(machine) => random.len() == RANDOM_LETTERS && machine.len() == HERE.len(),
            // Version 0.1 takes six letters and no lock. A word, as in `.cltensor-config`, is someone else's.
            None => random.len() == RANDOM_LETTERS || random.len() == 6 && random[1..].contains(char::is_uppercase),
        };
    let metadata = entry.metadata().ok().filter(|metadata| is_ours && metadata.is_file())?;
    let is_old = metadata.modified().ok()?.elapsed().is_ok_and(|age| age > ABANDONED_AFTER);
    Some(is_held(&entry.path()).map_or(is_old, |held| !held && (is_old || machine == Some(&HERE))))
}

#[cfg(unix)]
fn machine() -> Vec<u8> {
    rustix::system::uname().nodename().to_bytes().into()
}

/// Takes the lock that `is_held` sees, if the file system has locks.
#[cfg(unix)]
fn hold(file: &File) -> bool {
    rustix::fs::flock(file, rustix::fs::FlockOperation::NonBlockingLockExclusive).is_ok()
}

/// Whether a writer has the file, or `None` if the file system has no locks. A file that does not open may be held.
#[cfg(unix)]
fn is_held(path: &Path) -> Option<bool> {
    let Ok(file) = File::open(path) else { return Some(true) };
    match rustix::fs::flock(&file, rustix::fs::FlockOperation::NonBlockingLockShared) {
        Ok(()) => Some(false),
        Err(error) => (error == rustix::io::Errno::WOULDBLOCK).then_some(true),
    }
}

#[cfg(windows)]
fn machine() -> Option<std::ffi::OsString> {
    std::env::var_os("COMPUTERNAME")
}

/// On Windows, to have a file open is to hold it.
#[cfg(windows)]
fn hold(_: &File) -> bool {
    true
}

#[cfg(windows)]
fn is_held(path: &Path) -> Option<bool> {
    use std::os::windows::fs::OpenOptionsExt;

    Some(File::options().read(true).share_mode(0).open(path).is_err())
}
