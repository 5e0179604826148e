//! Every case in `conformance/`, against PyTorch's answers: on each device, and with inputs in several layouts.
//! `CLTENSOR_CASES=<file>` runs that file instead.

#[path = "conformance/calls.rs"]
mod calls;
mod common;
#[path = "conformance/values.rs"]
mod values;

use cltensor::{Device, Error, Result, Tensor, s};
use common::child::{alone, in_shares};
use serde_json::{Value, json};

const FILES: [&str; 2] = ["core.jsonl", "surface.jsonl"];

/// Lays a tensor out in another way, and keeps its values.
type Arrange = fn(Tensor) -> Result<Tensor>;

const LAYOUTS: [(&str, Arrange); 4] = [
    ("contiguous", Ok),
    ("transposed", transposed),
    ("offset", |x| embedded(&x, |size| size + 3, |size| s![1..size + 1][0])),
    ("stepped", |x| embedded(&x, |size| 3 * size, |_| s![..;3][0])),
];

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

/// The failures among `cases`.
fn check(cases: &[Value], layout: &str, arrange: Arrange) -> Vec<String> {
    let mut failures = Vec::new();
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
                (Some(Err(error)), Some(_)) => check_refusal(&error, case),
                (Some(Err(error)), None) => Err(error.to_string()),
            };
            failures.extend(verdict.err().map(|why| format!("{}, {layout}, on {device}: {why}", case["name"])));
        }
    }
    failures
}

/// An expected error must blame the arguments of the operation that was called, and be of the case's `kind` if it has one.
fn check_refusal(error: &Error, case: &Value) -> Result<(), String> {
    let (kind, op) = match error {
        Error::Shape { op, .. } => ("Shape", op),
        Error::DType { op, .. } => ("DType", op),
        Error::Index { op, .. } => ("Index", op),
        Error::InvalidArgument { op, .. } => ("InvalidArgument", op),
        _ => return Err(format!("failed for another reason than its arguments: {error}")),
    };
    // A case leaves out a write's trailing underscore, and may give PyTorch's module before the name.
    if case["op"].as_str().unwrap().rsplit('.').next() != Some(op.trim_end_matches('_')) {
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
    const SHARES: usize = 2;
    common::devices();
    in_shares(SHARES, |share| {
        // Neighbouring cases tend to share kernels, so they stay together.
        let cases: Vec<_> = cases().chunks(48).skip(share).step_by(SHARES).flatten().cloned().collect();
        let failures: Vec<_> = LAYOUTS.iter().flat_map(|&(layout, arrange)| check(&cases, layout, arrange)).collect();
        assert!(failures.is_empty(), "{} failures in {} cases:\n{}", failures.len(), cases.len(), failures.join("\n"));
    });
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
    alone(|| {
        for device in common::devices() {
            let report = cltensor::self_test(&device);
            println!("{report}");
            assert!(report.failures.is_empty() && report.passed > 0);
        }
    });
}
