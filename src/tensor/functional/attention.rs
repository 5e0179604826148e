//! Scaled dot-product attention.

use crate::error::{Result, bail};
use crate::layout::{Shape, broadcast_shapes};
use crate::plan::{Band, Dropout};
use crate::primitives::{AttentionOperands, attend};
use crate::tensor::check::check_new;
use crate::{Attention, DType, Tensor};

const OP: &str = "scaled_dot_product_attention";

/// # Attention
impl Tensor {
    /// `softmax(self @ keys.T * scale + mask) @ values`. Each operand is `[.., heads, positions, head_dim]`.
    ///
    /// The three operands share one float dtype, except that f32 queries may meet keys and values of f16 or bf16. That
    /// halves a KV cache, and the result is f32.
    ///
    /// The axes before the heads broadcast. The values may have another `head_dim`. Keys and values may have fewer
    /// heads than the queries, which is grouped-query attention (GQA): each of their heads serves a run of consecutive
    /// query heads.
    ///
    /// A query with every key masked gives zeros. A masked key affects neither the result nor the gradients, even if
    /// the key or its value is NaN or infinite.
    ///
    /// The whole matrix of scores is never stored, in the forward or the backward pass. Keys and values are read in
    /// place if their last axis is contiguous, and a new number of keys compiles nothing, which suits a KV cache.
    ///
    /// ```
    /// # use cltensor::{Attention, DType, Device, Rng};
    /// let mut rng = Rng::new(1);
    /// let device = Device::cpu();
    /// let queries = rng.normal([2, 8, 10, 64], DType::F32, &device)?;
    /// let keys = rng.normal([2, 4, 10, 64], DType::F32, &device)?;
    /// let mixed = queries.scaled_dot_product_attention(&keys, &keys, Attention::default().causal(0))?;
    /// assert_eq!(mixed.shape(), [2, 8, 10, 64]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("sdpa", "flash_attention", "FlashAttention", "GQA"))]
    pub fn scaled_dot_product_attention(&self, keys: &Tensor, values: &Tensor, options: Attention) -> Result<Tensor> {
        let dtype = self.dtype();
        for (name, operand) in [("queries", self), ("keys", keys), ("values", values)] {
            self.check_float(OP, name, operand)?;
        }
        let kv_dtype = keys.dtype();
        if ![kv_dtype, kv_dtype.computed_in()].contains(&dtype) {
            bail!(DType, OP, "the queries are {dtype} and the keys {kv_dtype}; convert one with to_dtype");
        }
        if values.dtype() != kv_dtype {
            bail!(DType, OP, "the keys are {kv_dtype} and the values {}; convert one with to_dtype", values.dtype());
        }
        let sizes = Sizes::new(self.shape(), keys.shape(), values.shape())?;
        let Sizes { query_heads, kv_heads, query_len, key_len, head_dim, value_dim, .. } = sizes;
        let scale = options.checked_scale(head_dim, dtype.computed_in())?;
        let softcap = options.checked_softcap()?;
        let band = options.checked_band()?;
        let dropout = options.checked_dropout()?;
        if let Some(mask) = &options.mask {
            self.check_attention_mask(mask, &sizes.shape_of([query_heads, query_len, key_len]))?;
        }
        let shape = sizes.shape_of([query_heads, query_len, value_dim]);
        if check_new(OP, &shape, dtype, self.device())? == 0 || key_len == 0 {
            return Ok(Tensor::zeros_unchecked(&shape, dtype, self.device()));
        }

        let mask = options.mask.map(|mask| sizes.flatten_mask(mask, dtype));
        let queries = sizes.flatten_batch(self, [query_heads, query_len, head_dim]);
        let keys = sizes.flatten_batch(keys, [kv_heads, key_len, head_dim]);
        let values = sizes.flatten_batch(values, [kv_heads, key_len, value_dim]);
        let operands = AttentionOperands { queries, keys, values, mask, band, scale, softcap, dropout };
        Ok(attend(operands)?.reshape_unchecked(&shape))
    }

    fn check_attention_mask(&self, mask: &Tensor, scores: &[usize]) -> Result<()> {
        self.same_device(OP, mask)?;
        if mask.dtype() != DType::Bool && !mask.dtype().is_float() {
            bail!(DType, OP, "the mask must be bool or a float, not {}; make bools with a comparison", mask.dtype());
        }
        if broadcast_shapes(mask.shape(), scores).is_none_or(|shape| shape[..] != *scores) {
            bail!(Shape, OP, "the mask {:?} does not broadcast to the scores {scores:?}", mask.shape());
        }
        Ok(())
    }
}

/// The sizes of an attention, checked and broadcast.
struct Sizes {
    /// The axes before the heads.
    batch: Shape,
    query_heads: usize,
    /// It divides `query_heads`.
    kv_heads: usize,
    query_len: usize,
    key_len: usize,
    head_dim: usize,
    value_dim: usize,
    /// The number of axes of the result. With only two, it has no axis of heads.
    ndim: usize,
}

impl Sizes {
    fn new(queries: &[usize], keys: &[usize], values: &[usize]) -> Result<Sizes> {
        let refuse =
            |problem: &str| bail!(Shape, OP, "{problem}: queries {queries:?}, keys {keys:?}, values {values:?}");
        let (query_batch, [query_heads, query_len, head_dim]) = split_batch(queries);
        let (key_batch, [key_heads, key_len, key_dim]) = split_batch(keys);
        let (value_batch, [value_heads, value_len, value_dim]) = split_batch(values);
        let lacks_axes = [queries, keys, values].iter().any(|shape| shape.len() < 2);
        if lacks_axes || head_dim != key_dim || key_len != value_len {
            return refuse(
                "each needs [.., positions, width], with keys as wide as the queries and as many as the values",
            );
        }

        // A single head broadcasts.
        let kv_heads = if key_heads == 1 { value_heads } else { key_heads };
        let query_heads = if query_heads == 1 { kv_heads } else { query_heads };
        if ![1, kv_heads].contains(&value_heads) || !query_heads.is_multiple_of(kv_heads) {
            return refuse(&format!(
                "{key_heads} heads of keys and {value_heads} of values do not divide {query_heads} heads of queries"
            ));
        }

        let batch = broadcast_shapes(query_batch, key_batch).and_then(|batch| broadcast_shapes(&batch, value_batch));
        let Some(batch) = batch else { return refuse("the axes before the heads do not broadcast") };
        let total_heads = batch.iter().fold(query_heads, |total, &size| total.saturating_mul(size));
        if query_len.max(key_len).max(total_heads) > Band::LONGEST {
            return refuse(&format!("the limit is {} positions, and as many heads in all", Band::LONGEST));
        }
        let ndim = queries.len().max(keys.len()).max(values.len());
        Ok(Sizes { batch, query_heads, kv_heads, query_len, key_len, head_dim, value_dim, ndim })
    }

    fn with_batch(&self, last: [usize; 3]) -> Shape {
        self.batch.iter().copied().chain(last).collect()
    }

    /// The shape that the caller sees for a result with these last sizes.
    fn shape_of(&self, last: [usize; 3]) -> Shape {
        let full = self.with_batch(last);
        Shape::from_slice(&full[full.len() - self.ndim..])
    }

    /// An operand as the primitive takes it: broadcast, with the batch axes merged into one.
    fn flatten_batch(&self, operand: &Tensor, [heads, rows, columns]: [usize; 3]) -> Tensor {
        let batches = self.batch.iter().product();
        if columns == 0 {
            // A primitive takes no empty tensor. One column of zeros gives the same scores.
            return Tensor::zeros_unchecked(&[batches, heads, rows, 1], operand.dtype(), operand.device());
        }
        let expanded = operand.expand_unchecked(&self.with_batch([heads, rows, columns]));
        expanded.reshape_unchecked(&[batches, heads, rows, columns])
    }

    /// A mask with four axes. One that the whole batch shares keeps a batch of 1, so that it is never copied.
    fn flatten_mask(&self, mask: Tensor, dtype: DType) -> Tensor {
        let mask = if [DType::Bool, dtype].contains(&mask.dtype()) { mask } else { mask.cast(dtype.computed_in()) };
        let (batch, [heads, rows, columns]) = split_batch(mask.shape());
        if batch.iter().all(|&size| size == 1) {
            mask.reshape_unchecked(&[1, heads, rows, columns])
        } else {
            self.flatten_batch(&mask, [heads, rows, columns])
        }
    }
}

/// The batch axes of a shape, and its last three sizes. An axis that it lacks has the size 1.
fn split_batch(shape: &[usize]) -> (&[usize], [usize; 3]) {
    let last = [2, 1, 0].map(|from_end| shape.iter().copied().nth_back(from_end).unwrap_or(1));
    (&shape[..shape.len().saturating_sub(3)], last)
}

impl Attention {
    fn checked_scale(&self, head_dim: usize, dtype: DType) -> Result<f64> {
        let scale = self.scale.unwrap_or_else(|| (head_dim.max(1) as f64).sqrt().recip());
        if !scale.is_finite() || (dtype == DType::F32 && (scale as f32).is_infinite()) {
            bail!(InvalidArgument, OP, "the scale must be finite in {dtype}, not {scale:e}");
        }
        Ok(scale)
    }

    fn checked_softcap(&self) -> Result<Option<f64>> {
        if let Some(cap) = self.softcap.filter(|&cap| cap < 0.0 || !(cap as f32).is_normal()) {
            bail!(InvalidArgument, OP, "the soft cap must be above zero and within the range of f32, not {cap:e}");
        }
        Ok(self.softcap)
    }

    fn checked_dropout(&self) -> Result<Option<Dropout>> {
        if let Some(p) = self.dropout.map(|dropout| dropout.probability).filter(|p| !(0.0..=1.0).contains(p)) {
            bail!(InvalidArgument, OP, "the dropout probability {p} is not between 0 and 1");
        }
        Ok(self.dropout)
    }

    /// The causal mask and the sliding window, as bounds on a key's index minus its query's.
    fn checked_band(&self) -> Result<Band> {
        if self.window == Some(0) {
            bail!(InvalidArgument, OP, "the window must hold at least one key");
        }
        let offset = self.causal.unwrap_or(0) as i128;
        let reach = self.window.map_or(i128::MAX / 2, |size| size as i128 - 1);
        let lower = offset - reach;
        let upper = if self.causal.is_some() { offset } else { reach };
        let clamp = |bound: i128| bound.clamp(Band::ALL.lower as i128, Band::ALL.upper as i128) as isize;
        Ok(Band { lower: clamp(lower), upper: clamp(upper) })
    }
}
