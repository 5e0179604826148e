//! The programs for attention, as plain data.

use std::fmt;

use super::super::gemm::parts::Config;
use super::flash::Flash;
use crate::DType;

/// The most keys that one work-group of `flash_decoding.cl` takes.
pub(super) const SPLIT_KEYS: usize = 256;

/// With a dtype, the key of a program. Each names its kernel in `kernels/attention`, which explains the fields.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Variant {
    /// `flash_decoding.cl`, for a few queries.
    Decoding { kv_dtype: DType, rows: usize, piece: usize, max_head_dim: usize, items: usize, has_softcap: bool },
    /// A pass of `flash_gpu`.
    FlashGpu(Flash),
    /// `flash_cpu.cl`, on the micro-kernel of a GEMM's `config`.
    FlashCpu {
        config: Config,
        max_head_dim: usize,
        tile_queries: usize,
        tile_keys: usize,
        has_dropout: bool,
        has_softcap: bool,
    },
}

impl Variant {
    pub fn group_size(self) -> usize {
        match self {
            Variant::Decoding { items, .. } => items,
            Variant::FlashGpu(flash) => flash.multiply.group_size(),
            Variant::FlashCpu { .. } => 1,
        }
    }

    /// Dropout has programs of its own, so that inference spends neither registers nor compile time on it.
    pub fn has_dropout(self) -> bool {
        matches!(self, Variant::FlashGpu(Flash { has_dropout: true, .. }) | Variant::FlashCpu { has_dropout: true, .. })
    }

    /// So has soft-capping.
    pub fn has_softcap(self) -> bool {
        match self {
            Variant::Decoding { has_softcap, .. } | Variant::FlashCpu { has_softcap, .. } => has_softcap,
            Variant::FlashGpu(flash) => flash.has_softcap,
        }
    }

    pub fn uses_matrix_units(self) -> bool {
        matches!(self, Variant::FlashGpu(flash) if flash.multiply.matrix_config().is_some())
    }

    /// The dtype of the keys and values that it reads beside queries of `dtype`.
    pub fn kv_dtype(self, dtype: DType) -> DType {
        if let Variant::Decoding { kv_dtype, .. } = self { kv_dtype } else { dtype }
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Variant::Decoding { .. } => f.write_str("flash-decoding")?,
            Variant::FlashGpu(flash) => flash.fmt(f)?,
            Variant::FlashCpu { config, .. } => config.fmt(f)?,
        }
        f.write_str(if self.has_softcap() { ", soft-capped" } else { "" })?;
        f.write_str(if self.has_dropout() { ", with dropout" } else { "" })
    }
}
