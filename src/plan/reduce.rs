//! The plan of a reduction.

use smallvec::SmallVec;

use super::{Action, Expression, Fused, Input, Map, Strided};
use crate::buffer::Buffer;
use crate::layout::Layout;
use crate::ops::{Binary, Op};
use crate::{DType, Scalar};

/// The longest axis that is reduced by writing its terms out, and the fewest elements that repay a program for that.
const SHORT_AXIS: usize = 8;
const WORTH_WRITING_OUT: usize = 1 << 16;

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

    /// Hands `run` the same work as a map, if that is faster. It is where a short axis lies nearest in memory: the sum
    /// of three coordinates is best computed as `x + y + z`, with vectors along the other axes.
    pub fn written_out<R>(&self, run: impl FnOnce(Map<'_>) -> R) -> Option<R> {
        let Fused { expression: original, shape, .. } = self.fused;
        let join = match self.reduction {
            _ if self.fused.numel() < WORTH_WRITING_OUT => return None,
            Reduction::Sum => Op::Binary(Binary::Add),
            Reduction::Max => Op::Binary(Binary::Maximum),
            Reduction::Min => Op::Binary(Binary::Minimum),
            _ => return None,
        };
        let mut reduced = (0..shape.len()).filter(|&axis| self.reduced[axis] && shape[axis] > 1);
        let axis = reduced.next().filter(|&axis| shape[axis] <= SHORT_AXIS && reduced.next().is_none())?;
        let (count, is_last) = (shape[axis], shape[axis + 1..].iter().all(|&size| size == 1));
        if !(is_last || self.axes_by_stride().last() == Some(&axis))
            || count * (original.steps.len() + 2) + 3 > Fused::MAX_STEPS
            || count * self.fused.inputs.len() >= Fused::MAX_BUFFERS
        {
            return None;
        }

        let (mut expression, mut layouts, mut total) =
            (Expression::default(), Vec::<(&Input<'_>, Layout)>::new(), None);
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
            let term = expression.cast(places[usize::from(original.results[0])], wide);
            total = Some(total.map_or(term, |total| expression.apply(join, &[total, term], wide)));
        }
        let (mut total, mut scalars) = (total?, self.fused.scalars.to_vec());
        if self.divisor != 1.0 {
            let divisor = expression.push(Action::Scalar(scalars.len() as u8), wide);
            scalars.push(Scalar::from(self.divisor).to_word(wide));
            total = expression.apply(Op::Binary(Binary::Div), &[total, divisor], wide);
        }
        let result = expression.cast(total, self.dtype);
        expression.results.push(result);

        let layout = self.output_layout().select(axis, 0);
        let inputs: Vec<_> = layouts.iter().map(|(input, layout)| Input { layout, ..**input }).collect();
        let fused = Fused { expression: &expression, shape: &layout.shape, inputs: &inputs, scalars: &scalars };
        Some(run(Map { fused, outputs: &[Strided { buffer: self.output, dtype: self.dtype, layout: layout.clone() }] }))
    }
}
