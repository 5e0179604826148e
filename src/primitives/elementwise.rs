//! Elementwise operations, constants and positions. All are lazy: each makes a pending node.

use smallvec::SmallVec;

use super::marks::Legacy;
use super::tape::Track;
use super::{Tensor, images, slopes};
use crate::graph::{self, Argument, Node, Recipe};
use crate::layout::{Shape, broadcast_shapes};
use crate::ops::{Binary, Op, Unary};
use crate::{DType, Device, Scalar};

/// An argument of an elementwise operation, with its place on the tapes.
#[derive(Clone)]
pub(crate) struct Input {
    pub(super) argument: Argument,
    pub(super) track: Track,
    pub(super) legacy: Legacy,
}

impl Input {
    /// The word is as [`Scalar::to_word`] gives it.
    pub fn scalar(dtype: DType, word: u64) -> Input {
        Input { argument: Argument::Scalar { dtype, word }, track: Track::default(), legacy: Legacy::default() }
    }

    pub(super) fn shape(&self) -> &[usize] {
        if let Argument::View(view) = &self.argument { &view.layout.shape } else { &[] }
    }

    pub(super) fn dtype(&self) -> DType {
        match &self.argument {
            Argument::View(view) => view.node.dtype,
            Argument::Scalar { dtype, .. } => *dtype,
        }
    }
}

impl From<Tensor> for Input {
    fn from(tensor: Tensor) -> Input {
        Input { argument: Argument::View(tensor.view), track: tensor.track, legacy: tensor.marks.legacy() }
    }
}

impl From<&Tensor> for Input {
    fn from(tensor: &Tensor) -> Input {
        Input {
            argument: Argument::View(tensor.view.clone()),
            track: tensor.track.clone(),
            legacy: tensor.marks.legacy(),
        }
    }
}

/// `op` of inputs that broadcast to `shape`, and have the dtypes that it takes.
#[inline(never)]
pub(crate) fn apply<const N: usize>(
    op: Op,
    inputs: [Input; N],
    shape: &[usize],
    dtype: DType,
    device: &Device,
) -> Tensor {
    let channels = inputs.iter().find_map(|input| images::channel_axis(&input.argument, shape));
    apply_with(op, inputs, shape, dtype, device, channels)
}

/// The result is contiguous, unless it has an axis of `channels` to keep last in memory.
fn apply_with<const N: usize>(
    op: Op,
    inputs: [Input; N],
    shape: &[usize],
    dtype: DType,
    device: &Device,
    channels: Option<usize>,
) -> Tensor {
    let pending = |arguments| match channels {
        None => Tensor::from_view(graph::defer(device.backend(), Recipe::Apply(op, arguments), dtype, shape), device),
        Some(axis) => images::pending(op, arguments, shape, axis, dtype, device),
    };
    let legacy = Legacy::through(op, &inputs);
    let mut result = if inputs.iter().any(|input| input.track.is_open()) {
        slopes::recorded(pending(inputs.iter().map(|input| input.argument.clone()).collect()), op, &inputs)
    } else {
        pending(SmallVec::from_iter(inputs.map(|input| input.argument)))
    };
    legacy.leave_to(&mut result);
    result
}

/// `apply`, in the shape that the inputs broadcast to.
#[inline(never)]
pub(super) fn apply_broadcast<const N: usize>(op: Op, inputs: [Input; N], dtype: DType, device: &Device) -> Tensor {
    let shape = inputs.iter().try_fold(Shape::new(), |shape, input| broadcast_shapes(&shape, input.shape()));
    apply(op, inputs, &shape.expect("the shapes broadcast"), dtype, device)
}

impl Tensor {
    /// A value that fits the dtype, everywhere.
    #[inline(never)]
    pub(crate) fn constant(shape: &[usize], value: Scalar, dtype: DType, device: &Device) -> Tensor {
        apply(Op::Cast, [Input::scalar(dtype, value.to_word(dtype))], shape, dtype, device)
    }

    /// 0, 1, 2 and so on in row-major order, as i64. Every view of it fuses, so it is never stored.
    pub(crate) fn positions(shape: &[usize], device: &Device) -> Tensor {
        Tensor::from_view(Node::positions(shape), device)
    }

    /// A pending, contiguous copy in any dtype.
    pub(super) fn pending_copy(&self, dtype: DType) -> Tensor {
        apply_with(Op::Cast, [self.into()], self.shape(), dtype, &self.device, None)
    }

    /// This tensor in a dtype that the device has.
    #[inline(never)]
    pub(crate) fn cast(&self, dtype: DType) -> Tensor {
        if dtype == self.dtype() {
            self.unchanged()
        } else {
            apply(Op::Cast, [self.into()], self.shape(), dtype, &self.device)
        }
    }

    /// This tensor in the float dtype that it is computed in: f32, or f64 if it is f64.
    pub(crate) fn widened(&self) -> Tensor {
        self.cast(self.dtype().or_f32().computed_in())
    }

    /// The dtype must be one that the operation's rule allows.
    #[inline(never)]
    pub(crate) fn unary(&self, op: Unary) -> Tensor {
        let (operand, result) = op.row().rule.dtypes(self.dtype());
        apply(Op::Unary(op), [self.cast(operand).into()], self.shape(), result, self.device())
    }

    /// An operation with a tensor of the same dtype, whose shape broadcasts with this one's.
    #[inline(never)]
    pub(crate) fn combined(&self, op: Binary, other: &Tensor) -> Tensor {
        let (_, result) = op.row().rule.dtypes(self.dtype());
        apply_broadcast(Op::Binary(op), [self.into(), other.into()], result, self.device())
    }

    /// An operation with a scalar that fits the dtype.
    #[inline(never)]
    pub(crate) fn with_scalar(&self, op: Binary, scalar: impl Into<Scalar>) -> Tensor {
        let (dtype, result) = op.row().rule.dtypes(self.dtype());
        let scalar = Input::scalar(dtype, scalar.into().to_word(dtype.computed_in()));
        apply(Op::Binary(op), [self.into(), scalar], self.shape(), result, self.device())
    }

    pub(super) fn plus(&self, other: &Tensor) -> Tensor {
        self.combined(Binary::Add, other)
    }

    pub(super) fn minus(&self, other: &Tensor) -> Tensor {
        self.combined(Binary::Sub, other)
    }

    pub(super) fn times(&self, other: &Tensor) -> Tensor {
        self.combined(Binary::Mul, other)
    }

    /// This tensor, with a value that fits its dtype wherever `mask` is true.
    pub(crate) fn replaced(&self, mask: &Tensor, value: impl Into<Scalar>) -> Tensor {
        let value = Input::scalar(self.dtype(), value.into().to_word(self.dtype()));
        apply_broadcast(Op::Select, [mask.into(), value, self.into()], self.dtype(), self.device())
    }
}
