//! Waiting for the compiler: who waits for whom, how often it runs, and what an application hears of it.

use std::fs;
use std::path::Path;
use std::time::Duration;

use cltensor::{Device, Tensor};

use crate::drivers::harness::*;
use crate::drivers::workload;

fn negate(device: &Device) {
    assert_eq!((-Tensor::from_slice(&[1, 2], [2], device).unwrap()).to_vec::<i32>().unwrap(), [-1, -2]);
}

fn square(device: &Device) {
    assert_eq!(Tensor::from_slice(&[2, 3], [2], device).unwrap().square().to_vec::<i32>().unwrap(), [4, 9]);
}

/// If one of these waited for the held build, the child would never end.
#[test]
fn a_build_holds_up_only_those_who_want_the_same_program() {
    match role().as_deref() {
        Some("store") => negate(&Device::best().unwrap()),
        Some(_) => {
            let device = Device::best().unwrap();
            set("held_builds", 1);
            std::thread::scope(|scope| {
                for _ in 0..4 {
                    scope.spawn(|| workload::one_kernel(&device).unwrap());
                }
                while get("waiting_builds") == 0 {
                    std::thread::sleep(Duration::from_millis(1));
                }
                // A load from the cache folder, another build, and a launch of what is in memory.
                [negate, square, negate].into_iter().for_each(|work| work(&device));
                let meanwhile = device.stats().compiles;
                set("held_builds", 0);
                assert_eq!(meanwhile, 1);
            });
            assert_eq!(device.stats().compiles, 2);
        }
        None if has_pocl() => {
            let folder = tempfile::tempdir().unwrap();
            for role in ["store", "race"] {
                Child::on_shim(&[]).env("CLTENSOR_CACHE_DIR", folder.path()).role(role).run();
            }
        }
        None => {}
    }
}

/// The names of the folders in which PoCL has put machine code: one for each time that it compiled a kernel.
fn compiled_for(folder: &Path) -> Vec<String> {
    let within = |path: std::path::PathBuf| match path.extension() {
        _ if path.is_dir() => compiled_for(&path),
        Some(extension) if extension == "so" => vec![folder.file_name().unwrap().display().to_string()],
        _ => Vec::new(),
    };
    fs::read_dir(folder).unwrap().flat_map(|entry| within(entry.unwrap().path())).collect()
}

#[test]
fn pocl_compiles_a_stored_kernel_once_and_a_later_run_not_at_all() {
    if role().is_some() {
        workload::one_kernel(&Device::best().unwrap()).unwrap();
    } else if has_pocl() {
        let ours = tempfile::tempdir().unwrap();
        // The first run has the code twice: as it was compiled, and as it was unpacked.
        for copies in [2, 1] {
            let theirs = tempfile::tempdir().unwrap();
            Child::on_shim(&[]).env("CLTENSOR_CACHE_DIR", ours.path()).env("POCL_CACHE_DIR", theirs.path()).run();
            assert_eq!(compiled_for(theirs.path()), vec!["0-0-0"; copies]);
        }
    }
}

#[test]
fn warming_up_tells_of_each_build_and_leaves_none_for_later() {
    in_child(
        || Child::on_shim(&[]).keeping_no_programs(),
        || {
            let device = Device::best().unwrap();
            let heard = |device: &Device| {
                let mut heard = Vec::new();
                let work = || {
                    negate(device);
                    std::thread::scope(|scope| drop(scope.spawn(|| square(device))));
                    7
                };
                let value = device.warm_up(work, |build| heard.push(format!("{} {}", build.done, build.name)));
                assert_eq!(value.unwrap(), 7);
                heard
            };
            assert_eq!(heard(&device), ["0 general map", "1 map(negate)", "2 map(square)"]);
            assert_eq!([heard(&device), heard(&Device::cpu())], [[""; 0]; 2]);
            assert!(std::panic::catch_unwind(|| device.warm_up(|| panic!("expected"), |_| ())).is_err());
        },
    );
}
