//! The programs for attention, as plain data.

use std::fmt;

use super::super::gemm::parts::Config;

/// The keys that one work-group of `flash_decoding.cl` takes.
pub(super) const SPLIT_KEYS: usize = 256;
/// The queries, the keys and the columns of values in a tile of `flash_gpu.cl`.
pub(super) const TILE: usize = 64;

/// With a dtype, the key of a program. Each names its kernel in `kernels/attention`, which explains the fields.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Variant {
    /// `flash_decoding.cl`, for a few queries.
    Decoding { rows: usize, piece: usize, max_head_dim: usize, items: usize },
    /// `flash_gpu.cl`, on the loaders and the multiply of a GEMM's `config`.
    FlashGpu { config: Config, piece: usize, value_tiles: usize, has_dropout: bool },
    /// `flash_cpu.cl`, on the micro-kernel of a GEMM's `config`.
    FlashCpu { config: Config, max_head_dim: usize, tile_queries: usize, tile_keys: usize, has_dropout: bool },
}

impl Variant {
    pub fn group_size(self) -> usize {
        match self {
            Variant::Decoding { items, .. } => items,
            Variant::FlashGpu { config, .. } | Variant::FlashCpu { config, .. } => config.group_size().unwrap_or(1),
        }
    }

    /// Dropout has programs of its own, so that inference spends neither registers nor compile time on it.
    pub fn has_dropout(self) -> bool {
        matches!(self, Variant::FlashGpu { has_dropout: true, .. } | Variant::FlashCpu { has_dropout: true, .. })
    }

    pub fn uses_matrix_units(self) -> bool {
        matches!(self, Variant::FlashGpu { config, .. } if config.uses_matrix_units())
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Variant::Decoding { .. } => f.write_str("flash-decoding"),
            Variant::FlashGpu { config, .. } | Variant::FlashCpu { config, .. } => {
                write!(f, "{config}{}", if self.has_dropout() { ", with dropout" } else { "" })
            }
        }
    }
}
