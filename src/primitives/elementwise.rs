//! Elementwise operations, constants and positions. All are lazy: each makes a pending node.

use smallvec::{SmallVec, smallvec};

use super::Tensor;
use crate::graph::{self, Argument, Node, Recipe};
use crate::layout::broadcast_shapes;
use crate::ops::{Binary, Op, Unary};
use crate::{DType, Device, Scalar};

/// `op` of arguments that broadcast to `shape`, and have the dtypes that it takes.
pub(crate) fn apply(
    op: Op,
    arguments: SmallVec<[Argument; 2]>,
    shape: &[usize],
    dtype: DType,
    device: &Device,
) -> Tensor {
    Tensor::from_view(graph::defer(device.backend(), Recipe::Apply(op, arguments), dtype, shape), device)
}

impl Tensor {
    /// A value that fits the dtype, everywhere.
    pub(crate) fn constant(shape: &[usize], value: Scalar, dtype: DType, device: &Device) -> Tensor {
        apply(Op::Cast, smallvec![Argument::Scalar { dtype, word: value.to_word(dtype) }], shape, dtype, device)
    }

    /// 0, 1, 2 and so on in row-major order, as i64. Every view of it fuses, so it is never stored.
    pub(crate) fn positions(shape: &[usize], device: &Device) -> Tensor {
        Tensor::from_view(Node::positions(shape), device)
    }

    pub(crate) fn into_argument(self) -> Argument {
        Argument::View(self.view)
    }

    /// A pending, contiguous copy in any dtype.
    pub(super) fn pending_copy(&self, dtype: DType) -> Tensor {
        apply(Op::Cast, smallvec![Argument::View(self.view.clone())], self.shape(), dtype, &self.device)
    }

    /// This tensor in a dtype that the device has.
    pub(crate) fn cast(&self, dtype: DType) -> Tensor {
        if dtype == self.dtype() { self.clone() } else { self.pending_copy(dtype) }
    }

    /// This tensor in the float dtype that it is computed in: f32, or f64 if it is f64.
    pub(crate) fn widened(&self) -> Tensor {
        self.cast(self.dtype().or_f32().computed_in())
    }

    /// The dtype must be one that the operation's rule allows.
    pub(crate) fn unary(&self, op: Unary) -> Tensor {
        let (operand, result) = op.row().rule.dtypes(self.dtype());
        apply(Op::Unary(op), smallvec![Argument::View(self.cast(operand).view)], self.shape(), result, self.device())
    }

    /// An operation that keeps the dtype, with a tensor of that dtype whose shape broadcasts with this one's.
    pub(crate) fn combined(&self, op: Binary, other: &Tensor) -> Tensor {
        let shape = broadcast_shapes(self.shape(), other.shape()).expect("the shapes broadcast");
        let arguments = smallvec![Argument::View(self.view.clone()), Argument::View(other.view.clone())];
        apply(Op::Binary(op), arguments, &shape, self.dtype(), self.device())
    }

    /// An operation that keeps the dtype, with a scalar that fits it.
    pub(crate) fn with_scalar(&self, op: Binary, scalar: impl Into<Scalar>) -> Tensor {
        let dtype = self.dtype();
        let scalar = Argument::Scalar { dtype, word: scalar.into().to_word(dtype.computed_in()) };
        apply(Op::Binary(op), smallvec![Argument::View(self.view.clone()), scalar], self.shape(), dtype, self.device())
    }
}
