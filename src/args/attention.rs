//! The options of attention and of rotary position embeddings.

use crate::Tensor;
use crate::plan::Dropout;

/// The mask, the scale and the dropout of [`Tensor::scaled_dot_product_attention`]. By default every query attends to
/// every key, and the scale is `1 / sqrt(head_dim)`.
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
    pub(crate) softcap: Option<f64>,
    pub(crate) mask: Option<Tensor>,
    pub(crate) dropout: Option<Dropout>,
}

impl Attention {
    /// Causal masking: query `i` attends to the keys up to `i + offset`.
    ///
    /// PyTorch's `is_causal` is an offset of 0. With a KV cache, the offset is the cache's length before the new keys
    /// were appended.
    #[doc(alias = "is_causal")]
    pub fn causal(self, offset: usize) -> Attention {
        Attention { causal: Some(offset), ..self }
    }

    /// Sliding-window attention: a query attends only to keys fewer than `size` positions from its own. With
    /// [`causal`](Self::causal), those are the last `size` keys, including its own.
    #[doc(alias = "sliding_window")]
    pub fn window(self, size: usize) -> Attention {
        Attention { window: Some(size), ..self }
    }

    /// The factor of the dot products, before the softmax.
    pub fn scale(self, scale: f64) -> Attention {
        Attention { scale: Some(scale), ..self }
    }

    /// Soft-capping: each scaled dot product `s` becomes `cap * tanh(s / cap)`, before any mask is added.
    #[doc(alias("attn_logit_softcapping", "soft_cap"))]
    pub fn softcap(self, cap: f64) -> Attention {
        Attention { softcap: Some(cap), ..self }
    }

    /// An explicit mask, which broadcasts to `[.., heads, queries, keys]`. It combines with `causal` and `window`.
    ///
    /// A bool mask is true where a query attends to a key. A float mask is added to the scores, and `-inf` hides a key.
    #[doc(alias = "attn_mask")]
    pub fn mask(self, mask: &Tensor) -> Attention {
        Attention { mask: Some(mask.clone()), ..self }
    }
}

/// Which two elements of a head [`rope`](crate::Tensor::rope) rotates together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pairs {
    /// `i` and `i + head_dim / 2`, as in GPT-NeoX and in transformers' Llama (`rotate_half`).
    Halves,
    /// `2 * i` and `2 * i + 1` (interleaved), as in GPT-J and in Llama's GGUF files.
    Neighbours,
}
