//! A write removes the temporary files of writers that have died, and no others.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, SystemTime};

use cltensor::{Result, io};

use super::byte;
use crate::common::child::{Child, role};

/// The names in a folder that begin with a dot, in order.
fn hidden(folder: &Path) -> Vec<String> {
    let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names = Vec::from_iter(names.filter(|name| name.starts_with('.')));
    names.sort();
    names
}

fn two_days_ago() -> SystemTime {
    SystemTime::now() - Duration::from_secs(2 * 24 * 60 * 60)
}

#[test]
fn the_next_write_removes_what_a_killed_writer_left() -> Result<()> {
    // A file's name gains a second dot once it is locked.
    let begun = |folder: &Path| hidden(folder).into_iter().find(|name| name[1..].contains('.'));
    if let Some(folder) = role() {
        let path = Path::new(&folder).join("file");
        std::thread::spawn(move || while io::write_npy(&path, &byte(1).expand([1 << 22]).unwrap()).is_ok() {});
        while begun(folder.as_ref()).is_none() {}
        // It ends the writer with no chance to tidy up.
        std::process::exit(0);
    }
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let kill_a_writer = |_| {
        Child::this_test().role(folder.to_str().unwrap()).run();
        begun(folder)
    };
    let left = folder.join((0..20).find_map(kill_a_writer).expect("no writer was caught at work"));

    #[cfg(unix)]
    {
        let stalled = File::options().write(true).open(&left).unwrap();
        rustix::fs::flock(&stalled, rustix::fs::FlockOperation::LockExclusive).unwrap();
        stalled.set_modified(two_days_ago()).unwrap();
        io::write_npy(folder.join("other"), &byte(1))?;
        assert!(left.exists(), "a writer that holds its lock is alive, however slow");
        stalled.set_modified(SystemTime::now()).unwrap();
        rustix::fs::flock(&stalled, rustix::fs::FlockOperation::Unlock).unwrap();
    }
    io::write_npy(folder.join("other"), &byte(1))?;
    assert!(!left.exists());
    Ok(())
}

#[test]
fn writers_in_one_folder_leave_each_others_files_alone() {
    let folder = tempfile::tempdir().unwrap();
    std::thread::scope(|scope| {
        for name in ["a", "a", "b", "c"] {
            let path = folder.path().join(name);
            scope.spawn(move || (0..50).for_each(|value| io::write_npy(&path, &byte(value)).unwrap()));
        }
    });
    assert_eq!(hidden(folder.path()), [""; 0]);
}

#[test]
fn a_file_whose_lock_may_not_show_goes_after_a_day() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let ours = [".cltensor-aB3dE6", ".cltensor-aB3dE6gH9jK2", ".cltensor-aB3dE6gH9jK2.0123456789abcdef"];
    let others = [".cltensor-aB3dE6.npy", ".cltensor-config", ".tmpaB3dE6"];
    let create = |name| File::create(folder.path().join(name)).unwrap();
    ours.iter().chain(&others).for_each(|name| drop(create(name)));
    io::write_npy(folder.path().join("file"), &byte(1))?;
    assert_eq!(hidden(folder.path()).len(), 6);
    ours.iter().chain(&others).for_each(|name| create(name).set_modified(two_days_ago()).unwrap());
    io::write_npy(folder.path().join("file"), &byte(1))?;
    assert_eq!(hidden(folder.path()), others);
    Ok(())
}
