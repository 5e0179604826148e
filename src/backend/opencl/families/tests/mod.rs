//! What cannot be tested from outside the crate. `tests/model` has the rest.

mod limits;
mod oclgrind;
#[cfg(unix)]
#[allow(unsafe_code)]
mod rocm;
