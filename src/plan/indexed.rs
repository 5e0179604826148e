//! Plans that take indices.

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

/// Adds a list to a table, which has the list's dtype or, for `Parts` of f16 and bf16, f32.
pub(crate) struct ScatterAdd<'a> {
    pub operands: Indexed<'a>,
    pub sharing: Sharing<'a>,
}

/// How the additions are shared out so that no two threads add to one element.
#[derive(Clone, Copy)]
pub(crate) enum Sharing<'a> {
    /// They are dealt into this many parts. If there are several, the table is contiguous, and is followed in its buffer
    /// by a copy for each further part.
    Parts(usize),
    /// The index is sorted along its middle axis. `order` is laid out like it, and holds where each came from, as i64.
    Sorted { order: &'a Buffer },
}

/// Counts or lists the true elements of a dense mask, as i64.
#[derive(Clone, Copy)]
pub(crate) struct Compact<'a> {
    pub mask: &'a Buffer,
    pub length: usize,
    /// Without this, the output is each tile's count. Given the running sum of those, it is the elements' positions.
    pub ends: Option<&'a Buffer>,
    pub output: &'a Buffer,
}

impl Compact<'_> {
    pub const TILE: usize = 4096;
}
