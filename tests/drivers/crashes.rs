//! A compiler that crashes the process, and builds that end in other ways.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cltensor::{Device, Error, Kernel, Tensor};

use crate::drivers::harness::*;
use crate::drivers::workload;

// The faults of `shim.c`.
const SEGFAULT: i64 = 1;
const ABORT: i64 = 2;
const SEGFAULT_IN_WORKER: i64 = 3;
const INTERRUPT: i64 = 4;
const KILL: i64 = 5;
const ABORT_FROM_OUTSIDE: i64 = 6;
const EXIT: i64 = 7;
const RECOVERED_FAULT: i64 = 8;

const SIGABRT: i32 = 6;
const SIGSEGV: i32 = 11;
const REFUSED: &str = "the driver crashed an earlier run";

/// In a child, builds a harmless program and then the faulty one. Returns whether this is the parent, and can test.
fn is_parent() -> bool {
    let Some(role) = role() else { return has_pocl() };
    let device = Device::open("opencl").unwrap();
    // In its first build PoCL puts signal handlers of its own over the crate's.
    Kernel::build("kernel void harmless() {}", "harmless", &device).unwrap();
    let outcome = match role.as_str() {
        "user" => Kernel::build("kernel void map() {}", "map", &device).map(drop),
        _ => workload::one_kernel(&device),
    };
    match outcome {
        Ok(()) => println!("compiles={}", device.stats().compiles - 1),
        Err(error) => println!("{error}"),
    }
    false
}

/// A child whose build of any map meets this fault.
fn child(folder: &Path, fault: i64) -> Child {
    let child = Child::on_shim(&[("build_fault", fault)]).env("SHIM_FAULTY_SOURCE", "void map(");
    child.env("CLTENSOR_CACHE_DIR", folder.join("cache"))
}

fn records(folder: &Path) -> Vec<PathBuf> {
    let files = fs::read_dir(folder.join("cache")).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|extension| extension == "crashed")).collect()
}

#[test]
fn a_build_that_crashed_is_refused_until_its_record_is_deleted_or_the_driver_changes() {
    if is_parent() {
        for (role, fault, signal) in [("map", SEGFAULT, SIGSEGV), ("user", ABORT, SIGABRT)] {
            let folder = tempfile::tempdir().unwrap();
            let child = |fault| child(folder.path(), fault).role(role);
            assert_eq!(child(fault).status().signal(), Some(signal));
            let [record] = &records(folder.path())[..] else { panic!("{:?}", records(folder.path())) };
            for _ in 0..2 {
                assert_mentions(child(fault).run(), &[REFUSED, &format!("delete {}", record.display())]);
            }
            assert_eq!(printed(&child(0).env("SHIM_driver_update", "1").run(), "compiles"), 1);
            fs::remove_file(record).unwrap();
            assert_eq!(printed(&child(0).run(), "compiles"), 1);
        }
    }
}

/// Once, it may have been something else in the process.
#[test]
fn a_crash_on_another_thread_counts_the_second_time() {
    if is_parent() {
        let folder = tempfile::tempdir().unwrap();
        for _ in 0..2 {
            assert_eq!(child(folder.path(), SEGFAULT_IN_WORKER).status().signal(), Some(SIGSEGV));
        }
        assert_mentions(child(folder.path(), SEGFAULT_IN_WORKER).run(), &[REFUSED]);
    }
}

#[test]
fn a_build_that_is_interrupted_leaves_no_record() {
    if is_parent() {
        let folder = tempfile::tempdir().unwrap();
        for fault in [INTERRUPT, KILL, ABORT_FROM_OUTSIDE, EXIT] {
            assert!(!child(folder.path(), fault).status().success(), "fault {fault}");
            assert_eq!(records(folder.path()).len(), 0, "fault {fault}");
        }
        assert_eq!(printed(&child(folder.path(), 0).run(), "compiles"), 1);
    }
}

#[test]
fn a_build_in_progress_in_another_process_rules_nothing_out() {
    let build = || Kernel::build("kernel void empty() {}", "empty", &Device::open("opencl").unwrap()).map(drop);
    match role().as_deref() {
        Some("second") => build().unwrap(),
        Some(_) => {
            set("held_builds", 1);
            let second = Child::this_test().role("second");
            std::thread::scope(|scope| {
                scope.spawn(|| build().unwrap());
                while get("waiting_builds") == 0 {
                    std::thread::sleep(Duration::from_millis(1));
                }
                let status = second.status();
                set("held_builds", 0);
                assert!(status.success());
            });
        }
        None if has_pocl() => drop(child(tempfile::tempdir().unwrap().path(), 0).run()),
        None => {}
    }
}

#[test]
fn the_applications_own_handler_still_gets_its_faults() {
    if role().is_some() {
        Kernel::build("kernel void map() {}", "map", &Device::open("opencl").unwrap()).unwrap();
        assert_eq!(get("recoveries"), 1);
    } else if has_pocl() {
        let folder = tempfile::tempdir().unwrap();
        child(folder.path(), RECOVERED_FAULT).run();
        assert_eq!(records(folder.path()).len(), 0);
    }
}

#[test]
fn a_program_whose_binary_crashed_the_driver_is_built_from_source() {
    if is_parent() {
        let folder = tempfile::tempdir().unwrap();
        let child = |fault: i64| child(folder.path(), 0).env("SHIM_load_fault", fault.to_string());
        child(0).run();
        assert_eq!(child(SEGFAULT).status().signal(), Some(SIGSEGV));
        assert_eq!(printed(&child(SEGFAULT).run(), "compiles"), 1);
    }
}

#[test]
fn adreno_sums_without_sub_groups_if_its_compiler_is_old_or_has_crashed_on_them() {
    if role().is_some() {
        let numbers = Tensor::from_vec(vec![1.0f32, 2.0, 4.0], [3], &Device::open("gpu").unwrap());
        let sum: Result<f32, Error> = numbers.and_then(|numbers| numbers.sum(..)?.item());
        assert_eq!(sum.unwrap(), 7.0);
    } else if has_pocl() {
        let folder = tempfile::tempdir().unwrap();
        let adreno = |compiler: &str| {
            child(folder.path(), SEGFAULT)
                .env("SHIM_gpu", "1")
                .env("SHIM_kernel_limit", "4")
                .env("SHIM_FAULTY_SOURCE", "#define SUB_GROUPS 1")
                .env("SHIM_EXTENSIONS", "cl_khr_subgroups")
                .env("SHIM_DRIVER_VERSION", format!("OpenCL 2.0 QUALCOMM build: commit unknown Compiler {compiler}"))
        };
        adreno("E031.38.01.08").run();
        assert_eq!(adreno("E031.41.03.64").status().signal(), Some(SIGSEGV));
        adreno("E031.41.03.64").run();
    }
}
