//! The temporary file that a write fills before it replaces its destination.

use std::fs;
use std::path::Path;

use cltensor::{Device, Result, io};

use super::byte;
use crate::common::child::{Child, role};

fn temporary_files(folder: &Path) -> usize {
    let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.starts_with(".cltensor-")).count()
}

#[test]
fn a_killed_writer_leaves_a_whole_file_and_blocks_no_later_write() -> Result<()> {
    if let Some(folder) = role() {
        let path = Path::new(&folder).join("file");
        std::thread::spawn(move || while io::write_npy(&path, &byte(1).expand([1 << 22]).unwrap()).is_ok() {});
        while temporary_files(folder.as_ref()) == 0 {}
        // It ends the writer with no chance to tidy up.
        std::process::exit(0);
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file");
    io::write_npy(&path, &byte(1))?;
    let kill_a_writer = |_| {
        Child::this_test().role(folder.path().to_str().unwrap()).run();
        temporary_files(folder.path()) > 0
    };
    assert!((0..20).any(kill_a_writer), "no writer was caught at work");
    assert_eq!(io::read_npy(&path, &Device::cpu())?.max(..)?.item::<u8>()?, 1);
    io::write_npy(&path, &byte(2))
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
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 3);
}
