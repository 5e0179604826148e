//! What is assumed about a device that has not been tuned.
//!
//! The speeds here only rank configurations. They are estimates from each maker's register files and local memories,
//! not measurements; tuning replaces them with measured ones.

use std::sync::Arc;

use super::config::*;
use super::instructions::{IntegerDot, MatrixUnit};
use crate::backend::Backend;
use crate::backend::opencl::{KernelStyle, Runtime};
use crate::info::Maker;
use crate::{DType, DeviceInfo};

/// A configuration, and the multiplications that one of the device's cores does with it in a nanosecond.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Rated {
    pub config: Config,
    pub rate: f64,
}

const PORTABLE: [Config; 8] =
    [TILED_HUGE, TILED_LARGE, TILED_TALL, TILED_MEDIUM, TILED_SMALL, PACKED_LARGE, PACKED_SMALL, Config::Direct];

/// The speed of each of [`PORTABLE`], as a multiple of a core's f32 peak. 0 rules one out.
fn portable_speeds(maker: Maker) -> [f64; 8] {
    match maker {
        // 255 registers per work-item hold the largest tile.
        Maker::Nvidia => [0.80, 0.72, 0.68, 0.55, 0.30, 0.0, 0.0, 0.10],
        // 128 accumulators per work-item would leave too few wavefronts to hide latency.
        Maker::Amd => [0.0, 0.75, 0.70, 0.55, 0.35, 0.0, 0.0, 0.12],
        // An execution unit's registers hold 32 accumulators per work-item at SIMD16.
        Maker::Intel => [0.0, 0.0, 0.0, 0.60, 0.40, 0.0, 0.0, 0.20],
        Maker::Apple => [0.0, 0.0, 0.55, 0.60, 0.40, 0.0, 0.0, 0.15],
        // Local memory is the ordinary cache, so copying into it gains nothing.
        Maker::Arm => [0.0, 0.0, 0.0, 0.0, 0.0, 0.65, 0.45, 0.20],
        // Few registers and costly barriers.
        Maker::Qualcomm => [0.0, 0.0, 0.0, 0.30, 0.22, 0.50, 0.35, 0.15],
        Maker::Unknown => [0.0, 0.0, 0.0, 0.55, 0.35, 0.0, 0.0, 0.15],
    }
}

/// The speeds of NVIDIA's tensor cores, as multiples of a core's f32 peak.
const TENSOR_CORE_SPEEDS: [(Config, f64); 6] = [
    (WGMMA_LARGE, 10.0),
    (WGMMA_SMALL, 7.5),
    (MMA_LARGE, 6.5),
    (MMA_SMALL, 4.0),
    (MMA_F64_LARGE, 1.7),
    (MMA_F64_SMALL, 1.3),
];

/// The speeds of a matrix unit's large and small configuration, as multiples of a core's f32 peak.
fn matrix_unit_speeds(unit: MatrixUnit) -> impl Iterator<Item = (Config, f64)> {
    let speeds = match unit {
        MatrixUnit::Rdna3 => [2.4, 1.7],
        MatrixUnit::Rdna4 | MatrixUnit::Cdna => [4.5, 3.0],
        MatrixUnit::Xmx { .. } => [3.5, 2.2],
        MatrixUnit::Dot2 => [1.5, 1.1],
    };
    unit.configs().into_iter().zip(speeds)
}

/// Whether a work-item's accumulators leave registers for its other values. Only 64-bit accumulators may not.
fn has_registers_for(info: &DeviceInfo, config: Config, dtype: DType) -> bool {
    let Config::Tiled { item_tile: [rows, columns], .. } = config else { return true };
    let max_bytes = match info.maker() {
        Maker::Intel => 128,
        Maker::Amd => 256,
        _ => usize::MAX,
    };
    rows * columns * acc_bytes(dtype) <= max_bytes
}

/// The size of a CPU's vector registers. Any other device counts as having 16 bytes.
pub(super) fn vector_bytes(info: &DeviceInfo) -> usize {
    (info.vector_widths.f32 * 4).next_power_of_two().clamp(16, 64)
}

/// The CPU style's configuration, with the micro-kernel that fills this CPU's registers.
pub(crate) fn cpu_config(info: &DeviceInfo) -> Config {
    let vector_bytes = vector_bytes(info);
    // AVX-512 and NEON have 32 vector registers. NEON has no load that is folded into a multiplication.
    let (rows, vectors) = match vector_bytes {
        64 => MICRO_KERNELS[0],
        16 if cfg!(target_arch = "aarch64") => MICRO_KERNELS[1],
        _ => MICRO_KERNELS[2],
    };
    Config::Panels { rows, vectors, vector_bytes }
}

/// The configurations to choose from.
pub(super) fn rates(info: &DeviceInfo, style: KernelStyle, dtype: DType) -> Vec<Rated> {
    if style == KernelStyle::Cpu {
        return vec![Rated { config: cpu_config(info), rate: vector_bytes(info) as f64 }];
    }
    let peak = info.core_rate() * 4.0 / acc_bytes(dtype) as f64;
    let matrix_units = MatrixUnit::of(info).into_iter().flat_map(matrix_unit_speeds);
    let portable = PORTABLE.into_iter().zip(portable_speeds(info.maker()));
    let speeds = TENSOR_CORE_SPEEDS.into_iter().chain(matrix_units).chain(portable);
    speeds
        .filter(|&(config, speed)| speed > 0.0 && config.suits(info, dtype) && has_registers_for(info, config, dtype))
        .map(|(config, speed)| Rated { config, rate: speed * peak })
        .collect()
}

/// The configurations for many rows that have these integer dot products. Tuning does not time them.
pub(super) fn integer_dot_rates(info: &DeviceInfo, dots: IntegerDot) -> impl Iterator<Item = Rated> {
    let has_many_registers = matches!(info.maker(), Maker::Nvidia | Maker::Amd);
    let large = has_many_registers.then(|| Rated { config: dots.large_config(), rate: 1.7 * info.core_rate() });
    large.into_iter().chain([Rated { config: dots.small_config(), rate: 1.3 * info.core_rate() }])
}

/// Default or tuned `rates`, and half arithmetic if the user has asked for it.
pub(super) fn with_options(runtime: &Runtime, rates: Vec<Rated>, dtype: DType) -> Arc<[Rated]> {
    let in_halves = half_arithmetic_rate(runtime.info(), &rates, dtype).filter(|_| runtime.half_arithmetic());
    in_halves.into_iter().chain(rates).collect()
}

/// Half arithmetic is of no use beside an instruction that multiplies halves into f32.
pub(super) fn half_arithmetic_rate(info: &DeviceInfo, rates: &[Rated], dtype: DType) -> Option<Rated> {
    let gains = rates.iter().all(|rated| !rated.config.uses_matrix_units() && !rated.config.is_cpu_style());
    let best = rates.iter().map(|rated| rated.rate).reduce(f64::max)?;
    (gains && PACKED_HALVES.suits(info, dtype)).then_some(Rated { config: PACKED_HALVES, rate: 1.6 * best })
}

/// Every configuration that tuning tries.
pub(super) fn candidates(info: &DeviceInfo, style: KernelStyle, dtype: DType) -> Vec<Config> {
    if style == KernelStyle::Gpu {
        let configs = MatrixUnit::of(info).into_iter().flat_map(MatrixUnit::configs).chain(GPU_CONFIGS);
        return configs.filter(|config| config.suits(info, dtype)).collect();
    }
    // Some CPUs are faster with narrower vectors than their widest.
    let widths = [vector_bytes(info), vector_bytes(info) / 2].into_iter().filter(|&bytes| bytes >= 16);
    let configs = |vector_bytes| MICRO_KERNELS.map(|(rows, vectors)| Config::Panels { rows, vectors, vector_bytes });
    widths.flat_map(configs).collect()
}
