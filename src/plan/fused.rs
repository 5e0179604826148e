//! Fused elementwise expressions, and the two plans that consume them.

use smallvec::SmallVec;

use super::{Plan, Strided};
use crate::DType;
use crate::buffer::Buffer;
use crate::layout::Layout;
use crate::ops::Op;

/// Where a step's value comes from. Each number indexes a list of [`Fused`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Action {
    /// An input's element.
    Load(u8),
    /// An input's position, as i64. That input has a layout and no buffer.
    Position(u8),
    /// A scalar. For f16 and bf16 it is a full f32.
    Scalar(u8),
    /// In the epilogue of a matrix product, its result.
    #[allow(dead_code)]
    Product,
    /// An operation on earlier steps, rounded to this step's dtype. Unused arguments repeat the first.
    Apply(Op, [u8; 3]),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Step {
    pub action: Action,
    pub dtype: DType,
}

/// An expression's structure, free of sizes and values: what a compiled program depends on.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Expression {
    pub steps: SmallVec<[Step; 16]>,
    /// The steps whose values are wanted.
    pub results: SmallVec<[u8; 8]>,
}

impl Expression {
    pub fn result_dtype(&self, result: usize) -> DType {
        self.steps[usize::from(self.results[result])].dtype
    }

    pub fn operations(&self) -> impl Iterator<Item = Op> + '_ {
        self.steps.iter().filter_map(|step| if let Action::Apply(op, _) = step.action { Some(op) } else { None })
    }

    /// Such as `map(mul,tanh)`, for errors and the profiler. A kernel that `stores` what it loads is a copy.
    pub fn name(&self, family: &str, stores: bool) -> String {
        let operations: Vec<_> = self.operations().map(Op::name).collect();
        format!("{family}({})", if operations.is_empty() && stores { "copy".into() } else { operations.join(",") })
    }
}

pub(crate) struct Input<'a> {
    /// `None` for an input that gives only positions.
    pub buffer: Option<&'a Buffer>,
    pub dtype: DType,
    pub layout: &'a Layout,
}

/// An expression with its arguments. Every input's layout has been broadcast to `shape`.
pub(crate) struct Fused<'a> {
    pub expression: &'a Expression,
    pub shape: &'a [usize],
    pub inputs: &'a [Input<'a>],
    /// As [`Scalar::to_word`](crate::Scalar::to_word) gives them.
    pub scalars: &'a [u64],
}

impl Fused<'_> {
    /// Counts each element of an input once, however often it is broadcast.
    pub fn bytes_read(&self) -> usize {
        let stored = self.inputs.iter().filter(|input| input.buffer.is_some());
        let read = stored.map(|input| {
            input.dtype.size() * input.layout.axes().filter(|axis| axis.1 != 0).map(|axis| axis.0).product::<usize>()
        });
        read.fold(0, usize::saturating_add)
    }

    /// Counts every operation as one.
    pub fn flops(&self) -> u64 {
        (self.shape.iter().product::<usize>() as u64).saturating_mul(self.expression.operations().count().max(1) as u64)
    }
}

/// Stores each result of an expression in an output of the same shape and dtype.
///
/// No output overlaps itself or another. It shares a buffer with an input only if both have one dtype and layout.
pub(crate) struct Map<'a> {
    pub fused: Fused<'a>,
    pub outputs: &'a [Strided<'a>],
}

impl Map<'_> {
    /// Hands `run` this plan. A plain copy of f16 or bf16 becomes one of u16, since a trip through f32 changes NaNs' bits.
    pub fn with_plan<R>(self, run: impl FnOnce(&Plan<'_>) -> R) -> R {
        let ([Step { action: Action::Load(_), dtype: DType::F16 | DType::BF16 }], [input], [output]) =
            (&self.fused.expression.steps[..], self.fused.inputs, self.outputs)
        else {
            return run(&Plan::Map(self));
        };
        let (dtype, mut expression) = (DType::U16, self.fused.expression.clone());
        expression.steps[0].dtype = dtype;
        let fused = Fused { expression: &expression, inputs: &[Input { dtype, ..*input }], ..self.fused };
        run(&Plan::Map(Map { fused, outputs: &[Strided { dtype, ..output.clone() }] }))
    }
}

/// Floats are accumulated in the type they are computed in. Integer sums and products are given u64.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Reduction {
    /// A float sum is divided by the plan's divisor.
    Sum,
    Prod,
    Max,
    Min,
    /// The row-major position among the reduced axes of the first extreme, which NaN is.
    ArgMax,
    ArgMin,
    /// `(Σx² - (Σx)² / n) / divisor`. Given deviations from a rounded mean, the second term corrects that rounding.
    Variance,
}

/// Reduces the one result of an expression over some axes, into a contiguous output.
pub(crate) struct Reduce<'a> {
    pub fused: Fused<'a>,
    pub reduction: Reduction,
    /// For each axis, whether it is reduced.
    pub reduced: &'a [bool],
    pub divisor: f64,
    pub output: &'a Buffer,
    pub dtype: DType,
}

impl Reduce<'_> {
    /// Where each element of the expression ends up in the output: the stride of a reduced axis is zero.
    pub fn output_layout(&self) -> Layout {
        let kept = self.fused.shape.iter().zip(self.reduced).map(|(&size, &reduced)| if reduced { 1 } else { size });
        Layout::contiguous(&kept.collect::<SmallVec<[_; 4]>>()).broadcast_to(self.fused.shape)
    }

    /// The axes of more than one element, from the farthest apart in memory to the nearest.
    pub fn axes_by_stride(&self) -> SmallVec<[usize; 4]> {
        let mut axes: SmallVec<[_; 4]> = (0..self.reduced.len()).filter(|&axis| self.fused.shape[axis] > 1).collect();
        let counts_positions = matches!(self.reduction, Reduction::ArgMax | Reduction::ArgMin);
        if !counts_positions || axes.iter().filter(|&&axis| self.reduced[axis]).count() == 1 {
            let stride =
                |axis: usize| self.fused.inputs.iter().map(move |input| input.layout.strides[axis].unsigned_abs());
            axes.sort_by_key(|&axis| std::cmp::Reverse(stride(axis).max()));
        }
        axes
    }
}
