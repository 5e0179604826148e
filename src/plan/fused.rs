//! Fused elementwise expressions, and the plan that stores them.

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
    /// Like `Load`, from as many elements further on as an earlier step says, which is i32 or i64. Without that
    /// distance, the input's layout may lead outside its buffer.
    LoadMoved(u8, u8),
    /// What must be added to an input's position, which may be negative, to bring it below the size in a scalar.
    Overhang(u8, u8, Wrap),
    /// In the epilogue of a matrix product, its result.
    Product,
    /// An operation on earlier steps, rounded to this step's dtype. Unused arguments repeat the first.
    Apply(Op, [u8; 3]),
}

impl Action {
    /// The input whose layout this follows.
    pub fn input(self) -> Option<usize> {
        match self {
            Action::Load(input)
            | Action::Position(input)
            | Action::LoadMoved(input, _)
            | Action::Overhang(input, ..) => Some(input.into()),
            Action::Scalar(_) | Action::Product | Action::Apply(..) => None,
        }
    }
}

/// Which element of an axis stands in for a position beyond its ends. `kernels/fused/padding.cl` numbers them in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Wrap {
    Nearest,
    /// The one as far inside the end, which is itself not repeated.
    Reflect,
    Circular,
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
    /// Adds a step, and gives its number.
    pub fn push(&mut self, action: Action, dtype: DType) -> u8 {
        self.steps.push(Step { action, dtype });
        (self.steps.len() - 1) as u8
    }

    /// Adds an operation on one to three earlier steps.
    pub fn apply(&mut self, op: Op, arguments: &[u8], dtype: DType) -> u8 {
        self.push(Action::Apply(op, [0, 1, 2].map(|index| *arguments.get(index).unwrap_or(&arguments[0]))), dtype)
    }

    /// A step in `dtype`: itself, or a new one.
    pub fn cast(&mut self, step: u8, dtype: DType) -> u8 {
        if self.steps[usize::from(step)].dtype == dtype { step } else { self.apply(Op::Cast, &[step], dtype) }
    }

    pub fn moves_input(&self, input: usize) -> bool {
        self.steps.iter().any(|step| matches!(step.action, Action::LoadMoved(moved, _) if usize::from(moved) == input))
    }

    pub fn result_dtype(&self, result: usize) -> DType {
        self.steps[usize::from(self.results[result])].dtype
    }

    pub fn operations(&self) -> impl Iterator<Item = Op> + '_ {
        self.steps.iter().filter_map(|step| if let Action::Apply(op, _) = step.action { Some(op) } else { None })
    }

    /// Such as `map(mul,tanh)`, for errors and the profiler. A kernel that `stores` what it loads is a copy.
    pub fn name(&self, family: &str, stores: bool) -> String {
        let pads = self.steps.iter().any(|step| matches!(step.action, Action::Overhang(..)));
        let operations: Vec<_> = pads.then_some("pad").into_iter().chain(self.operations().map(Op::name)).collect();
        format!("{family}({})", if operations.is_empty() && stores { "copy".into() } else { operations.join(",") })
    }
}

pub(crate) struct Input<'a> {
    /// `None` for an input that gives only positions.
    pub buffer: Option<&'a Buffer>,
    pub dtype: DType,
    pub layout: &'a Layout,
}

impl Input<'_> {
    /// Which of a map's outputs overwrites this input.
    pub fn place_among(&self, outputs: &[Strided<'_>]) -> Option<usize> {
        outputs.iter().position(|output| self.buffer.is_some_and(|buffer| std::ptr::eq(buffer, output.buffer)))
    }
}

/// An expression with its arguments. Every input's layout has been broadcast to `shape`.
pub(crate) struct Fused<'a> {
    pub expression: &'a Expression,
    pub shape: &'a [usize],
    pub inputs: &'a [Input<'a>],
    /// As [`Scalar::to_word`](crate::Scalar::to_word) gives them.
    pub scalars: &'a [u64],
}

impl<'a> Fused<'a> {
    /// The number of lines along the last axis, and their length.
    pub fn rows_and_length(&self) -> [usize; 2] {
        let length = self.shape[self.shape.len() - 1];
        [self.numel() / length, length]
    }

    /// Limits of one kernel. Steps are numbered by a byte, and 24 pointers leave space in 256 bytes of arguments.
    pub const MAX_STEPS: usize = 250;
    pub const MAX_BUFFERS: usize = 24;

    pub fn numel(&self) -> usize {
        self.shape.iter().product()
    }

    /// The dtype of the first result.
    pub fn dtype(&self) -> DType {
        self.expression.result_dtype(0)
    }

    /// The elements themselves, if the expression only loads them.
    pub fn as_stored(&self) -> Option<Strided<'a>> {
        let ([_], [Input { buffer, dtype, layout }]) = (&self.expression.steps[..], self.inputs) else { return None };
        Some(Strided { buffer: (*buffer)?, dtype: *dtype, layout: (*layout).clone() })
    }

    /// The name of a kernel that takes these elements: the family's own, unless it computes them.
    pub fn name(&self, family: &str) -> String {
        if self.as_stored().is_some() { family.into() } else { self.expression.name(family, false) }
    }

    /// A bound on the magnitude of every position that the expression works with.
    pub fn reach(&self) -> usize {
        let reach = |(number, input): (usize, &Input<'_>)| {
            let anywhere = input.buffer.filter(|_| self.expression.moves_input(number));
            input.layout.last_position().max(anywhere.map_or(0, |buffer| buffer.capacity() / input.dtype.size()))
        };
        let sizes = self.expression.steps.iter().filter_map(|step| match step.action {
            Action::Overhang(_, size, _) => Some(self.scalars[usize::from(size)] as usize),
            _ => None,
        });
        self.inputs.iter().enumerate().map(reach).chain(sizes).fold(self.numel(), usize::max)
    }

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
        (self.numel() as u64).saturating_mul(self.expression.operations().count().max(1) as u64)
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
        let dtype = DType::U16;
        let mut expression = self.fused.expression.clone();
        expression.steps[0].dtype = dtype;
        let fused = Fused { expression: &expression, inputs: &[Input { dtype, ..*input }], ..self.fused };
        run(&Plan::Map(Map { fused, outputs: &[Strided { dtype, ..output.clone() }] }))
    }
}
