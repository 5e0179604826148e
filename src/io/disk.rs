//! Replaces a file without ever leaving it half written.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::job::Job;
use crate::Result;

const MAX_LINKS: usize = 40;
const TEMPORARY_PREFIX: &str = ".cltensor-";

/// Has `fill` write a temporary file, and renames that to the job's path. After an error the old file is unchanged.
///
/// As with a write in place, a link is followed and the old file's permissions stay.
pub(super) fn replace(job: Job<'_>, fill: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<()> {
    let failed = |error: io::Error| job.io_error(error);
    let target = follow_links(job)?;
    let permissions = old_permissions(job, &target)?;
    let mut temporary = create_beside(&target).map_err(failed)?;
    if let Some(permissions) = permissions
        && let Err(error) = temporary.as_file().set_permissions(permissions)
    {
        log::debug!("{} loses its permissions: {error}", target.display());
    }

    let mut writer = BufWriter::new(temporary.as_file());
    fill(&mut writer)?;
    writer.flush().map_err(failed)?;
    drop(writer);
    // Without the sync, a power cut could leave the new name on data that never reached the disk.
    sync(temporary.as_file()).map_err(failed)?;

    // On Windows this replaces a file that a reader has open, which tempfile's `persist` refuses to do.
    fs::rename(temporary.path(), &target).map_err(failed)?;
    temporary.disable_cleanup(true);
    Ok(())
}

/// The path that the job's path leads to. `canonicalize` would fail where the last link names a file yet to be made.
fn follow_links(job: Job<'_>) -> Result<PathBuf> {
    let mut path = job.path.to_path_buf();
    for _ in 0..MAX_LINKS {
        match (path.parent(), fs::read_link(&path)) {
            (Some(folder), Ok(next)) => path = folder.join(next),
            _ => return Ok(path),
        }
    }
    Err(job.error("its links form a loop"))
}

/// The permissions of the file that is to be replaced, if there is one. Refuses a file that may not be replaced.
fn old_permissions(job: Job<'_>, target: &Path) -> Result<Option<Permissions>> {
    match fs::metadata(target) {
        Ok(old) if !old.is_file() => Err(job.error("it is not a regular file")),
        Ok(old) if old.permissions().readonly() => Err(job.error("it is read-only")),
        Ok(old) => Ok(Some(old.permissions())),
        Err(_) => Ok(None),
    }
}

/// A rename is atomic only within one file system, so the temporary file shares the target's folder.
fn create_beside(target: &Path) -> io::Result<NamedTempFile> {
    let folder = target.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    // `create_new` gives the permissions of any new file, where tempfile's own are for the owner alone.
    tempfile::Builder::new().prefix(TEMPORARY_PREFIX).make_in(folder, |path| File::create_new(path))
}

#[cfg(not(unix))]
fn sync(file: &File) -> io::Result<()> {
    file.sync_all()
}

/// On macOS `sync_all` also asks the drive to empty its cache, which a network folder refuses. Some file systems have
/// no sync at all. Neither says that data was lost, as any other error does.
#[cfg(unix)]
fn sync(file: &File) -> io::Result<()> {
    let outcome = match file.sync_all() {
        Err(error) if is_unsupported(&error) => rustix::fs::fsync(file).map_err(io::Error::from),
        outcome => outcome,
    };
    match outcome {
        Err(error) if is_unsupported(&error) => Ok(()),
        outcome => outcome,
    }
}

/// Whether the error means only that the file system has no such call.
#[cfg(unix)]
fn is_unsupported(error: &io::Error) -> bool {
    use rustix::io::Errno;

    let refusals = [Errno::NOTSUP, Errno::OPNOTSUPP, Errno::NOTTY, Errno::INVAL, Errno::NOSYS];
    Errno::from_io_error(error).is_some_and(|code| refusals.contains(&code))
}

#[cfg(all(test, unix))]
mod tests {
    use rustix::io::Errno;

    use super::*;

    #[test]
    fn a_refusal_to_sync_is_no_failure_but_lost_data_is() {
        let pipe = File::from(std::os::fd::OwnedFd::from(io::pipe().unwrap().1));
        assert!(pipe.sync_all().is_err() && sync(&pipe).is_ok());
        assert!(is_unsupported(&Errno::NOTSUP.into()));
        assert!([Errno::IO, Errno::NOSPC, Errno::DQUOT].into_iter().all(|code| !is_unsupported(&code.into())));
    }
}
