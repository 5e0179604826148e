//! The vendors' instructions that a device may offer: matrix units, and integer dot products.
//!
//! NVIDIA's tensor cores are not here, because the compute capability alone says which of them a card has.

use crate::DeviceInfo;

/// A matrix unit whose fragments lie in the registers of a wave (a sub-group, in Intel's words).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum MatrixUnit {
    Rdna3,
    Rdna4,
    Cdna,
    Xmx {
        lanes: usize,
    },
    /// AMD's dot product of two pairs of f16. It is an ordinary instruction, which is fed as a matrix unit is.
    Dot2,
}

impl MatrixUnit {
    pub fn of(info: &DeviceInfo) -> Option<MatrixUnit> {
        // Among AMD's drivers, only its own reports a wavefront's width, and only that one has the builtins.
        let lanes = *info.sub_group_sizes.first()?;
        if info.has_extension("cl_intel_subgroup_matrix_multiply_accumulate") {
            return matches!(lanes, 8 | 16).then_some(MatrixUnit::Xmx { lanes });
        }
        match (info.amd_chip()?, lanes) {
            (chip, 32) if chip.starts_with("gfx11") => Some(MatrixUnit::Rdna3),
            (chip, 32) if chip.starts_with("gfx120") => Some(MatrixUnit::Rdna4),
            ("gfx90a" | "gfx940" | "gfx941" | "gfx942" | "gfx950", 64) => Some(MatrixUnit::Cdna),
            ("gfx906" | "gfx908" | "gfx1011" | "gfx1012", _) => Some(MatrixUnit::Dot2),
            (chip, _) if chip.starts_with("gfx103") => Some(MatrixUnit::Dot2),
            _ => None,
        }
    }

    /// The work-items in a wave.
    pub fn lanes(self) -> usize {
        match self {
            MatrixUnit::Rdna3 | MatrixUnit::Rdna4 | MatrixUnit::Dot2 => 32,
            MatrixUnit::Cdna => 64,
            MatrixUnit::Xmx { lanes } => lanes,
        }
    }

    /// The vendor's name for the instruction.
    pub fn instruction(self) -> &'static str {
        match self {
            MatrixUnit::Rdna3 | MatrixUnit::Rdna4 => "wmma",
            MatrixUnit::Cdna => "mfma",
            MatrixUnit::Xmx { .. } => "dpas",
            MatrixUnit::Dot2 => "dot2",
        }
    }

    /// The rows of a wave's tile that go to the epilogue at a time: whole fragments, and 16 accumulators or more a
    /// lane.
    pub fn patch_rows(self, columns: usize) -> usize {
        let fragment_rows = if matches!(self, MatrixUnit::Xmx { .. } | MatrixUnit::Dot2) { 8 } else { 16 };
        (16 * self.lanes() / columns).max(fragment_rows)
    }
}

/// Whose dot product of four bytes (DP4A) a kernel uses. The numbers are `DOT_INSTRUCTION` in `quantized_dp4a.cl`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum IntegerDot {
    Portable = 0,
    Khronos = 1,
    Arm = 2,
    Nvidia = 3,
    Amd = 4,
}

impl IntegerDot {
    pub fn of(info: &DeviceInfo) -> Option<IntegerDot> {
        const AMD_CHIPS: [&str; 10] =
            ["gfx906", "gfx908", "gfx90a", "gfx94", "gfx95", "gfx1011", "gfx1012", "gfx103", "gfx11", "gfx12"];
        // Among AMD's drivers, only its own reports a wavefront's width, and only that one has the builtins.
        let amd_chip = info.amd_chip().filter(|_| !info.sub_group_sizes.is_empty());
        if info.compute_capability >= Some((6, 1)) {
            Some(IntegerDot::Nvidia)
        } else if amd_chip.is_some_and(|chip| AMD_CHIPS.iter().any(|start| chip.starts_with(start))) {
            Some(IntegerDot::Amd)
        } else if info.has_extension("cl_arm_integer_dot_product_int8") {
            Some(IntegerDot::Arm)
        } else if info.has_extension("cl_khr_integer_dot_product") {
            Some(IntegerDot::Khronos)
        } else {
            None
        }
    }
}
