//! GGUF: typed metadata, a list of tensors, and their elements or blocks. A large model is several such files.

mod header;
mod reader;
mod shards;
mod tensors;
mod value;

use std::collections::BTreeMap;
use std::path::Path;

use super::catalog::Catalog;
use super::entry::Entry;
use super::job::Job;
use crate::{Device, Result, Tensor, Weight};
use header::Metadata;
use tensors::TensorData;
pub use value::{GgufArray, GgufValue};

/// An open GGUF model of any architecture, which lists its tensors and reads one at a time. Threads may share it.
///
/// Shapes are in PyTorch's order, which is the reverse of the file's.
///
/// ```no_run
/// # use cltensor::{Device, Tensor, io::Gguf};
/// let model = Gguf::open("model-Q4_K_M.gguf")?;
/// let device = Device::best()?;
/// assert_eq!(model.metadata()["general.architecture"].as_str(), Some("llama"));
/// let table = model.weight("token_embd.weight", &device)?;
/// let rows = Tensor::from_vec(vec![1, 42], [2], &device)?.embedding(&table)?;
/// # Ok::<(), cltensor::Error>(())
/// ```
#[derive(Debug)]
pub struct Gguf {
    catalog: Catalog<TensorData>,
    metadata: Metadata,
}

impl Gguf {
    /// Reads a file's header. Given any shard, such as `model-00001-of-00003.gguf`, it reads those of all.
    ///
    /// A tensor in a format that cannot be read blocks only itself.
    pub fn open(path: impl AsRef<Path>) -> Result<Gguf> {
        let (catalog, metadata) = shards::read(Job::new("Gguf::open", path.as_ref()))?;
        Ok(Gguf { catalog, metadata })
    }

    /// The keys and values of the header. A sharded model has those of its first shard.
    pub fn metadata(&self) -> &BTreeMap<String, GgufValue> {
        &self.metadata
    }

    /// Every tensor, in the order of their names.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = &Entry> {
        self.catalog.entries()
    }

    /// The tensor of this name, if there is one.
    pub fn entry(&self, name: &str) -> Option<&Entry> {
        self.catalog.entry(name)
    }

    /// Reads one tensor. A quantised one is expanded to f32.
    pub fn tensor(&self, name: &str, device: &Device) -> Result<Tensor> {
        self.catalog.tensor("Gguf::tensor", name, device)
    }

    /// Reads a matrix of floats or blocks, which keeps its format. Three axes are a matrix for each expert.
    pub fn weight(&self, name: &str, device: &Device) -> Result<Weight> {
        let (job, input, entry, data) = self.catalog.find("Gguf::weight", name)?;
        let is_stack = entry.shape().len() == 3 && !entry.shape().contains(&0);
        if entry.dtype().is_some_and(|dtype| !dtype.is_float() || (entry.shape().len() != 2 && !is_stack)) {
            let kind = entry.stored_dtype();
            let shape = entry.shape();
            return Err(job.error(format!("it is {kind} {shape:?}, and a weight is a matrix of floats; use tensor")));
        }
        if is_stack {
            data.load_experts(job, input, entry, device)
        } else {
            data.load_matrix(job, input, entry, device)
        }
    }
}
