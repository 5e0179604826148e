//! Cache blocking for the CPU style: the memory in which one work-group keeps its packed panels and accumulators.

use super::config::acc_bytes;
use crate::{DType, DeviceInfo, DeviceKind};

/// The size that a workspace on a CPU's stack may have, and the least local memory that serves instead.
pub(crate) const STACK_BYTES: usize = 192 << 10;

/// Sizes count accumulators. BLIS calls `rows`, `columns` and `depth` MC, NC and KC.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Workspace {
    /// A multiple of every micro-kernel's rows.
    pub rows: usize,
    /// A multiple of every micro-kernel's columns.
    pub columns: usize,
    pub depth: usize,
    /// The accumulators of the GEMV and depthwise kernels, which pack no panels of b.
    pub accumulators: usize,
    /// Whether it is in local memory, and not on the stack.
    pub is_local: bool,
}

impl Workspace {
    /// PoCL reports the second-level cache as local memory, which is just the size to aim for.
    pub fn of(info: &DeviceInfo, dtype: DType) -> Workspace {
        // With too little local memory, a CPU can use its stack. A GPU cannot.
        let is_local = info.local_memory >= STACK_BYTES || info.kind != DeviceKind::OpenClCpu;
        // `smaller_tile` is the rows and the bytes in a row where the accumulators must fit the workspace too.
        let (row_bytes, depth, smaller_tile, accumulator_bytes) = match info.local_memory >> 10 {
            704.. => (2048, 256, (240, 1024), 32768),
            512.. => (1536, 192, (240, 1024), 32768),
            kib if kib >= 192 || !is_local => (1024, 96, (96, 512), 32768),
            _ => (256, 32, (12, 256), 4096),
        };
        let bytes = acc_bytes(dtype);
        // As `OUT_HOLDS_ACC` in `epilogue/store.cl`.
        let out_holds_acc = dtype.size() == bytes;
        let (rows, row_bytes) = if out_holds_acc { (768, row_bytes) } else { smaller_tile };
        Workspace { rows, columns: row_bytes / bytes, depth, accumulators: accumulator_bytes / bytes, is_local }
    }

    /// The channels and the outputs whose transformed filters take the place of the packed panels, in Winograd's
    /// method.
    pub fn winograd_block(self) -> [usize; 2] {
        let elements = self.depth * self.columns / 16;
        let channels = if elements >= 64 * 64 { 64 } else { 16 };
        [channels, elements / channels / 64 * 64]
    }

    /// `WORKSPACE` in `workspace.cl`.
    pub fn address_space(self) -> &'static str {
        if self.is_local { "local" } else { "private" }
    }
}
