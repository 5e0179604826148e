//! Multi-tensor apply: small maps that share a launch, as the updates of an optimiser's parameters do.

use super::{Map, Strided};
use crate::layout::Layout;

/// Maps with one expression and the same scalars. The expression only loads and computes, and the layouts suit.
///
/// No member reads what another writes. So running them one by one, in any order, gives the same bits.
pub(crate) struct Maps<'a> {
    /// At least two, and no more than the backend's `most_maps_in_a_launch`.
    pub members: &'a [Map<'a>],
}

impl Maps<'_> {
    pub const MAX_MEMBERS: usize = 16;
    /// A larger map takes far longer than a launch does, and so has nothing to gain.
    pub const MAX_ELEMENTS: usize = 1 << 18;

    /// Whether an output may have this layout. The kernel takes its offset in 32 bits.
    pub fn suits_output(layout: &Layout) -> bool {
        layout.is_contiguous() && layout.numel() <= Maps::MAX_ELEMENTS && u32::try_from(layout.offset).is_ok()
    }

    /// Whether an input may. It can also be one element that is broadcast, as the factor that clips gradients is.
    pub fn suits_input(layout: &Layout) -> bool {
        let is_one_element = || layout.axes().all(|(size, stride)| size == 1 || stride == 0);
        (layout.is_contiguous() || is_one_element()) && u32::try_from(layout.offset).is_ok()
    }

    /// What is read and written.
    pub fn bytes(&self) -> usize {
        let written = |map: &Map<'_>| map.outputs.iter().map(Strided::bytes).sum::<usize>();
        self.members.iter().map(|map| map.fused.bytes_read() + written(map)).sum()
    }

    pub fn flops(&self) -> u64 {
        self.members.iter().map(|map| map.fused.flops()).sum()
    }
}
