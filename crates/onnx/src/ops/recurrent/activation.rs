//! The activation functions that a recurrent node may name.

use anyhow::{Result, bail, ensure};
use cltensor::Tensor;

use super::Cell;
use crate::error::Quoted;
use crate::graph::Attributes;

/// The numbers are ONNX's `alpha` and `beta`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Activation {
    Relu,
    Tanh,
    Sigmoid,
    Affine(f64, f64),
    LeakyRelu(f64),
    ThresholdedRelu(f64),
    ScaledTanh(f64, f64),
    HardSigmoid(f64, f64),
    Elu(f64),
    Softsign,
    Softplus,
}

impl Cell {
    /// ONNX's `f`, `g` and `h`: those of the gates, of the candidate, and of an LSTM's output.
    pub(super) fn default_activations(self) -> &'static [Activation] {
        match self {
            Cell::Lstm => &[Activation::Sigmoid, Activation::Tanh, Activation::Tanh],
            Cell::Gru => &[Activation::Sigmoid, Activation::Tanh],
            Cell::Rnn => &[Activation::Tanh],
        }
    }
}

/// The activations of each direction in turn.
pub(super) fn activations(attributes: &Attributes, cell: Cell, directions: usize) -> Result<Vec<Activation>> {
    let defaults = cell.default_activations().repeat(directions);
    let Some(names) = attributes.strings("activations")?.filter(|names| !names.is_empty()) else { return Ok(defaults) };
    // The default of an RNN has two names, whatever its directions.
    let fits = names.len() == defaults.len() || (cell == Cell::Rnn && names.len() == 2);
    ensure!(fits, "it needs {} activations, not {}", defaults.len(), names.len());

    // Each function takes the next alpha or beta only if it has such a parameter.
    let mut alphas = attributes.floats("activation_alpha")?.unwrap_or_default().iter().copied();
    let mut betas = attributes.floats("activation_beta")?.unwrap_or_default().iter().copied();
    let mut alpha = |default: f64| alphas.next().unwrap_or(default);
    let mut beta = |default: f64| betas.next().unwrap_or(default);
    let parse = |name: &String| {
        Ok(match name.to_ascii_lowercase().as_str() {
            "relu" => Activation::Relu,
            "tanh" => Activation::Tanh,
            "sigmoid" => Activation::Sigmoid,
            "affine" => Activation::Affine(alpha(1.0), beta(0.0)),
            "leakyrelu" => Activation::LeakyRelu(alpha(0.01)),
            "thresholdedrelu" => Activation::ThresholdedRelu(alpha(1.0)),
            "scaledtanh" => Activation::ScaledTanh(alpha(1.0), beta(1.0)),
            "hardsigmoid" => Activation::HardSigmoid(alpha(0.2), beta(0.5)),
            "elu" => Activation::Elu(alpha(1.0)),
            "softsign" => Activation::Softsign,
            "softplus" => Activation::Softplus,
            _ => bail!("there is no activation {}", Quoted(name)),
        })
    };
    names[..defaults.len()].iter().map(parse).collect()
}

impl Activation {
    /// `x` is a float.
    pub fn apply(self, x: &Tensor) -> Result<Tensor> {
        Ok(match self {
            Activation::Relu => x.relu(),
            Activation::Tanh => x.tanh(),
            Activation::Sigmoid => x.sigmoid(),
            Activation::Affine(alpha, beta) => x * alpha + beta,
            Activation::LeakyRelu(alpha) => x.leaky_relu(alpha),
            Activation::ThresholdedRelu(alpha) => x.gt(alpha)?.where_cond(x, 0.0)?,
            Activation::ScaledTanh(alpha, beta) => (x * beta).tanh() * alpha,
            Activation::HardSigmoid(alpha, beta) => (x * alpha + beta).clamp(0.0, 1.0)?,
            Activation::Elu(alpha) => x.elu(alpha),
            Activation::Softsign => x / (x.abs() + 1.0),
            Activation::Softplus => x.softplus(),
        })
    }
}
