//! The options of attention and of rotary positions.

use crate::Tensor;

/// Which keys each query sees, and the scale of the scores. By default it sees all, at `1 / sqrt(width)`.
///
/// ```
/// use cltensor::{Attention, Device, Tensor};
///
/// let values = Tensor::from_vec(vec![2.0f32, 4.0, 12.0], [3, 1], &Device::cpu())?;
/// let same = values.zeros_like();
/// let means = |options| same.scaled_dot_product_attention(&same, &values, options)?.to_vec::<f32>();
/// assert_eq!(means(Attention::default().causal(0))?[..2], [2.0, 3.0]);
/// assert_eq!(means(Attention::default().causal(0).window(2))?, [2.0, 3.0, 8.0]);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Attention {
    pub(crate) causal: Option<usize>,
    pub(crate) window: Option<usize>,
    pub(crate) scale: Option<f64>,
    pub(crate) mask: Option<Tensor>,
}

impl Attention {
    /// Query `i` sees the keys up to `i + offset`. PyTorch's `is_causal` is an offset of 0. With a cache, it is the number
    /// of keys that were there before these queries' own.
    pub fn causal(self, offset: usize) -> Attention {
        Attention { causal: Some(offset), ..self }
    }

    /// A query sees only keys that are fewer than `size` positions from its own: with `causal`, the last `size`.
    pub fn window(self, size: usize) -> Attention {
        Attention { window: Some(size), ..self }
    }

    /// What the dot products are multiplied by.
    pub fn scale(self, scale: f64) -> Attention {
        Attention { scale: Some(scale), ..self }
    }

    /// Bools that are true where a key is seen, or floats that are added to the scores, where `-inf` hides a key. It
    /// broadcasts to `[.., heads, queries, keys]`, and may go with `causal` and `window`.
    pub fn mask(self, mask: &Tensor) -> Attention {
        Attention { mask: Some(mask.clone()), ..self }
    }
}

/// Which two elements of a head [`rope`](crate::Tensor::rope) turns together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pairs {
    /// `i` and `i + width / 2`, as in GPT-NeoX and in transformers' Llama.
    Halves,
    /// `2 * i` and `2 * i + 1`, as in GPT-J and in Llama's GGUF files.
    Neighbours,
}
