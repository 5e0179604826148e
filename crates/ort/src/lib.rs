#![doc = include_str!("../README.md")]

mod allocator;
mod binding;
mod boundary;
mod dtype;
mod environment;
mod error;
mod fixed_answers;
mod memory_info;
mod metadata;
mod run;
mod run_options;
mod session;
mod session_options;
#[cfg(test)]
mod tests;
mod type_info;
mod value;

pub use ort::sys::OrtApi;

/// ONNX Runtime's table of calls, implemented on [`Device::best`](cltensor::Device::best).
///
/// Give it to [`ort::set_api`] before any other use of `ort`. The device is opened when the first model is loaded.
pub fn api() -> OrtApi {
    // What remains of the stub is the calls on statuses, and those that release or describe what is never made here.
    let mut api = ort::sys::stub::api();
    fixed_answers::install(&mut api);

    allocator::install(&mut api);
    binding::install(&mut api);
    environment::install(&mut api);
    memory_info::install(&mut api);
    metadata::install(&mut api);
    run::install(&mut api);
    run_options::install(&mut api);
    session::install(&mut api);
    session::load::install(&mut api);
    session_options::install(&mut api);
    type_info::install(&mut api);
    value::install(&mut api);
    api
}
