//! Multiplies tensors whose axes have labels, two at a time, and sums over the labels that the result lacks.

use super::order::{Contraction, Set, contractions, shared};
use crate::error::{Result, bail};
use crate::tensor::check::{check_new, promote};
use crate::{DType, Tensor};

fn set_of(labels: &[usize]) -> Set {
    labels.iter().fold(0, |set, label| set | 1 << label)
}

/// Those of `labels` that are in `set`, in their order.
fn among(labels: &[usize], set: Set) -> Vec<usize> {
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
            let twin = labels[..axis].iter().position(|&label| label == labels[axis]);
            if twin.is_some() || tensor.shape()[axis] == 1 {
                tensor = tensor.viewed(|mut layout| {
                    twin.into_iter().for_each(|twin| layout.strides[twin] += layout.strides[axis]);
                    layout.select(axis, 0)
                });
                labels.remove(axis);
            }
        }
        Term { tensor, labels }
    }

    fn summed_down_to(self, kept: Set) -> Result<Term> {
        let axes: Vec<usize> = (0..self.labels.len()).filter(|&axis| kept >> self.labels[axis] & 1 == 0).collect();
        Ok(if axes.is_empty() {
            self
        } else {
            Term { tensor: self.tensor.sum(axes)?, labels: among(&self.labels, kept) }
        })
    }

    /// A view with an axis for each of `order`, which has all of this term's labels. The others get the size 1.
    fn arranged(&self, order: &[usize]) -> Tensor {
        let axis_of = |label: &usize| self.labels.iter().position(|own| own == label);
        let axes: Vec<usize> = order.iter().filter_map(axis_of).collect();
        let size = |label| axis_of(label).map_or(1, |axis| self.tensor.shape()[axis]);
        self.tensor.permute_unchecked(&axes).reshape_unchecked(&Vec::from_iter(order.iter().map(size)))
    }

    /// The product, summed over the shared labels that are not `kept`.
    fn times(&self, op: &'static str, other: &Term, kept: Set, sizes: &[usize]) -> Result<Term> {
        let own = set_of(&self.labels);
        let theirs = set_of(&other.labels);
        // The larger factor decides the order of the shared axes, which spares it a copy.
        let larger = if self.tensor.numel() >= other.tensor.numel() { self } else { other };
        let [batch, summed] = [kept, !kept].map(|set| among(&larger.labels, own & theirs & set));
        let rows = among(&self.labels, !theirs);
        let columns = among(&other.labels, !own);
        let labels = [&batch[..], &rows, &columns].concat();
        let shape = shape_of(&labels, sizes);
        let dtype = promote(op, self.tensor.dtype(), other.tensor.dtype())?;
        check_new(op, &shape, dtype, self.tensor.device())?;
        let tensor = if summed.is_empty() {
            self.arranged(&labels).try_mul(other.arranged(&labels))?
        } else if dtype == DType::Bool {
            bail!(DType, op, "cannot sum the products of bool tensors; convert them with to_dtype");
        } else if own == theirs {
            // Dot products, which take pending factors into their own kernel.
            let wide = if dtype.is_float() { dtype.computed_in() } else { dtype };
            let [a, b] = [self, other].map(|term| term.arranged(&larger.labels).cast(wide));
            Term { tensor: a.try_mul(b)?, labels: larger.labels.clone() }.summed_down_to(kept)?.tensor.cast(dtype)
        } else {
            let matrices = |term: &Term, sides: [&[usize]; 2]| {
                let mut shape = shape_of(&batch, sizes);
                shape.extend(sides.map(|side| shape_of(side, sizes).iter().product::<usize>()));
                term.arranged(&[&batch[..], sides[0], sides[1]].concat()).cast(dtype).reshape_unchecked(&shape)
            };
            matrices(self, [&rows, &summed]).matmul(&matrices(other, [&summed, &columns]))?.reshape_unchecked(&shape)
        };
        Ok(Term { tensor, labels })
    }
}

/// There is at least one term, and `sizes` has the size of each label.
pub(super) fn contract(op: &'static str, terms: Vec<Term>, output: &[usize], sizes: &[usize]) -> Result<Tensor> {
    let sets = |terms: &[Term]| Vec::from_iter(terms.iter().map(|term| set_of(&term.labels)));
    check_new(op, &shape_of(output, sizes), terms[0].tensor.dtype(), terms[0].tensor.device())?;
    let needed = set_of(output) | shared(&sets(&terms)).0;
    // A sum widens integers, but a product has the dtype of its factors, whichever axes are summed first.
    let is_product = terms.len() > 1;
    let summed = |term: Term| {
        let dtype = term.tensor.dtype();
        let sum = term.summed_down_to(needed)?;
        Ok(if is_product && dtype.is_integer() { Term { tensor: sum.tensor.cast(dtype), ..sum } } else { sum })
    };
    let terms = terms.into_iter().map(summed).collect::<Result<Vec<_>>>()?;
    let order = contractions(sets(&terms), set_of(output), sizes);
    let mut terms = Vec::from_iter(terms.into_iter().map(Some));
    for Contraction { first, second, kept } in order {
        let [left, right] = [first, second].map(|place| terms[place].take().expect("each term is used once"));
        terms[first] = Some(left.times(op, &right, kept, sizes)?);
    }
    Ok(terms[0].as_ref().expect("the first term is left").arranged(output))
}
