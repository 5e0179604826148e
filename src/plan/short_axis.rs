//! A reduction over a short axis, unrolled into a map.
//!
//! Where the reduced axis is innermost in memory, a kernel's vectors would be mostly empty. The sum of three
//! coordinates is faster as `x + y + z`, with the vectors along the other axes.

use smallvec::SmallVec;

use super::{Action, Expression, Fused, Input, Map, Reduce, Reduction, SquaringRange, Step, Strided};
use crate::layout::Layout;
use crate::ops::{Binary, Op, Unary};
use crate::{DType, Scalar};

const MAX_UNROLLED_LENGTH: usize = 8;
/// With fewer elements, the gain does not repay the build of another program.
const MIN_ELEMENTS: usize = 1 << 16;
/// Room for the steps that combine the terms: so many for each term, and so many more. A norm needs the most.
const STEPS_FOR_EACH_TERM: usize = 6;
const FIXED_STEPS: usize = 16;

impl Reduce<'_> {
    /// Hands `run` the same work as a map, if that is faster. Otherwise it gives `None`, and `run` is not called.
    pub fn unrolled<R>(&self, run: impl FnOnce(Map<'_>) -> R) -> Option<R> {
        let axis = self.axis_to_unroll()?;
        let mut unrolled = Unrolled {
            expression: Expression::default(),
            inputs: Vec::new(),
            scalars: self.fused.scalars.to_vec(),
            dtype: self.fused.dtype().computed_in(),
        };
        let mut terms = Vec::new();
        for position in 0..self.fused.shape[axis] {
            terms.push(unrolled.term(&self.fused, axis, position)?);
        }
        let total = unrolled.reduce(self.reduction, &terms, self.divisor);
        let Unrolled { mut expression, inputs, scalars, .. } = unrolled;
        let result = expression.cast(total, self.dtype);
        expression.results.push(result);

        let layout = self.output_layout().select(axis, 0);
        let inputs: Vec<_> = inputs.iter().map(|(input, layout)| Input { layout, ..**input }).collect();
        let fused = Fused { expression: &expression, shape: &layout.shape, inputs: &inputs, scalars: &scalars };
        let output = Strided { buffer: self.output, dtype: self.dtype, layout: layout.clone() };
        Some(run(Map { fused, outputs: &[output] }))
    }

    /// The one reduced axis, if it is short and innermost, and its terms fit in one kernel.
    fn axis_to_unroll(&self) -> Option<usize> {
        let Fused { expression, shape, inputs, .. } = self.fused;
        let can_unroll = matches!(self.reduction, Reduction::Sum | Reduction::Max | Reduction::Min | Reduction::Norm);
        if !can_unroll || self.fused.numel() < MIN_ELEMENTS {
            return None;
        }
        let mut reduced = (0..shape.len()).filter(|&axis| self.reduced[axis] && shape[axis] > 1);
        let axis = reduced.next()?;
        let length = shape[axis];
        if reduced.next().is_some() || length > MAX_UNROLLED_LENGTH {
            return None;
        }
        let is_last = shape[axis + 1..].iter().all(|&size| size == 1);
        let is_innermost = is_last || self.axes_by_stride().last() == Some(&axis);
        let fits = length * (expression.steps.len() + STEPS_FOR_EACH_TERM) + FIXED_STEPS <= Fused::MAX_STEPS
            && length * inputs.len() < Fused::MAX_BUFFERS;
        (is_innermost && fits).then_some(axis)
    }
}

/// The map's expression, while it is being built.
struct Unrolled<'a> {
    expression: Expression,
    /// Each is one of the reduction's inputs, with the layout of one of its slices along the axis.
    inputs: Vec<(&'a Input<'a>, Layout)>,
    scalars: Vec<u64>,
    /// The dtype in which the terms are combined.
    dtype: DType,
}

impl<'a> Unrolled<'a> {
    /// Adds a copy of the original expression, for one position of the axis. It gives `None` if that has padding.
    fn term(&mut self, original: &Fused<'a>, axis: usize, position: usize) -> Option<u8> {
        let inputs = original.inputs;
        let mut copies = SmallVec::<[u8; 16]>::new();
        for &Step { action, dtype } in &original.expression.steps {
            let action = match action {
                Action::Load(input) => Action::Load(self.slice(&inputs[usize::from(input)], axis, position)),
                Action::Position(input) => Action::Position(self.slice(&inputs[usize::from(input)], axis, position)),
                Action::Apply(op, arguments) => Action::Apply(op, arguments.map(|step| copies[usize::from(step)])),
                Action::Scalar(scalar) => Action::Scalar(scalar),
                Action::LoadMoved(..) | Action::Overhang(..) | Action::Product => return None,
            };
            // What does not vary along the axis is computed once.
            copies.push(match self.expression.steps.iter().position(|&known| known == Step { action, dtype }) {
                Some(known) => known as u8,
                None => self.expression.push(action, dtype),
            });
        }
        let result = copies[usize::from(original.expression.results[0])];
        Some(self.expression.cast(result, self.dtype))
    }

    /// The number of the map's input that is this slice of `input`.
    fn slice(&mut self, input: &'a Input<'a>, axis: usize, position: usize) -> u8 {
        let layout = input.layout.clone().select(axis, position);
        let is_same =
            |(known, known_layout): &(&Input<'_>, Layout)| std::ptr::eq(*known, input) && *known_layout == layout;
        if let Some(number) = self.inputs.iter().position(is_same) {
            return number as u8;
        }
        self.inputs.push((input, layout));
        (self.inputs.len() - 1) as u8
    }

    fn reduce(&mut self, reduction: Reduction, terms: &[u8], divisor: f64) -> u8 {
        match reduction {
            Reduction::Max => self.fold(Binary::Maximum, terms),
            Reduction::Min => self.fold(Binary::Minimum, terms),
            Reduction::Norm => self.norm(terms),
            _ if divisor == 1.0 => self.fold(Binary::Add, terms),
            _ => {
                let sum = self.fold(Binary::Add, terms);
                let divisor = self.scalar(divisor);
                self.binary(Binary::Div, sum, divisor)
            }
        }
    }

    /// `sqrt(sum((x * factor)^2)) / factor`, with the factor that [`SquaringRange`] gives for the largest term.
    fn norm(&mut self, terms: &[u8]) -> u8 {
        let SquaringRange { small, large, scale } = SquaringRange::of(self.dtype);
        let magnitudes: Vec<_> = terms.iter().map(|&term| self.unary(Unary::Abs, term)).collect();
        let largest = self.fold(Binary::Maximum, &magnitudes);

        let one = self.scalar(1.0);
        let up = self.scalar(scale);
        let down = self.scalar(1.0 / scale);
        let is_small = self.compare(Binary::Lt, largest, small);
        let factor = self.select(is_small, up, one);
        let inverse = self.select(is_small, down, one);
        let is_large = self.compare(Binary::Gt, largest, large);
        let factor = self.select(is_large, down, factor);
        let inverse = self.select(is_large, up, inverse);

        let scaled: Vec<_> = terms.iter().map(|&term| self.binary(Binary::Mul, term, factor)).collect();
        let squares: Vec<_> = scaled.iter().map(|&term| self.unary(Unary::Square, term)).collect();
        let sum = self.fold(Binary::Add, &squares);
        let root = self.unary(Unary::Sqrt, sum);
        self.binary(Binary::Mul, root, inverse)
    }

    fn fold(&mut self, op: Binary, steps: &[u8]) -> u8 {
        steps[1..].iter().fold(steps[0], |total, &step| self.binary(op, total, step))
    }

    fn unary(&mut self, op: Unary, step: u8) -> u8 {
        self.expression.apply(Op::Unary(op), &[step], self.dtype)
    }

    fn binary(&mut self, op: Binary, left: u8, right: u8) -> u8 {
        self.expression.apply(Op::Binary(op), &[left, right], self.dtype)
    }

    fn compare(&mut self, op: Binary, step: u8, limit: f64) -> u8 {
        let limit = self.scalar(limit);
        self.expression.apply(Op::Binary(op), &[step, limit], DType::Bool)
    }

    fn select(&mut self, condition: u8, if_true: u8, if_false: u8) -> u8 {
        self.expression.apply(Op::Select, &[condition, if_true, if_false], self.dtype)
    }

    fn scalar(&mut self, number: f64) -> u8 {
        self.scalars.push(Scalar::from(number).to_word(self.dtype));
        self.expression.push(Action::Scalar((self.scalars.len() - 1) as u8), self.dtype)
    }
}
