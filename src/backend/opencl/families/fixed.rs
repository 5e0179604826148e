//! What the families with no fused expression share: their source is fixed text after a few definitions.

use std::fmt::Display;

use super::fused::{GROUP_SIZE, define};
use crate::DType;
use crate::backend::opencl::{Cost, KernelStyle, PRELUDE, ProgramSource, Runtime};

pub(super) const VECTORS: &str = include_str!("../../../../kernels/vectors.cl");
pub(super) const GROUP_SCAN: &str = include_str!("../../../../kernels/group_scan.cl");
pub(super) const INDICES: &str = include_str!("../../../../kernels/indices.cl");

/// Elements for one work-item of the CPU style: enough to repay handing it to a thread.
pub(super) const CPU_STRETCH: usize = 1 << 14;

pub(super) fn is_gpu(runtime: &Runtime) -> bool {
    runtime.style() == KernelStyle::Gpu
}

pub(super) fn source(runtime: &Runtime, name: &str, defines: &[(&str, &dyn Display)], files: &[&str]) -> ProgramSource {
    let mut text = String::from(PRELUDE);
    define(&mut text, "GPU_STYLE", u8::from(is_gpu(runtime)));
    continued(ProgramSource::new(name, text), defines, files)
}

/// A source, followed by more definitions and files.
pub(super) fn continued(mut source: ProgramSource, defines: &[(&str, &dyn Display)], files: &[&str]) -> ProgramSource {
    define(&mut source.text, "MAX_GROUP", GROUP_SIZE);
    for (name, value) in defines {
        define(&mut source.text, name, value);
    }
    source.text.extend(files.iter().copied());
    source
}

/// The type that holds `bytes` bytes, up to 16.
pub(super) fn bits_type(bytes: usize) -> &'static str {
    ["uchar", "ushort", "uint", "ulong", "uint4"][bytes.ilog2() as usize]
}

/// The cost of a kernel that moves `bytes` bytes and writes only to fresh buffers.
pub(super) fn moving(bytes: usize) -> Cost {
    Cost::new(bytes as u64, 0)
}

/// OpenCL's name for f32 or f64.
pub(super) fn real_type(dtype: DType) -> &'static str {
    if dtype == DType::F64 { "double" } else { "float" }
}
