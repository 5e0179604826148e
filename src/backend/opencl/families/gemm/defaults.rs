//! What is assumed about a device that has not been tuned.
//!
//! The speeds here only rank configurations. They are estimates from each maker's register files and local memories,
//! not measurements; tuning replaces them with measured ones.

use super::method::*;
use crate::backend::opencl::KernelShape;
use crate::{DType, DeviceInfo};

/// A configuration, and the multiplications that one compute unit does with it in a nanosecond.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Rated {
    pub method: Method,
    pub rate: f64,
}

struct Family {
    vendor_ids: &'static [u32],
    /// In lower case, any of which the vendor's or the device's name may hold.
    words: &'static [&'static str],
    /// f32 multiplications per nanosecond and compute unit, at best.
    peak: f64,
    /// The share of that for the five tiled configurations, largest first, and for the direct kernel. 0 rules one out.
    shares: [f64; 6],
}

const PORTABLE: [Method; 6] = [TILED_HUGE, TILED_LARGE, TILED_TALL, TILED_MEDIUM, TILED_SMALL, Method::Direct];

#[rustfmt::skip]
const FAMILIES: [Family; 6] = [
    // 255 registers per work-item hold the largest tile.
    Family { vendor_ids: &[0x10DE], words: &["nvidia"], peak: 230.0, shares: [0.80, 0.72, 0.68, 0.55, 0.30, 0.10] },
    // 128 sums per work-item would leave too few wavefronts to hide latency.
    Family { vendor_ids: &[0x1002], words: &["amd", "radeon"], peak: 130.0, shares: [0.0, 0.75, 0.70, 0.55, 0.35, 0.12] },
    // A compute unit is one execution unit, whose registers hold 32 sums per work-item at SIMD16.
    Family { vendor_ids: &[0x8086], words: &["intel"], peak: 10.0, shares: [0.0, 0.0, 0.45, 0.60, 0.40, 0.20] },
    Family { vendor_ids: &[0x0102_7F00], words: &["apple"], peak: 160.0, shares: [0.0, 0.0, 0.55, 0.60, 0.40, 0.15] },
    // Local memory is the ordinary cache, so copying into it gains nothing.
    Family { vendor_ids: &[0x13B5], words: &["mali", "immortalis"], peak: 25.0, shares: [0.0, 0.0, 0.0, 0.0, 0.0, 0.50] },
    // Few registers and costly barriers.
    Family { vendor_ids: &[0x5143], words: &["adreno", "qualcomm"], peak: 130.0, shares: [0.0, 0.0, 0.0, 0.30, 0.22, 0.20] },
];

const UNKNOWN: Family = Family { vendor_ids: &[], words: &[], peak: 64.0, shares: [0.0, 0.0, 0.0, 0.55, 0.35, 0.15] };

/// As multiples of the f32 peak.
const TENSOR_CORES: [(Method, f64); 6] = [
    (WGMMA_LARGE, 10.0),
    (WGMMA_SMALL, 7.5),
    (MMA_LARGE, 6.5),
    (MMA_SMALL, 4.0),
    (MMA_F64_LARGE, 1.7),
    (MMA_F64_SMALL, 1.3),
];

fn family(info: &DeviceInfo) -> &'static Family {
    // Apple's drivers and Mesa's give ids of their own, whoever made the chip.
    let names = format!("{} {}", info.vendor, info.name).to_lowercase();
    let by_name = FAMILIES.iter().find(|family| family.words.iter().any(|word| names.contains(word)));
    by_name.or_else(|| FAMILIES.iter().find(|family| family.vendor_ids.contains(&info.vendor_id))).unwrap_or(&UNKNOWN)
}

/// The size of a CPU's vector registers. Anything else counts as 128 bits.
pub(super) fn vector_bytes(info: &DeviceInfo) -> usize {
    (info.vector_widths.f32 * 4).next_power_of_two().clamp(16, 64)
}

/// The configurations to choose from.
pub(super) fn rates(info: &DeviceInfo, shape: KernelShape, dtype: DType) -> Vec<Rated> {
    if shape == KernelShape::Cpu {
        let vector_bytes = vector_bytes(info);
        // AVX-512 and NEON have 32 vector registers. NEON has no load that is folded into a multiplication.
        let (rows, vectors) = match vector_bytes {
            64 => REGISTER_TILES[0],
            16 if cfg!(target_arch = "aarch64") => REGISTER_TILES[1],
            _ => REGISTER_TILES[2],
        };
        return vec![Rated { method: Method::Panels { rows, vectors, vector_bytes }, rate: vector_bytes as f64 }];
    }
    let family = family(info);
    let peak = family.peak * 4.0 / sum_bytes(dtype) as f64;
    let shares = TENSOR_CORES.into_iter().chain(PORTABLE.into_iter().zip(family.shares));
    let wanted = shares.filter(|&(method, share)| share > 0.0 && method.suits(info, dtype));
    wanted.map(|(method, share)| Rated { method, rate: share * peak }).collect()
}

/// Every configuration that tuning tries.
pub(super) fn candidates(info: &DeviceInfo, shape: KernelShape, dtype: DType) -> Vec<Method> {
    if shape == KernelShape::Gpu {
        return GPU_METHODS.into_iter().filter(|method| method.suits(info, dtype)).collect();
    }
    // Some CPUs are faster with narrower vectors than their widest.
    let widths = [vector_bytes(info), vector_bytes(info) / 2].into_iter().filter(|&bytes| bytes >= 16);
    let tiles = |vector_bytes| REGISTER_TILES.map(|(rows, vectors)| Method::Panels { rows, vectors, vector_bytes });
    widths.flat_map(tiles).collect()
}
