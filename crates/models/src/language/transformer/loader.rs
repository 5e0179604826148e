//! From a file's tensors to the smallest parts of a network.

use anyhow::{Result, ensure};
use cltensor::{DType, Device, Tensor, Weight};

use super::architecture::Architecture;
use super::linear::Linear;

/// A file's tensors, by the names and with the meanings that transformers gives them in a model of text alone.
///
/// One meaning differs: every norm's weight is the whole factor, where some families store that less 1.
pub trait Checkpoint {
    /// Whether the model has a tensor that only some do, such as a bias or an untied `lm_head`.
    fn has(&self, name: &str) -> bool;

    /// As f32 on the host, where converting it spares the device a program.
    fn tensor(&self, name: &str) -> cltensor::Result<Tensor>;

    /// A matrix, or one for each expert, in the format of the file.
    fn weight(&self, name: &str, device: &Device) -> cltensor::Result<Weight>;

    /// The bytes that each tensor of the network takes once it is loaded, and where it goes.
    fn sizes(&self) -> Vec<(Place, u64)>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Layer(usize),
    /// The embeddings, the final norm and the LM head, which are on the first device.
    Ends,
    /// Gemma 4's table of per-layer inputs, of which a token reads one row.
    Host,
}

/// Loads the parts that go to one device.
#[derive(Clone, Copy)]
pub struct Loader<'a> {
    pub checkpoint: &'a dyn Checkpoint,
    pub architecture: &'a Architecture,
    pub device: &'a Device,
    /// As [`LoadOptions::dtype`](crate::language::LoadOptions::dtype) describes it.
    pub dtype: Option<DType>,
}

impl Loader<'_> {
    pub fn has(&self, name: &str) -> bool {
        self.checkpoint.has(name)
    }

    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        Ok(self.checkpoint.tensor(name)?.to_device(self.device)?)
    }

    pub fn weight(&self, name: &str) -> Result<Weight> {
        Ok(self.checkpoint.weight(name, self.device)?)
    }

    /// A layer that computes a prompt in half precision, where that is asked for or pays.
    pub fn linear(&self, name: &str) -> Result<Linear> {
        let exact = self.exact_linear(name)?;
        Ok(Linear { prefill_dtype: self.prefill_dtype(&exact.weight), ..exact })
    }

    /// A layer that always computes in f32.
    pub fn exact_linear(&self, name: &str) -> Result<Linear> {
        let weight = self.weight(&format!("{name}.weight"))?;
        ensure!(weight.shape().len() == 2, "its {name} has the shape {:?}, and is no matrix", weight.shape());
        let bias_name = format!("{name}.bias");
        let bias = self.has(&bias_name).then(|| self.tensor(&bias_name)).transpose()?;
        Ok(Linear { weight, bias, prefill_dtype: DType::F32 })
    }

    /// The dtype in which many rows meet this weight.
    ///
    /// Matrix units need both operands in one 16-bit dtype. Quantised weights expand to bf16, which cannot overflow.
    pub fn prefill_dtype(&self, weight: &Weight) -> DType {
        let dtype = weight.dtype().unwrap_or(DType::BF16);
        // Gemma's activations pass 65504.
        let overflows = dtype == DType::F16 && self.architecture.family.is_gemma();
        let pays = dtype.size() == 2 && self.device.has_matrix_units(dtype) && !overflows;
        self.dtype.unwrap_or(if pays { dtype } else { DType::F32 })
    }

    pub fn rms_norm(&self, name: &str) -> Result<RmsNorm> {
        Ok(RmsNorm { weight: Some(self.tensor(&format!("{name}.weight"))?), ..self.unscaled_rms_norm() })
    }

    pub fn unscaled_rms_norm(&self) -> RmsNorm {
        RmsNorm { weight: None, eps: self.architecture.rms_norm_eps }
    }
}

pub struct RmsNorm {
    pub weight: Option<Tensor>,
    pub eps: f64,
}

impl RmsNorm {
    pub fn forward(&self, x: &Tensor) -> cltensor::Result<Tensor> {
        x.rms_norm(self.weight.as_ref(), self.eps)
    }
}

/// Applies a norm that only some families have.
pub fn normalize(norm: &Option<RmsNorm>, x: Tensor) -> cltensor::Result<Tensor> {
    match norm {
        Some(norm) => norm.forward(&x),
        None => Ok(x),
    }
}

/// From a name such as `model.layers.3.mlp.up_proj.weight` to the layer's index and the rest of the name.
pub fn in_layer<'a>(name: &'a str, prefix: &str) -> Option<(usize, &'a str)> {
    let (index, rest) = name.strip_prefix(prefix)?.split_once('.')?;
    Some((index.parse().ok()?, rest))
}
