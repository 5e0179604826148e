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
//! The [`guides`] are the manual. Start with the [tutorial](guides::tutorial), or look up a function that you know from
//! PyTorch or NumPy in [porting](guides::porting). Three things differ from what a PyTorch user expects:
//!
//! - A tensor is a value. Views and clones share storage, and a write to shared storage copies it first
//!   (copy-on-write). So a write to a view never changes its source.
//! - Elementwise operations are lazy. They run, fused into one kernel, when something reads their result or at
//!   [`Tensor::eval`].
//! - A method returns an [`Error`] for a wrong argument at once, even if its work is lazy. Only operators panic, and
//!   each has a form that does not, such as [`Tensor::try_add`].
//!
//! The library prints nothing. It reports its choices, builds, transfers and fallbacks through the `log` crate.
//!
//! # The API by subject
//!
//! Nearly every operation is a method of [`Tensor`]. Most other names are the types of its arguments and results.
//!
//! | Subject | Names |
//! |---|---|
//! | Tensors | [`Tensor`], [`eval`], [`Operand`], [`Scalar`], [`Rng`], and the crate [`ndarray`] for host arrays |
//! | Dtypes | [`DType`], [`Element`], [`f16`](struct@f16), [`bf16`], [`FloatLimits`], [`IntegerLimits`] |
//! | Axes and shapes | [`Axis`], [`Axes`], [`keep`], [`INFER`] |
//! | Slicing and padding | [`s!`], [`Slice`], [`Position`], [`Edge`], [`Indexing`] |
//! | Errors | [`Error`], [`ErrorSource`], [`Result`] |
//! | Gradients | [`value_and_grad`], [`value_and_grad_mut`], [`custom_grad`], [`checkpoint`] |
//! | Gradient accumulation | [`accumulate_grad`], [`accumulate_grad_mut`] |
//! | Models | [`nn`], [`optim`], [`Loss`], [`Parameters`], [`parameters!`], [`Frozen`], [`Listing`] |
//! | Loading a model | [`Load`], [`LoadReport`] |
//! | Layers' options | [`Conv`], [`Pool`], [`Extent`], [`Resize`], [`Interpolation`], [`Attention`], [`Pairs`] |
//! | Warping and detection | [`GridSample`], [`GridPadding`], [`RoiAlign`], [`Nms`] |
//! | Quantised weights | [`Weight`], [`Quantization`], [`Affine`] |
//! | Mixtures of experts | [`Routing`] |
//! | Signals | [`Complex`], [`ComplexOperand`], [`Fft`], [`FftNorm`], [`Stft`], [`ConvolveMode`] |
//! | Linear algebra | [`LuFactors`], [`Triangle`], [`MatrixNorm`] |
//! | Sorting and statistics | [`Order`], [`Side`], [`Quantile`], [`Unique`] |
#![cfg_attr(any(feature = "gguf", feature = "npy", feature = "safetensors"), doc = " | Files | [`io`] |")]
//! | Opening a device | [`Device`], [`DeviceOptions`], [`KernelStyle`] |
//! | A device's properties | [`DeviceInfo`], [`DeviceKind`], [`VectorWidths`], [`platforms`], [`PlatformInfo`] |
//! | Counters and profiles | [`Stats`], [`Activity`], [`Profile`], [`ProfileRow`] |
//! | Warming up and tuning | [`BuildProgress`], [`TuneProgress`], [`TuneReport`], [`Trial`] |
//! | Finding a driver | [`diagnose`], [`Diagnosis`], [`Finding`], [`Probe`] |
//! | Testing a driver | [`self_test()`], [`self_test_group`], [`self_test_groups`], [`SelfTestReport`] |
//! | Your own OpenCL C | [`Kernel`], [`Launch`] |

mod args;
mod autograd;
mod backend;
mod buffer;
mod device;
mod dtype;
mod error;
mod fixed_set;
mod grad;
mod graph;
#[cfg(doc)]
pub mod guides;
mod info;
#[cfg(any(feature = "gguf", feature = "npy", feature = "safetensors"))]
pub mod io;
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

// Rustdoc lists the methods of `Tensor` in the order of their modules, and these two have the least used.
mod expr;
mod kernel;

pub use half::{bf16, f16};
pub use ndarray;

pub use args::{Affine, ConvolveMode, Indexing, MatrixNorm, Quantile, Side, Stft, Triangle};
pub use args::{Attention, Conv, Extent, Fft, FftNorm, Interpolation, Loss, Pairs, Pool, Resize};
pub use args::{Axes, Axis, Edge, Element, INFER, Operand, Order, Position, Slice, keep};
pub use args::{GridPadding, GridSample, Nms, RoiAlign};
pub use backend::opencl::gemm::{Trial, TuneProgress, TuneReport};
pub use backend::opencl::{Diagnosis, Finding, Probe};
pub use backend::{Activity, Stats};
pub use device::{BuildProgress, Device, diagnose, platforms};
pub use dtype::DType;
pub use error::{Error, ErrorSource, Result};
pub use fixed_set::FixedSet;
pub use grad::{accumulate_grad, accumulate_grad_mut, checkpoint, custom_grad, value_and_grad, value_and_grad_mut};
pub use info::{DeviceInfo, DeviceKind, PlatformInfo, VectorWidths};
pub use kernel::{Kernel, Launch};
pub use limits::{FloatLimits, IntegerLimits};
pub use parameters::{Frozen, Listing, Load, LoadReport, Parameters};
pub use primitives::{Tensor, eval};
pub use profile::{Profile, ProfileRow};
pub use quantization::Quantization;
pub use scalar::Scalar;
pub use self_test::{SelfTestReport, self_test, self_test_group, self_test_groups};
pub use settings::{DeviceOptions, KernelStyle, Specialize};
pub use tensor::{Complex, ComplexOperand, LuFactors, Rng, Routing, Unique, Weight};
