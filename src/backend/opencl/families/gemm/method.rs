//! The kernels that can compute a product, and every configuration of them.

use std::fmt;

use super::blocks::Dots;
use crate::{DType, DeviceInfo, DeviceKind};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Method {
    /// `panels.cl`, with a register tile of `rows` by `vectors` vectors of `vector_bytes`.
    Panels { rows: usize, vectors: usize, vector_bytes: usize },
    /// `streams.cl`.
    Streams { vector_bytes: usize },
    /// `tiled.cl`, where each work-item owns `own` results.
    Tiled { tile: Tile, own: [usize; 2] },
    /// `rows.cl`.
    Rows,
    /// `blocks.cl`. Only its GPU style can have integer dot products.
    Blocks { is_gpu_style: bool, dots: Option<Dots> },
    /// `direct.cl`.
    Direct,
    /// `depthwise.cl`: in the CPU style with vectors of so many bytes, and otherwise in the GPU style.
    Depthwise { vector_bytes: Option<usize> },
    /// `mma.cl`, where each warp owns `own` results.
    Mma { tile: Tile, own: [usize; 2], stages: usize },
    /// `wgmma.cl`.
    Wgmma { tile: Tile },
    /// `waves.cl`, where each wave owns `own` results.
    Waves { unit: Unit, tile: Tile, own: [usize; 2] },
}

/// The matrix units whose operands lie in a wave's registers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Unit {
    Rdna3,
    Rdna4,
    Cdna,
    Xmx { lanes: usize },
}

impl Unit {
    /// Only AMD's own driver reports a wavefront's width, and only it has the builtins.
    pub fn of(info: &DeviceInfo) -> Option<Unit> {
        let lanes = *info.sub_group_sizes.first()?;
        if info.has_extension("cl_intel_subgroup_matrix_multiply_accumulate") {
            return matches!(lanes, 8 | 16).then_some(Unit::Xmx { lanes });
        }
        match (info.amd_chip()?, lanes) {
            (chip, 32) if chip.starts_with("gfx11") => Some(Unit::Rdna3),
            (chip, 32) if chip.starts_with("gfx120") => Some(Unit::Rdna4),
            ("gfx90a" | "gfx940" | "gfx941" | "gfx942" | "gfx950", 64) => Some(Unit::Cdna),
            _ => None,
        }
    }

    pub fn lanes(self) -> usize {
        match self {
            Unit::Rdna3 | Unit::Rdna4 => 32,
            Unit::Cdna => 64,
            Unit::Xmx { lanes } => lanes,
        }
    }

    /// The rows of a wave's sums that go to the epilogue at a time: whole fragments, and at least 16 sums for each lane.
    pub fn patch_rows(self, columns: usize) -> usize {
        (16 * self.lanes() / columns).max(if matches!(self, Unit::Xmx { .. }) { 8 } else { 16 })
    }

    /// Its large and its small configuration. A lane holds 64 sums of the large one, or 128 on Intel's.
    pub const fn methods(self) -> [Method; 2] {
        let (large, small, small_k) = match self {
            Unit::Rdna3 | Unit::Rdna4 => ([64, 32], [32, 32], 32),
            Unit::Cdna => ([64, 64], [32, 32], 64),
            Unit::Xmx { lanes } => ([32, 4 * lanes], [2 * lanes, 16], 32),
        };
        [
            Method::Waves { unit: self, tile: tile(128, 128, 32), own: large },
            Method::Waves { unit: self, tile: tile(64, 64, small_k), own: small },
        ]
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Tile {
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

pub(crate) const fn tile(m: usize, n: usize, k: usize) -> Tile {
    Tile { m, n, k }
}

pub(crate) const TILED_HUGE: Method = Method::Tiled { tile: tile(128, 128, 8), own: [16, 8] };
pub(crate) const TILED_LARGE: Method = Method::Tiled { tile: tile(128, 128, 8), own: [8, 8] };
pub(crate) const TILED_TALL: Method = Method::Tiled { tile: tile(128, 64, 8), own: [8, 8] };
pub(crate) const TILED_MEDIUM: Method = Method::Tiled { tile: tile(64, 64, 8), own: [8, 4] };
pub(crate) const TILED_SMALL: Method = Method::Tiled { tile: tile(32, 32, 16), own: [4, 4] };

pub(crate) const MMA_LARGE: Method = Method::Mma { tile: tile(128, 128, 32), own: [64, 64], stages: 4 };
/// Fits the 48 KiB of local memory that the driver promises.
pub(crate) const MMA_SMALL: Method = Method::Mma { tile: tile(64, 64, 32), own: [32, 32], stages: 4 };
pub(crate) const MMA_F64_LARGE: Method = Method::Mma { tile: tile(128, 128, 8), own: [64, 32], stages: 4 };
pub(crate) const MMA_F64_SMALL: Method = Method::Mma { tile: tile(64, 64, 8), own: [32, 32], stages: 4 };
pub(crate) const WGMMA_LARGE: Method = Method::Wgmma { tile: tile(128, 256, 64) };
pub(crate) const WGMMA_SMALL: Method = Method::Wgmma { tile: tile(128, 128, 64) };

/// The configurations of the GPU style for products of any size, beside those of each [`Unit`].
pub(crate) const GPU_METHODS: [Method; 12] = [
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
    Method::Direct,
];

/// The register tiles of the CPU style, as (rows, vectors): two for 32 vector registers and one for 16.
pub(crate) const REGISTER_TILES: [(usize, usize); 3] = [(12, 2), (6, 4), (6, 2)];

/// The most rows that `Rows` and `Streams` take.
pub(crate) const FEW_ROWS: usize = 16;
/// The largest work-group of `Rows` and `Blocks`.
pub(crate) const ROWS_ITEMS: usize = 256;

pub(crate) fn sum_bytes(dtype: DType) -> usize {
    dtype.computed_in().size()
}

impl Method {
    pub fn uses_matrix_units(self) -> bool {
        matches!(self, Method::Mma { .. } | Method::Wgmma { .. } | Method::Waves { .. })
    }

    /// Whether a sum of small whole numbers may be a little off. No maker promises IEEE's rounding within a matrix unit
    /// for halves, and RDNA3's gives a tiny number for a sum that is zero.
    pub fn has_inexact_sums(self, dtype: DType) -> bool {
        self.uses_matrix_units() && matches!(dtype, DType::F16 | DType::BF16)
    }

    /// Whether a wide load may not be cut short by the end of a line.
    pub fn needs_whole_pieces(self) -> bool {
        matches!(self, Method::Tiled { .. } | Method::Rows | Method::Waves { .. })
    }

    pub fn tile(self) -> Option<Tile> {
        match self {
            Method::Tiled { tile, .. }
            | Method::Mma { tile, .. }
            | Method::Wgmma { tile }
            | Method::Waves { tile, .. } => Some(tile),
            _ => None,
        }
    }

    /// The work-group size, where the kernel needs a certain one.
    pub fn items(self) -> Option<usize> {
        match self {
            Method::Panels { .. } | Method::Streams { .. } => Some(1),
            Method::Depthwise { vector_bytes } => vector_bytes.map(|_| 1),
            Method::Blocks { is_gpu_style, .. } => (!is_gpu_style).then_some(1),
            Method::Tiled { tile, own } => Some(tile.m / own[0] * (tile.n / own[1])),
            Method::Mma { tile, own, .. } => Some(tile.m / own[0] * (tile.n / own[1]) * 32),
            Method::Wgmma { .. } => Some(256),
            Method::Waves { unit, tile, own } => Some(tile.m / own[0] * (tile.n / own[1]) * unit.lanes()),
            Method::Rows | Method::Direct => None,
        }
    }

    /// Whether what the device reports leaves this worth trying.
    pub fn suits(self, info: &DeviceInfo, dtype: DType) -> bool {
        let bytes = sum_bytes(dtype);
        let is_half = matches!(dtype, DType::F16 | DType::BF16);
        let capability = info.compute_capability.unwrap_or_default();
        let fits = self.items().is_none_or(|items| items <= info.max_group_size.min(info.max_item_sizes[0]));
        // NVIDIA's driver runs kernels with more local memory than it reports, so those are simply tried.
        fits && match self {
            Method::Panels { .. } | Method::Streams { .. } | Method::Direct | Method::Depthwise { .. } => true,
            Method::Tiled { tile, own } => {
                2 * tile.k * (tile.m + tile.n + 8) * bytes <= info.local_memory && own[0] * own[1] * bytes <= 512
            }
            Method::Rows | Method::Blocks { .. } => ROWS_ITEMS * 40 <= info.local_memory,
            // Only the data-centre chips have tensor cores for f64.
            Method::Mma { tile: Tile { k: 8, .. }, .. } => dtype == DType::F64 && matches!(capability, (8..=10, 0)),
            Method::Mma { .. } => is_half && capability >= (8, 0),
            Method::Wgmma { .. } => is_half && capability == (9, 0),
            Method::Waves { unit, tile, .. } => {
                // MI200's units take subnormal operands for zero, which in f16 is any gradient below 6.1e-5.
                let loses_gradients = dtype == DType::F16 && info.amd_chip() == Some("gfx90a");
                let has_room = 4 * tile.k * (tile.m + tile.n + 5) <= info.local_memory;
                is_half && Unit::of(info) == Some(unit) && has_room && !loses_gradients
            }
        }
    }
}

/// Also its name in a tuning file.
impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Method::Panels { rows, vectors, vector_bytes } => {
                write!(f, "panels {rows}x{vectors} vectors of {} bits", vector_bytes * 8)
            }
            Method::Streams { .. } => f.write_str("streams"),
            Method::Tiled { tile, own } => write!(f, "tiled {}x{}, {}x{} per item", tile.m, tile.n, own[0], own[1]),
            Method::Rows => f.write_str("rows"),
            Method::Blocks { dots: None, .. } => f.write_str("blocks"),
            Method::Blocks { .. } => f.write_str("blocks, integer dots"),
            Method::Direct => f.write_str("direct"),
            Method::Depthwise { .. } => f.write_str("depthwise"),
            Method::Mma { tile, stages, .. } => write!(f, "mma.sync {}x{}, {stages} stages", tile.m, tile.n),
            Method::Wgmma { tile } => write!(f, "wgmma {}x{}", tile.m, tile.n),
            Method::Waves { unit, tile, .. } => {
                let instruction = match unit {
                    Unit::Rdna3 | Unit::Rdna4 => "wmma",
                    Unit::Cdna => "mfma",
                    Unit::Xmx { .. } => "dpas",
                };
                write!(f, "{instruction} {}x{}", tile.m, tile.n)
            }
        }
    }
}

/// The memory in which one work-group of the CPU style keeps its blocks. Sizes count sums.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Workspace {
    /// A multiple of every register tile's rows, as `columns` is of their columns.
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    pub stream_sums: usize,
    pub is_local: bool,
}

impl Workspace {
    /// PoCL reports the second-level cache as local memory, which is just the size to aim for.
    pub fn of(info: &DeviceInfo, dtype: DType) -> Workspace {
        // With too little, a CPU can use its stack. A GPU cannot.
        let is_local = info.local_memory >= 192 << 10 || info.kind != DeviceKind::OpenClCpu;
        // The bytes across a block of b and its depth, then the rows and bytes across a block whose sums wait here.
        let (column_bytes, depth, with_sums, stream_bytes) = match info.local_memory >> 10 {
            704.. => (2048, 256, (240, 1024), 32768),
            512.. => (1536, 192, (240, 1024), 32768),
            kib if kib >= 192 || !is_local => (1024, 96, (96, 512), 32768),
            _ => (256, 32, (12, 256), 4096),
        };
        // As `OUT_HOLDS_SUMS` in `epilogue/finish.cl`.
        let (rows, column_bytes) = if dtype.size() == sum_bytes(dtype) { (768, column_bytes) } else { with_sums };
        let [columns, stream_sums] = [column_bytes, stream_bytes].map(|all| all / sum_bytes(dtype));
        Workspace { rows, columns, depth, stream_sums, is_local }
    }
}
