//! Tuning, and the file that it leaves.

use super::super::config::*;
use super::super::tune::tune_these;
use super::super::tuning_file::{file_name, heading, stored};
use super::super::variant::Variant;
use super::super::{kernel_name, rates};
use super::selection::product;
use super::spoil;
use crate::backend::opencl::{Discovery, KernelStyle, Runtime};
use crate::{DType, Device};

fn open(folder: &tempfile::TempDir, driver_version: &str) -> Option<Runtime> {
    super::open(KernelStyle::Gpu)?;
    let best = Device::best().unwrap();
    let mut found = Discovery::get().unwrap().devices.iter().find(|found| found.info == *best.info())?.clone();
    found.info.driver_version = driver_version.into();
    Some(
        Runtime::open(&found, &crate::DeviceOptions::default().kernels(KernelStyle::Gpu).cache_dir(folder.path()))
            .unwrap(),
    )
}

#[test]
fn tuning_keeps_the_configurations_that_work_for_this_run_and_the_next() {
    let folder = tempfile::tempdir().unwrap();
    let Some(runtime) = open(&folder, "1") else { return };
    let configurations = [(DType::F32, TILED_SMALL), (DType::F32, Config::Direct)];
    spoil(&runtime, Variant::new(TILED_SMALL, [DType::F32; 2], &product(1, [64; 3])));
    let mut steps = Vec::new();
    let report = tune_these(&runtime, &configurations, &[64], &mut |progress| steps.push(progress.done)).unwrap();
    assert_eq!(steps, [0, 1]);
    let works: Vec<_> = report.trials.iter().map(|trial| trial.gflops.is_ok()).collect();
    assert_eq!(works, [true, false], "{report}");
    assert!(report.file.unwrap().is_file());

    let next = open(&folder, "1").unwrap();
    assert_eq!(rates(&runtime, DType::F32), rates(&next, DType::F32));
    assert_eq!(kernel_name(&next, DType::F32).unwrap(), "direct");
    assert_eq!(stored(&next, DType::F64), None);
}

#[test]
fn a_stale_or_damaged_tuning_file_is_ignored() {
    let folder = tempfile::tempdir().unwrap();
    let Some(runtime) = open(&folder, "1") else { return };
    let is_used = |text: &str| {
        runtime.cache().unwrap().write(&file_name(&runtime), text.as_bytes()).unwrap();
        stored(&runtime, DType::F32).is_some()
    };
    let good = heading(&runtime) + "f32\tdirect\t2.5\n";
    for (from, to) in [("tuning 3", "tuning 2"), ("direct", "unknown"), ("2.5", "NaN"), ("2.5", "-1"), ("\t2.5", "")] {
        assert!(!is_used(&good.replace(from, to)), "{to}");
    }
    assert!(is_used(&good));
    assert_eq!(stored(&open(&folder, "2").unwrap(), DType::F32), None);

    let path = folder.path().join(file_name(&runtime));
    let bytes = std::fs::read(&path).unwrap();
    std::fs::write(&path, &bytes[..bytes.len() - 3]).unwrap();
    assert_eq!(stored(&runtime, DType::F32), None);
}
