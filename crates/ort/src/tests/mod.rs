//! Tests through the real `ort` crate, on tiny models.

mod binding;
mod boundary;
mod models;
mod runs;
mod sessions;
mod values;

use std::fmt::Debug;
use std::sync::LazyLock;

use ort::ErrorCode;
use ort::environment::Environment;
use ort::session::Session;
use ort::session::builder::SessionBuilder;
use ort::value::{DynValue, PrimitiveTensorElementType, Tensor};

/// Every test calls this before it uses `ort`, which allows one environment in a process.
fn environment() -> &'static Environment {
    static ENVIRONMENT: LazyLock<Environment> = LazyLock::new(|| {
        assert!(ort::set_api(crate::api()));
        ort::init().build().unwrap()
    });
    &ENVIRONMENT
}

fn builder() -> SessionBuilder {
    Session::builder(environment()).unwrap()
}

/// A session of [`models::arithmetic`].
fn arithmetic() -> Session {
    builder().commit_from_memory(&models::arithmetic()).unwrap()
}

/// A matrix with two columns.
fn rows(elements: &[f32]) -> Tensor<f32> {
    Tensor::from_array(([elements.len() / 2, 2], elements.to_vec())).unwrap()
}

fn read<T: PrimitiveTensorElementType + Clone>(value: &DynValue) -> (Vec<i64>, Vec<T>) {
    let (shape, elements) = value.try_extract_tensor::<T>().unwrap();
    (shape.to_vec(), elements.to_vec())
}

#[track_caller]
fn assert_fails<T, R>(result: Result<T, ort::Error<R>>, code: ErrorCode, words: &[impl AsRef<str> + Debug]) {
    let Err(error) = result else { panic!("it succeeded, where an error with {words:?} was expected") };
    assert_eq!(error.code(), code, "{error}");
    assert!(words.iter().all(|word| error.message().contains(word.as_ref())), "{words:?} are not all in: {error}");
}
