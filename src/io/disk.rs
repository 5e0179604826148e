//! Replaces a file without ever leaving it half written.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::iter::successors;
use std::path::{Path, PathBuf};

use super::job::Job;
use super::temporary::{Temporary, remove_abandoned};
use crate::Result;

const MAX_LINKS: usize = 40;

/// Has `fill` write a temporary file, which then takes the place of the job's. After an error that is as it was.
///
/// As with a write in place, a link is followed and the old file's permissions stay.
pub(super) fn replace(job: Job<'_>, fill: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<()> {
    let failed = |error: io::Error| job.error(error);
    // Step by step, since the last link may name a file that is not there yet.
    let followed = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
    let target = successors(Some(job.path.into()), followed).take(MAX_LINKS).last().unwrap_or_default();
    if target.is_symlink() {
        return Err(job.error("its links form a loop"));
    }
    let permissions = match fs::metadata(&target) {
        Ok(old) if !old.is_file() => return Err(job.error("it is not a regular file")),
        Ok(old) if old.permissions().readonly() => return Err(job.error("it is read-only")),
        old => old.ok().map(|old| old.permissions()),
    };
    let folder = target.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    remove_abandoned(folder);
    let temporary = Temporary::create(folder).map_err(failed)?;
    if let Some(Err(error)) = permissions.map(|permissions| temporary.file.set_permissions(permissions)) {
        log::debug!("{} loses its permissions: {error}", target.display());
    }
    let mut writer = BufWriter::new(&temporary.file);
    fill(&mut writer)?;
    // Without the sync, a power cut could leave the new name on data that never reached the disk.
    writer.flush().and_then(|()| sync(writer.get_ref())).map_err(failed)?;
    drop(writer);
    temporary.persist(&target).map_err(failed)
}

#[cfg(not(unix))]
fn sync(file: &File) -> io::Result<()> {
    file.sync_all()
}

/// On macOS `sync_all` also asks the drive to empty its cache, which a network folder refuses. Some file systems have
/// no sync at all. Neither says that data was lost, as any other error does.
#[cfg(unix)]
fn sync(file: &File) -> io::Result<()> {
    let plain = |()| rustix::fs::fsync(file).map_err(io::Error::from);
    file.sync_all().or_else(|error| unsupported(error).and_then(plain)).or_else(unsupported)
}

/// Passes over an error that means only that the file system has no such call.
#[cfg(unix)]
fn unsupported(error: io::Error) -> io::Result<()> {
    use rustix::io::Errno;

    let refusals = [Errno::NOTSUP, Errno::OPNOTSUPP, Errno::NOTTY, Errno::INVAL, Errno::NOSYS];
    if Errno::from_io_error(&error).is_some_and(|code| refusals.contains(&code)) { Ok(()) } else { Err(error) }
}

#[cfg(all(test, unix))]
mod tests {
    use rustix::io::Errno;

    use super::*;

    #[test]
    fn a_refusal_to_sync_is_no_failure_but_lost_data_is() {
        let pipe = File::from(std::os::fd::OwnedFd::from(io::pipe().unwrap().1));
        assert!(pipe.sync_all().is_err() && sync(&pipe).is_ok());
        assert!(unsupported(Errno::NOTSUP.into()).is_ok());
        assert!([Errno::IO, Errno::NOSPC, Errno::DQUOT].into_iter().all(|code| unsupported(code.into()).is_err()));
    }
}
