//! Gather, scatter, scatter-add and stream compaction.

use super::Strided;
use crate::buffer::Buffer;

/// Pairs each `list[o, j, i]` with `table[o, index[o, j, i], i]`.
///
/// The index has the list's shape and any integer dtype, and its values are in range. The operand that is written does
/// not overlap itself or share a buffer with another.
pub(crate) struct Indexed<'a> {
    pub table: Strided<'a>,
    pub index: Strided<'a>,
    pub list: Strided<'a>,
}

impl Indexed<'_> {
    /// The shape of the list.
    pub fn shape(&self) -> [usize; 3] {
        std::array::from_fn(|axis| self.list.layout.shape[axis])
    }
}

/// Adds a list to a table. The table has the list's dtype, except that it is f32 for `Parts` of f16 and bf16.
pub(crate) struct ScatterAdd<'a> {
    pub operands: Indexed<'a>,
    pub sharing: Sharing<'a>,
}

/// How the additions are shared out so that no two threads add to one element.
#[derive(Clone, Copy)]
pub(crate) enum Sharing<'a> {
    /// Privatisation: the list is split into this many parts, each with its own copy of the table. If there are
    /// several, the table is contiguous, and the other copies follow it in its buffer.
    Parts(usize),
    /// The index is sorted along its middle axis. `order` is laid out like it, and holds each index's place before the
    /// sort, as i64.
    Sorted { order: &'a Buffer },
}

/// One of the two passes of stream compaction, over a dense mask. The output is i64.
#[derive(Clone, Copy)]
pub(crate) struct Compact<'a> {
    pub mask: &'a Buffer,
    pub length: usize,
    /// `None` in the first pass, whose output is the number of true elements in each tile. The second pass is given the
    /// running sum of those numbers, and its output is the positions of the true elements.
    pub ends: Option<&'a Buffer>,
    pub output: &'a Buffer,
}

impl Compact<'_> {
    pub const TILE: usize = 4096;
}
