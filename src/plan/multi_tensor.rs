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

/// How a member reads one of its inputs.
#[derive(Clone, Copy)]
pub(crate) enum Reading {
    Contiguous,
    /// One element, as the factor that clips gradients is.
    Broadcast,
    /// Dense in another order, as the gradient of a convolution's weight is. The sizes and strides of three axes,
    /// innermost first.
    Permuted([(u32, u32); 3]),
}

impl Reading {
    /// Each element of a permuted input takes two divisions to find, so a larger one is faster in a launch of its own.
    const MAX_PERMUTED: usize = 1 << 16;

    /// `None` if the kernel cannot read this layout. It takes the offset in 32 bits.
    pub fn of(layout: &Layout) -> Option<Reading> {
        u32::try_from(layout.offset).ok()?;
        if layout.is_contiguous() {
            return Some(Reading::Contiguous);
        }
        let merged = layout.merged_axes();
        if merged.iter().all(|&(_, stride)| stride == 0) {
            return Some(Reading::Broadcast);
        }
        if merged.len() > 3 || layout.numel() > Reading::MAX_PERMUTED || !layout.in_memory_order().is_contiguous() {
            return None;
        }
        let axis = |axis: usize| merged.get(axis).map_or((1, 0), |&(size, stride)| (size as u32, stride as u32));
        Some(Reading::Permuted([0, 1, 2].map(axis)))
    }
}

impl Maps<'_> {
    pub const MAX_MEMBERS: usize = 16;
    /// A larger map takes far longer than a launch does, and so has nothing to gain.
    pub const MAX_ELEMENTS: usize = 1 << 18;

    /// Whether an output may have this layout. The kernel takes its offset in 32 bits.
    pub fn suits_output(layout: &Layout) -> bool {
        layout.is_contiguous() && layout.numel() <= Maps::MAX_ELEMENTS && u32::try_from(layout.offset).is_ok()
    }

    /// Whether a map's inputs may have these layouts. Those that are permuted must be so in one way.
    pub fn suit_inputs<'a>(layouts: impl Iterator<Item = &'a Layout>) -> bool {
        let mut permutation = None;
        layouts.into_iter().all(|layout| match Reading::of(layout) {
            Some(Reading::Permuted(axes)) => *permutation.get_or_insert(axes) == axes,
            reading => reading.is_some(),
        })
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
