//! The VJP of elementwise operations. It evaluates the formulas in the `vjp` column of `ops/table.rs`.

use smallvec::SmallVec;

use super::Tensor;
use super::elementwise::{Input, apply_broadcast};
use super::vjp::Spec;
use crate::graph::Argument;
use crate::ops::{Formula, Op, Term, Variable};
use crate::{DType, Device, Scalar};

/// Records `result`, which is `op` of the inputs, on their tapes.
pub(super) fn record(result: Tensor, op: Op, inputs: &[Input]) -> Tensor {
    let tracks: SmallVec<[_; 3]> = inputs.iter().map(|input| &input.track).collect();
    let specs: SmallVec<[_; 3]> =
        inputs.iter().map(|input| Spec { shape: input.shape().into(), dtype: input.dtype() }).collect();
    let formulas = match op {
        Op::Unary(op) => op.vjp_formulas(),
        Op::Binary(op) => op.vjp_formulas(),
        Op::Random { .. } => &[],
        Op::Cast => {
            return result.with_vjp(&tracks, |_| move |gradient, inputs| inputs.add(0, || gradient.sum_to(&specs[0])));
        }
        Op::Select => {
            let condition = into_tensor(inputs[0].clone(), result.device());
            return result.with_vjp(&tracks, |_| {
                move |gradient, inputs| {
                    inputs.add(1, || gradient.masked_fill_unchecked(&condition.logical_not(), 0).sum_to(&specs[1]))?;
                    inputs.add(2, || gradient.masked_fill_unchecked(&condition, 0).sum_to(&specs[2]))
                }
            });
        }
    };
    if formulas.is_empty() {
        return result;
    }

    result.with_vjp(&tracks, |result| {
        // A tensor is saved only if the formula of a tracked input reads it.
        let is_read =
            |variable| formulas.iter().zip(&tracks).any(|(formula, track)| track.is_open() && formula.reads(variable));
        let saved = Saved {
            result: is_read(Variable::Result).then(|| Input::from(result)),
            x: is_read(Variable::X).then(|| inputs[0].clone()),
            y: is_read(Variable::Y).then(|| inputs[1].clone()),
        };
        move |gradient, inputs| {
            let mut evaluator = Evaluator::new(&gradient, &saved);
            for (input, (&formula, spec)) in formulas.iter().zip(&specs).enumerate() {
                inputs.add(input, || match formula.term() {
                    // A gradient that passes straight through keeps its dtype.
                    Term::Variable(Variable::Gradient) => gradient.sum_to(spec),
                    _ => into_tensor(evaluator.evaluate(formula), gradient.device()).sum_to(spec),
                })?;
            }
            Ok(())
        }
    })
}

impl Tensor {
    /// What a VJP should save of this tensor, which is about to be materialised.
    ///
    /// An activation such as GELU has saved its argument already. So its result is saved as a new pending node, which
    /// takes no memory, and is recomputed in the backward pass.
    pub(super) fn saved_or_recomputed(&self) -> Tensor {
        if let Some((op, argument)) = self.view.node.as_unary()
            && self.is_tracked()
            && op.vjp_formulas().iter().any(|formula| formula.reads(Variable::X))
        {
            let recomputed = Tensor::from_view(argument, self.device()).unary(op);
            return Tensor { track: self.track.clone(), ..recomputed.with_layout(self.layout().clone()) };
        }
        self.clone()
    }
}

fn into_tensor(Input { argument, track, .. }: Input, device: &Device) -> Tensor {
    let Argument::View(view) = argument else { unreachable!("a condition or a gradient is a tensor") };
    Tensor { track, ..Tensor::from_view(view, device) }
}

/// The saved tensors of one operation.
struct Saved {
    result: Option<Input>,
    x: Option<Input>,
    y: Option<Input>,
}

/// Turns formulas into pending tensors. A part that two formulas share is made once.
struct Evaluator<'a> {
    gradient: &'a Tensor,
    saved: &'a Saved,
    /// f32 or f64, so that f16 and bf16 are rounded only at the end.
    dtype: DType,
    evaluated: Vec<(Formula, Input)>,
}

impl<'a> Evaluator<'a> {
    fn new(gradient: &'a Tensor, saved: &'a Saved) -> Evaluator<'a> {
        Evaluator { gradient, saved, dtype: gradient.dtype().computed_in(), evaluated: Vec::new() }
    }

    fn evaluate(&mut self, formula: Formula) -> Input {
        if let Some((_, value)) = self.evaluated.iter().find(|(known, _)| known.is_same_as(formula)) {
            return value.clone();
        }
        let dtype = self.dtype;
        let device = self.gradient.device();
        let value: Input = match *formula.term() {
            Term::Variable(variable) => match self.value_of(variable) {
                Input { argument: Argument::Scalar { word, .. }, .. } => Input::scalar(dtype, word),
                tensor => into_tensor(tensor, device).cast(dtype).into(),
            },
            Term::Number(number) => Input::scalar(dtype, Scalar::from(number).to_word(dtype)),
            Term::Unary(op, operand) => {
                let (_, result_dtype) = op.row().rule.dtypes(dtype);
                apply_broadcast(Op::Unary(op), [self.evaluate(operand)], result_dtype, device).into()
            }
            Term::Binary(op, operands) => {
                let operands = operands.map(|operand| self.evaluate(operand));
                let (_, result_dtype) = op.row().rule.dtypes(operands[0].dtype());
                apply_broadcast(Op::Binary(op), operands, result_dtype, device).into()
            }
            Term::Where(operands) => {
                let operands = operands.map(|operand| self.evaluate(operand));
                apply_broadcast(Op::Select, operands, dtype, device).into()
            }
        };
        self.evaluated.push((formula, value.clone()));
        value
    }

    fn value_of(&self, variable: Variable) -> Input {
        let saved = match variable {
            Variable::Gradient => return self.gradient.into(),
            Variable::Result => &self.saved.result,
            Variable::X => &self.saved.x,
            Variable::Y => &self.saved.y,
        };
        saved.clone().expect("what a formula reads is saved")
    }
}
