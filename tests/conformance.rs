//! Every case in `conformance/`, against PyTorch's answers: on each device, and with inputs in several layouts.
//! `CLTENSOR_CASES=<file>` runs that file instead.

#[path = "conformance/calls.rs"]
mod calls;
mod common;
#[path = "conformance/values.rs"]
mod values;

use cltensor::{Result, Tensor, s};
use serde_json::Value;

const FILES: [&str; 2] = ["core.jsonl", "surface.jsonl"];

fn cases() -> Vec<Value> {
    let files: Vec<std::path::PathBuf> = match std::env::var_os("CLTENSOR_CASES") {
        Some(file) => vec![file.into()],
        None => FILES.iter().map(|file| ["tests/conformance", file].iter().collect()).collect(),
    };
    let mut cases = Vec::new();
    for file in files {
        let text = std::fs::read_to_string(&file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
        for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
            cases.push(
                serde_json::from_str(line).unwrap_or_else(|error| panic!("{}:{number}: {error}", file.display())),
            );
        }
    }
    assert!(!cases.is_empty(), "there are no cases");
    cases
}

/// Runs every case with its inputs passed through `arrange`, which keeps their values.
fn check(arrange: fn(Tensor) -> Result<Tensor>) {
    let (cases, mut failures) = (cases(), Vec::new());
    for device in common::devices() {
        let mut results = Vec::new();
        for case in cases.iter().filter(|case| device.info().fp64 || !case.to_string().contains("\"f64\"")) {
            let inputs = case["inputs"].as_array().unwrap().iter().map(|input| values::input(input, &device, arrange));
            results.push((case, calls::call(case["op"].as_str().unwrap(), &inputs.collect::<Vec<_>>(), &case["args"])));
        }
        // Evaluated together, cases share kernels, which saves most of the builds. A failure shows again in its case.
        let _ = cltensor::eval(results.iter().filter_map(|(_, result)| result.as_ref()?.as_ref().ok()).flatten());
        for (case, result) in results {
            let verdict = match (result, case.get("error")) {
                (None, _) => Err(format!("unknown operation {}", case["op"])),
                (Some(Ok(_)), Some(error)) => Err(format!("succeeded, where PyTorch says {error}")),
                (Some(Ok(outputs)), None) => values::compare(&outputs, case),
                (Some(Err(_)), Some(_)) => Ok(()),
                (Some(Err(error)), None) => Err(error.to_string()),
            };
            failures.extend(verdict.err().map(|why| format!("{} on {device}: {why}", case["name"])));
        }
    }
    assert!(failures.is_empty(), "{} failures in {} cases:\n{}", failures.len(), cases.len(), failures.join("\n"));
}

/// `x` on the host, at the positions that `pick` chooses in a tensor of ones whose sizes are `grow` of its own.
fn embedded(x: &Tensor, grow: fn(usize) -> usize, pick: fn(usize) -> cltensor::Slice) -> Result<Tensor> {
    let host = x.to_device(&cltensor::Device::cpu())?;
    let entries: Vec<_> = x.shape().iter().map(|&size| pick(size)).collect();
    let mut large =
        Tensor::ones(x.shape().iter().map(|&size| grow(size)).collect::<Vec<_>>(), x.dtype(), host.device())?;
    large.assign(&entries, host)?;
    large.to_device(x.device())?.slice(entries)
}

#[test]
fn contiguous_inputs() {
    check(Ok);
}

#[test]
fn transposed_inputs() {
    check(|x| {
        let reversed: Vec<usize> = (0..x.ndim()).rev().collect();
        let host = x.to_device(&cltensor::Device::cpu())?.permute(reversed.clone())?.contiguous();
        host.to_device(x.device())?.permute(reversed)
    });
}

#[test]
fn offset_inputs() {
    check(|x| embedded(&x, |size| size + 3, |size| s![1..size + 1][0]));
}

#[test]
fn stepped_inputs() {
    check(|x| embedded(&x, |size| 3 * size, |_| s![..;3][0]));
}

#[test]
fn the_self_test_passes() {
    for device in common::devices() {
        let report = cltensor::self_test(&device);
        println!("{report}");
        assert!(report.failures.is_empty() && report.passed > 0);
    }
}
