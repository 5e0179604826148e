//! Every test of the public API, except the conformance cases. Each folder beside this file is one subject, and its name
//! is a filter: `cargo test --test suite training::`.
//!
//! They are one program, because each program costs its own build and link, and its own builds of kernels.

mod accuracy;
mod common;
mod counters;
mod drivers;
mod features;
mod model;
mod numerics;
mod products;
mod training;

#[path = "common/allocator.rs"]
mod allocator;

// Some files are compiled into the library's unit tests too, and so name its items through `crate`.
use cltensor::*;
