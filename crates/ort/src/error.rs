//! Errors, and the statuses that carry them to `ort`.

use std::any::Any;
use std::fmt::Display;

use ort::sys::{OrtErrorCode, OrtStatusPtr, stub};

pub type Result<T> = std::result::Result<T, Error>;

pub struct Error {
    code: OrtErrorCode,
    message: String,
}

impl Error {
    pub fn new(code: OrtErrorCode, message: impl Display) -> Error {
        Error { code, message: message.to_string() }
    }

    pub fn invalid(message: impl Display) -> Error {
        Error::new(OrtErrorCode::ORT_INVALID_ARGUMENT, message)
    }

    pub fn unsupported(what: impl Display) -> Error {
        Error::new(OrtErrorCode::ORT_NOT_IMPLEMENTED, format_args!("cltensor-ort does not support {what}"))
    }

    pub fn out_of_memory(bytes: usize) -> Error {
        Error::new(OrtErrorCode::ORT_FAIL, format_args!("cannot allocate {bytes} bytes on the host"))
    }

    pub fn from_panic(payload: &(dyn Any + Send)) -> Error {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Error::new(OrtErrorCode::ORT_RUNTIME_EXCEPTION, format_args!("cltensor panicked, which is a bug: {message}"))
    }

    /// A status whose message opens with the name of the call. The caller releases it.
    pub fn into_status(self, call: &str) -> OrtStatusPtr {
        // A name in a model file may hold a NUL, on which the stub would panic.
        let message = format!("{call}: {}", self.message).replace('\0', "\\0");
        stub::Error::new_sys(self.code, message)
    }
}

impl From<cltensor::Error> for Error {
    fn from(error: cltensor::Error) -> Error {
        Error::new(OrtErrorCode::ORT_FAIL, error)
    }
}

impl From<cltensor_onnx::Error> for Error {
    fn from(error: cltensor_onnx::Error) -> Error {
        let code = match error {
            cltensor_onnx::Error::Load { .. } => OrtErrorCode::ORT_INVALID_GRAPH,
            cltensor_onnx::Error::Unsupported { .. } => OrtErrorCode::ORT_NOT_IMPLEMENTED,
            cltensor_onnx::Error::Input(_) => OrtErrorCode::ORT_INVALID_ARGUMENT,
            _ => OrtErrorCode::ORT_FAIL,
        };
        Error::new(code, error)
    }
}
