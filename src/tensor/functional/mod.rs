//! The operations of neural networks, as in `torch.nn.functional`. The layers that own parameters are in `src/nn`.
//! `pad` is in `shape`, and `dropout` in `random`.

/// `linear`.
mod linear;

/// `expert_linear`, and `Routing`.
mod experts;
pub use experts::Routing;

/// `embedding`, `one_hot`.
mod embedding;

/// `leaky_relu`, `elu`, `hardsigmoid`, `hardswish`, `mish`.
mod activation;

/// Softmax, layer norm, RMS norm, batch norm and group norm.
mod normalization;

/// `scaled_dot_product_attention`.
mod attention;

/// `rope`.
mod rope;

/// `gated_delta_rule`.
mod delta_rule;

/// `lstm`, `gru`.
mod recurrent;

/// `conv1d` to `conv3d`, and their transposes.
mod convolution;

/// Max, average and adaptive average pooling.
mod pooling;

/// `interpolate`.
mod interpolate;

/// Cross entropy, and the regression losses.
mod loss;

/// The geometry that convolution and pooling share.
mod sliding_window;
