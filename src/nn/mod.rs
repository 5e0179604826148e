//! Layers, as plain structs with PyTorch's names, shapes and initialisation.
//!
//! A new layer is f32. Its `forward` runs it, and [`Parameters`](crate::Parameters) converts, moves, saves and loads
//! it. Its initial values are computed when they are first read, so a model that is built only to be loaded launches
//! nothing, and takes no memory.
//!
//! ```
//! use cltensor::{DType, Device, Result, Rng, Tensor, nn, parameters};
//!
//! #[derive(Clone)]
//! struct Mlp {
//!     up: nn::Linear,
//!     down: nn::Linear,
//! }
//! parameters!(Mlp { up, down });
//!
//! impl Mlp {
//!     fn forward(&self, x: &Tensor) -> Result<Tensor> {
//!         self.down.forward(&self.up.forward(x)?.gelu())
//!     }
//! }
//!
//! let mut rng = Rng::new(1);
//! let device = Device::cpu();
//! let mlp = Mlp { up: nn::Linear::new(4, 16, &mut rng, &device)?, down: nn::Linear::new(16, 2, &mut rng, &device)? };
//! assert_eq!(mlp.forward(&rng.normal([8, 4], DType::F32, &device)?)?.shape(), [8, 2]);
//! # Ok::<(), cltensor::Error>(())
//! ```

mod attention;
mod convolution;
mod embedding;
mod kv_cache;
mod linear;
mod lora;
mod normalization;
mod recurrent;

pub use attention::MultiheadAttention;
pub use convolution::{Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d};
pub use embedding::Embedding;
pub use kv_cache::KvCache;
pub use linear::Linear;
pub use lora::Lora;
pub use normalization::{BatchNorm, GroupNorm, LayerNorm, RmsNorm};
pub use recurrent::{Gru, Lstm, Recurrent};

use crate::{DType, Device, Result, Rng, Tensor};

/// PyTorch's default initialisation: uniform within `1 / sqrt(fan_in)` of zero.
fn uniform(shape: &[usize], fan_in: usize, rng: &mut Rng, device: &Device) -> Result<Tensor> {
    let bound = if fan_in == 0 { 0.0 } else { (fan_in as f64).sqrt().recip() };
    uniform_within(bound, shape, rng, device)
}

fn uniform_within(bound: f64, shape: &[usize], rng: &mut Rng, device: &Device) -> Result<Tensor> {
    let fractions = rng.pending_uniform(shape, DType::F32, device)?;
    Ok((fractions * (2.0 * bound) - bound).stored_on_first_read())
}

/// A new parameter with one value throughout.
fn constant(value: i32, shape: &[usize], device: &Device) -> Result<Tensor> {
    Ok(Tensor::full(shape, value, DType::F32, device)?.stored_on_first_read())
}
