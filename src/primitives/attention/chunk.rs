//! The composed passes take a chunk of queries at a time, so that only that chunk's scores are ever stored.

use std::ops::Range;

use super::operands::{AttentionOperands, at_positions};
use crate::layout::Layout;
use crate::plan::{Normalization, Normalize, Reduction};
use crate::primitives::{ReducedAxes, Tensor, normalize, reduce};
use crate::{DType, Result};

/// The scores in a chunk that a CPU's cache holds.
const CPU_SCORES: usize = 1 << 19;
/// The scores in a chunk that keeps a GPU busy.
const GPU_SCORES: usize = 1 << 25;
/// With fewer queries than this, a chunk would spend its time reading the keys.
const MIN_QUERIES: usize = 128;

/// Neighbouring queries, and the keys that any of them sees.
pub(super) struct Chunk {
    pub queries: Range<usize>,
    pub keys: Range<usize>,
}

/// When a row of scores that are all `-inf` must give weights of zero, where a softmax gives NaN.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ZeroRows {
    Always,
    /// Only if a mask or the band has hidden every key. That lets most chunks use the softmax's own kernel.
    IfHidden,
}

pub(super) fn chunks(operands: &AttentionOperands) -> impl Iterator<Item = Chunk> + use<> {
    let query_count = operands.query_count();
    let key_count = operands.key_count();
    let band = operands.band;
    let scores = if operands.queries.backend().work_items_to_fill().is_some() { GPU_SCORES } else { CPU_SCORES };
    let scores_per_query: usize = operands.per_head(1, key_count).iter().product();
    let length = (scores / scores_per_query).max(MIN_QUERIES);
    (0..query_count).step_by(length).map(move |first| {
        let queries = first..query_count.min(first + length);
        Chunk { keys: band.keys_of(queries.clone(), key_count), queries }
    })
}

impl Chunk {
    /// This chunk's share of a layout that has the mask's shape. An axis that broadcasts stays whole.
    pub fn narrow_mask(&self, mut layout: Layout) -> Layout {
        for (axis, range) in [(2, &self.queries), (3, &self.keys)] {
            if layout.shape[axis] != 1 {
                layout = layout.narrow(axis, range.start, range.len(), 1);
            }
        }
        layout
    }

    fn mask(&self, operands: &AttentionOperands) -> Option<Tensor> {
        operands.mask.as_ref().map(|mask| mask.viewed(|layout| self.narrow_mask(layout)))
    }

    /// Pending bools that are true where a key is hidden from a query. `None` if no key can be.
    pub fn hidden(&self, operands: &AttentionOperands) -> Option<Tensor> {
        let Chunk { queries, keys } = self;
        let indices = |shape: &[usize]| Tensor::positions(shape, operands.queries.device()).cast(DType::I32);
        let key_minus_query = || indices(&[keys.len()]).sub_unchecked(&indices(&[queries.len(), 1]));
        // The band's bounds, for indices that count from the chunk's first query and first key.
        let shift = queries.start as isize - keys.start as isize;
        let lower = (operands.band.lower + shift) as i64;
        let upper = (operands.band.upper + shift) as i64;

        let below_band = (lower > 1 - queries.len() as i64).then(|| key_minus_query().lt_unchecked(lower));
        let above_band = (upper < keys.len() as i64 - 1).then(|| key_minus_query().gt_unchecked(upper));
        let masked = self.mask(operands).map(|mask| match mask.dtype() {
            DType::Bool => mask.logical_not(),
            _ => mask.eq_unchecked(f64::NEG_INFINITY),
        });
        any_of([below_band, above_band, masked])
    }

    /// `scale * queries @ keys.T`.
    pub fn products(&self, operands: &AttentionOperands) -> Result<Tensor> {
        let queries = operands.grouped(&at_positions(&operands.queries, &self.queries));
        let keys = at_positions(&operands.keys, &self.keys);
        operands.grouped_matmul(&queries, &keys.t(), operands.scale)
    }

    /// The products with the soft cap and the mask applied, and `-inf` for each hidden key.
    fn scores(&self, operands: &AttentionOperands, hidden: Option<&Tensor>) -> Result<Tensor> {
        let mut scores = self.products(operands)?;
        if let Some(cap) = operands.softcap {
            scores = scores.div_unchecked(cap).tanh().mul_unchecked(cap);
        }
        if let Some(bias) = self.mask(operands).filter(|mask| mask.dtype() != DType::Bool) {
            scores = scores.add_unchecked(&bias.cast(scores.dtype()));
        }
        if let Some(hidden) = hidden {
            scores = scores.masked_fill_unchecked(hidden, f64::NEG_INFINITY);
        }
        Ok(scores)
    }

    /// The attention weights: the softmax of the scores. The chunk has keys, and the operands are f32 or f64.
    pub fn weights(&self, operands: &AttentionOperands, hidden: Option<&Tensor>, zeros: ZeroRows) -> Result<Tensor> {
        let scores = self.scores(operands, hidden)?;
        // Under a band, the queries that see no key are the last ones.
        let last_query = self.queries.end - 1..self.queries.end;
        let may_hide_a_row =
            operands.mask.is_some() || operands.band.keys_of(last_query, operands.key_count()).is_empty();
        if zeros == ZeroRows::IfHidden && !may_hide_a_row && self.keys.len() <= Normalize::LONGEST_ROW {
            return normalize(&scores, Normalization::Softmax, 3, [None, None], 0.0);
        }
        safe_softmax(scores)
    }
}

/// The softmax along the last axis, except that a row of `-inf` gives zeros.
fn safe_softmax(scores: Tensor) -> Result<Tensor> {
    let over_keys = ReducedAxes::new(scores.shape(), &[3], true);
    let row_max = reduce(&scores.detach(), &over_keys, Reduction::Max, 1.0, scores.dtype())?;
    let sees_no_key = row_max.eq_unchecked(f64::NEG_INFINITY);
    let exponentials = scores.sub_unchecked(&row_max.masked_fill_unchecked(&sees_no_key, 0)).exp().dense()?;
    drop(scores);
    let row_sum = reduce(&exponentials, &over_keys, Reduction::Sum, 1.0, exponentials.dtype())?;
    exponentials.div_unchecked(&row_sum.masked_fill_unchecked(&sees_no_key, 1)).dense()
}

/// The logical or of those conditions that exist.
pub(super) fn any_of<const N: usize>(conditions: [Option<Tensor>; N]) -> Option<Tensor> {
    conditions.into_iter().flatten().reduce(|any, next| any.bitor_unchecked(&next))
}

/// Queries, keys or values with zeros in place of NaN and the infinities.
///
/// If a position's heads are neighbours in memory they stay so, which gives the kernel longer rows.
pub(super) fn finite_or_zero(heads: &Tensor) -> Tensor {
    let strides = &heads.layout().strides;
    let outer = if strides[1].unsigned_abs() < strides[2].unsigned_abs() { 2 } else { 1 };
    let in_memory_order = heads.viewed(|layout| layout.transpose(1, outer));
    let is_not_finite = in_memory_order.isfinite().logical_not();
    in_memory_order.masked_fill_unchecked(&is_not_finite, 0).viewed(|layout| layout.transpose(1, outer))
}
