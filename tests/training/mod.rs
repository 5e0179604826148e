//! Gradients, parameters, layers and optimisers. The conformance cases hold each operation's gradient to PyTorch's.
#![cfg(feature = "safetensors")]

mod attention_dropout;
mod costs;
mod differences;
mod fine_tuning;
mod freezing;
#[path = "../../examples/train_gpt/model.rs"]
pub mod gpt;
mod layers;
mod loading;
mod networks;
mod optimizers;
mod parameters;
mod recurrent;
mod resuming;
mod running_state;
mod sampling;
mod tape;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use crate::common::devices_that_build_quickly as devices;
use cltensor::{DType, Device, Parameters, Result, Rng, Tensor, io};

pub static ANSWERS: LazyLock<BTreeMap<String, Tensor>> =
    LazyLock::new(|| io::read_safetensors("tests/training/answers.safetensors", &Device::cpu()).unwrap());

/// PyTorch's tensors whose names start with `prefix` and a dot, without those.
pub fn answers(prefix: &str) -> BTreeMap<String, Tensor> {
    let inner = |name: &str| Some(name.strip_prefix(prefix)?.strip_prefix('.')?.to_owned());
    let found: BTreeMap<_, _> = ANSWERS.iter().filter_map(|(name, x)| Some((inner(name)?, x.clone()))).collect();
    assert!(!found.is_empty(), "there are no answers under {prefix}");
    found
}

pub fn vector(values: &[f32]) -> Tensor {
    Tensor::from_slice(values, [values.len()], &Device::cpu()).unwrap()
}

fn normal(shape: &[usize], seed: u64, device: &Device) -> Tensor {
    Rng::new(seed).normal(shape, DType::F32, &Device::cpu()).unwrap().to_device(device).unwrap()
}

fn numbers(tensor: &Tensor) -> Vec<f64> {
    tensor.to_device(&Device::cpu()).and_then(|x| x.to_dtype(DType::F64)?.to_vec()).unwrap()
}

#[track_caller]
pub fn assert_close(got: &Tensor, expected: &Tensor, tolerance: f64, what: &str) {
    assert_eq!(got.shape(), expected.shape(), "{what}");
    let got = numbers(got);
    let expected = numbers(expected);
    let is_close = |(got, expected): (&f64, &f64)| (got - expected).abs() <= tolerance * (1.0 + expected.abs());
    assert!(got.iter().zip(&expected).all(is_close), "{what}: {got:?}, not {expected:?}");
}

/// Every name, dtype and bit.
fn bits(structure: &impl Parameters) -> Vec<(String, DType, Vec<u8>)> {
    structure.state_dict().unwrap().into_iter().map(|(name, x)| (name, x.dtype(), x.to_bytes().unwrap())).collect()
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, words: &[&str]) {
    let Err(error) = outcome else { panic!("it succeeded, and should have said {words:?}") };
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{error}");
}
