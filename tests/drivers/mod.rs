//! The crate against the faults of real drivers, staged with a shim library and PoCL's switches.
//!
//! The OpenCL library and its list of devices are fixed once a process has read them. So each test runs its body in
//! child processes: this same program, asked for that one test. Without OpenCL, most of them do nothing.

#![cfg(target_os = "linux")]
#![allow(unsafe_code)]

mod builds;
mod cache;
mod crashes;
mod diagnosis;
mod discovery;
mod exits;
mod faults;
mod first_use;
mod halves;
mod harness;
mod limits;
mod load;
mod options;
mod user_kernels;
mod workload;

#[path = "../../examples/gpuinfo/facts.rs"]
mod facts;
#[path = "../../examples/gpuinfo/report.rs"]
mod report;
