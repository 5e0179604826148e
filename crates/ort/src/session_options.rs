//! `OrtSessionOptions`. Most options only tune ONNX Runtime, and `fixed_answers.rs` accepts those.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::sync::Mutex;

use ort::sys::OrtSessionOptions;

use crate::boundary::{Handle, NonConst, Out, calls, lock};
use crate::error::{Error, Result};

/// The starts of the configuration keys that leave a model's meaning as it is. They choose threads, memory and
/// rewrites, allow less accuracy, or are for a provider that cannot be registered.
const TUNING_KEYS: &[&str] = &[
    "ep.cpu.",
    "ep.cuda.",
    "ep.dml.",
    "mlas.",
    "optimization.",
    "session.allow_released_opsets_only",
    "session.disable_",
    "session.dynamic_block_base",
    "session.enable_quant_qdq_cleanup",
    "session.enable_saved_runtime_optimizations",
    "session.force_spinning_stop",
    "session.graph_optimization",
    "session.inter_op",
    "session.intra_op",
    "session.load_model_format",
    "session.log_",
    "session.max_shape_override",
    "session.qdq",
    "session.set_denormal_as_zero",
    "session.strict_shape_type_inference",
    "session.use_",
    "session.x64quantprecision",
];

#[derive(Clone, Default)]
pub struct Settings {
    /// Sizes that the caller has fixed, by the name of the axis.
    pub fixed_axes: BTreeMap<CString, i64>,
    pub is_load_canceled: bool,
}

#[derive(Default)]
pub struct SessionOptions(Mutex<Settings>);

impl Handle for SessionOptions {
    type Opaque = OrtSessionOptions;
}

impl SessionOptions {
    pub fn settings(&self) -> Settings {
        lock(&self.0).clone()
    }
}

calls!(
    fn CreateSessionOptions(out: Out<*mut OrtSessionOptions>) -> Result<()> {
        out.set(SessionOptions::default().into_raw());
        Ok(())
    }

    fn CloneSessionOptions(options: &SessionOptions, out: Out<*mut OrtSessionOptions>) -> Result<()> {
        out.set(SessionOptions(Mutex::new(options.settings())).into_raw());
        Ok(())
    }

    fn ReleaseSessionOptions(_options: Box<SessionOptions>) {}

    fn AddSessionConfigEntry(_options: NonConst<SessionOptions>, key: &CStr, value: &CStr) -> Result<()> {
        let only_tunes = TUNING_KEYS.iter().any(|start| key.to_bytes().starts_with(start.as_bytes()));
        let is_default = key == c"session.gqa_value_layout" && value == c"BNSH";
        if only_tunes || is_default {
            Ok(())
        } else {
            Err(Error::unsupported(format_args!("the setting {key:?} = {value:?}")))
        }
    }

    fn AddFreeDimensionOverrideByName(options: NonConst<SessionOptions>, name: &CStr, size: i64) -> Result<()> {
        if name.is_empty() || size < 0 {
            return Err(Error::invalid(format_args!("cannot fix the axis {name:?} at {size}")));
        }
        lock(&options.0).fixed_axes.insert(name.to_owned(), size);
        Ok(())
    }

    fn SessionOptionsSetLoadCancellationFlag(options: NonConst<SessionOptions>, is_canceled: bool) -> Result<()> {
        lock(&options.0).is_load_canceled = is_canceled;
        Ok(())
    }
);
