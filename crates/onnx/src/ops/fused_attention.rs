//! `cltensor.Attention`, which `passes/attention.rs` makes. It calls the fused kernel where the shapes suit that, and
//! otherwise composes the result as the file did.

use anyhow::{Context, Result};
use cltensor::{Attention, Tensor};

use super::activation::{along_classes, class_axis};
use super::elementwise::divide;
use super::matmul::matmul;
use super::shape::resolve_shape;
use crate::run::Call;

// The node's inputs.
const QUERIES: usize = 0;
const TRANSPOSED_KEYS: usize = 1;
const VALUES: usize = 2;
/// It is added to the scores.
const MASK: usize = 3;
/// Three inputs: the [`Factor`] of the queries, of the keys and of the scores.
const FACTORS: usize = 4;
/// Three inputs for each [`Regrouping`].
const REGROUPINGS: usize = 7;

/// The factor of the queries, of the keys or of the scores.
struct Factor<'a> {
    call: &'a Call<'a>,
    input: usize,
    divides: bool,
}

impl Factor<'_> {
    /// Its value, if the host knows that and it is one positive number. It is 1 if there is no factor.
    fn as_scale(&self) -> Option<f64> {
        if !self.call.has(self.input) {
            return Some(1.0);
        }
        self.call.on_host(self.input).filter(|factor| factor.ndim() <= 2 && factor.dtype().is_float())?;
        let value = self.call.read_float(self.input).ok().filter(|&value| value.is_normal() && value > 0.0)?;
        Some(if self.divides { value.recip() } else { value })
    }

    fn apply(&self, x: &Tensor) -> Result<Tensor> {
        match self.call.optional(self.input)? {
            Some(divisor) if self.divides => divide(x, divisor),
            Some(factor) => Ok(x.try_mul(factor)?),
            None => Ok(x.clone()),
        }
    }
}

/// A mask that is added to the scores while they have another shape.
struct Regrouping<'a> {
    apart: Vec<i64>,
    mask: &'a Tensor,
    merged: Vec<i64>,
}

impl<'a> Regrouping<'a> {
    fn all(call: &'a Call<'_>) -> Result<Vec<Regrouping<'a>>> {
        let at = |first| {
            Ok(Regrouping {
                apart: call.read_ints(first)?,
                mask: call.input(first + 1)?,
                merged: call.read_ints(first + 2)?,
            })
        };
        (REGROUPINGS..call.node.inputs.len()).step_by(3).map(at).collect()
    }

    fn apply(&self, scores: &Tensor) -> Result<Tensor> {
        let sum = scores.reshape(resolve_shape(&self.apart, scores.shape(), false)?)?.try_add(self.mask)?;
        Ok(sum.reshape(resolve_shape(&self.merged, sum.shape(), false)?)?)
    }

    /// The mask for scores of this shape, if they get it back. It is a view where the batch is 1.
    fn mask_for(&self, scores: &[usize]) -> Option<Tensor> {
        let apart = resolve_shape(&self.apart, scores, false).ok()?;
        let is_restored = resolve_shape(&self.merged, &apart, false).ok()? == scores;
        self.mask.expand(apart).ok().filter(|mask| is_restored && mask.dtype().is_float())?.reshape(scores).ok()
    }
}

/// The sum of every mask, if they all keep the shape of the scores.
fn total_mask(mask: Option<&Tensor>, regroupings: &[Regrouping<'_>], scores: &[usize]) -> Option<Option<Tensor>> {
    regroupings.iter().try_fold(mask.cloned(), |total, regrouping| {
        let mask = regrouping.mask_for(scores)?;
        match total {
            Some(total) => total.try_add(mask).ok().map(Some),
            None => Some(Some(mask)),
        }
    })
}

pub(super) fn attention(call: &Call<'_>) -> Result<Tensor> {
    let divides = call.ints("divides")?.context("a rewrite sets it")?;
    let [of_queries, of_keys, of_scores] =
        [0, 1, 2].map(|index| Factor { call, input: FACTORS + index, divides: divides[index] != 0 });
    let [queries, keys, values] = [call.input(QUERIES)?, call.input(TRANSPOSED_KEYS)?, call.input(VALUES)?];
    let mask = call.optional(MASK)?;
    let regroupings = Regrouping::all(call)?;
    let alpha = call.float("alpha", 1.0)?;

    if let Some(mut scale) = of_scores.as_scale().filter(|_| alpha > 0.0).map(|scale| scale * alpha) {
        let mut scaled = |factor: &Factor<'_>, x: &Tensor| match factor.as_scale() {
            Some(value) => {
                scale *= value;
                Ok(x.clone())
            }
            None => factor.apply(&repeat_heads(x, queries)?),
        };
        let queries = scaled(&of_queries, queries)?;
        let keys = scaled(&of_keys, keys)?;
        if let Some(scores) = kernel_scores(&queries, &keys, values, mask)
            && let Some(mask) = total_mask(mask, &regroupings, &scores)
            && class_axis(call, scores.len())? + 1 == scores.len()
        {
            let options = Attention::default().scale(scale);
            let options = if let Some(mask) = mask { options.mask(&mask) } else { options };
            return Ok(queries.scaled_dot_product_attention(&keys.transpose(-1, -2)?, values, options)?);
        }
    }

    let mut queries = of_queries.apply(queries)?;
    if alpha != 1.0 {
        queries = queries.try_mul(alpha)?;
    }
    let cast = |scores: Tensor, name: &str| -> Result<Tensor> {
        Ok(scores.to_dtype(call.dtype(name)?.unwrap_or(scores.dtype()))?)
    };
    let product = matmul(&queries, &of_keys.apply(&repeat_heads(keys, &queries)?)?)?;
    let mut scores = of_scores.apply(&cast(product, "first_cast")?)?;
    if let Some(mask) = mask {
        scores = scores.try_add(mask)?;
    }
    for regrouping in &regroupings {
        scores = regrouping.apply(&scores)?;
    }
    let mut weights =
        along_classes(call, &cast(scores, "last_cast")?, |x, axis| Ok(x.softmax(axis)?))?.to_dtype(values.dtype())?;
    if call.flag("zeroes_nan", false)? {
        weights = weights.isnan().where_cond(0, &weights)?;
    }
    matmul(&weights, &repeat_heads(values, &weights)?)
}

/// The shape of the scores, if the operands suit the kernel.
fn kernel_scores(queries: &Tensor, keys: &Tensor, values: &Tensor, mask: Option<&Tensor>) -> Option<Vec<usize>> {
    let ([batch @ .., heads, rows, size], [key_batch @ .., key_heads, key_size, columns], [value_batch @ .., _, _]) =
        (queries.shape(), keys.shape(), values.shape())
    else {
        return None;
    };
    let scores = [batch, &[*heads, *rows, *columns]].concat();
    let fits = |mask: &Tensor| {
        mask.dtype().is_float() && Tensor::broadcast_shapes(&[mask.shape(), &scores]).is_ok_and(|shape| shape == scores)
    };
    let is_alike = |operand: &Tensor| operand.dtype() == queries.dtype() && operand.numel() > 0;
    let suits = queries.dtype().is_float()
        && [queries, keys, values].into_iter().all(is_alike)
        && (key_batch, key_size) == (batch, size)
        && value_batch == &keys.shape()[..keys.ndim() - 2]
        && heads % key_heads == 0
        && mask.is_none_or(fits);
    suits.then_some(scores)
}

/// Undoes `shared_heads`, for the products that do not know of shared heads.
fn repeat_heads(x: &Tensor, like: &Tensor) -> Result<Tensor> {
    Ok(match (x.shape(), like.shape()) {
        (&[_, shared @ (2..), _, _], &[.., heads, _, _]) if heads > shared && heads % shared == 0 => {
            x.repeat_interleave(heads / shared, 1)?
        }
        _ => x.clone(),
    })
}
