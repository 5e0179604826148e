//! `einsum` and `tensordot`. `equation` parses the subscripts, `order` plans the contraction path, and `contract`
//! follows it.

mod contract;
mod equation;
mod order;

use std::borrow::Borrow;

use crate::error::{Result, bail};
use crate::tensor::check::{check_factors, promote};
use crate::{Axes, Tensor};
use contract::{Term, contract};
use equation::Equation;
use order::MOST_OPERANDS;

/// # Contractions
impl Tensor {
    /// A sum of products in Einstein's notation, with PyTorch's grammar.
    ///
    /// The equation has a letter for each axis of each operand, and after `->` those of the result. The other letters
    /// are summed over. With no `->`, the result has the letters that appear once, capitals first, in the order of the
    /// alphabet. A letter repeated within an operand takes a diagonal, `...` stands for the axes that have no letter,
    /// and an axis of size 1 broadcasts. Dtypes promote.
    ///
    /// Operands are contracted in pairs, as matrix products. The order is greedy: the pair with the smallest result
    /// goes first. There may be up to 1,024 operands.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor};
    /// let a = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], [2, 2], &Device::cpu())?;
    /// assert_eq!(Tensor::einsum("ij,kj->ik", &[&a, &a])?.to_vec::<f32>()?, [5.0, 11.0, 11.0, 25.0]);
    /// assert_eq!(Tensor::einsum("ii", &[&a])?.item::<f32>()?, 5.0);
    ///
    /// let vectors = Tensor::ones([7, 3, 2], DType::F32, a.device())?;
    /// assert_eq!(Tensor::einsum("...i,ij,...j", &[&vectors, &a, &vectors])?.shape(), [7, 3]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn einsum(equation: &str, operands: &[impl Borrow<Tensor>]) -> Result<Tensor> {
        let operands: Vec<&Tensor> = operands.iter().map(Borrow::borrow).collect();
        let Some(first) = operands.first() else { bail!(InvalidArgument, "einsum", "needs at least one operand") };
        if operands.len() > MOST_OPERANDS {
            let count = operands.len();
            bail!(
                Unsupported,
                "einsum",
                "{count} operands are past the limit of {MOST_OPERANDS}; contract them in parts"
            );
        }
        let mut dtype = first.dtype();
        for operand in &operands {
            first.same_device("einsum", operand)?;
            dtype = promote("einsum", dtype, operand.dtype())?;
        }
        let shapes: Vec<&[usize]> = operands.iter().map(|operand| operand.shape()).collect();
        let Equation { inputs, output, sizes } = Equation::parse(equation, &shapes)?;
        let terms = operands.iter().zip(inputs).map(|(operand, labels)| Term::new(&operand.cast(dtype), labels));
        contract("einsum", terms.collect(), &output, &sizes)
    }

    /// Contracts `axes` of `self` with `other_axes` of `other`. The two lists pair up in order.
    ///
    /// The result has the remaining axes of `self`, and then those of `other`. The dtypes must be equal, as in
    /// [`matmul`](Self::matmul). PyTorch's `dims=2` is `[-2, -1]` with `[0, 1]`.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor};
    /// let a = Tensor::ones([3, 4, 5], DType::F32, &Device::cpu())?;
    /// let b = Tensor::ones([4, 3, 2], DType::F32, a.device())?;
    /// assert_eq!(a.tensordot(&b, [1, 0], [0, 1])?.shape(), [5, 2]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn tensordot(&self, other: &Tensor, axes: impl Into<Axes>, other_axes: impl Into<Axes>) -> Result<Tensor> {
        const OP: &str = "tensordot";
        check_factors(OP, self, other)?;
        let left = self.shape();
        let right = other.shape();
        let axes = axes.into().resolve(OP, left)?;
        let other_axes = other_axes.into().resolve(OP, right)?;
        if axes.len() != other_axes.len() {
            bail!(Shape, OP, "the axes {axes:?} of {left:?} and {other_axes:?} of {right:?} differ in number");
        }
        let mut sizes = [left, right].concat();
        let mut labels: Vec<usize> = (left.len()..sizes.len()).collect();
        for (&axis, &other_axis) in axes.iter().zip(&other_axes) {
            sizes[axis] = match (left[axis], right[other_axis]) {
                (1, size) | (size, 1) => size,
                (size, other_size) if size == other_size => size,
                _ => bail!(Shape, OP, "axis {axis} of {left:?} and axis {other_axis} of {right:?} differ in size"),
            };
            labels[other_axis] = axis;
        }
        let output: Vec<usize> = (0..left.len()).chain(labels.clone()).filter(|label| !axes.contains(label)).collect();
        let terms = vec![Term::new(self, (0..left.len()).collect()), Term::new(other, labels)];
        Ok(contract(OP, terms, &output, &sizes)?.cast(self.dtype()))
    }
}
