//! Errors that callers make, and the sources that errors keep.

use std::error::Error as _;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::{fmt, io};

use cltensor::{DType, Device, Error, Tensor, value_and_grad};

#[derive(Debug, PartialEq)]
struct BadBatch(usize);

impl fmt::Display for BadBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "batch {} is bad", self.0)
    }
}

impl std::error::Error for BadBatch {}

fn io_kind(error: &Error) -> Option<io::ErrorKind> {
    error.source().map(|source| source.downcast_ref::<io::Error>().expect("it is an io::Error").kind())
}

#[test]
fn a_closure_s_own_error_comes_back_with_its_type_and_message() {
    let x = Tensor::ones([], DType::F32, &Device::cpu()).unwrap();
    let error = value_and_grad(&x, |_| Err(Error::custom(BadBatch(7)))).unwrap_err();
    for error in [error.clone(), error] {
        assert_eq!(error.to_string(), "batch 7 is bad");
        assert_eq!(error.source().unwrap().downcast_ref(), Some(&BadBatch(7)));
        assert!(matches!(error, Error::Custom { source, .. } if source.is::<BadBatch>()));
    }
}

#[test]
fn an_error_can_be_cloned_shared_and_carried_across_a_panic() {
    fn message(error: impl Clone + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + std::error::Error) -> String {
        error.to_string()
    }
    assert_eq!(message(Error::custom(format!("{} rows", 3))), "3 rows");
}

#[test]
fn a_trace_that_cannot_be_written_keeps_the_io_error() {
    let folder = tempfile::tempdir().unwrap();
    let ((), profile) = Device::cpu().profile(|| ()).unwrap();
    let error = profile.write_chrome_trace(folder.path().join("absent/trace.json")).unwrap_err();
    assert_eq!(io_kind(&error), Some(io::ErrorKind::NotFound));
}

#[test]
#[cfg(all(feature = "npz", feature = "safetensors", feature = "gguf"))]
fn a_file_error_has_a_source_exactly_if_an_io_error_caused_it() {
    use cltensor::io::{Gguf, Safetensors, read_npy, read_npz, write_npy, write_npz, write_safetensors};

    let folder = tempfile::tempdir().unwrap();
    let device = Device::cpu();
    let x = Tensor::ones([1000], DType::F32, &device).unwrap();
    let absent = folder.path().join("absent/x");
    let failures = [
        read_npy(&absent, &device).unwrap_err(),
        read_npz(&absent, &device).unwrap_err(),
        Safetensors::open(&absent).unwrap_err(),
        Gguf::open(&absent).unwrap_err(),
        write_npy(&absent, &x).unwrap_err(),
        write_npz(&absent, [("x", &x)]).unwrap_err(),
        write_safetensors(&absent, [("x", &x)]).unwrap_err(),
    ];
    for error in failures {
        assert!(matches!(error, Error::File { .. }), "{error}");
        assert_eq!(io_kind(&error), Some(io::ErrorKind::NotFound), "{error}");
    }

    let path = folder.path().join("x.safetensors");
    write_safetensors(&path, [("x", &x)]).unwrap();
    let opened = Safetensors::open(&path).unwrap();
    std::fs::write(&path, "too short").unwrap();
    assert_eq!(io_kind(&opened.tensor("x", &device).unwrap_err()), Some(io::ErrorKind::UnexpectedEof));
    assert_eq!(io_kind(&read_npy(&path, &device).unwrap_err()), None);
}
