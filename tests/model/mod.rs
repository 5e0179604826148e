//! The tensor methods against plain loops that share no code with the crate.
//!
//! A test runs on one device. In this process that is plain Rust, and `configurations` runs these tests again for
//! each way of using the best OpenCL device. To run a few tests in one of those ways, name it:
//!
//! ```sh
//! TEST_ROLE=gpu_style CLTENSOR_KERNELS=gpu cargo test --test suite model::cases::rows
//! ```

mod calls;
mod cases;
mod configurations;
mod random_calls;
#[path = "../../src/self_test/sample.rs"]
mod sample;
