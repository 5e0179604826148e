//! The two classification losses.

use anyhow::Result;
use cltensor::{Loss, Tensor};

use super::activation::log_softmax;
use super::arguments::axis;
use super::{Operator, op, with_outputs};
use crate::run::Call;

pub(super) const OPERATORS: &[Operator] = &[
    op("NegativeLogLikelihoodLoss", |call| Ok(call.input(0)?.nll_loss(call.input(1)?, options(call)?)?)),
    with_outputs("SoftmaxCrossEntropyLoss", softmax_cross_entropy),
];

fn options(call: &Call<'_>) -> Result<Loss> {
    type Reduce = fn(Loss) -> Loss;
    let reductions: [(_, Reduce); 3] = [("mean", |loss| loss), ("sum", Loss::sum), ("none", Loss::unreduced)];
    // PyTorch ignores -100 by default, and ONNX ignores nothing.
    let loss =
        call.choice("reduction", &reductions)?(Loss::default()).ignore_index(call.int("ignore_index", i64::MIN)?);
    Ok(match call.optional(2)? {
        Some(weight) => loss.weight(weight),
        None => loss,
    })
}

fn softmax_cross_entropy(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let log_probabilities = log_softmax(call.input(0)?, axis(1, call.peek(0)?.ndim())?)?;
    Ok(vec![log_probabilities.nll_loss(call.input(1)?, options(call)?)?, log_probabilities])
}
