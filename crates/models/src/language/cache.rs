//! What one layer remembers of a sequence, and how far back it can be cut.

use cltensor::nn::KvCache;
use cltensor::{Result, Tensor};

/// The most tokens that pass through the layers together. It bounds the memory of a long prompt's activations.
pub const PREFILL_CHUNK: usize = 512;
/// A KV cache starts with room for so many positions, and then doubles.
const FIRST_CAPACITY: usize = 512;

/// The most positions that the cache of a sliding window holds.
fn sliding_capacity(window: usize) -> usize {
    (window + PREFILL_CHUNK).next_power_of_two()
}

/// The positions that a layer's cache has grown to at the end of a context.
pub fn capacity(sliding_window: Option<usize>, context: usize) -> usize {
    let doubled = context.checked_next_power_of_two().unwrap_or(usize::MAX);
    let whole = if context > FIRST_CAPACITY { doubled } else { context };
    sliding_window.map_or(whole, |window| sliding_capacity(window).min(whole))
}

#[derive(Debug, Clone)]
pub enum LayerCache {
    /// The keys and values of every position.
    Full(KvCache),
    /// Those from position `first` on. Once it is full, the oldest make room.
    Sliding { kv: KvCache, window: usize, first: usize },
    /// A state that each position overwrites. `None` before the first.
    Recurrent(Option<RecurrentState>),
    /// The layer reads another's cache.
    None,
}

/// The state of a Gated DeltaNet after `len` positions.
#[derive(Debug, Clone)]
pub struct RecurrentState {
    /// The last few inputs of its convolution.
    pub conv: Tensor,
    pub recurrent: Tensor,
    pub len: usize,
}

impl LayerCache {
    pub fn for_attention(sliding_window: Option<usize>, context: usize) -> LayerCache {
        let kv = KvCache::with_capacity(context.min(FIRST_CAPACITY));
        match sliding_window.filter(|&window| sliding_capacity(window) < context) {
            Some(window) => LayerCache::Sliding { kv, window, first: 0 },
            None => LayerCache::Full(kv),
        }
    }

    /// As [`KvCache::append`]. Under a sliding window there are at most [`PREFILL_CHUNK`] new positions.
    pub fn append(&mut self, keys: &Tensor, values: &Tensor) -> Result<(Tensor, Tensor)> {
        match self {
            LayerCache::Full(kv) => kv.append(keys, values),
            LayerCache::Sliding { kv, window, first } => {
                let capacity = sliding_capacity(*window);
                let len = kv.len();
                if len + keys.size(-2)? > capacity {
                    kv.keep_last(capacity - PREFILL_CHUNK)?;
                    *first += len - kv.len();
                }
                kv.append(keys, values)
            }
            _ => unreachable!("only a layer with keys of its own appends"),
        }
    }

    pub fn recurrent_state(&mut self) -> &mut Option<RecurrentState> {
        let LayerCache::Recurrent(state) = self else { unreachable!("a recurrent layer has such a cache") };
        state
    }

    /// Whether reading more positions can destroy what it knows of the present ones.
    pub fn forgets(&self) -> bool {
        matches!(self, LayerCache::Sliding { .. } | LayerCache::Recurrent(_))
    }

    /// Whether it still has all that the position after the first `len` needs. It has read at least those.
    pub fn can_truncate(&self, len: usize) -> bool {
        match self {
            LayerCache::Sliding { window, first, .. } => *first == 0 || first + window <= len + 1,
            LayerCache::Recurrent(state) => state.as_ref().map_or(0, |state| state.len) == len,
            LayerCache::Full(_) | LayerCache::None => true,
        }
    }

    /// Forgets the positions from `len` on, which [`can_truncate`](Self::can_truncate) has allowed.
    pub fn truncate(&mut self, len: usize) {
        match self {
            LayerCache::Full(kv) => kv.truncate(len),
            LayerCache::Sliding { kv, first, .. } => kv.truncate(len - *first),
            LayerCache::Recurrent(_) | LayerCache::None => {}
        }
    }

    /// Forgets every position.
    pub fn clear(&mut self) {
        match self {
            LayerCache::Sliding { first, .. } => *first = 0,
            LayerCache::Recurrent(state) => *state = None,
            LayerCache::Full(_) | LayerCache::None => {}
        }
        self.truncate(0);
    }
}
