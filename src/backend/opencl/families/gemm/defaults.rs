//! What is assumed about a device that has not been tuned.
//!
//! The speeds here only rank configurations. They are estimates from each maker's register files and local memories,
//! not measurements; tuning replaces them with measured ones.

use super::method::*;
use crate::backend::opencl::KernelStyle;
use crate::info::Maker;
use crate::{DType, DeviceInfo};

/// A configuration, and the multiplications that one of the device's cores does with it in a nanosecond.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Rated {
    pub method: Method,
    pub rate: f64,
}

const PORTABLE: [Method; 6] = [TILED_HUGE, TILED_LARGE, TILED_TALL, TILED_MEDIUM, TILED_SMALL, Method::Direct];

/// The share of a core's f32 peak that each portable configuration reaches. 0 rules one out.
fn shares(maker: Maker) -> [f64; 6] {
    match maker {
        // 255 registers per work-item hold the largest tile.
        Maker::Nvidia => [0.80, 0.72, 0.68, 0.55, 0.30, 0.10],
        // 128 sums per work-item would leave too few wavefronts to hide latency.
        Maker::Amd => [0.0, 0.75, 0.70, 0.55, 0.35, 0.12],
        // An execution unit's registers hold 32 sums per work-item at SIMD16.
        Maker::Intel => [0.0, 0.0, 0.0, 0.60, 0.40, 0.20],
        Maker::Apple => [0.0, 0.0, 0.55, 0.60, 0.40, 0.15],
        // Local memory is the ordinary cache, so copying into it gains nothing.
        Maker::Arm => [0.0, 0.0, 0.0, 0.0, 0.0, 0.50],
        // Few registers and costly barriers.
        Maker::Qualcomm => [0.0, 0.0, 0.0, 0.30, 0.22, 0.20],
        Maker::Unknown => [0.0, 0.0, 0.0, 0.55, 0.35, 0.15],
    }
}

/// Whether a work-item's sums leave its other values room in the registers. Only wide sums may not.
fn has_registers_for(info: &DeviceInfo, method: Method, dtype: DType) -> bool {
    let Method::Tiled { own: [rows, columns], .. } = method else { return true };
    let most_bytes = match info.maker() {
        Maker::Intel => 128,
        Maker::Amd => 256,
        _ => usize::MAX,
    };
    rows * columns * sum_bytes(dtype) <= most_bytes
}

/// As multiples of the f32 peak.
const TENSOR_CORES: [(Method, f64); 6] = [
    (WGMMA_LARGE, 10.0),
    (WGMMA_SMALL, 7.5),
    (MMA_LARGE, 6.5),
    (MMA_SMALL, 4.0),
    (MMA_F64_LARGE, 1.7),
    (MMA_F64_SMALL, 1.3),
];

/// The same for a device's [`Unit`], if it has one.
fn waves(info: &DeviceInfo) -> impl Iterator<Item = (Method, f64)> {
    Unit::of(info).into_iter().flat_map(|unit| {
        let multiples = match unit {
            Unit::Rdna3 => [2.4, 1.7],
            Unit::Rdna4 | Unit::Cdna => [4.5, 3.0],
            Unit::Xmx { .. } => [3.5, 2.2],
        };
        unit.methods().into_iter().zip(multiples)
    })
}

/// The size of a CPU's vector registers. Anything else counts as 128 bits.
pub(crate) fn vector_bytes(info: &DeviceInfo) -> usize {
    (info.vector_widths.f32 * 4).next_power_of_two().clamp(16, 64)
}

/// The configurations to choose from.
pub(crate) fn rates(info: &DeviceInfo, style: KernelStyle, dtype: DType) -> Vec<Rated> {
    if style == KernelStyle::Cpu {
        let vector_bytes = vector_bytes(info);
        // AVX-512 and NEON have 32 vector registers. NEON has no load that is folded into a multiplication.
        let (rows, vectors) = match vector_bytes {
            64 => REGISTER_TILES[0],
            16 if cfg!(target_arch = "aarch64") => REGISTER_TILES[1],
            _ => REGISTER_TILES[2],
        };
        return vec![Rated { method: Method::Panels { rows, vectors, vector_bytes }, rate: vector_bytes as f64 }];
    }
    let peak = info.core_rate() * 4.0 / sum_bytes(dtype) as f64;
    let shares = TENSOR_CORES.into_iter().chain(waves(info)).chain(PORTABLE.into_iter().zip(shares(info.maker())));
    let wanted = shares
        .filter(|&(method, share)| share > 0.0 && method.suits(info, dtype) && has_registers_for(info, method, dtype));
    wanted.map(|(method, share)| Rated { method, rate: share * peak }).collect()
}

/// Every configuration that tuning tries.
pub(crate) fn candidates(info: &DeviceInfo, style: KernelStyle, dtype: DType) -> Vec<Method> {
    if style == KernelStyle::Gpu {
        let methods = waves(info).map(|(method, _)| method).chain(GPU_METHODS);
        return methods.filter(|method| method.suits(info, dtype)).collect();
    }
    // Some CPUs are faster with narrower vectors than their widest.
    let widths = [vector_bytes(info), vector_bytes(info) / 2].into_iter().filter(|&bytes| bytes >= 16);
    let tiles = |vector_bytes| REGISTER_TILES.map(|(rows, vectors)| Method::Panels { rows, vectors, vector_bytes });
    widths.flat_map(tiles).collect()
}
