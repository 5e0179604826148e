//! The environment, and what it says of the machine.
//!
//! An environment has no state here, since cltensor has threads of its own and logs through the `log` crate. Nor have
//! its threading options, or a container of prepacked weights. So each handle is a pointer that is never followed.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;

use ort::sys::{
    OrtEnv, OrtEpDevice, OrtLoggingFunction, OrtLoggingLevel, OrtPrepackedWeightsContainer, OrtThreadingOptions,
};

use crate::boundary::{Out, calls};
use crate::error::Result;

/// ONNX Runtime always has this provider, so programs fall back to it. Here it stands for `Device::best()`.
const PROVIDERS: &[*const c_char] = &[c"CPUExecutionProvider".as_ptr()];

const BUILD_INFO: &str = concat!("cltensor-ort ", env!("CARGO_PKG_VERSION"), "\0");

fn create_stateless<T>(out: Out<*mut T>) -> Result<()> {
    out.set(ptr::dangling_mut());
    Ok(())
}

calls!(
    fn CreateEnv(_level: OrtLoggingLevel, _name: &CStr, out: Out<*mut OrtEnv>) -> Result<()> {
        create_stateless(out)
    }

    fn CreateEnvWithCustomLogger(
        _logger: OrtLoggingFunction,
        _logger_state: *mut c_void,
        _level: OrtLoggingLevel,
        _name: &CStr,
        out: Out<*mut OrtEnv>,
    ) -> Result<()> {
        create_stateless(out)
    }

    fn CreateEnvWithGlobalThreadPools(
        _level: OrtLoggingLevel,
        _name: &CStr,
        _threading: *const OrtThreadingOptions,
        out: Out<*mut OrtEnv>,
    ) -> Result<()> {
        create_stateless(out)
    }

    fn CreateEnvWithCustomLoggerAndGlobalThreadPools(
        _logger: OrtLoggingFunction,
        _logger_state: *mut c_void,
        _level: OrtLoggingLevel,
        _name: &CStr,
        _threading: *const OrtThreadingOptions,
        out: Out<*mut OrtEnv>,
    ) -> Result<()> {
        create_stateless(out)
    }

    fn CreateThreadingOptions(out: Out<*mut OrtThreadingOptions>) -> Result<()> {
        create_stateless(out)
    }

    fn CreatePrepackedWeightsContainer(out: Out<*mut OrtPrepackedWeightsContainer>) -> Result<()> {
        create_stateless(out)
    }

    fn GetBuildInfoString() -> *const c_char {
        BUILD_INFO.as_ptr().cast()
    }

    fn GetAvailableProviders(names: Out<*mut *mut c_char>, count: Out<c_int>) -> Result<()> {
        // The caller only reads the array, so `ReleaseAvailableProviders` has nothing to free.
        names.set(PROVIDERS.as_ptr().cast_mut().cast());
        count.set(PROVIDERS.len() as c_int);
        Ok(())
    }

    fn GetEpDevices(_env: *const OrtEnv, devices: Out<*const *const OrtEpDevice>, count: Out<usize>) -> Result<()> {
        // These are the devices that a program may choose among, and here `CLTENSOR_DEVICE` chooses.
        devices.set(ptr::dangling());
        count.set(0);
        Ok(())
    }
);
