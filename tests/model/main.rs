//! The tensor methods against plain loops that share no code with the crate.
//!
//! A test runs on one device. In this process that is plain Rust, and `configurations` runs the whole program again for
//! each way of using the best OpenCL device. To run a few tests in one of those ways, name it:
//!
//! ```sh
//! TEST_ROLE=gpu_shape CLTENSOR_KERNELS=gpu cargo test --test model scans
//! ```

mod cases;
#[path = "../common/mod.rs"]
mod common;
mod configurations;
mod programs;
#[path = "../../src/self_test/sample.rs"]
mod sample;

// Files that the crate compiles too name these through `crate`.
use cltensor::*;
use common::random;

#[test]
fn random_programs_match_the_model() {
    use configurations::{Configuration, configuration, device};
    // Each new fused expression costs a build; unfused, they share a handful of kernels.
    let seeds = match configuration() {
        Configuration::PlainRust => 1000,
        Configuration::Unfused => 200,
        Configuration::CpuShape | Configuration::GpuShape => 2,
        Configuration::GroupsOf3 => 0,
    };
    programs::run(&device(), seeds);
}
