//! Linear layers whose matrices may be quantised, and several of them fused, as in a QKV projection.

use anyhow::ensure;
use cltensor::{DType, Result, Tensor, Weight};

use super::loader::Loader;

/// Up to so many rows, a product is bound by reading its weights, and half precision would gain nothing.
const FEW_ROWS: usize = 16;

/// The dtype that so many rows are multiplied in.
pub fn dtype_for_rows(rows: usize, prefill_dtype: DType) -> DType {
    if rows > FEW_ROWS { prefill_dtype } else { DType::F32 }
}

pub fn narrowed(x: &Tensor, prefill_dtype: DType) -> Result<Tensor> {
    x.to_dtype(dtype_for_rows(x.shape()[0], prefill_dtype))
}

pub struct Linear {
    pub weight: Weight,
    pub bias: Option<Tensor>,
    /// What it computes in when it has many rows.
    pub prefill_dtype: DType,
}

impl Linear {
    pub fn out_features(&self) -> usize {
        self.weight.shape()[0]
    }

    /// The result is f32.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.forward_narrow(x)?.to_dtype(DType::F32)
    }

    /// The result has the dtype that it was computed in.
    pub fn forward_narrow(&self, x: &Tensor) -> Result<Tensor> {
        narrowed(x, self.prefill_dtype)?.linear(&self.weight, self.bias.as_ref())
    }

    fn can_fuse_with(&self, other: &Linear) -> bool {
        let kind = |layer: &Linear| (layer.weight.quantization(), layer.weight.dtype(), layer.bias.is_some());
        kind(self) == kind(other)
    }

    /// One layer with the output features of all of these.
    fn cat(layers: &[Linear]) -> Result<Linear> {
        if let [Linear { weight, bias, prefill_dtype }] = layers {
            return Ok(Linear { weight: weight.clone(), bias: bias.clone(), prefill_dtype: *prefill_dtype });
        }
        let weights = Vec::from_iter(layers.iter().map(|layer| &layer.weight));
        let biases = Vec::from_iter(layers.iter().filter_map(|layer| layer.bias.as_ref()));
        let bias = if biases.is_empty() { None } else { Some(Tensor::cat(&biases, 0)?) };
        Ok(Linear { weight: Weight::cat(&weights)?, bias, prefill_dtype: layers[0].prefill_dtype })
    }
}

/// Several linear layers of one input, in as few launches as their formats allow.
///
/// Neighbours of one format become one matrix. A Q4_K_M file, for example, keeps some `v_proj`s in a finer format than
/// `q_proj` and `k_proj`, and those take a second launch.
pub struct FusedLinear {
    matrices: Vec<Linear>,
    /// The output features of each layer.
    sizes: Vec<usize>,
}

impl FusedLinear {
    /// Loads the layers under `prefix`, each with its name and its output features.
    ///
    /// A file may have some of them joined already. Each of `joined` is the name of such a matrix, and how many
    /// neighbours it has. Together they cover the layers.
    pub fn load(
        loader: &Loader<'_>,
        prefix: &str,
        layers: &[(&str, usize)],
        joined: &[(&str, usize)],
    ) -> anyhow::Result<FusedLinear> {
        let mut stored = Vec::new();
        let mut rest = layers;
        for &(name, count) in joined {
            let parts = rest.split_off(..count).expect("the joined matrices cover the layers");
            let whole = [(name, parts.iter().map(|(_, size)| size).sum())];
            for &(name, size) in if loader.has(&format!("{prefix}.{name}.weight")) { &whole } else { parts } {
                let layer = loader.linear(&format!("{prefix}.{name}"))?;
                let given = layer.out_features();
                ensure!(given == size, "its {prefix}.{name} has {given} rows, but its heads need {size}");
                stored.push(layer);
            }
        }
        let matrices = stored.chunk_by(Linear::can_fuse_with).map(Linear::cat).collect::<Result<_>>()?;
        Ok(FusedLinear { matrices, sizes: layers.iter().map(|&(_, size)| size).collect() })
    }

    /// The output of each layer, as f32.
    pub fn forward(&self, x: &Tensor) -> Result<Vec<Tensor>> {
        let mut outputs = Vec::with_capacity(self.sizes.len());
        for matrix in &self.matrices {
            let joined = matrix.forward_narrow(x)?;
            let mut start = 0;
            while start < matrix.out_features() {
                let size = self.sizes[outputs.len()];
                outputs.push(joined.narrow(1, start, size)?.to_dtype(DType::F32)?);
                start += size;
            }
        }
        Ok(outputs)
    }
}
