//! Attention, with no stored scores.

use std::ops::Range;

use super::Strided;
use crate::buffer::Buffer;
use crate::layout::Layout;

/// The keys that a query may see: those from `least` to `most` positions after its own number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Band {
    pub least: isize,
    pub most: isize,
}

impl Band {
    /// The most queries and the most keys. No bound is farther from zero.
    pub const LONGEST: usize = 1 << 29;
    pub const ALL: Band = Band { least: -(Band::LONGEST as isize), most: Band::LONGEST as isize };

    /// Those of `keys` keys that any of these queries sees.
    pub fn keys_of(self, queries: Range<usize>, keys: usize) -> Range<usize> {
        let end = queries.end.saturating_add_signed(self.most).min(keys);
        queries.start.saturating_add_signed(self.least).min(end)..end
    }
}

/// `softmax(scale * queries @ keys.T + mask) @ values`, where a query that sees no key gives zeros.
///
/// All are `[batch, heads, positions, width]`, of one float dtype. Keys and values may have fewer heads.
pub(crate) struct Attend<'a> {
    /// The last axis of each of these three is contiguous, and at most [`Attend::WIDEST`] long.
    pub queries: Strided<'a>,
    pub keys: Strided<'a>,
    pub values: Strided<'a>,
    /// `[batch, heads, queries, keys]`: bools that say what is seen, or floats of that dtype or the one it is computed in.
    pub mask: Option<Strided<'a>>,
    pub band: Band,
    pub scale: f64,
    /// Laid out as [`Attend::output_layout`] says.
    pub output: &'a Buffer,
}

impl Attend<'_> {
    pub const WIDEST: usize = 256;

    /// The keys that the middle query sees.
    pub fn usual_keys(&self) -> usize {
        let middle = self.queries.layout.shape[2] / 2;
        self.band.keys_of(middle..middle + 1, self.keys.layout.shape[2]).len()
    }

    pub fn flops(&self) -> u64 {
        (2 * (self.queries.layout.numel() + self.output_layout().numel())) as u64 * self.usual_keys() as u64
    }

    pub fn bytes(&self) -> usize {
        let written = self.output_layout().numel() * self.queries.dtype.size();
        self.queries.bytes() + self.keys.bytes() + self.values.bytes() + written
    }

    /// A position's heads are neighbours, as the projection that follows wants them.
    pub fn output_layout(&self) -> Layout {
        let shape = &self.queries.layout.shape;
        Layout::contiguous(&[shape[0], shape[2], shape[1], self.values.layout.shape[3]]).transpose(1, 2)
    }
}
