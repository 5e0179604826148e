//! Runs the generated cases.
//!
//! `TEST_ONNX_CASES` is their folder. `TEST_ONNX_ONLY` keeps those whose `suite/name` has one of its comma-separated
//! words. `TEST_ONNX_SHARE=10` runs a tenth of them on OpenCL, and another tenth on the next day.
//! The real models are always among them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::time::SystemTime;
use std::{env, fs};

use cltensor::{Device, DeviceOptions};

use crate::case::Case;

pub fn cases() -> Vec<Case> {
    let root = env::var_os("TEST_ONNX_CASES").expect("TEST_ONNX_CASES names the folder that write_cases.py wrote");
    let entries = |folder: PathBuf| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut folders: Vec<_> = entries(root.into()).flat_map(entries).collect();
    folders.sort();
    let only = env::var("TEST_ONNX_ONLY").unwrap_or_default();
    let is_wanted = |case: &Case| only.split(',').any(|word| case.name.contains(word));
    let cases: Vec<_> = folders.iter().map(|folder| Case::read(folder)).filter(is_wanted).collect();
    assert!(!cases.is_empty(), "there is no such case");
    cases
}

fn check_all(cases: &[Case], device: &Device, thoroughly: bool) {
    let mut failures = 0;
    for case in cases {
        let outcome = catch_unwind(AssertUnwindSafe(|| case.check(device, thoroughly)));
        if let Err(error) = outcome.unwrap_or_else(|_| Err(anyhow::anyhow!("it panicked"))) {
            println!("FAILED {}: {error:#}", case.name);
            failures += 1;
        }
    }
    let misses = cases.iter().filter(|case| case.settings.known_miss.is_some()).count();
    println!("{} cases on {}: {failures} fail, and {misses} are known near misses", cases.len(), device.info().name);
    assert_eq!(failures, 0);
}

#[test]
#[ignore = "needs generated cases"]
fn every_case_passes_on_plain_rust() {
    check_all(&cases(), &crate::plain_rust(), true);
}

#[test]
#[ignore = "needs generated cases"]
fn a_share_of_the_cases_passes_on_the_best_device() {
    let share: usize = env::var("TEST_ONNX_SHARE").map_or(1, |share| share.parse().unwrap());
    let day = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as usize / 86_400;
    println!("one case in {share}, from number {}", day % share);
    let is_due = |(number, case): &(usize, Case)| number % share == day % share || case.name.starts_with("models/");
    let cases: Vec<_> = cases().into_iter().enumerate().filter(is_due).map(|(_, case)| case).collect();
    let device = Device::open_with(&Device::best().unwrap().info().selector, &DeviceOptions::default()).unwrap();
    check_all(&cases, &device, false);
}
