//! Plans that take indices.

use super::Strided;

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
