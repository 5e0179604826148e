//! A reduction over a short axis, written out as a map.

use smallvec::SmallVec;

use super::{Action, Expression, Fused, Input, Map, Reduce, Reduction, SquaringRange, Strided};
use crate::layout::Layout;
use crate::ops::{Binary, Op, Unary};
use crate::{DType, Scalar};

/// The longest axis that is reduced by writing its terms out, and the fewest elements that repay a program for that.
const SHORT_AXIS: usize = 8;
const WORTH_WRITING_OUT: usize = 1 << 16;

impl Reduce<'_> {
    /// Hands `run` the same work as a map, if that is faster. It is where a short axis lies nearest in memory: the sum
    /// of three coordinates is best computed as `x + y + z`, with vectors along the other axes.
    pub fn written_out<R>(&self, run: impl FnOnce(Map<'_>) -> R) -> Option<R> {
        let Fused { expression: original, shape, .. } = self.fused;
        let is_plain = matches!(self.reduction, Reduction::Sum | Reduction::Max | Reduction::Min | Reduction::Norm);
        if !is_plain || self.fused.numel() < WORTH_WRITING_OUT {
            return None;
        }
        let mut reduced = (0..shape.len()).filter(|&axis| self.reduced[axis] && shape[axis] > 1);
        let axis = reduced.next().filter(|&axis| shape[axis] <= SHORT_AXIS && reduced.next().is_none())?;
        let count = shape[axis];
        let is_last = shape[axis + 1..].iter().all(|&size| size == 1);
        if !(is_last || self.axes_by_stride().last() == Some(&axis))
            || count * (original.steps.len() + 6) + 16 > Fused::MAX_STEPS
            || count * self.fused.inputs.len() >= Fused::MAX_BUFFERS
        {
            return None;
        }

        let mut expression = Expression::default();
        let mut layouts = Vec::<(&Input<'_>, Layout)>::new();
        let mut terms = Vec::new();
        let wide = self.fused.dtype().computed_in();
        for position in 0..count {
            let mut places = SmallVec::<[u8; 16]>::new();
            for step in &original.steps {
                let mut sliced = |input: u8| {
                    let input = &self.fused.inputs[usize::from(input)];
                    let same = (input, input.layout.clone().select(axis, position));
                    let known =
                        layouts.iter().position(|(other, layout)| std::ptr::eq(*other, input) && *layout == same.1);
                    known.unwrap_or_else(|| {
                        layouts.push(same);
                        layouts.len() - 1
                    }) as u8
                };
                let action = match step.action {
                    Action::Load(input) => Action::Load(sliced(input)),
                    Action::Position(input) => Action::Position(sliced(input)),
                    Action::Apply(op, arguments) => Action::Apply(op, arguments.map(|step| places[usize::from(step)])),
                    Action::Scalar(scalar) => Action::Scalar(scalar),
                    Action::LoadMoved(..) | Action::Overhang(..) | Action::Product => return None,
                };
                // What does not vary along the axis is computed once.
                let known =
                    expression.steps.iter().position(|other| (other.action, other.dtype) == (action, step.dtype));
                places.push(known.map_or_else(|| expression.push(action, step.dtype), |known| known as u8));
            }
            terms.push(expression.cast(places[usize::from(original.results[0])], wide));
        }
        let mut joining = Joining { expression, scalars: self.fused.scalars.to_vec(), dtype: wide };
        let total = joining.reduce(self.reduction, &terms, self.divisor);
        let Joining { mut expression, scalars, .. } = joining;
        let result = expression.cast(total, self.dtype);
        expression.results.push(result);

        let layout = self.output_layout().select(axis, 0);
        let inputs: Vec<_> = layouts.iter().map(|(input, layout)| Input { layout, ..**input }).collect();
        let fused = Fused { expression: &expression, shape: &layout.shape, inputs: &inputs, scalars: &scalars };
        Some(run(Map { fused, outputs: &[Strided { buffer: self.output, dtype: self.dtype, layout: layout.clone() }] }))
    }
}

/// An expression to which the steps that join its terms are being added, in one dtype.
struct Joining {
    expression: Expression,
    scalars: Vec<u64>,
    dtype: DType,
}

impl Joining {
    fn reduce(&mut self, reduction: Reduction, terms: &[u8], divisor: f64) -> u8 {
        match reduction {
            Reduction::Max => self.join(Binary::Maximum, terms),
            Reduction::Min => self.join(Binary::Minimum, terms),
            Reduction::Norm => self.norm(terms),
            _ if divisor == 1.0 => self.join(Binary::Add, terms),
            _ => {
                let quotient = [self.join(Binary::Add, terms), self.scalar(divisor)];
                self.join(Binary::Div, &quotient)
            }
        }
    }

    fn norm(&mut self, terms: &[u8]) -> u8 {
        let SquaringRange { small, large, scale } = SquaringRange::of(self.dtype);
        let sizes = self.each(Unary::Abs, terms);
        let largest = self.join(Binary::Maximum, &sizes);
        let one = self.scalar(1.0);
        let mut factor = one;
        let mut inverse = one;
        let [up, down] = [scale, 1.0 / scale].map(|number| self.scalar(number));
        for (beyond, limit, [own, opposite]) in [(Binary::Lt, small, [up, down]), (Binary::Gt, large, [down, up])] {
            let limit = self.scalar(limit);
            let is_beyond = self.expression.apply(Op::Binary(beyond), &[largest, limit], DType::Bool);
            factor = self.expression.apply(Op::Select, &[is_beyond, own, factor], self.dtype);
            inverse = self.expression.apply(Op::Select, &[is_beyond, opposite, inverse], self.dtype);
        }
        let scaled: Vec<_> = terms.iter().map(|&term| self.join(Binary::Mul, &[term, factor])).collect();
        let squares = self.each(Unary::Square, &scaled);
        let sum = self.join(Binary::Add, &squares);
        let root = self.each(Unary::Sqrt, &[sum])[0];
        self.join(Binary::Mul, &[root, inverse])
    }

    fn each(&mut self, op: Unary, steps: &[u8]) -> Vec<u8> {
        steps.iter().map(|&step| self.expression.apply(Op::Unary(op), &[step], self.dtype)).collect()
    }

    fn join(&mut self, op: Binary, steps: &[u8]) -> u8 {
        steps[1..]
            .iter()
            .fold(steps[0], |total, &step| self.expression.apply(Op::Binary(op), &[total, step], self.dtype))
    }

    fn scalar(&mut self, number: f64) -> u8 {
        self.scalars.push(Scalar::from(number).to_word(self.dtype));
        self.expression.push(Action::Scalar((self.scalars.len() - 1) as u8), self.dtype)
    }
}
