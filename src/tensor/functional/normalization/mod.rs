//! Softmax and the normalisation layers.

/// `softmax`, `log_softmax`.
mod softmax;

/// `layer_norm`, `rms_norm`.
mod layer_norm;

/// `batch_norm`, `batch_norm_training`.
mod batch_norm;

/// `group_norm`.
mod group_norm;

/// `normalize`, `cosine_similarity`.
mod unit_length;

/// How softmax, layer norm and RMS norm run.
mod rows;
