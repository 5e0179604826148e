//! Tensors on any OpenCL device.

mod args;
mod backend;
mod device;
mod dtype;
mod error;
mod graph;
mod info;
mod kernel;
mod layout;
mod ops;
mod plan;
mod profile;
mod scalar;
mod self_test;
mod settings;
mod sync;
mod tensor;

pub use half::{bf16, f16};
pub use ndarray;

pub use args::{Axes, Axis, INFER, Operand, Position, Slice, keep};
pub use backend::opencl::gemm::{Trial, TuneProgress, TuneReport};
pub use backend::opencl::{Diagnosis, Finding, Probe};
pub use backend::{Activity, Stats};
pub use device::{Device, diagnose, platforms};
pub use dtype::{DType, Element};
pub use error::{Error, Result};
pub use info::{DeviceInfo, DeviceKind, PlatformInfo, VectorWidths};
pub use kernel::{Kernel, Launch};
pub use profile::{Profile, ProfileRow};
pub use scalar::Scalar;
pub use self_test::{SelfTestReport, self_test};
pub use tensor::{Rng, Tensor, eval};
