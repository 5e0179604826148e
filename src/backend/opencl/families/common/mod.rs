//! What several families share: the text of `kernels/common`, the way to assemble a program, and the sizes of launches.

pub(super) mod sub_groups;
pub(super) mod window;

use std::fmt::{Display, Write};

use crate::backend::opencl::{Cost, Kernel, KernelStyle, PRELUDE, ProgramSource, Runtime};
use crate::{DType, DeviceInfo};

pub(super) const VECTORS: &str = include_str!("../../../../../kernels/common/vectors.cl");
pub(super) const GROUP_REDUCE: &str = include_str!("../../../../../kernels/common/group_reduce.cl");
pub(super) const GROUP_SCAN: &str = include_str!("../../../../../kernels/common/group_scan.cl");
const TRANSPOSE_SQUARE: &str = include_str!("../../../../../kernels/common/transpose_square.cl");
pub(super) const INDICES: &str = include_str!("../../../../../kernels/common/indices.cl");

/// The work-group size for the GPU style, where the kernel allows it.
pub(super) const GROUP_SIZE: usize = 256;
/// Elements for one work-item of the CPU style: enough to repay handing it to a thread.
pub(super) const CPU_STRETCH: usize = 1 << 14;

/// Whether the device runs kernels in the GPU style.
pub(super) fn is_gpu(runtime: &Runtime) -> bool {
    runtime.style() == KernelStyle::Gpu
}

/// The largest power of two up to `GROUP_SIZE` that a kernel can be launched with.
pub(super) fn group_size(kernel: &Kernel) -> usize {
    1 << kernel.max_group_size().clamp(1, GROUP_SIZE).ilog2()
}

/// The size of a work-group in the device's style: as large as the kernel allows on a GPU, and one work-item on a CPU.
pub(super) fn group_size_in_style(runtime: &Runtime, kernel: &Kernel) -> usize {
    if is_gpu(runtime) { group_size(kernel) } else { 1 }
}

pub(super) fn define(text: &mut String, name: &str, value: impl Display) {
    writeln!(text, "#define {name} {value}").expect("a String takes any text");
}

/// A program with no fused expression: the prelude, the definitions, and then the files.
pub(super) fn source(runtime: &Runtime, name: &str, defines: &[(&str, &dyn Display)], files: &[&str]) -> ProgramSource {
    let mut text = String::from(PRELUDE);
    define(&mut text, "GPU_STYLE", u8::from(is_gpu(runtime)));
    continued(ProgramSource::new(name, text), defines, files)
}

/// Appends more definitions and files to a program.
pub(super) fn continued(mut source: ProgramSource, defines: &[(&str, &dyn Display)], files: &[&str]) -> ProgramSource {
    define(&mut source.text, "MAX_GROUP", GROUP_SIZE);
    for (name, value) in defines {
        define(&mut source.text, name, value);
    }
    source.text.extend(files.iter().copied());
    source
}

/// `transpose_square.cl`, with its definitions.
pub(super) fn transpose_square(side: impl Display, element: &str, bytes: impl Display) -> String {
    let mut text = String::new();
    define(&mut text, "SQUARE", side);
    define(&mut text, "SQUARE_ELEMENT", element);
    define(&mut text, "SQUARE_BYTES", bytes);
    text + TRANSPOSE_SQUARE
}

/// The size of a CPU's vector registers. Any other device counts as having 16 bytes.
pub(super) fn vector_bytes(info: &DeviceInfo) -> usize {
    (info.vector_widths.f32 * 4).next_power_of_two().clamp(16, 64)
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

/// A size as a kernel's `Divisor`: `[size, multiplier, shift]`, for division by multiplication after Granlund and
/// Montgomery. For `x` below `2^(bits - 1)`, `x / size` is `((x * multiplier >> bits) + x) >> shift`.
pub(super) fn divisor(size: u64, bits: u32) -> [u64; 3] {
    let power = size.next_power_of_two();
    let multiplier = if power == size { 1 } else { (u128::from(power - size) << bits) / u128::from(size) + 1 };
    [size, multiplier as u64, power.ilog2().into()]
}

#[cfg(test)]
mod tests {
    use super::divisor;

    #[test]
    fn prepared_divisors_divide_exactly_up_to_the_index_limit() {
        for bits in [32, 64] {
            let limit = (1u64 << (bits - 1)) - 1;
            for size in [1, 2, 3, 7, 641, 4096, 65_537, limit / 2, limit / 2 + 2, limit] {
                let [_, multiplier, shift] = divisor(size, bits);
                for x in [0, size - 1, size, limit / size * size - 1, limit / size * size, limit] {
                    let high = ((u128::from(x) * u128::from(multiplier)) >> bits) as u64;
                    assert_eq!((high + x) >> shift, x / size, "{x} / {size} in {bits} bits");
                }
            }
        }
    }
}
