//! The cache folder, across processes.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use cltensor::Device;

use crate::drivers::harness::*;
use crate::drivers::workload;

/// In a child, runs one kernel. Returns whether this is the parent, and has something to test.
fn is_parent() -> bool {
    if role().is_none() {
        return has_pocl();
    }
    let device = Device::open("opencl").unwrap();
    workload::one_kernel(&device).unwrap();
    println!("compiles={}", device.stats().compiles);
    false
}

fn child(folder: &Path, knobs: &[(&str, i64)]) -> Child {
    Child::on_shim(knobs).env("CLTENSOR_CACHE_DIR", folder)
}

fn compiles(folder: &Path, knobs: &[(&str, i64)]) -> i64 {
    printed(&child(folder, knobs).run(), "compiles")
}

#[test]
fn a_damaged_binary_is_rebuilt_and_replaced() {
    if is_parent() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!([compiles(folder.path(), &[]), compiles(folder.path(), &[])], [1, 0]);
        let file = fs::read_dir(folder.path()).unwrap().next().unwrap().unwrap().path();
        let whole = fs::read(&file).unwrap();
        let (kept, tail) = whole.split_at(whole.len() - 2000);
        for damaged in [kept.to_vec(), [kept, &vec![0x5a; tail.len()]].concat(), Vec::new()] {
            fs::write(&file, damaged).unwrap();
            assert_eq!([compiles(folder.path(), &[]), compiles(folder.path(), &[])], [1, 0]);
        }
    }
}

#[test]
fn another_driver_or_other_options_build_again() {
    if is_parent() {
        let folder = tempfile::tempdir().unwrap();
        let runs = [&[][..], &[("driver_update", 1)], &[("strict", 1)], &[("refuse_binaries", 1)], &[]];
        assert_eq!(runs.map(|knobs| compiles(folder.path(), knobs)), [1, 1, 1, 1, 0]);
    }
}

#[test]
fn a_folder_that_cannot_be_written_only_costs_a_build() {
    if is_parent() {
        // Not even root may write in the first, or make the second.
        assert_eq!(["/proc", "/dev/null/cache"].map(|folder| compiles(Path::new(folder), &[])), [1, 1]);
    }
}

#[test]
fn processes_that_start_together_share_one_folder() {
    if is_parent() {
        let folder = tempfile::tempdir().unwrap();
        let cache = folder.path().join("not/made/yet");
        let children: Vec<_> = (0..4).map(|_| child(&cache, &[]).start()).collect();
        children.into_iter().for_each(|wait| drop(wait()));
        assert_eq!((compiles(&cache, &[]), fs::read_dir(&cache).unwrap().count()), (0, 1));
    }
}

/// As when an image is built by root, and its service runs as another user.
#[test]
fn a_cache_that_root_made_serves_another_user() {
    const NOBODY: u32 = 65_534;
    if role().as_deref() == Some("nobody") {
        // SAFETY: the call takes a number, and changes no memory.
        assert_eq!(unsafe { libc::setuid(NOBODY) }, 0);
    }
    if role().as_deref() == Some("root") {
        // SAFETY: as above.
        unsafe { libc::umask(0o077) };
    }
    if !is_parent() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    if fs::metadata(folder.path()).unwrap().uid() != 0 {
        return skip("it needs root");
    }
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o777)).unwrap();
    let cache = folder.path().join("made/by/root");
    // The shim may lie where that user cannot read it.
    let compiles = |role: &str| {
        let child = Child::plain().role(role).env("CLTENSOR_CACHE_DIR", &cache);
        printed(&child.env("POCL_CACHE_DIR", folder.path().join(format!("pocl-{role}"))).run(), "compiles")
    };
    assert_eq!([compiles("root"), compiles("nobody")], [1, 0]);
}
