//! `OrtRunOptions`. Only termination has an effect. The rest is kept so that the caller can read it back.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::{Arc, Mutex};

use ort::sys::{OrtErrorCode, OrtLoggingLevel, OrtRunOptions};

use crate::boundary::{Handle, NonConst, Out, calls, lock};
use crate::error::{Error, Result};

/// The keys that leave a run's meaning as it is.
const TUNING_KEYS: &[&CStr] =
    &[c"disable_synchronize_execution_providers", c"gpu_graph_id", c"memory.enable_memory_arena_shrinkage"];

#[derive(Default)]
struct State {
    is_terminated: bool,
    tag: CString,
    log_severity: Option<c_int>,
    log_verbosity: c_int,
    entries: BTreeMap<CString, CString>,
}

/// A clone shares the state, so that a run on another thread sees a termination.
#[derive(Clone, Default)]
pub struct RunOptions(Arc<Mutex<State>>);

impl Handle for RunOptions {
    type Opaque = OrtRunOptions;
}

impl RunOptions {
    pub fn check_not_terminated(&self) -> Result<()> {
        if lock(&self.0).is_terminated {
            // Programs tell a termination from a failure by ONNX Runtime's words.
            return Err(Error::new(OrtErrorCode::ORT_FAIL, "Exiting due to terminate flag being set to true."));
        }
        Ok(())
    }
}

calls!(
    fn CreateRunOptions(out: Out<*mut OrtRunOptions>) -> Result<()> {
        out.set(RunOptions::default().into_raw());
        Ok(())
    }

    fn ReleaseRunOptions(_options: Box<RunOptions>) {}

    fn RunOptionsSetTerminate(options: NonConst<RunOptions>) -> Result<()> {
        lock(&options.0).is_terminated = true;
        Ok(())
    }

    fn RunOptionsUnsetTerminate(options: NonConst<RunOptions>) -> Result<()> {
        lock(&options.0).is_terminated = false;
        Ok(())
    }

    fn RunOptionsSetRunTag(options: NonConst<RunOptions>, tag: &CStr) -> Result<()> {
        lock(&options.0).tag = tag.to_owned();
        Ok(())
    }

    fn RunOptionsGetRunTag(options: &RunOptions, out: Out<*const c_char>) -> Result<()> {
        out.set(lock(&options.0).tag.as_ptr());
        Ok(())
    }

    fn RunOptionsSetRunLogSeverityLevel(options: NonConst<RunOptions>, level: c_int) -> Result<()> {
        lock(&options.0).log_severity = Some(level);
        Ok(())
    }

    fn RunOptionsGetRunLogSeverityLevel(options: &RunOptions, out: Out<c_int>) -> Result<()> {
        // `ort` reads this into an enum, so the default must be one of its values.
        out.set(lock(&options.0).log_severity.unwrap_or(OrtLoggingLevel::ORT_LOGGING_LEVEL_WARNING as c_int));
        Ok(())
    }

    fn RunOptionsSetRunLogVerbosityLevel(options: NonConst<RunOptions>, level: c_int) -> Result<()> {
        lock(&options.0).log_verbosity = level;
        Ok(())
    }

    fn RunOptionsGetRunLogVerbosityLevel(options: &RunOptions, out: Out<c_int>) -> Result<()> {
        out.set(lock(&options.0).log_verbosity);
        Ok(())
    }

    fn AddRunConfigEntry(options: NonConst<RunOptions>, key: &CStr, value: &CStr) -> Result<()> {
        if !TUNING_KEYS.contains(&key) {
            return Err(Error::unsupported(format_args!("the setting {key:?} = {value:?}")));
        }
        lock(&options.0).entries.insert(key.to_owned(), value.to_owned());
        Ok(())
    }

    fn GetRunConfigEntry(options: &RunOptions, key: &CStr) -> *const c_char {
        lock(&options.0).entries.get(key).map_or(std::ptr::null(), |value| value.as_ptr())
    }
);
