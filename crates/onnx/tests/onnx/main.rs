//! The tests of cltensor-onnx. Those that are ignored need the cases that `.ci/onnx` generates.

mod bad_input;
mod case;
mod external_data;
mod functions;
mod fuzz;
mod gradients;
mod initializers;
mod inspect;
mod proto;
mod quantized;
mod running;
mod suites;
mod support;
mod transformer;

use cltensor::{Device, DeviceOptions};

/// A plain-Rust device that is not the host, so that its counters are this test's and values really move to it.
fn plain_rust() -> Device {
    Device::open_with("cpu", &DeviceOptions::default()).unwrap()
}
