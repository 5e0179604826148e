//! The programs of `kernels/attention/flash_gpu`, as plain data, and the sizes that fit each into a GPU's registers.

use std::fmt;

use super::super::gemm::parts::{Config, MMA_SMALL, MatrixUnit, acc_bytes};
use crate::{DType, DeviceInfo};

/// What computes the two products. Each names its file in `kernels/attention/multiply`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Multiply {
    /// `fma.cl`, in which `lanes` work-items share four held lines.
    Fma { lanes: usize },
    /// `amd.cl` or `intel.cl`.
    Waves(MatrixUnit),
    /// `mma.cl`.
    Mma,
}

/// What a launch computes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Pass {
    Forward,
    OfQueries,
    OfKeys,
    OfValues,
    OfKeysAndValues,
}

/// `lines.cl` explains the sizes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Flash {
    pub multiply: Multiply,
    pub pass: Pass,
    pub dim: usize,
    pub columns: usize,
    pub tile: usize,
    /// How many held operands stay in registers.
    pub kept: usize,
    pub piece: usize,
    pub has_dropout: bool,
    pub has_softcap: bool,
}

/// With longer lines, work-groups would compute each score so many times that matrix products are quicker.
const MAX_DIM: usize = 256;
/// The most lines that a work-group holds.
pub(super) const MAX_HELD: usize = 128;
/// The most lines in a streamed tile.
pub(super) const MAX_TILE: usize = 64;

impl Multiply {
    /// A configuration of the GEMM that has the same instruction.
    pub fn matrix_config(self) -> Option<Config> {
        match self {
            Multiply::Fma { .. } => None,
            Multiply::Waves(unit) => Some(unit.small_config()),
            Multiply::Mma => Some(MMA_SMALL),
        }
    }

    pub fn lanes(self) -> usize {
        match self {
            Multiply::Fma { lanes } => lanes,
            Multiply::Waves(unit) => unit.lanes(),
            Multiply::Mma => 32,
        }
    }

    pub fn group_size(self) -> usize {
        if self == Multiply::Waves(MatrixUnit::Cdna) { 256 } else { 128 }
    }

    /// The lines that a work-group holds.
    pub fn held(self) -> usize {
        let in_each_wave = match self {
            Multiply::Fma { .. } => 4,
            Multiply::Waves(MatrixUnit::Xmx { lanes }) => lanes,
            _ => 16,
        };
        self.group_size() / self.lanes() * in_each_wave
    }

    /// The registers that the arrays which [`Flash::registers`] counts may take. Addresses and the like need the rest.
    fn register_budget(self) -> usize {
        match self {
            // So many lanes are for GPUs with few registers.
            Multiply::Fma { lanes: 16.. } => 48,
            Multiply::Fma { .. } => 96,
            _ => 176,
        }
    }
}

impl Pass {
    pub fn holds_keys(self) -> bool {
        matches!(self, Pass::OfKeys | Pass::OfValues | Pass::OfKeysAndValues)
    }

    /// Whether it computes the gradient of the scores.
    pub fn is_of_scores(self) -> bool {
        matches!(self, Pass::OfQueries | Pass::OfKeys | Pass::OfKeysAndValues)
    }

    /// The operands that it holds, which is also the number of its dot products for each score.
    pub fn held_operands(self) -> usize {
        1 + usize::from(self.is_of_scores())
    }

    pub fn outputs(self) -> usize {
        1 + usize::from(self == Pass::OfKeysAndValues)
    }
}

impl Flash {
    /// `self` with the largest sizes that fit. It prefers all columns at once, since other work-groups would compute
    /// the scores again; then held operands in registers; then a long tile.
    pub fn fitted(self, info: &DeviceInfo, dtype: DType) -> Option<Flash> {
        if self.dim > MAX_DIM {
            return None;
        }
        let is_plain_forward = self.pass == Pass::Forward && !self.has_dropout && !self.has_softcap;
        let (unit, tiles, most_kept): (_, &[usize], _) = match self.multiply {
            Multiply::Fma { lanes } => (4 * lanes, &[32, 16], 0),
            Multiply::Mma | Multiply::Waves(MatrixUnit::Cdna) if is_plain_forward => (32, &[MAX_TILE, 32], 1),
            Multiply::Waves(MatrixUnit::Xmx { .. }) => (32, &[16], self.pass.held_operands()),
            _ => (32, &[32], self.pass.held_operands()),
        };
        let dim = self.dim.next_multiple_of(unit);
        let widths =
            (1..=self.columns.div_ceil(unit)).map(|groups| self.columns.div_ceil(groups).next_multiple_of(unit));
        for columns in widths {
            for kept in (0..=most_kept).rev() {
                let mut candidates = tiles.iter().map(|&tile| Flash { dim, columns, tile, kept, ..self });
                let fits = |flash: &Flash| {
                    flash.registers(dtype) <= self.multiply.register_budget()
                        && flash.local_bytes(dtype) <= info.local_memory
                };
                if let Some(flash) = candidates.find(fits) {
                    return Some(flash);
                }
            }
        }
        None
    }

    /// The registers of a work-item's results, scores, held operands and fetched tile.
    fn registers(self, dtype: DType) -> usize {
        let Flash { multiply, pass, dim, columns, tile, kept, .. } = self;
        let items = multiply.group_size();
        let accumulators = multiply.held() * (pass.outputs() * columns + pass.held_operands() * tile) / items;
        if let Multiply::Fma { .. } = multiply {
            return accumulators * acc_bytes(dtype) / 4;
        }
        // On RDNA3, both halves of a wave have the whole operand.
        let copies = if multiply == Multiply::Waves(MatrixUnit::Rdna3) { 2 } else { 1 };
        accumulators + (kept * copies * multiply.held() + tile) * dim / 2 / items
    }

    /// A bound on its local memory.
    fn local_bytes(self, dtype: DType) -> usize {
        let Flash { multiply, dim, tile, .. } = self;
        match multiply {
            Multiply::Fma { lanes } => {
                (dim * (tile + 4) + (tile + lanes) * (multiply.held() + 4) + 4) * acc_bytes(dtype)
            }
            _ => 4 * dim * (tile + 12) + 16,
        }
    }
}

impl fmt::Display for Flash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.multiply {
            Multiply::Fma { .. } => "tiled",
            Multiply::Waves(unit) => unit.instruction(),
            Multiply::Mma => "mma.sync",
        })?;
        f.write_str(match self.pass {
            Pass::Forward => "",
            Pass::OfQueries => ", dQ",
            Pass::OfKeys => ", dK",
            Pass::OfValues => ", dV",
            Pass::OfKeysAndValues => ", dK and dV",
        })
    }
}
