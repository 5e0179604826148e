//! Making a session from a file or from memory.

use std::ffi::c_void;
use std::path::PathBuf;
use std::sync::Arc;

use cltensor::Device;
use cltensor_onnx::{Model, Port};
use ort::sys::{OrtEnv, OrtErrorCode, OrtPrepackedWeightsContainer, OrtSession, os_char};

use super::{Graph, Loaded, Outlet, Session, identity};
use crate::boundary::{Argument, Handle, Out, calls, read_array};
use crate::error::{Error, Result};
use crate::session_options::{SessionOptions, Settings};
use crate::type_info::TensorType;

fn from_file(path: PathBuf, options: Option<&SessionOptions>) -> Result<Session> {
    if path.extension().is_some_and(|extension| extension == "ort") {
        return Err(ort_format());
    }
    load(options, |device| Model::open(path, device))
}

fn from_memory(bytes: &[u8], options: Option<&SessionOptions>) -> Result<Session> {
    if let Some(dtype) = identity::recognize(bytes) {
        return identity::session(dtype);
    }
    if bytes.get(4..8) == Some(b"ORTM") {
        return Err(ort_format());
    }
    load(options, |device| Model::from_bytes(bytes, device))
}

fn ort_format() -> Error {
    Error::unsupported("models in the .ort format; use the .onnx file that this one was converted from")
}

fn load(
    options: Option<&SessionOptions>,
    open: impl FnOnce(&Device) -> std::result::Result<Model, cltensor_onnx::Error>,
) -> Result<Session> {
    // Loading cannot be interrupted, so a cancellation is noticed before it and after it.
    settings_unless_canceled(options)?;
    let device = Device::best()?;
    let model = open(&device)?;
    let settings = settings_unless_canceled(options)?;

    let inputs = outlets(model.inputs(), &settings)?;
    let outputs = outlets(model.outputs(), &settings)?;
    Ok(Session(Arc::new(Loaded { graph: Graph::Model(Box::new(model)), inputs, outputs })))
}

fn settings_unless_canceled(options: Option<&SessionOptions>) -> Result<Settings> {
    let settings = options.map(SessionOptions::settings).unwrap_or_default();
    if settings.is_load_canceled {
        return Err(Error::new(OrtErrorCode::ORT_MODEL_LOAD_CANCELED, "loading was canceled"));
    }
    Ok(settings)
}

fn outlets(ports: &[Port], settings: &Settings) -> Result<Vec<Outlet>> {
    let outlet = |port: &Port| {
        let mut tensor_type = TensorType::of_port(port)?;
        for (size, symbol) in tensor_type.sizes.iter_mut().zip(&tensor_type.symbols) {
            if let Some(&fixed) = settings.fixed_axes.get(symbol) {
                *size = fixed;
            }
        }
        Ok(Outlet { name: port.name().into(), tensor_type })
    };
    ports.iter().map(outlet).collect()
}

/// A path is UTF-16 on Windows, and bytes elsewhere.
impl Argument for PathBuf {
    type Raw = *const os_char;
    unsafe fn from_raw(raw: Self::Raw) -> Result<Self> {
        if raw.is_null() {
            return Err(Error::invalid("the path is null"));
        }
        // SAFETY: by the contract, the path ends in NUL, and reading stops there.
        let units = (0..).map(|index| unsafe { raw.add(index).read() }).take_while(|&unit| unit != 0);
        #[cfg(windows)]
        let path: std::ffi::OsString = std::os::windows::ffi::OsStringExt::from_wide(&units.collect::<Vec<_>>());
        #[cfg(unix)]
        let path: std::ffi::OsString = std::os::unix::ffi::OsStringExt::from_vec(units.map(|unit| unit as _).collect());
        Ok(path.into())
    }
}

calls!(
    fn CreateSession(
        _env: *const OrtEnv,
        path: PathBuf,
        options: Option<&SessionOptions>,
        out: Out<*mut OrtSession>,
    ) -> Result<()> {
        out.set(from_file(path, options)?.into_raw());
        Ok(())
    }

    fn CreateSessionWithPrepackedWeightsContainer(
        _env: *const OrtEnv,
        path: PathBuf,
        options: Option<&SessionOptions>,
        _container: *mut OrtPrepackedWeightsContainer,
        out: Out<*mut OrtSession>,
    ) -> Result<()> {
        out.set(from_file(path, options)?.into_raw());
        Ok(())
    }

    fn CreateSessionFromArray(
        _env: *const OrtEnv,
        start: *const c_void,
        length: usize,
        options: Option<&SessionOptions>,
        out: Out<*mut OrtSession>,
    ) -> Result<()> {
        // SAFETY: by the contract, the array has this length.
        let bytes = unsafe { read_array(start.cast(), length) }?;
        out.set(from_memory(bytes, options)?.into_raw());
        Ok(())
    }

    fn CreateSessionFromArrayWithPrepackedWeightsContainer(
        _env: *const OrtEnv,
        start: *const c_void,
        length: usize,
        options: Option<&SessionOptions>,
        _container: *mut OrtPrepackedWeightsContainer,
        out: Out<*mut OrtSession>,
    ) -> Result<()> {
        // SAFETY: by the contract, the array has this length.
        let bytes = unsafe { read_array(start.cast(), length) }?;
        out.set(from_memory(bytes, options)?.into_raw());
        Ok(())
    }
);
