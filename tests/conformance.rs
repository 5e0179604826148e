//! Every case in `conformance/`, against PyTorch's answers: on each device, and with inputs in several layouts.
//! `CLTENSOR_CASES=<file>` runs that file instead, whole.

#[path = "conformance/calls.rs"]
mod calls;
mod common;
#[path = "conformance/gradients.rs"]
mod gradients;
#[path = "conformance/networks.rs"]
mod networks;
#[path = "conformance/numerics.rs"]
mod numerics;
#[path = "conformance/signals.rs"]
mod signals;
#[path = "conformance/statistics.rs"]
mod statistics;
#[path = "conformance/values.rs"]
mod values;
#[path = "conformance/vision.rs"]
mod vision;

use std::hash::{DefaultHasher, Hasher};

use cltensor::{Device, DeviceKind, Error, Result, Tensor, s};
use common::child::in_shares;
use serde_json::{Value, json};

/// Processes that work side by side, since PoCL builds one program at a time in each.
const SHARES: usize = 2;
/// A device that builds slowly takes one group of the self-test in this many, which is about one for each process.
const SELF_TEST_SPACING: usize = 9;

const CORE: [&str; 2] = ["core.jsonl", "surface.jsonl"];
/// Each of these costs a few builds, which are slow on an OpenCL CPU. The gradient rules are the same on every device.
const GRADIENTS: [&str; 5] = ["train.jsonl", "network.jsonl", "numerics.jsonl", "signals.jsonl", "vision.jsonl"];

/// Lays a tensor out in another way, and keeps its values.
type Arrange = fn(Tensor) -> Result<Tensor>;

const LAYOUTS: [(&str, Arrange); 4] = [
    ("contiguous", Ok),
    ("transposed", transposed),
    ("offset", |x| embedded(&x, |size| size + 3, |size| s![1..size + 1][0])),
    ("stepped", |x| embedded(&x, |size| 3 * size, |_| s![..;3][0])),
];

fn cases(files: &[&str]) -> Vec<Value> {
    let files: Vec<std::path::PathBuf> = match std::env::var_os("CLTENSOR_CASES") {
        Some(file) => vec![file.into()],
        None => files.iter().map(|file| ["tests/conformance", file].iter().collect()).collect(),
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

/// The failures among `cases`.
fn check(cases: &[Value], device: &Device, layout: &str, arrange: Arrange) -> Vec<String> {
    let mut results = Vec::new();
    for case in cases.iter().filter(|case| device.info().fp64 || !case.to_string().contains("\"f64\"")) {
        let inputs = case["inputs"].as_array().unwrap().iter().map(|input| values::input(input, device, arrange));
        let inputs: Vec<_> = inputs.collect();
        let result = calls::call(case["op"].as_str().unwrap(), &inputs, &case["args"]);
        results.push((case, result, case.get("grads").map(|_| inputs)));
    }
    // Evaluated together, cases share kernels, which saves most of the builds. A failure shows again in its case.
    let _ = cltensor::eval(results.iter().filter_map(|(_, result, _)| result.as_ref()?.as_ref().ok()).flatten());
    let mut failures = Vec::new();
    for (case, result, inputs) in results {
        let check_gradients = |inputs: Vec<_>| {
            let (outputs, gradients) =
                gradients::differentiate(case, &inputs, device).map_err(|error| error.to_string())?;
            values::compare(&outputs, case, "outputs").and(values::compare(&gradients, case, "grads"))
        };
        let verdict = match (result, case.get("error")) {
            (None, _) => Err(format!("unknown operation {}", case["op"])),
            (Some(Ok(_)), Some(error)) => Err(format!("succeeded, where PyTorch says {error}")),
            (Some(Ok(outputs)), None) => {
                values::compare(&outputs, case, "outputs").and(inputs.map_or(Ok(()), check_gradients))
            }
            (Some(Err(error)), Some(_)) => check_refusal(&error, case),
            (Some(Err(error)), None) => Err(error.to_string()),
        };
        failures.extend(verdict.err().map(|why| format!("{}, {layout}, on {device}: {why}", case["name"])));
    }
    failures
}

fn number_from(variable: &str) -> Option<usize> {
    std::env::var(variable).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{variable} is not a number")))
}

/// Picks which cases a sample holds. It is a hash of this program, so each change to the library or the tests tries other
/// cases, and running again tries the same ones. `TEST_SAMPLE` repeats another build's choice.
fn sample_number() -> usize {
    number_from("TEST_SAMPLE").unwrap_or_else(|| {
        let mut hasher = DefaultHasher::new();
        hasher.write(&std::fs::read(std::env::current_exe().unwrap()).unwrap());
        hasher.finish() as usize % 1_000_000
    })
}

fn sample<T: Clone>(cases: &[T], spacing: usize, number: usize) -> Vec<T> {
    cases.iter().skip(number % spacing).step_by(spacing).cloned().collect()
}

/// An OpenCL CPU takes one case in `spacing`, and any other device takes them all.
fn check_in_every_layout(files: &[&str], spacing: usize) {
    // Says which device it is, since what a child prints is hidden.
    common::devices();
    in_shares(SHARES, |share| {
        // Neighbouring cases tend to share kernels, so they stay together.
        let cases: Vec<_> = cases(files).chunks(48).skip(share).step_by(SHARES).flatten().cloned().collect();
        let number = sample_number();
        let mut failures = Vec::new();
        for device in common::devices() {
            let spacing = if device.info().kind == DeviceKind::OpenClCpu { spacing } else { 1 };
            let cases = sample(&cases, spacing, number);
            failures.extend(LAYOUTS.iter().flat_map(|&(layout, arrange)| check(&cases, &device, layout, arrange)));
        }
        assert!(failures.is_empty(), "{} failures with TEST_SAMPLE={number}:\n{}", failures.len(), failures.join("\n"));
    });
}

fn spacing_or(usual: usize) -> usize {
    number_from("TEST_SPACING").unwrap_or(usual)
}

/// Unless `CLTENSOR_CASES` names other cases.
fn check_a_sample(files: &[&str], spacing: usize) {
    if std::env::var_os("CLTENSOR_CASES").is_none() {
        check_in_every_layout(files, spacing_or(spacing));
    }
}

/// An expected error must blame the arguments of the operation that was called, and be of the case's `kind` if it has one.
fn check_refusal(error: &Error, case: &Value) -> Result<(), String> {
    let (kind, op) = match error {
        Error::Shape { op, .. } => ("Shape", op),
        Error::DType { op, .. } => ("DType", op),
        Error::Index { op, .. } => ("Index", op),
        Error::InvalidArgument { op, .. } => ("InvalidArgument", op),
        Error::Numerical { op, .. } => ("Numerical", op),
        _ => return Err(format!("failed for another reason than its arguments: {error}")),
    };
    // A case leaves out a write's trailing underscore, and may give PyTorch's module before the name. A transform with
    // options is `fftn` or its kin.
    let name = case["op"].as_str().unwrap().rsplit('.').next().unwrap();
    if name != op.trim_end_matches('_') && format!("{}n", name.trim_end_matches('2')) != *op {
        return Err(format!("the error names another operation: {error}"));
    }
    match case.get("kind") {
        Some(expected) if expected != kind => Err(format!("the error is of kind {kind}, not {expected}: {error}")),
        _ => Ok(()),
    }
}

/// `x` on the host, at the positions that `pick` chooses in a tensor of ones whose sizes are `grow` of its own.
fn embedded(x: &Tensor, grow: fn(usize) -> usize, pick: fn(usize) -> cltensor::Slice) -> Result<Tensor> {
    let host = x.to_device(&Device::cpu())?;
    let entries: Vec<_> = x.shape().iter().map(|&size| pick(size)).collect();
    let mut large =
        Tensor::ones(x.shape().iter().map(|&size| grow(size)).collect::<Vec<_>>(), x.dtype(), host.device())?;
    large.assign(&entries, host)?;
    large.to_device(x.device())?.slice(entries)
}

fn transposed(x: Tensor) -> Result<Tensor> {
    let reversed: Vec<usize> = (0..x.ndim()).rev().collect();
    let host = x.to_device(&Device::cpu())?.permute(reversed.clone())?.contiguous();
    host.to_device(x.device())?.permute(reversed)
}

#[test]
fn every_case_passes_in_every_layout() {
    let takes_all = std::env::var_os("CLTENSOR_CASES").is_some() || common::takes_many_builds(&common::devices()[0]);
    check_in_every_layout(&CORE, if takes_all { 1 } else { spacing_or(23) });
}

#[test]
fn gradients_are_pytorch_s_in_every_layout() {
    check_a_sample(&GRADIENTS, 397);
}

#[test]
fn statistics_are_pytorch_s_in_every_layout() {
    check_a_sample(&["statistics.jsonl"], 179);
}

#[test]
fn successive_samples_hold_every_case_once() {
    let cases = Vec::from_iter(0..20);
    let mut seen = Vec::from_iter((1000..1007).flat_map(|number| sample(&cases, 7, number)));
    seen.sort();
    assert_eq!(seen, cases);
}

#[test]
fn an_error_of_another_kind_or_from_another_operation_fails_its_case() {
    let x = Tensor::zeros([2, 3], cltensor::DType::F32, &Device::cpu()).unwrap();
    let passes = |error: &Error, case: Value| check_refusal(error, &case).is_ok();
    let misshapen = x.reshape([5]).unwrap_err();
    assert!(
        passes(&misshapen, json!({"op": "reshape", "kind": "Shape"})) && passes(&misshapen, json!({"op": "reshape"}))
    );
    assert!(
        !passes(&misshapen, json!({"op": "reshape", "kind": "Index"})) && !passes(&misshapen, json!({"op": "expand"}))
    );
    assert!(!passes(&Device::open("no such device").unwrap_err(), json!({"op": "open"})));
}

#[test]
fn the_self_test_passes() {
    common::devices();
    in_shares(SHARES, |share| {
        let number = sample_number();
        for device in common::devices() {
            let spacing = if common::takes_many_builds(&device) { 1 } else { SELF_TEST_SPACING };
            let groups = sample(&Vec::from_iter(cltensor::self_test_groups()), spacing, number);
            for group in groups.into_iter().skip(share).step_by(SHARES) {
                let report = cltensor::self_test_group(&device, group).unwrap();
                println!("{report}");
                assert!(report.failures.is_empty() && report.passed > 0, "with TEST_SAMPLE={number}");
            }
        }
    });
}
