//! The gradient rule of elementwise operations, which works out the formulas in their table.

use smallvec::SmallVec;

use super::Tensor;
use super::elementwise::{Input, apply_broadcast};
use super::vjp::Spec;
use crate::graph::Argument;
use crate::ops::{Derivative, Op, Term, Unary};
use crate::{DType, Device, Scalar};

/// The result of `op`, on the tapes of its inputs.
pub(super) fn record(result: Tensor, op: Op, inputs: &[Input]) -> Tensor {
    let tracks: SmallVec<[_; 3]> = inputs.iter().map(|input| &input.track).collect();
    let forms: SmallVec<[_; 3]> =
        inputs.iter().map(|input| Spec { shape: input.shape().into(), dtype: input.dtype() }).collect();
    let slopes = match op {
        Op::Unary(op) => op.derivatives(),
        Op::Binary(op) => op.derivatives(),
        Op::Random { .. } => &[],
        Op::Cast => {
            return result.with_vjp(&tracks, |_| move |gradient, inputs| inputs.add(0, || gradient.sum_to(&forms[0])));
        }
        Op::Select => {
            let condition = tensor_of(inputs[0].clone(), result.device());
            return result.with_vjp(&tracks, |_| {
                move |gradient, inputs| {
                    inputs.add(1, || gradient.masked_fill_unchecked(&condition.logical_not(), 0).sum_to(&forms[1]))?;
                    inputs.add(2, || gradient.masked_fill_unchecked(&condition, 0).sum_to(&forms[2]))
                }
            });
        }
    };
    if slopes.is_empty() {
        return result;
    }
    result.with_vjp(&tracks, |result| {
        let is_read = |given| slopes.iter().zip(&tracks).any(|(slope, track)| track.is_open() && slope.reads(given));
        let result = is_read(1).then(|| Input::from(result));
        let [x, y] = [0, 1].map(|input| inputs.get(input).filter(|_| is_read(2 + input)).cloned());
        move |gradient, inputs| {
            let dtype = gradient.dtype().computed_in();
            let device = gradient.device();
            let of_result = Input::from(&gradient);
            let given = [Some(&of_result), result.as_ref(), x.as_ref(), y.as_ref()];
            let mut formula = Formula { given, known: Vec::new(), dtype, device };
            slopes.iter().zip(&forms).enumerate().try_for_each(|(input, (&slope, form))| {
                inputs.add(input, || match slope.0 {
                    Term::Given(0) => gradient.sum_to(form),
                    _ => tensor_of(formula.value(slope), device).sum_to(form),
                })
            })
        }
    })
}

impl Tensor {
    /// What a rule should keep of a tensor that is about to be stored. For an activation such as GELU, whose own rule
    /// keeps its argument, that is a pending twin, which takes no memory until the way back.
    pub(super) fn lightest_twin(&self) -> Tensor {
        let keeps_argument =
            |(op, _): &(Unary, _)| self.is_tracked() && op.derivatives().iter().any(|slope| slope.reads(2));
        let Some((op, argument)) = self.view.node.as_unary().filter(keeps_argument) else { return self.clone() };
        let twin = Tensor::from_view(argument, self.device()).unary(op);
        Tensor { track: self.track.clone(), ..twin.with_layout(self.layout().clone()) }
    }
}

fn tensor_of(Input { argument, track, .. }: Input, device: &Device) -> Tensor {
    let Argument::View(view) = argument else { unreachable!("a condition or a gradient is a tensor") };
    Tensor { track, ..Tensor::from_view(view, device) }
}

/// Formulas being worked out in `dtype`, so that f16 and bf16 are rounded only at the end.
struct Formula<'a> {
    given: [Option<&'a Input>; 4],
    known: Vec<(Derivative, Input)>,
    dtype: DType,
    device: &'a Device,
}

impl Formula<'_> {
    fn value(&mut self, slope: Derivative) -> Input {
        if let Some((_, value)) = self.known.iter().find(|(known, _)| std::ptr::eq(known.0, slope.0)) {
            return value.clone();
        }
        let dtype = self.dtype;
        let device = self.device;
        let value: Input = match *slope.0 {
            Term::Given(place) => match self.given[place].expect("what a formula reads is saved").clone() {
                Input { argument: Argument::Scalar { word, .. }, .. } => Input::scalar(dtype, word),
                tensor => tensor_of(tensor, device).cast(dtype).into(),
            },
            Term::Number(number) => Input::scalar(dtype, Scalar::from(number).to_word(dtype)),
            Term::Unary(op, operand) => {
                let (_, result) = op.row().rule.dtypes(dtype);
                apply_broadcast(Op::Unary(op), [self.value(operand)], result, device).into()
            }
            Term::Binary(op, operands) => {
                let operands = operands.map(|operand| self.value(operand));
                let (_, result) = op.row().rule.dtypes(operands[0].dtype());
                apply_broadcast(Op::Binary(op), operands, result, device).into()
            }
            Term::Choice(operands) => {
                apply_broadcast(Op::Select, operands.map(|operand| self.value(operand)), dtype, device).into()
            }
        };
        self.known.push((slope, value.clone()));
        value
    }
}
