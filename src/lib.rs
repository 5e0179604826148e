//! Tensors on any OpenCL device.

mod backend;
mod device;
mod dtype;
mod error;
mod info;
mod layout;
mod operand;
mod plan;
mod profile;
mod scalar;
mod settings;
mod sync;

pub use half::{bf16, f16};
pub use ndarray;

pub use backend::opencl::{Diagnosis, Finding, Probe};
pub use backend::{Activity, Stats};
pub use device::{Device, diagnose, platforms};
pub use dtype::{DType, Element};
pub use error::{Error, Result};
pub use info::{DeviceInfo, DeviceKind, PlatformInfo, VectorWidths};
pub use operand::Operand;
pub use profile::{Profile, ProfileRow};
pub use scalar::Scalar;
