//! Elementwise operations, constants and positions. All are lazy: each makes a pending node.

use smallvec::SmallVec;

use super::handle::InheritedMarks;
use super::vjp::Track;
use super::{Tensor, elementwise_vjp, nhwc};
use crate::graph::{self, Argument, Node, Recipe};
use crate::layout::{Shape, broadcast_shapes};
use crate::ops::{Binary, Op, Unary, unary_methods};
use crate::{DType, Device, Scalar};

/// An operand of an elementwise operation: a tensor or a scalar, with what the result takes over from it.
#[derive(Clone)]
pub(crate) struct Input {
    pub(super) argument: Argument,
    pub(super) track: Track,
    marks: InheritedMarks,
}

impl Input {
    /// `word` is as [`Scalar::to_word`] gives it.
    pub fn scalar(dtype: DType, word: u64) -> Input {
        Input { argument: Argument::Scalar { dtype, word }, track: Track::default(), marks: InheritedMarks::default() }
    }

    pub(super) fn shape(&self) -> &[usize] {
        match &self.argument {
            Argument::View(view) => &view.layout.shape,
            Argument::Scalar { .. } => &[],
        }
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
        Input { argument: Argument::View(tensor.view), track: tensor.track, marks: tensor.marks.inherited() }
    }
}

impl From<&Tensor> for Input {
    fn from(tensor: &Tensor) -> Input {
        let argument = Argument::View(tensor.view.clone());
        Input { argument, track: tensor.track.clone(), marks: tensor.marks.inherited() }
    }
}

/// `op` of inputs that broadcast to `shape`, and have the dtypes that `op` takes. The result has `dtype`.
#[inline(never)]
pub(crate) fn apply<const N: usize>(
    op: Op,
    inputs: [Input; N],
    shape: &[usize],
    dtype: DType,
    device: &Device,
) -> Tensor {
    let channel_axis = inputs.iter().find_map(|input| nhwc::channel_axis(&input.argument, shape));
    apply_in_layout(op, inputs, shape, dtype, device, channel_axis)
}

/// [`apply`], in the shape that the inputs broadcast to.
#[inline(never)]
pub(super) fn apply_broadcast<const N: usize>(op: Op, inputs: [Input; N], dtype: DType, device: &Device) -> Tensor {
    let shape = inputs.iter().try_fold(Shape::new(), |shape, input| broadcast_shapes(&shape, input.shape()));
    apply(op, inputs, &shape.expect("the shapes broadcast"), dtype, device)
}

/// The result is NHWC in memory if there is a `channel_axis`, and otherwise contiguous.
fn apply_in_layout<const N: usize>(
    op: Op,
    inputs: [Input; N],
    shape: &[usize],
    dtype: DType,
    device: &Device,
    channel_axis: Option<usize>,
) -> Tensor {
    let defer = |arguments| match channel_axis {
        None => Tensor::from_view(graph::defer(device.backend(), Recipe::Apply(op, arguments), dtype, shape), device),
        Some(axis) => nhwc::defer(op, arguments, shape, axis, dtype, device),
    };
    let marks = InheritedMarks::of_result(op, &inputs.each_ref().map(|input| input.marks));
    let mut result = if inputs.iter().any(|input| input.track.is_open()) {
        let result = defer(inputs.iter().map(|input| input.argument.clone()).collect());
        elementwise_vjp::record(result, op, &inputs)
    } else {
        defer(SmallVec::from_iter(inputs.map(|input| input.argument)))
    };
    result.marks.inherit(marks);
    result
}

impl Tensor {
    #[inline(never)]
    pub(crate) fn full_unchecked(shape: &[usize], value: Scalar, dtype: DType, device: &Device) -> Tensor {
        apply(Op::Cast, [Input::scalar(dtype, value.to_word(dtype))], shape, dtype, device)
    }

    pub(crate) fn zeros_unchecked(shape: &[usize], dtype: DType, device: &Device) -> Tensor {
        Tensor::full_unchecked(shape, 0.into(), dtype, device)
    }

    /// An iota: 0, 1, 2 and so on in row-major order, as i64. Every view of it fuses, so it is never stored.
    pub(crate) fn positions(shape: &[usize], device: &Device) -> Tensor {
        Tensor::from_view(Node::positions(shape), device)
    }

    /// The two halves of the Philox block for each of these u64 counters.
    pub(crate) fn random_words(&self, stream: u64, seed: u64) -> [Tensor; 2] {
        let scalar = |word| Input::scalar(DType::U64, word);
        [false, true].map(|second| {
            let arguments = [self.into(), scalar(stream), scalar(seed)];
            apply(Op::Random { second }, arguments, self.shape(), DType::U64, self.device())
        })
    }

    /// A pending, contiguous copy in any dtype.
    pub(super) fn pending_copy(&self, dtype: DType) -> Tensor {
        apply_in_layout(Op::Cast, [self.into()], self.shape(), dtype, &self.device, None)
    }

    /// Converts to a dtype that the device has, as a step of a computation.
    ///
    /// `to_dtype` is this with the handle's marks copied too, so that a frozen parameter stays frozen.
    #[inline(never)]
    pub(crate) fn cast(&self, dtype: DType) -> Tensor {
        if dtype == self.dtype() {
            return self.unchanged();
        }
        apply(Op::Cast, [self.into()], self.shape(), dtype, &self.device)
    }

    /// [`Tensor::cast`]. Pending work that was reshaped is cast in its own shape, in which any consumer can fuse it.
    ///
    /// `rope` gives such a result, and keys pass from it to a cache of another dtype.
    pub(crate) fn cast_below_reshape(&self, dtype: DType) -> Tensor {
        let node = &self.view.node;
        let is_reshaped = node.shape[..] != *self.shape() && node.numel() == self.numel();
        if !is_reshaped || !self.layout().is_contiguous() || !node.is_pending() {
            return self.cast(dtype);
        }
        self.reshape_unchecked(&node.shape).cast(dtype).reshape_unchecked(self.shape())
    }

    /// This tensor in the float dtype that it is computed in: f32, or f64 if it is f64.
    pub(crate) fn widened(&self) -> Tensor {
        self.cast(self.dtype().or_f32().computed_in())
    }

    /// Any row of the table with one operand. The row's dtype rule must allow this tensor's dtype.
    #[inline(never)]
    pub(crate) fn unary(&self, op: Unary) -> Tensor {
        let (operand_dtype, result_dtype) = op.row().rule.dtypes(self.dtype());
        apply(Op::Unary(op), [self.cast(operand_dtype).into()], self.shape(), result_dtype, self.device())
    }

    /// `value` must fit this tensor's dtype.
    pub(crate) fn masked_fill_unchecked(&self, mask: &Tensor, value: impl Into<Scalar>) -> Tensor {
        let value = Input::scalar(self.dtype(), value.into().to_word(self.dtype()));
        apply_broadcast(Op::Select, [mask.into(), value, self.into()], self.dtype(), self.device())
    }
}

macro_rules! public_unary_methods {
    ($($(#[$doc:meta])* $variant:ident $visibility:vis $method:ident;)*) => {
        /// # Functions of one tensor
        ///
        /// These cannot fail: where the result is a float, integers and bools become f32.
        ///
        /// ```
        /// # use cltensor::{Device, Tensor};
        /// let x = Tensor::from_vec(vec![-4, 9], [2], &Device::cpu())?;
        /// assert_eq!(x.abs().sqrt().to_vec::<f32>()?, [2.0, 3.0]);
        /// assert_eq!(x.sqrt().isnan().to_vec::<bool>()?, [true, false]);
        /// # Ok::<(), cltensor::Error>(())
        /// ```
        impl Tensor {$(
            $(#[$doc])*
            $visibility fn $method(&self) -> Tensor {
                self.unary(Unary::$variant)
            }
        )*}
    };
}
unary_methods!(public_unary_methods);

/// The right operand of an unchecked binary method. Nothing is promoted.
pub(crate) trait RightOperand {
    fn apply_to(self, left: &Tensor, op: Binary) -> Tensor;
}

/// A tensor must have the left operand's dtype, and a shape that broadcasts with it.
impl RightOperand for &Tensor {
    #[inline(never)]
    fn apply_to(self, left: &Tensor, op: Binary) -> Tensor {
        let (_, result_dtype) = op.row().rule.dtypes(left.dtype());
        apply_broadcast(Op::Binary(op), [left.into(), self.into()], result_dtype, left.device())
    }
}

/// A scalar must fit the left operand's dtype.
impl<S: Into<Scalar>> RightOperand for S {
    #[inline(never)]
    fn apply_to(self, left: &Tensor, op: Binary) -> Tensor {
        let (dtype, result_dtype) = op.row().rule.dtypes(left.dtype());
        let scalar = Input::scalar(dtype, self.into().to_word(dtype.computed_in()));
        apply(Op::Binary(op), [left.into(), scalar], left.shape(), result_dtype, left.device())
    }
}

macro_rules! unchecked_binary_methods {
    ($($method:ident => $variant:ident,)*) => {
        impl Tensor {$(
            pub(crate) fn $method(&self, other: impl RightOperand) -> Tensor {
                other.apply_to(self, Binary::$variant)
            }
        )*}
    };
}
unchecked_binary_methods! {
    add_unchecked => Add,
    sub_unchecked => Sub,
    mul_unchecked => Mul,
    div_unchecked => Div,
    eq_unchecked => Eq,
    lt_unchecked => Lt,
    gt_unchecked => Gt,
    minimum_unchecked => Minimum,
    maximum_unchecked => Maximum,
    bitand_unchecked => BitAnd,
    bitor_unchecked => BitOr,
    shr_unchecked => Shr,
}
