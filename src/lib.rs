//! Tensors on any OpenCL device, with PyTorch's semantics, fused kernels, gradients and a plain-Rust fallback.
//!
//! ```
//! use cltensor::{Device, Tensor, keep};
//!
//! let device = Device::best()?; // a GPU, else an OpenCL CPU, else plain Rust
//! let x = Tensor::from_vec(vec![1.0f32, 3.0, 2.0, 2.0], [2, 2], &device)?;
//! let shares = &x / x.sum(keep(-1))?;
//! assert_eq!(shares.to_string(), "[[0.25 0.75]\n [0.5  0.5 ]]");
//! # Ok::<(), cltensor::Error>(())
//! ```
//!
//! Start at [`Tensor`] and [`Device`], and for training at [`value_and_grad`], [`nn`] and [`optim`]. Three things differ
//! from what a PyTorch user expects:
//!
//! - A tensor is a value. Views and clones share storage, but a write never shows through another handle.
//! - Elementwise operations are lazy. They run, fused, when something reads them or at [`Tensor::eval`].
//! - Methods return an [`Error`] from the call that is wrong. Only operators panic, and each has a `try_` twin.
//!
//! The library prints nothing. It reports its choices, builds, transfers and fallbacks through the `log` crate.

mod args;
mod backend;
mod buffer;
mod device;
mod dtype;
mod error;
mod expr;
mod grad;
mod graph;
mod info;
#[cfg(any(feature = "gguf", feature = "npy", feature = "safetensors"))]
pub mod io;
mod kernel;
mod layout;
mod limits;
pub mod nn;
mod ops;
pub mod optim;
mod parameters;
mod plan;
mod primitives;
mod profile;
mod quantization;
mod scalar;
mod scratch;
mod self_test;
mod settings;
mod sync;
mod tensor;
#[cfg(test)]
mod testing;

pub use half::{bf16, f16};
pub use ndarray;

pub use args::{Attention, Conv, Extent, Fft, FftNorm, Interpolation, Loss, Pairs, Pool, Resize};
pub use args::{Axes, Axis, Edge, Element, INFER, Operand, Order, Position, Slice, keep};
pub use args::{ConvolveMode, Indexing, MatrixNorm, Quantile, Side, Stft, Triangle};
pub use backend::opencl::gemm::{Trial, TuneProgress, TuneReport};
pub use backend::opencl::{Diagnosis, Finding, Probe};
pub use backend::{Activity, Stats};
pub use device::{BuildProgress, Device, diagnose, platforms};
pub use dtype::DType;
pub use error::{Error, Result};
pub use grad::{checkpoint, custom_grad, value_and_grad, value_and_grad_mut};
pub use info::{DeviceInfo, DeviceKind, PlatformInfo, VectorWidths};
pub use kernel::{Kernel, Launch};
pub use limits::{FloatLimits, IntegerLimits};
pub use parameters::{Frozen, Listing, Parameters};
pub use primitives::{Tensor, eval};
pub use profile::{Profile, ProfileRow};
pub use quantization::Quantization;
pub use scalar::Scalar;
pub use self_test::{SelfTestReport, self_test, self_test_group, self_test_groups};
pub use tensor::{Complex, ComplexOperand, LuFactors, Rng, Unique, Weight};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/guide.md")]
struct Guide;

#[cfg(all(doctest, feature = "safetensors"))]
#[doc = include_str!("../docs/tutorial.md")]
struct Tutorial;

#[cfg(doctest)]
#[doc = include_str!("../docs/training.md")]
struct Training;

#[cfg(doctest)]
#[doc = include_str!("../docs/networks.md")]
struct Networks;

#[cfg(all(doctest, feature = "gguf"))]
#[doc = include_str!("../docs/quantised.md")]
struct Quantised;

#[cfg(doctest)]
#[doc = include_str!("../docs/numerics.md")]
struct Numerics;

#[cfg(doctest)]
#[doc = include_str!("../docs/devices.md")]
struct Devices;

#[cfg(doctest)]
#[doc = include_str!("../docs/accuracy.md")]
struct Accuracy;

#[cfg(all(doctest, feature = "npy"))]
#[doc = include_str!("../docs/porting.md")]
struct Porting;

#[cfg(all(doctest, feature = "safetensors"))]
#[doc = include_str!("../docs/files.md")]
struct Files;
