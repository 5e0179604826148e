//! Attention: one kernel where the device has one, and otherwise products and a softmax, some queries at a time.
//!
//! The way back always goes some queries at a time, and finds their weights again. So no more than a part of the
//! scores ever exists.
//!
//! A hidden key counts for nothing, even if it or its value is NaN or infinite. In a product its weight of zero would
//! turn those into NaN, so they are kept out of the products.

use std::ops::Range;

use super::matmul::product;
use super::tape::Track;
use super::totals::{Form, Inputs};
use super::{Over, Tensor, download, eval, join, normalize, reduce};
use crate::layout::Layout;
use crate::ops::{Binary, Unary};
use crate::plan::{Attend, Band, Normalization, Normalize, Reduction};
use crate::{DType, Result};

/// The scores in a part: what a CPU's cache holds, or what keeps a GPU busy.
const CPU_SCORES: usize = 1 << 19;
const GPU_SCORES: usize = 1 << 25;
/// With fewer queries than this, a part would spend its time reading the keys.
const LEAST_QUERIES: usize = 128;

/// The operands of [`Attend`], none of which is empty. The mask has four axes, and is not yet broadcast.
#[derive(Clone)]
pub(crate) struct Heads {
    pub queries: Tensor,
    pub keys: Tensor,
    pub values: Tensor,
    pub mask: Option<Tensor>,
    pub band: Band,
    pub scale: f64,
}

pub(crate) fn attend(heads: Heads) -> Result<Tensor> {
    let untracked = Heads { mask: heads.mask.as_ref().map(Tensor::detach), ..heads.with(Tensor::detach) };
    let untracked = untracked.with(Tensor::with_contiguous_rows);
    let result = match untracked.in_one_kernel()? {
        Some(result) => result,
        None => untracked.in_parts()?,
    };
    let mask = heads.mask.as_ref().map_or_else(Track::default, |mask| mask.track.clone());
    Ok(result.recorded(&[heads.queries.track(), heads.keys.track(), heads.values.track(), &mask], |_| {
        let heads = heads.clone();
        move |gradient: Tensor, inputs: &mut Inputs<'_>| heads.go_back(&gradient, inputs)
    }))
}

/// Some queries, and the keys that they see.
struct Part {
    queries: Range<usize>,
    keys: Range<usize>,
}

fn rows(tensor: &Tensor, range: &Range<usize>) -> Tensor {
    tensor.cut(2, range.start, range.len())
}

impl Part {
    /// What it takes from a layout of the mask's shape.
    fn of_mask(&self, layout: Layout) -> Layout {
        [(2, &self.queries), (3, &self.keys)].into_iter().fold(layout, |layout, (axis, range)| {
            match layout.shape[axis] {
                1 => layout,
                _ => layout.narrow(axis, range.start, range.len(), 1),
            }
        })
    }
}

impl Heads {
    /// With the queries, keys and values changed.
    fn with(&self, change: fn(&Tensor) -> Tensor) -> Heads {
        let [queries, keys, values] = [&self.queries, &self.keys, &self.values].map(change);
        Heads { queries, keys, values, mask: self.mask.clone(), ..*self }
    }

    /// The shape of these queries, with another last axis.
    fn shape(&self, queries: usize, last: usize) -> [usize; 4] {
        [self.queries.shape()[0], self.queries.shape()[1], queries, last]
    }

    fn in_one_kernel(&self) -> Result<Option<Tensor>> {
        let Heads { queries, keys, values, mask, band, scale } = self;
        let [batches, heads, count, width] = self.shape(queries.shape()[2], values.shape()[3]);
        if width.max(keys.shape()[3]) > Attend::WIDEST {
            return Ok(None);
        }
        eval([queries, keys, values])?;
        let mut has_run = false;
        let result = Tensor::produce(&[batches, count, heads, width], queries.dtype(), queries.device(), |output| {
            let mask = mask.as_ref().map(|mask| mask.stored_as(&self.shape(count, keys.shape()[2]))).transpose()?;
            let backend = queries.backend();
            let queries = queries.stored()?;
            let keys = keys.stored()?;
            let values = values.stored()?;
            backend
                .attend(&Attend { queries, keys, values, mask, band: *band, scale: *scale, output })
                .map(|ran| has_run = ran)
        })?;
        Ok(has_run.then(|| result.viewed(|layout| layout.transpose(1, 2))))
    }

    fn parts(&self) -> impl Iterator<Item = Part> + use<> {
        let count = self.queries.shape()[2];
        let keys = self.keys.shape()[2];
        let band = self.band;
        let scores = if self.queries.backend().work_items_to_fill().is_some() { GPU_SCORES } else { CPU_SCORES };
        let step = (scores / self.shape(1, keys).iter().product::<usize>()).max(LEAST_QUERIES);
        (0..count).step_by(step).map(move |first| {
            let queries = first..count.min(first + step);
            Part { keys: band.keys_of(queries.clone(), keys), queries }
        })
    }

    /// Makes the rows of the heads that share their keys one matrix.
    fn grouped(&self, tensor: &Tensor) -> Tensor {
        let (&[batches, heads, rows, columns], key_heads) = (tensor.shape(), self.keys.shape()[1]) else {
            unreachable!("it has four axes");
        };
        tensor.reshaped(&[batches, key_heads, heads / key_heads * rows, columns])
    }

    /// The product of two such matrices, with a head for each head of queries again.
    fn times(&self, grouped: &Tensor, right: &Tensor, scale: f64) -> Result<Tensor> {
        let rows = grouped.shape()[2] * self.keys.shape()[1] / self.queries.shape()[1];
        Ok(product(grouped, right, scale.into())?.reshaped(&self.shape(rows, right.shape()[3])))
    }

    /// Whether each of a part's keys is hidden from each of its queries, pending. `None` if none can be.
    fn hidden(&self, part: &Part) -> Option<Tensor> {
        let Part { queries, keys } = part;
        let numbers = |shape: &[usize]| Tensor::positions(shape, self.queries.device()).cast(DType::I32);
        let ahead = || numbers(&[keys.len()]).minus(&numbers(&[queries.len(), 1]));
        let [least, most] = [self.band.least, self.band.most]
            .map(|bound| (bound + queries.start as isize - keys.start as isize) as i64);
        let by_window = (least > 1 - queries.len() as i64).then(|| ahead().with_scalar(Binary::Lt, least));
        let by_order = (most < keys.len() as i64 - 1).then(|| ahead().with_scalar(Binary::Gt, most));
        let by_mask = self.mask_of(part).map(|mask| match mask.dtype() {
            DType::Bool => mask.unary(Unary::LogicalNot),
            _ => mask.with_scalar(Binary::Eq, f64::NEG_INFINITY),
        });
        [by_window, by_order, by_mask].into_iter().flatten().reduce(|some, more| some.combined(Binary::BitOr, &more))
    }

    fn mask_of(&self, part: &Part) -> Option<Tensor> {
        self.mask.as_ref().map(|mask| mask.viewed(|layout| part.of_mask(layout)))
    }

    /// The softmax of a part's scores. It has keys, and the operands have been widened.
    ///
    /// A row whose scores are all `-inf` gives zeros. Unless `is_careful`, that holds only if a mask made them so.
    fn weights(&self, part: &Part, hidden: Option<&Tensor>, is_careful: bool) -> Result<Tensor> {
        let Part { queries, keys } = part;
        let mut scores =
            self.times(&self.grouped(&rows(&self.queries, queries)), &rows(&self.keys, keys).turned(), self.scale)?;
        if let Some(added) = self.mask_of(part).filter(|mask| mask.dtype() != DType::Bool) {
            scores = scores.plus(&added.cast(scores.dtype()));
        }
        if let Some(hidden) = hidden {
            scores = scores.replaced(hidden, f64::NEG_INFINITY);
        }
        let over = Over::new(scores.shape(), &[3], true);
        let is_blind = |query: usize| self.band.keys_of(query..query + 1, self.keys.shape()[2]).is_empty();
        if !is_careful && self.mask.is_none() && !is_blind(queries.end - 1) && keys.len() <= Normalize::LONGEST_ROW {
            return normalize(&scores, Normalization::Softmax, 3, [None, None], 0.0);
        }
        let largest = reduce(&scores.detach(), &over, Reduction::Max, 1.0, scores.dtype())?;
        let sees_none = largest.with_scalar(Binary::Eq, f64::NEG_INFINITY);
        let powers = scores.minus(&largest.replaced(&sees_none, 0)).unary(Unary::Exp).dense()?;
        drop(scores);
        let totals = reduce(&powers, &over, Reduction::Sum, 1.0, powers.dtype())?;
        powers.combined(Binary::Div, &totals.replaced(&sees_none, 1)).dense()
    }

    /// A part's weights times its values, of which some are not finite. Those reach only the queries that see them.
    fn mix_seen_values(&self, weights: &Tensor, values: &Tensor, hidden: &Tensor) -> Result<Tensor> {
        let is_seen = hidden.unary(Unary::LogicalNot).cast(values.dtype()).broadcast(weights.shape());
        let mut result = self.times(&self.grouped(weights), &finite_part(values), 1.0)?;
        // A NaN counts as both infinities, whose sum it is.
        for infinity in [f64::INFINITY, f64::NEG_INFINITY] {
            let has_it = values.with_scalar(Binary::Eq, infinity).combined(Binary::BitOr, &values.unary(Unary::IsNan));
            let counts = self.times(&self.grouped(&is_seen), &has_it.cast(values.dtype()), 1.0)?;
            result = result.plus(&counts.replaced(&counts.with_scalar(Binary::Gt, 0), infinity));
        }
        Ok(result)
    }

    fn in_parts(&self) -> Result<Tensor> {
        let wide = self.with(Tensor::widened);
        let dtype = self.queries.dtype();
        let width = self.values.shape()[3];
        // The careful way takes two more products, so a wait to rule it out is worth its while.
        let hides_any = self.parts().any(|part| !part.keys.is_empty() && self.hidden(&part).is_some());
        let is_plain = !hides_any || are_finite(&self.values)?;
        let result = |part: Part| {
            if part.keys.is_empty() {
                return Ok(Tensor::constant(
                    &self.shape(part.queries.len(), width),
                    0.into(),
                    dtype,
                    self.queries.device(),
                ));
            }
            let hidden = wide.hidden(&part);
            let weights = wide.weights(&part, hidden.as_ref(), true)?;
            let values = rows(&wide.values, &part.keys);
            match hidden.filter(|_| !is_plain) {
                Some(hidden) => wide.mix_seen_values(&weights, &values, &hidden),
                None => wide.times(&wide.grouped(&weights), &values, 1.0),
            }
        };
        match &self.parts().map(result).collect::<Result<Vec<_>>>()?[..] {
            [whole] => Ok(whole.cast(dtype)),
            parts => join(&Vec::from_iter(parts), 2, &self.shape(self.queries.shape()[2], width), dtype),
        }
    }

    fn go_back(&self, gradient: &Tensor, inputs: &mut Inputs<'_>) -> Result<()> {
        let wide = self.with(Tensor::widened);
        let gradient = gradient.widened();
        let operands = [Some(&self.queries), Some(&self.keys), Some(&self.values), self.mask.as_ref()];
        // Where a query or a key that is not finite has been seen, the scores' gradient is NaN already.
        let hides_any = self.mask.is_some() || self.band != Band::ALL;
        let factors = if hides_any { wide.with(finite_part) } else { wide.clone() };
        eval([&gradient, &factors.queries, &factors.keys])?;
        let is_unused = hides_any.then(|| rows_of_zeros(&gradient)).transpose()?;
        let mut totals: [Option<Tensor>; 4] = Default::default();
        for part in self.parts().filter(|part| !part.keys.is_empty()) {
            let mut add = |input: usize, range: Option<&Range<usize>>, term: &dyn Fn(&Layout) -> Result<Tensor>| {
                let Some(operand) = operands[input].filter(|_| inputs.wants(input)) else { return Ok(()) };
                let whole = Layout::contiguous(operand.shape());
                let place = range.map_or_else(
                    || part.of_mask(whole.clone()),
                    |range| whole.clone().narrow(2, range.start, range.len(), 1),
                );
                add_to_part(&mut totals[input], &whole, &place, term(&place)?)
            };
            let of_result = wide.grouped(&rows(&gradient, &part.queries));
            let [weights, of_scores] = wide.softmax_backward(&part, &of_result, is_unused.as_ref())?;
            add(2, Some(&part.keys), &|_| product(&wide.grouped(&weights).turned(), &of_result, 1.into()))?;
            drop(weights);
            let grouped = wide.grouped(&of_scores);
            let queries = wide.grouped(&rows(&factors.queries, &part.queries));
            add(0, Some(&part.queries), &|_| wide.times(&grouped, &rows(&factors.keys, &part.keys), self.scale))?;
            add(1, Some(&part.keys), &|_| product(&grouped.turned(), &queries, self.scale.into()))?;
            add(3, None, &|place| of_scores.summed_to(&Form { shape: place.shape.clone(), dtype: of_scores.dtype() }))?;
        }
        totals.into_iter().zip(operands).enumerate().try_for_each(|(input, pair)| match pair {
            (Some(total), Some(operand)) => inputs.add(input, || Ok(total.cast(operand.dtype()))),
            _ => Ok(()),
        })
    }

    /// A part's weights, and the gradient of its scores.
    ///
    /// Both are zero for a hidden key. They are also zero for a query whose result is NaN and `is_unused`, as padding's is.
    fn softmax_backward(&self, part: &Part, of_result: &Tensor, is_unused: Option<&Tensor>) -> Result<[Tensor; 2]> {
        let without =
            |terms: Tensor, mask: &Option<Tensor>| mask.iter().fold(terms, |terms, mask| terms.replaced(mask, 0));
        // Three kernels read it, for every head.
        let hidden = self.hidden(part);
        eval(&hidden)?;
        let weights = self.weights(part, hidden.as_ref(), false)?;
        let of_weights = self.times(of_result, &rows(&self.values, &part.keys).turned(), 1.0)?;
        let over = Over::new(weights.shape(), &[3], true);
        let mean = reduce(&without(of_weights.times(&weights), &hidden), &over, Reduction::Sum, 1.0, weights.dtype())?;
        let is_dropped =
            is_unused.map(|all| rows(all, &part.queries).combined(Binary::BitAnd, &mean.unary(Unary::IsNan)));
        eval(&is_dropped)?;
        let is_ignored = hidden.into_iter().chain(is_dropped).reduce(|some, more| some.combined(Binary::BitOr, &more));
        let of_scores = without(of_weights.minus(&mean).times(&weights), &is_ignored);
        let results = [without(weights, &is_ignored), of_scores];
        drop((of_weights, is_ignored));
        eval(&results).map(|()| results)
    }
}

/// Heads with zeros in place of NaN and the infinities. If a position's heads are neighbours they stay so, which gives the
/// kernel longer rows.
fn finite_part(heads: &Tensor) -> Tensor {
    let strides = &heads.layout().strides;
    let inner = if strides[1].unsigned_abs() < strides[2].unsigned_abs() { 2 } else { 1 };
    let in_memory_order = heads.viewed(|layout| layout.transpose(1, inner));
    let is_special = in_memory_order.unary(Unary::IsFinite).unary(Unary::LogicalNot);
    in_memory_order.replaced(&is_special, 0).viewed(|layout| layout.transpose(1, inner))
}

/// Waits for the device.
fn are_finite(tensor: &Tensor) -> Result<bool> {
    let over = Over::new(tensor.shape(), &[0, 1, 2, 3], false);
    let all = reduce(&tensor.unary(Unary::IsFinite), &over, Reduction::Min, 1.0, DType::Bool)?;
    Ok(download::<u8>(&all)? != [0])
}

fn rows_of_zeros(tensor: &Tensor) -> Result<Tensor> {
    let over = Over::new(tensor.shape(), &[3], true);
    reduce(&tensor.unary(Unary::LogicalNot), &over, Reduction::Min, 1.0, DType::Bool)
}

/// Adds to a part of a sum that starts as zeros, in place.
fn add_to_part(total: &mut Option<Tensor>, whole: &Layout, part: &Layout, term: Tensor) -> Result<()> {
    if total.is_none() && part.shape == whole.shape {
        *total = Some(term);
        return Ok(());
    }
    let total = total.get_or_insert_with(|| Tensor::constant(&whole.shape, 0.into(), term.dtype(), term.device()));
    let sum = total.part(part).plus(&term);
    total.assign_part(part, sum)
}
