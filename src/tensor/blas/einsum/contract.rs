//! Multiplies tensors whose axes have labels, two at a time, and sums over the labels that the result lacks.

use super::order::{Contraction, LabelSet, contractions, sharing};
use crate::error::{Result, bail};
use crate::tensor::check::{check_new, promote};
use crate::{DType, Tensor};

fn set_of(labels: &[usize]) -> LabelSet {
    labels.iter().fold(0, |set, label| set | 1 << label)
}

/// Those of `labels` that are in `set`, in their order.
fn filter_labels(labels: &[usize], set: LabelSet) -> Vec<usize> {
    labels.iter().copied().filter(|label| set >> label & 1 == 1).collect()
}

fn shape_of(labels: &[usize], sizes: &[usize]) -> Vec<usize> {
    labels.iter().map(|&label| sizes[label]).collect()
}

/// A tensor with a label for each axis. No label comes twice, and no axis has the size 1.
pub(super) struct Term {
    tensor: Tensor,
    labels: Vec<usize>,
}

impl Term {
    /// Takes the diagonal where a label repeats. An axis of size 1 is dropped, and so broadcasts.
    pub fn new(tensor: &Tensor, mut labels: Vec<usize>) -> Term {
        let mut tensor = tensor.clone();
        for axis in (0..labels.len()).rev() {
            let repeated = labels[..axis].iter().position(|&label| label == labels[axis]);
            if repeated.is_some() || tensor.shape()[axis] == 1 {
                tensor = tensor.viewed(|mut layout| {
                    repeated.into_iter().for_each(|repeated| layout.strides[repeated] += layout.strides[axis]);
                    layout.select(axis, 0)
                });
                labels.remove(axis);
            }
        }
        Term { tensor, labels }
    }

    /// Sums over the labels that are not `kept`.
    fn sum_to_labels(self, kept: LabelSet) -> Result<Term> {
        let axes: Vec<usize> = (0..self.labels.len()).filter(|&axis| kept >> self.labels[axis] & 1 == 0).collect();
        if axes.is_empty() {
            return Ok(self);
        }
        Ok(Term { tensor: self.tensor.sum(axes)?, labels: filter_labels(&self.labels, kept) })
    }

    /// A view with an axis for each of `order`, which has all of this term's labels. The others get the size 1.
    fn permute_to(&self, order: &[usize]) -> Tensor {
        let axis_of = |label: &usize| self.labels.iter().position(|own| own == label);
        let axes: Vec<usize> = order.iter().filter_map(axis_of).collect();
        let size = |label| axis_of(label).map_or(1, |axis| self.tensor.shape()[axis]);
        self.tensor.permute_unchecked(&axes).reshape_unchecked(&Vec::from_iter(order.iter().map(size)))
    }

    /// The product, summed over the shared labels that are not `kept`.
    fn contract_with(&self, op: &'static str, other: &Term, kept: LabelSet, sizes: &[usize]) -> Result<Term> {
        let own = set_of(&self.labels);
        let theirs = set_of(&other.labels);
        // The larger factor decides the order of the shared axes, which spares it a copy.
        let larger = if self.tensor.numel() >= other.tensor.numel() { self } else { other };
        let batch = filter_labels(&larger.labels, own & theirs & kept);
        let summed = filter_labels(&larger.labels, own & theirs & !kept);
        let rows = filter_labels(&self.labels, !theirs);
        let columns = filter_labels(&other.labels, !own);
        let labels = [&batch[..], &rows, &columns].concat();
        let shape = shape_of(&labels, sizes);
        let dtype = promote(op, self.tensor.dtype(), other.tensor.dtype())?;
        check_new(op, &shape, dtype, self.tensor.device())?;
        let tensor = if summed.is_empty() {
            self.permute_to(&labels).try_mul(other.permute_to(&labels))?
        } else if dtype == DType::Bool {
            bail!(DType, op, "cannot sum the products of bool tensors; convert them with to_dtype");
        } else if own == theirs {
            // Dot products, as a reduction, into which pending factors fuse.
            let wide = if dtype.is_float() { dtype.computed_in() } else { dtype };
            let [a, b] = [self, other].map(|term| term.permute_to(&larger.labels).cast(wide));
            Term { tensor: a.try_mul(b)?, labels: larger.labels.clone() }.sum_to_labels(kept)?.tensor.cast(dtype)
        } else {
            let matrices = |term: &Term, sides: [&[usize]; 2]| {
                let mut shape = shape_of(&batch, sizes);
                shape.extend(sides.map(|side| shape_of(side, sizes).iter().product::<usize>()));
                term.permute_to(&[&batch[..], sides[0], sides[1]].concat()).cast(dtype).reshape_unchecked(&shape)
            };
            matrices(self, [&rows, &summed]).matmul(&matrices(other, [&summed, &columns]))?.reshape_unchecked(&shape)
        };
        Ok(Term { tensor, labels })
    }
}

/// Contracts all terms into one, whose axes have the labels `output`. There is at least one term, and `sizes` has the
/// size of each label.
pub(super) fn contract(op: &'static str, terms: Vec<Term>, output: &[usize], sizes: &[usize]) -> Result<Tensor> {
    let sets = |terms: &[Term]| Vec::from_iter(terms.iter().map(|term| set_of(&term.labels)));
    check_new(op, &shape_of(output, sizes), terms[0].tensor.dtype(), terms[0].tensor.device())?;
    let needed = set_of(output) | sharing(&sets(&terms)).by_two;
    // A sum widens integers, but a product has the dtype of its factors, whichever axes are summed first.
    let is_product = terms.len() > 1;
    let summed = |term: Term| {
        let dtype = term.tensor.dtype();
        let sum = term.sum_to_labels(needed)?;
        Ok(if is_product && dtype.is_integer() { Term { tensor: sum.tensor.cast(dtype), ..sum } } else { sum })
    };
    let terms = terms.into_iter().map(summed).collect::<Result<Vec<_>>>()?;
    let order = contractions(sets(&terms), set_of(output), sizes);
    let mut terms = Vec::from_iter(terms.into_iter().map(Some));
    for Contraction { first, second, kept } in order {
        let [left, right] = [first, second].map(|place| terms[place].take().expect("each term is used once"));
        terms[first] = Some(left.contract_with(op, &right, kept, sizes)?);
    }
    Ok(terms[0].as_ref().expect("the first term is left").permute_to(output))
}
