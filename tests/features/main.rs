//! The features that are built on the tensor methods, with no kernels of their own.

#[path = "../common/mod.rs"]
mod common;
mod copies;
mod expr;
#[cfg(all(feature = "npz", feature = "safetensors"))]
mod files;
mod logging;

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run.
fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() }
}
