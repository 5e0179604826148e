//! The OpenCL backend, in layers: loader, safe handles, discovery, runtime, kernel families.

mod backend;
#[allow(unsafe_code)]
mod crashes;
mod diagnosis;
mod discovery;
mod disk;
mod families;
#[allow(unsafe_code)]
mod handles;
#[allow(unsafe_code)]
mod loader;
mod names;
mod runtime;
#[allow(unsafe_code)]
mod system;

pub(crate) use diagnosis::Survey;
pub use diagnosis::{Diagnosis, Finding, Probe};
pub(crate) use discovery::{Discovery, Found};
pub(crate) use disk::{CacheFolder, checksum};
pub(crate) use families::gemm;
pub(crate) use handles::Arg;
pub(crate) use runtime::{AddressSpace, Parameter, Signature, UserProgram};
pub(crate) use runtime::{Cost, Grid, Kernel, Program, ProgramSource, Readiness, Runtime, Stakes, specializing};

use crate::{DType, KernelStyle};

/// The macros that every kernel's source starts with.
pub(crate) const PRELUDE: &str = include_str!("../../../kernels/prelude.cl");

/// The prelude's name for a dtype.
pub(crate) fn dtype_token(dtype: DType) -> &'static str {
    if dtype == DType::Bool { "b8" } else { dtype.name() }
}
