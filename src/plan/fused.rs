//! Fused elementwise expressions, and the plan that stores them.

use smallvec::SmallVec;

use super::{Plan, Strided};
use crate::DType;
use crate::buffer::Buffer;
use crate::layout::Layout;
use crate::ops::Op;

/// Where a step's value comes from. An `input` or a `scalar` below is a place in that list of [`Fused`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Action {
    /// `Load(input)`: the input's element.
    Load(u8),
    /// `Position(input)`: the position that the input's layout gives, as i64. That input has no buffer.
    Position(u8),
    /// `Scalar(scalar)`. For f16 and bf16 it is a full f32.
    Scalar(u8),
    /// `LoadMoved(input, step)`: a load under padding. The earlier step, an i32 or i64, is added to the position.
    /// Without that correction, the input's layout may lead outside its buffer.
    LoadMoved(u8, u8),
    /// `Overhang(input, scalar, wrap)`: what must be added to a coordinate to bring it into `0..size`. The coordinate
    /// is the input's position, which may be negative, and the size is the scalar.
    Overhang(u8, u8, Wrap),
    /// In the epilogue of a GEMM, the GEMM's result.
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

/// Which element of an axis stands in for a position beyond its ends. `kernels/fused/padding.cl` numbers them in this
/// order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Wrap {
    /// `a a | a b c`
    Nearest,
    /// `c b | a b c`
    Reflect,
    /// `b c | a b c`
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
    /// The expression whose result is its one input.
    pub fn load(dtype: DType) -> Expression {
        let mut expression = Expression::default();
        let step = expression.push(Action::Load(0), dtype);
        expression.results.push(step);
        expression
    }

    /// Adds a step, and gives its number.
    pub fn push(&mut self, action: Action, dtype: DType) -> u8 {
        self.steps.push(Step { action, dtype });
        (self.steps.len() - 1) as u8
    }

    /// Adds an operation on one to three earlier steps.
    pub fn apply(&mut self, op: Op, arguments: &[u8], dtype: DType) -> u8 {
        let arguments = [0, 1, 2].map(|index| *arguments.get(index).unwrap_or(&arguments[0]));
        self.push(Action::Apply(op, arguments), dtype)
    }

    /// The step itself if it has `dtype`, and otherwise a new step that converts it.
    pub fn cast(&mut self, step: u8, dtype: DType) -> u8 {
        if self.steps[usize::from(step)].dtype == dtype { step } else { self.apply(Op::Cast, &[step], dtype) }
    }

    /// Whether a `LoadMoved` reads this input, which may then read any element of its buffer.
    pub fn moves_input(&self, input: usize) -> bool {
        self.steps.iter().any(|step| matches!(step.action, Action::LoadMoved(moved, _) if usize::from(moved) == input))
    }

    /// In an epilogue, the steps that depend on the product and have its dtype. The first is the product itself.
    pub fn steps_from_product(&self) -> impl Iterator<Item = usize> {
        let mut depends = SmallVec::<[bool; 32]>::new();
        for step in &self.steps {
            depends.push(match step.action {
                Action::Apply(_, arguments) => arguments.iter().any(|&argument| depends[usize::from(argument)]),
                action => action == Action::Product,
            });
        }
        (0..self.steps.len()).filter(move |&step| depends[step] && self.steps[step].dtype == self.result_dtype(0))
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
        let mut names: Vec<_> = pads.then_some("pad").into_iter().chain(self.operations().map(Op::name)).collect();
        if names.is_empty() && stores {
            names.push("copy");
        }
        format!("{family}({})", names.join(","))
    }
}

/// One input of a fused expression.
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
#[derive(Clone, Copy)]
pub(crate) struct Fused<'a> {
    pub expression: &'a Expression,
    pub shape: &'a [usize],
    pub inputs: &'a [Input<'a>],
    /// As [`Scalar::to_word`](crate::Scalar::to_word) gives them.
    pub scalars: &'a [u64],
}

impl<'a> Fused<'a> {
    /// Limits of one kernel. Steps are numbered by a byte, and 24 pointers leave space in 256 bytes of arguments.
    pub const MAX_STEPS: usize = 250;
    pub const MAX_BUFFERS: usize = 24;

    /// The number of lines along the last axis, and their length.
    pub fn rows_and_length(&self) -> [usize; 2] {
        let length = self.shape[self.shape.len() - 1];
        [self.numel() / length, length]
    }

    pub fn numel(&self) -> usize {
        self.shape.iter().product()
    }

    /// The dtype of the first result.
    pub fn dtype(&self) -> DType {
        self.expression.result_dtype(0)
    }

    /// The elements themselves, if the expression only loads them.
    pub fn as_stored(&self) -> Option<Strided<'a>> {
        let [_] = self.expression.steps[..] else { return None };
        let [Input { buffer, dtype, layout }] = self.inputs else { return None };
        Some(Strided { buffer: (*buffer)?, dtype: *dtype, layout: (*layout).clone() })
    }

    /// The name of a kernel with this input: `sum` if the input is stored, and `sum(mul,exp)` if it is fused.
    pub fn name(&self, family: &str) -> String {
        if self.as_stored().is_some() { family.into() } else { self.expression.name(family, false) }
    }

    /// A bound on the magnitude of every position that the expression works with.
    pub fn reach(&self) -> usize {
        let mut reach = self.numel();
        for (number, input) in self.inputs.iter().enumerate() {
            reach = reach.max(input.layout.last_position());
            if let Some(buffer) = input.buffer
                && self.expression.moves_input(number)
            {
                reach = reach.max(buffer.capacity() / input.dtype.size());
            }
        }
        for step in &self.expression.steps {
            if let Action::Overhang(_, size, _) = step.action {
                reach = reach.max(self.scalars[usize::from(size)] as usize);
            }
        }
        reach
    }

    /// Counts each element of an input once, however often it is broadcast.
    pub fn bytes_read(&self) -> usize {
        let stored = self.inputs.iter().filter(|input| input.buffer.is_some());
        let read = stored.map(|input| {
            let distinct = input.layout.axes().filter(|&(_, stride)| stride != 0);
            input.dtype.size() * distinct.map(|(size, _)| size).product::<usize>()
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
#[derive(Clone, Copy)]
pub(crate) struct Map<'a> {
    pub fused: Fused<'a>,
    pub outputs: &'a [Strided<'a>],
}

impl Map<'_> {
    /// Hands `run` this plan, [with exact copies](Map::with_exact_copies).
    pub fn with_plan<R>(self, run: impl FnOnce(&Plan<'_>) -> R) -> R {
        self.with_exact_copies(|map| run(&Plan::Map(map)))
    }

    /// A map that only copies f16 or bf16 becomes one of u16, since a trip through f32 changes NaNs' bits.
    pub fn with_exact_copies<R>(self, run: impl FnOnce(Map<'_>) -> R) -> R {
        debug_assert!(self.reads_donors_in_place());
        let loads_halves =
            |step: &Step| matches!(step, Step { action: Action::Load(_), dtype: DType::F16 | DType::BF16 });
        if !self.fused.expression.steps.iter().all(loads_halves) {
            return run(self);
        }
        let dtype = DType::U16;
        let mut expression = self.fused.expression.clone();
        expression.steps.iter_mut().for_each(|step| step.dtype = dtype);
        let inputs: SmallVec<[_; 2]> = self.fused.inputs.iter().map(|input| Input { dtype, ..*input }).collect();
        let outputs: SmallVec<[_; 2]> = self.outputs.iter().map(|output| Strided { dtype, ..output.clone() }).collect();
        run(Map { fused: Fused { expression: &expression, inputs: &inputs, ..self.fused }, outputs: &outputs })
    }

    /// Whether each input that an output overwrites has that output's dtype and positions.
    fn reads_donors_in_place(&self) -> bool {
        let is_dense = |layout: &Layout| layout.is_contiguous() && layout.offset == 0;
        self.fused.inputs.iter().all(|input| {
            input
                .place_among(self.outputs)
                .map(|place| &self.outputs[place])
                .is_none_or(|output| is_dense(input.layout) && is_dense(&output.layout) && input.dtype == output.dtype)
        })
    }
}
