//! The kernels that take or give indices.

pub(super) mod compact;
pub(super) mod gather_scatter;
pub(super) mod scatter_add;

use bytemuck::{Pod, Zeroable};

/// The `Operand` struct of `kernels/common/indices.cl`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Operand {
    offset: u64,
    /// Innermost first.
    strides: [i64; 3],
}
