//! Attention and its backward pass, with no stored scores.

use std::ops::Range;

use super::Strided;
use crate::buffer::Buffer;
use crate::layout::Layout;
use crate::ops::random_words;

/// A causal mask, a sliding window, or both: query `i` sees the keys from `i + lower` to `i + upper`, inclusive.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Band {
    pub lower: isize,
    pub upper: isize,
}

impl Band {
    /// The most queries and the most keys. No bound is farther from zero.
    pub const LONGEST: usize = 1 << 29;
    pub const ALL: Band = Band { lower: -(Band::LONGEST as isize), upper: Band::LONGEST as isize };

    /// The keys that any of these queries sees.
    pub fn keys_of(self, queries: Range<usize>, key_count: usize) -> Range<usize> {
        let end = queries.end.saturating_add_signed(self.upper).min(key_count);
        let start = queries.start.saturating_add_signed(self.lower).min(end);
        start..end
    }
}

/// Dropout of the attention weights. Its mask is a function of a weight's index, so no pass needs to store it.
///
/// The weights are `[batch, heads, queries, keys]`. Each row of them is cut into blocks of four keys, of which the last
/// may be short, and all blocks are numbered in row-major order. That number is the position of a Philox block, whose
/// four 32-bit words belong to the four keys. A weight is dropped if its word is below the threshold.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Dropout {
    /// That a weight is dropped.
    pub probability: f64,
    pub stream: u64,
    pub seed: u64,
}

impl Dropout {
    pub const KEYS_PER_BLOCK: usize = 4;

    pub fn threshold(self) -> u32 {
        (self.probability * 2f64.powi(32)) as u32
    }

    /// What the kept weights are divided by. If it is zero, the result is zero.
    pub fn keep_probability(self) -> f64 {
        1.0 - self.probability
    }

    /// Whether each key of a block is dropped.
    #[inline]
    pub fn drops(self, block: u64) -> [bool; Dropout::KEYS_PER_BLOCK] {
        let [first, second] = random_words(block, self.stream, self.seed);
        [first >> 32, first, second >> 32, second].map(|word| (word as u32) < self.threshold())
    }
}

/// `softmax(scale * queries @ keys.T + mask) @ values`, where a query that sees no key gives zeros.
///
/// Queries, keys and values are `[batch, heads, positions, head_dim]`, of one float dtype, except that f32 queries may
/// meet keys and values of f16 or bf16. Their last axis is contiguous, and at most [`Attend::MAX_HEAD_DIM`] long. Keys
/// and values may have fewer heads, which is grouped-query attention.
///
/// A backend that has no kernel for it fails with `Error::Unsupported`, and the caller composes it from other plans.
#[derive(Clone)]
pub(crate) struct Attend<'a> {
    pub queries: Strided<'a>,
    pub keys: Strided<'a>,
    pub values: Strided<'a>,
    /// `[batch, heads, queries, keys]`: bools that are true where a key is seen, or floats that are added to the
    /// scores. Floats have the queries' dtype, or the one in which that is computed.
    pub mask: Option<Strided<'a>>,
    pub band: Band,
    pub scale: f64,
    /// With it, a scaled product `s` becomes `softcap * tanh(s / softcap)` before the mask is added.
    pub softcap: Option<f64>,
    pub dropout: Option<Dropout>,
    /// Laid out as [`Attend::output_layout`] says.
    pub output: &'a Buffer,
    /// Takes two numbers for each `[batch, head, query]`, in the dtype of the arithmetic, for an [`AttendBackward`].
    /// Only the GPU style has it, for more than [`Attend::FEW_QUERIES`] and with no soft cap.
    pub statistics: Option<&'a Buffer>,
}

/// The gradients of an [`Attend`] that has saved its statistics. A backend may fail with `Error::Unsupported`.
pub(crate) struct AttendBackward<'a> {
    /// Its output and its statistics are read.
    pub forward: Attend<'a>,
    /// The gradient of the output. Its last axis is contiguous.
    pub d_output: Strided<'a>,
    /// Those of the queries, the keys and the values. Each is `[batch, positions, heads, head_dim]` in memory.
    pub gradients: [&'a Buffer; 3],
}

/// The sizes of an [`Attend`].
#[derive(Debug, Clone, Copy)]
pub(crate) struct AttentionSizes {
    pub batches: usize,
    /// The query heads.
    pub heads: usize,
    /// The query heads that share one KV head.
    pub gqa_factor: usize,
    pub query_count: usize,
    pub key_count: usize,
    /// The length of a query and of a key.
    pub head_dim: usize,
    /// The length of a value.
    pub value_dim: usize,
}

impl Attend<'_> {
    pub const MAX_HEAD_DIM: usize = 512;
    /// Up to this many queries for each head, attention is bound by reading the keys and values.
    pub const FEW_QUERIES: usize = 4;

    pub fn sizes(&self) -> AttentionSizes {
        let queries = &self.queries.layout.shape;
        let keys = &self.keys.layout.shape;
        AttentionSizes {
            batches: queries[0],
            heads: queries[1],
            gqa_factor: queries[1] / keys[1],
            query_count: queries[2],
            key_count: keys[2],
            head_dim: keys[3],
            value_dim: self.values.layout.shape[3],
        }
    }

    /// How many keys the middle query sees, which stands for the average.
    pub fn keys_per_query(&self) -> usize {
        let AttentionSizes { query_count, key_count, .. } = self.sizes();
        let middle = query_count / 2;
        self.band.keys_of(middle..middle + 1, key_count).len()
    }

    pub fn flops(&self) -> u64 {
        let per_key = 2 * (self.queries.layout.numel() + self.output_layout().numel());
        per_key as u64 * self.keys_per_query() as u64
    }

    pub fn bytes(&self) -> usize {
        let written = self.output_layout().numel() * self.queries.dtype.size();
        self.queries.bytes() + self.keys.bytes() + self.values.bytes() + written
    }

    /// `[batch, heads, queries, value_dim]`. A query's heads are neighbours in memory, as the output projection wants.
    pub fn output_layout(&self) -> Layout {
        let AttentionSizes { batches, heads, query_count, value_dim, .. } = self.sizes();
        Layout::contiguous(&[batches, query_count, heads, value_dim]).transpose(1, 2)
    }
}
