//! Scaled dot-product attention with every option that an operator has.
//!
//! It is cltensor's fused kernel, unless the scores are capped or are an output. A query that sees no key gives zeros.

use anyhow::{Result, ensure};
use cltensor::{Attention, Tensor, keep};

use super::dims;
use super::per_sequence::PerSequence;
use crate::ops::arguments::{along, positions, widened};

/// A window that reaches this far hides nothing. Limiting windows to it keeps sums of positions from overflowing.
const UNBOUNDED: i64 = 1 << 40;
/// How many queries have their scores stored at once, where the fused kernel does not suit.
const QUERIES_IN_A_CHUNK: usize = 256;

/// The steps from the scaled products of queries and keys to the attention weights.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Scaled,
    Capped,
    Masked,
    Weights,
}

/// The operands are `[batch, heads, positions, head_dim]`, and the masks broadcast to `[batch, heads, queries, keys]`.
#[derive(Clone, Default)]
pub(super) struct Sdpa {
    /// The default is `1 / sqrt(head_dim)`.
    pub scale: Option<f64>,
    /// If positive, a score becomes `softcap * tanh(score / softcap)`.
    pub softcap: f64,
    /// The first query's position among the keys.
    pub offset: PerSequence,
    /// How many keys before its own position a query sees.
    pub left: Option<i64>,
    /// How many it sees after its own position. Causal masking is 0.
    pub right: Option<i64>,
    /// The keys from here on are padding.
    pub key_lengths: Option<PerSequence>,
    /// Bools that are true where a query sees a key, or floats that are added to the scores.
    pub mask: Option<Tensor>,
    /// Attention sinks: for each head, one more score in the softmax, which has no value.
    pub sinks: Option<Tensor>,
}

impl Sdpa {
    pub fn attend(mut self, queries: &Tensor, keys: &Tensor, values: &Tensor) -> Result<Tensor> {
        self.check(queries, keys, values)?;
        let mut key_len = keys.size(2)?;
        if let Some(PerSequence::Same(length)) = self.key_lengths {
            key_len = key_len.min(length as usize);
            self.key_lengths = None;
            self.mask = self.mask.map(|mask| narrow_mask(mask, -1, 0, key_len)).transpose()?;
        }
        let keys = keys.narrow(2, 0, key_len)?;
        let values = values.narrow(2, 0, key_len)?;
        // A sink is one more key to the kernel, which would cap its score too.
        if self.softcap > 0.0 && self.sinks.is_some() && queries.numel() > 0 {
            self.in_chunks(queries, &keys, &values)
        } else {
            self.fused(queries, keys, values)
        }
    }

    /// The result, and the scores at `stage`.
    pub fn attend_with_scores(
        self,
        queries: &Tensor,
        keys: &Tensor,
        values: &Tensor,
        stage: Stage,
    ) -> Result<(Tensor, Tensor)> {
        self.check(queries, keys, values)?;
        let (result, scores) = self.composed(queries, keys, values, stage)?;
        Ok((result, scores.to_dtype(queries.dtype())?))
    }

    fn check(&self, queries: &Tensor, keys: &Tensor, values: &Tensor) -> Result<()> {
        let [batch, heads, query_len, head_dim] = dims("the query", queries)?;
        let [key_batch, kv_heads, key_len, key_dim] = dims("the key", keys)?;
        let fits = [key_batch, key_dim] == [batch, head_dim]
            && dims::<4>("the value", values)?[..3] == [batch, kv_heads, key_len]
            && kv_heads > 0
            && heads.is_multiple_of(kv_heads);
        let shapes = [queries, keys, values].map(Tensor::shape);
        ensure!(fits, "the query, key and value do not suit each other: by heads they are {shapes:?}");
        let dtypes = [queries, keys, values].map(Tensor::dtype);
        let has_one_float = dtypes[0].is_float() && dtypes == [dtypes[0]; 3];
        ensure!(has_one_float, "the query, key and value must have one float type, but are {dtypes:?}");

        let scores = [batch, heads, query_len, key_len];
        if let Some(mask) = &self.mask {
            ensure!(mask.expand(scores).is_ok(), "the mask {:?} does not broadcast to {scores:?}", mask.shape());
        }
        Ok(())
    }

    fn fused(mut self, queries: &Tensor, mut keys: Tensor, mut values: Tensor) -> Result<Tensor> {
        let mut options = Attention::default();
        if let Some(scale) = self.scale {
            options = options.scale(scale);
        }
        if self.softcap > 0.0 {
            options = options.softcap(self.softcap);
        }
        // The kernel's own band needs no mask, and skips the keys outside it. But a window would hide the sink.
        if let PerSequence::Same(offset @ 0..) = self.offset
            && (self.left.is_some() || self.right.is_some())
            && (self.left.is_none() || self.sinks.is_none())
        {
            let right = self.right.take().unwrap_or(UNBOUNDED).min(UNBOUNDED);
            options = options.causal(saturated(offset.saturating_add(right + i64::from(self.sinks.is_some()))));
            if let Some(left) = self.left.take() {
                options = options.window(saturated(left.min(UNBOUNDED) + right + 1));
            }
        }
        let mut mask = self.whole_mask(queries, &keys)?;
        if let Some(sinks) = &self.sinks {
            // The sink is a key of zeros before the others, with a value of zeros. The mask gives it its score.
            let bias = as_bias(mask, queries)?;
            let bias = bias.expand(Tensor::broadcast_shapes(&[bias.shape(), &[1, 1, 1, keys.size(2)?]])?)?;
            let bias = bias.pad(3, 1, 0, 0)?;
            mask = Some(positions(&bias, 3)?.eq(0)?.where_cond(along(&widened(sinks)?, 1, 4)?, &bias)?);
            keys = keys.pad(2, 1, 0, 0)?;
            values = values.pad(2, 1, 0, 0)?;
        }
        if let Some(mask) = &mask {
            options = options.mask(mask);
        }
        Ok(queries.scaled_dot_product_attention(&keys, &values, options)?)
    }

    /// The window, the key lengths and the given mask, as one mask.
    fn whole_mask(&self, queries: &Tensor, keys: &Tensor) -> Result<Option<Tensor>> {
        let key = positions(keys, 2)?.t();
        let query = positions(queries, 2)?.try_add(self.offset.operand(4)?)?;
        let conditions = [
            self.left.map(|left| Ok(key.ge(query.try_sub(left.min(UNBOUNDED))?)?)),
            self.right.map(|right| Ok(key.le(query.try_add(right.min(UNBOUNDED))?)?)),
            self.key_lengths.as_ref().map(|lengths| anyhow::Ok(key.lt(lengths.operand(4)?)?)),
        ];
        let mut whole = self.mask.clone();
        for is_seen in conditions.into_iter().flatten() {
            let is_seen = is_seen?;
            whole = Some(match whole {
                None => is_seen,
                Some(bias) if bias.dtype().is_float() => is_seen.where_cond(bias, f64::NEG_INFINITY)?,
                Some(mask) => is_seen.try_bitand(mask)?,
            });
        }
        Ok(whole)
    }

    fn in_chunks(&self, queries: &Tensor, keys: &Tensor, values: &Tensor) -> Result<Tensor> {
        let query_len = queries.size(2)?;
        let mut results = Vec::new();
        for start in (0..query_len).step_by(QUERIES_IN_A_CHUNK) {
            let len = QUERIES_IN_A_CHUNK.min(query_len - start);
            let mask = self.mask.clone().map(|mask| narrow_mask(mask, -2, start, len)).transpose()?;
            let chunk = Sdpa { offset: self.offset.plus(start as i64)?, mask, ..self.clone() };
            results.push(chunk.composed(&queries.narrow(2, start, len)?, keys, values, Stage::Weights)?.0);
        }
        Ok(if results.len() == 1 { results.remove(0) } else { Tensor::cat(&results, 2)? })
    }

    /// Two matrix products and a softmax, in f32 or f64. It also gives the scores at `stage`.
    fn composed(&self, queries: &Tensor, keys: &Tensor, values: &Tensor, stage: Stage) -> Result<(Tensor, Tensor)> {
        let [batch, heads, query_len, head_dim] = queries.dims()?;
        let [_, kv_heads, key_len, value_dim] = values.dims()?;
        // The heads that share a KV head are the rows of one product.
        let rows = heads / kv_heads * query_len;
        let grouped = widened(queries)?.reshape([batch, kv_heads, rows, head_dim])?;
        let products = grouped.matmul(&widened(keys)?.t())?.reshape([batch, heads, query_len, key_len])?;
        let scaled = products.try_mul(self.scale.unwrap_or((head_dim.max(1) as f64).sqrt().recip()))?;
        let capped = match self.softcap > 0.0 {
            true => scaled.try_div(self.softcap)?.tanh().try_mul(self.softcap)?,
            false => scaled.clone(),
        };
        let bias = as_bias(self.whole_mask(queries, keys)?, queries)?;
        let masked = bias.eq(f64::NEG_INFINITY)?.where_cond(&bias, capped.try_add(&bias)?)?;
        let weights = self.softmax(&masked)?;

        let mut values = widened(values)?;
        if let Some(lengths) = &self.key_lengths {
            // The unused part of a cache may hold NaN, which a weight of zero would not hide.
            values = positions(&values, 2)?.lt(lengths.operand(4)?)?.where_cond(&values, 0)?;
        }
        let result = weights.reshape([batch, kv_heads, rows, key_len])?.matmul(&values)?;
        let result = result.reshape([batch, heads, query_len, value_dim])?.to_dtype(queries.dtype())?;
        let scores = match stage {
            Stage::Scaled => scaled,
            Stage::Capped => capped,
            Stage::Masked => masked,
            Stage::Weights => weights,
        };
        Ok((result, scores))
    }

    fn softmax(&self, scores: &Tensor) -> Result<Tensor> {
        let key_len = scores.size(3)?;
        // A row with no score above -inf gets a sink too, which takes all of its weight.
        let sinks = match &self.sinks {
            Some(sinks) => along(&sinks.to_dtype(scores.dtype())?, 1, 4)?,
            None => scores.ne(f64::NEG_INFINITY)?.any(keep(3))?.where_cond(f64::NEG_INFINITY, 0.0)?,
        };
        let padded = scores.pad(3, 0, 1, 0)?;
        let with_sinks = positions(&padded, 3)?.eq(key_len)?.where_cond(sinks, &padded)?;
        Ok(with_sinks.softmax(3)?.narrow(3, 0, key_len)?)
    }
}

/// A mask as what it adds to the scores of `queries`, in f32 or f64.
fn as_bias(mask: Option<Tensor>, queries: &Tensor) -> Result<Tensor> {
    let zero = widened(&Tensor::zeros([], queries.dtype(), queries.device())?)?;
    Ok(match mask {
        None => zero,
        Some(bias) if bias.dtype().is_float() => bias.to_dtype(zero.dtype())?,
        Some(is_seen) => is_seen.where_cond(zero, f64::NEG_INFINITY)?,
    })
}

/// Narrows an axis of a mask, unless the mask broadcasts along it.
fn narrow_mask(mask: Tensor, axis: isize, start: usize, len: usize) -> Result<Tensor> {
    Ok(if mask.size(axis).is_ok_and(|size| size != 1) { mask.narrow(axis, start, len)? } else { mask })
}

fn saturated(count: i64) -> usize {
    usize::try_from(count).unwrap_or(usize::MAX)
}
