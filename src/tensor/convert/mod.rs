//! Conversion of a tensor to host data, another dtype, another device or text.

/// `to_vec`, `to_ndarray`, `to_bytes`, `item`.
mod to_host;

/// `to_dtype`, `to_device`.
mod dtype_device;

/// `Display` for `Tensor` and `Complex`.
mod display;
