//! Loading and running hand-written models.

use std::time::{Duration, Instant};

use cltensor::{Device, Tensor};
use cltensor_onnx::{Error, Model, Result};

pub const MIB: u64 = 1 << 20;
/// Far more than any of these loads takes, and far less than one of quadratic time would.
const PATIENCE: Duration = Duration::from_secs(60);

pub fn load(bytes: impl AsRef<[u8]>) -> Result<Model> {
    Model::from_bytes(bytes.as_ref(), &crate::plain_rust())
}

pub fn vector(values: &[f32]) -> Tensor {
    Tensor::from_slice(values, [values.len()], &Device::cpu()).unwrap()
}

/// The output `y` for the input `x`.
#[track_caller]
pub fn apply(model: &Model, x: &[f32]) -> Vec<f32> {
    model.run([("x", vector(x))]).unwrap()["y"].to_vec().unwrap()
}

/// Runs `work`, which must be quick, and must never hold more than `cap` bytes of the host's memory.
#[track_caller]
pub fn within<T>(cap: u64, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let mut outcome = None;
    let peak = allocation_counter::measure(|| outcome = Some(work())).bytes_max;
    assert!(peak <= cap, "it took {peak} bytes, and the cap is {cap}");
    assert!(start.elapsed() < PATIENCE, "it took {:?}", start.elapsed());
    outcome.unwrap()
}

#[track_caller]
pub fn assert_says(error: &Error, parts: &[&str]) {
    let message = error.to_string();
    assert!(!message.contains(char::is_control), "{message:?} has a control character");
    for part in parts {
        assert!(message.contains(part), "{message:?} does not say {part:?}");
    }
}

/// The file must be refused within 4 MiB, with a message that has each of `parts`.
#[track_caller]
pub fn assert_refused(bytes: impl AsRef<[u8]>, parts: &[&str]) {
    assert_refused_within(4 * MIB, bytes, parts);
}

#[track_caller]
pub fn assert_refused_within(cap: u64, bytes: impl AsRef<[u8]>, parts: &[&str]) {
    assert_says(&within(cap, || load(bytes)).unwrap_err(), parts);
}
