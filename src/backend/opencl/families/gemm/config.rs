//! A configuration is a kernel with its tile sizes. This file lists them all, and says which a device can run.

use std::fmt;

use super::instructions::{IntegerDot, MatrixUnit};
use crate::{DType, DeviceInfo};

/// Each names its kernel in `kernels/gemm`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Config {
    /// `tiled.cl`, in which a work-item accumulates `item_tile` rows and columns.
    Tiled { tile: Tile, item_tile: [usize; 2] },
    /// `mma.cl`, in which a warp accumulates `warp_tile` rows and columns.
    Mma { tile: Tile, warp_tile: [usize; 2], stages: usize },
    /// `wgmma.cl`.
    Wgmma { tile: Tile },
    /// `waves.cl`, in which a wave accumulates `wave_tile` rows and columns.
    Waves { unit: MatrixUnit, tile: Tile, wave_tile: [usize; 2] },
    /// `packed.cl`, in which a work-item accumulates four columns of `item_rows` rows.
    Packed { tile: Tile, item_rows: usize, has_half_arithmetic: bool },
    /// `tiled_dots.cl`, in which a work-item accumulates `item_tile` rows and columns.
    TiledDots { tile: Tile, item_tile: [usize; 2], dots: IntegerDot },
    /// `direct.cl`.
    Direct,
    /// `panels.cl`, whose micro-kernel accumulates `rows` by `vectors` vectors of `vector_bytes`.
    Panels { rows: usize, vectors: usize, vector_bytes: usize },
    /// `gemv_gpu.cl`.
    GemvGpu,
    /// `gemv_cpu.cl`.
    GemvCpu { vector_bytes: usize },
    /// `gemv_quantized.cl`.
    GemvQuantized { is_gpu_style: bool },
    /// `gemv_dots.cl`.
    GemvDots { dots: IntegerDot },
    /// `winograd/gpu.cl`.
    WinogradGpu,
    /// `winograd/cpu.cl`, on the micro-kernel of a [`Config::Panels`].
    WinogradCpu { rows: usize, vectors: usize, vector_bytes: usize },
    /// `depthwise.cl`: in the CPU style with vectors of so many bytes, and otherwise in the GPU style.
    Depthwise { vector_bytes: Option<usize> },
}

/// A work-group computes `m` by `n` results, and holds `k` positions of k in local memory at a time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Tile {
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

pub(super) const fn tile(m: usize, n: usize, k: usize) -> Tile {
    Tile { m, n, k }
}

pub(super) const TILED_HUGE: Config = Config::Tiled { tile: tile(128, 128, 8), item_tile: [16, 8] };
pub(super) const TILED_LARGE: Config = Config::Tiled { tile: tile(128, 128, 8), item_tile: [8, 8] };
pub(super) const TILED_TALL: Config = Config::Tiled { tile: tile(128, 64, 8), item_tile: [8, 8] };
pub(super) const TILED_MEDIUM: Config = Config::Tiled { tile: tile(64, 64, 8), item_tile: [8, 4] };
pub(super) const TILED_SMALL: Config = Config::Tiled { tile: tile(32, 32, 16), item_tile: [4, 4] };

pub(super) const PACKED_LARGE: Config =
    Config::Packed { tile: tile(64, 64, 4), item_rows: 8, has_half_arithmetic: false };
pub(super) const PACKED_SMALL: Config =
    Config::Packed { tile: tile(16, 64, 4), item_rows: 4, has_half_arithmetic: false };
/// Only for a user who has asked for half arithmetic.
pub(super) const PACKED_HALVES: Config =
    Config::Packed { tile: tile(64, 64, 4), item_rows: 8, has_half_arithmetic: true };

pub(super) const MMA_LARGE: Config = Config::Mma { tile: tile(128, 128, 32), warp_tile: [64, 64], stages: 4 };
/// Fits the 48 KiB of local memory that the driver promises.
pub(crate) const MMA_SMALL: Config = Config::Mma { tile: tile(64, 64, 32), warp_tile: [32, 32], stages: 4 };
pub(super) const MMA_F64_LARGE: Config = Config::Mma { tile: tile(128, 128, 8), warp_tile: [64, 32], stages: 4 };
pub(super) const MMA_F64_SMALL: Config = Config::Mma { tile: tile(64, 64, 8), warp_tile: [32, 32], stages: 4 };
pub(super) const WGMMA_LARGE: Config = Config::Wgmma { tile: tile(128, 256, 64) };
pub(super) const WGMMA_SMALL: Config = Config::Wgmma { tile: tile(128, 128, 64) };

/// The configurations of the GPU style for products of any size. Each [`MatrixUnit`] adds two more.
pub(super) const GPU_CONFIGS: [Config; 14] = [
    WGMMA_LARGE,
    WGMMA_SMALL,
    MMA_LARGE,
    MMA_SMALL,
    MMA_F64_LARGE,
    MMA_F64_SMALL,
    TILED_HUGE,
    TILED_LARGE,
    TILED_TALL,
    TILED_MEDIUM,
    TILED_SMALL,
    PACKED_LARGE,
    PACKED_SMALL,
    Config::Direct,
];

/// The CPU style's micro-kernels, as (rows, vectors). The first two need 32 vector registers, and the last 16.
pub(super) const MICRO_KERNELS: [(usize, usize); 3] = [(12, 2), (6, 4), (6, 2)];

/// The most rows of a that a GEMV kernel takes.
pub(super) const GEMV_MAX_ROWS: usize = 16;
/// The largest work-group of a GEMV kernel on a GPU.
pub(super) const GEMV_MAX_ITEMS: usize = 256;
/// The work-group size of the kernels that take any.
pub(super) const USUAL_ITEMS: usize = 128;
pub(super) const WARP_LANES: usize = 32;
/// The patches, the outputs and the channels that a work-group of `WinogradGpu` takes at a time.
pub(super) const WINOGRAD_TILE: Tile = tile(32, 32, 8);

/// The size of an accumulator for this dtype.
pub(crate) fn acc_bytes(dtype: DType) -> usize {
    dtype.computed_in().size()
}

impl MatrixUnit {
    /// A lane holds 64 accumulators of it, or 128 on Intel's units.
    pub const fn large_config(self) -> Config {
        let wave_tile = match self {
            MatrixUnit::Rdna3 | MatrixUnit::Rdna4 => [64, 32],
            MatrixUnit::Cdna => [64, 64],
            MatrixUnit::Xmx { lanes } => [32, 4 * lanes],
            MatrixUnit::Dot2 => [32, 64],
        };
        Config::Waves { unit: self, tile: tile(128, 128, 32), wave_tile }
    }

    pub const fn small_config(self) -> Config {
        let (wave_tile, k) = match self {
            MatrixUnit::Rdna3 | MatrixUnit::Rdna4 | MatrixUnit::Dot2 => ([32, 32], 32),
            MatrixUnit::Cdna => ([32, 32], 64),
            MatrixUnit::Xmx { lanes } => ([2 * lanes, 16], 32),
        };
        Config::Waves { unit: self, tile: tile(64, 64, k), wave_tile }
    }

    pub const fn configs(self) -> [Config; 2] {
        [self.large_config(), self.small_config()]
    }
}

impl IntegerDot {
    /// A work-item needs about 110 registers.
    pub const fn large_config(self) -> Config {
        Config::TiledDots { tile: tile(64, 128, 128), item_tile: [8, 4], dots: self }
    }

    /// A work-item needs about 64 registers.
    pub const fn small_config(self) -> Config {
        Config::TiledDots { tile: tile(32, 128, 128), item_tile: [8, 2], dots: self }
    }
}

impl Config {
    /// Whether it rounds a to 8 bits.
    pub fn has_integer_dots(self) -> bool {
        matches!(self, Config::TiledDots { .. } | Config::GemvDots { .. })
    }

    pub fn is_winograd(self) -> bool {
        matches!(self, Config::WinogradGpu | Config::WinogradCpu { .. })
    }

    /// Whether it multiplies halves several times as fast as the ordinary units do. [`MatrixUnit::Dot2`] does not.
    pub fn has_true_matrix_units(self) -> bool {
        self.uses_matrix_units() && !matches!(self, Config::Waves { unit: MatrixUnit::Dot2, .. })
    }

    pub fn uses_matrix_units(self) -> bool {
        matches!(self, Config::Mma { .. } | Config::Wgmma { .. } | Config::Waves { .. })
    }

    /// Whether a sum of small whole numbers may be a little off. No maker promises IEEE's rounding within a matrix unit
    /// for halves, and RDNA3's gives a tiny number for a sum that is zero.
    pub fn has_inexact_sums(self, dtype: DType) -> bool {
        self.uses_matrix_units() && matches!(dtype, DType::F16 | DType::BF16)
    }

    /// Whether its vector loads need each line of an operand to be a whole number of them.
    pub fn needs_whole_pieces(self) -> bool {
        matches!(self, Config::Tiled { .. } | Config::GemvGpu | Config::Waves { .. })
    }

    /// The work-group's tile, where the build fixes it.
    pub fn tile(self) -> Option<Tile> {
        match self {
            Config::Tiled { tile, .. }
            | Config::Mma { tile, .. }
            | Config::Wgmma { tile }
            | Config::Waves { tile, .. }
            | Config::Packed { tile, .. }
            | Config::TiledDots { tile, .. } => Some(tile),
            _ => None,
        }
    }

    /// The work-group size, where the kernel needs a certain one.
    pub fn group_size(self) -> Option<usize> {
        let count = |tile: Tile, [rows, columns]: [usize; 2]| (tile.m / rows) * (tile.n / columns);
        match self {
            Config::Panels { .. }
            | Config::GemvCpu { .. }
            | Config::GemvQuantized { is_gpu_style: false }
            | Config::WinogradCpu { .. }
            | Config::Depthwise { vector_bytes: Some(_) } => Some(1),
            Config::Tiled { tile, item_tile } | Config::TiledDots { tile, item_tile, .. } => {
                Some(count(tile, item_tile))
            }
            Config::Packed { tile, item_rows, .. } => Some(count(tile, [item_rows, 4])),
            Config::Mma { tile, warp_tile, .. } => Some(count(tile, warp_tile) * WARP_LANES),
            Config::Wgmma { .. } | Config::WinogradGpu => Some(256),
            Config::Waves { unit, tile, wave_tile } => Some(count(tile, wave_tile) * unit.lanes()),
            Config::GemvGpu
            | Config::GemvQuantized { .. }
            | Config::GemvDots { .. }
            | Config::Direct
            | Config::Depthwise { .. } => None,
        }
    }

    pub fn is_cpu_style(self) -> bool {
        self.group_size() == Some(1)
    }

    /// Whether what the device reports leaves this worth trying.
    pub fn suits(self, info: &DeviceInfo, dtype: DType) -> bool {
        let max_group_size = info.max_group_size.min(info.max_item_sizes[0]);
        if self.group_size().is_some_and(|size| size > max_group_size) {
            return false;
        }
        let is_half = matches!(dtype, DType::F16 | DType::BF16);
        let capability = info.compute_capability.unwrap_or_default();
        match self {
            Config::Panels { .. } | Config::GemvCpu { .. } | Config::Direct | Config::Depthwise { .. } => true,
            Config::Tiled { tile, item_tile: [rows, columns] } => {
                let local_bytes = 2 * tile.k * (tile.m + tile.n + 8) * acc_bytes(dtype);
                let register_bytes = rows * columns * acc_bytes(dtype);
                local_bytes <= info.local_memory && register_bytes <= 512
            }
            Config::GemvGpu | Config::GemvQuantized { .. } => GEMV_MAX_ITEMS * 40 <= info.local_memory,
            Config::GemvDots { .. } | Config::TiledDots { .. } => 16 << 10 <= info.local_memory,
            Config::Packed { has_half_arithmetic: true, .. } => dtype == DType::F16 && info.fp16,
            Config::Packed { item_rows, .. } => item_rows * acc_bytes(dtype) <= 32,
            Config::WinogradGpu => dtype == DType::F32 && 36 << 10 <= info.local_memory,
            Config::WinogradCpu { .. } => dtype == DType::F32,
            // NVIDIA's driver runs kernels with more local memory than it reports, so these three do not ask.
            // Only the data-centre chips have tensor cores for f64.
            Config::Mma { tile: Tile { k: 8, .. }, .. } => dtype == DType::F64 && matches!(capability, (8..=10, 0)),
            Config::Mma { .. } => is_half && capability >= (8, 0),
            Config::Wgmma { .. } => is_half && capability == (9, 0),
            Config::Waves { unit, tile, .. } => {
                // MI200's units take subnormal operands for zero, which in f16 is any gradient below 6.1e-5.
                let loses_gradients = dtype == DType::F16 && info.amd_chip() == Some("gfx90a");
                let local_bytes = 4 * tile.k * (tile.m + tile.n + 5);
                let takes_dtype = if unit == MatrixUnit::Dot2 { dtype == DType::F16 } else { is_half };
                takes_dtype
                    && MatrixUnit::of(info) == Some(unit)
                    && local_bytes <= info.local_memory
                    && !loses_gradients
            }
        }
    }
}

/// Also its name in a tuning file.
impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Config::Tiled { tile, item_tile: [rows, columns] } => {
                write!(f, "tiled {}x{}, {rows}x{columns} per item", tile.m, tile.n)
            }
            Config::Mma { tile, stages, .. } => write!(f, "mma.sync {}x{}, {stages} stages", tile.m, tile.n),
            Config::Wgmma { tile } => write!(f, "wgmma {}x{}", tile.m, tile.n),
            Config::Waves { unit, tile, .. } => write!(f, "{} {}x{}", unit.instruction(), tile.m, tile.n),
            Config::Packed { tile, has_half_arithmetic, .. } => {
                write!(f, "packed {}x{}{}", tile.m, tile.n, if has_half_arithmetic { ", half arithmetic" } else { "" })
            }
            Config::TiledDots { tile, .. } => write!(f, "tiled {}x{}, integer dots", tile.m, tile.n),
            Config::WinogradGpu | Config::WinogradCpu { .. } => f.write_str("winograd"),
            Config::Direct => f.write_str("direct"),
            Config::Panels { rows, vectors, vector_bytes } => {
                write!(f, "panels {rows}x{vectors} vectors of {} bits", vector_bytes * 8)
            }
            Config::GemvGpu | Config::GemvCpu { .. } => f.write_str("gemv"),
            Config::GemvQuantized { .. } => f.write_str("quantised gemv"),
            Config::GemvDots { .. } => f.write_str("quantised gemv, integer dots"),
            Config::Depthwise { .. } => f.write_str("depthwise"),
        }
    }
}
