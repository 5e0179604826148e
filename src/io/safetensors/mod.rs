//! safetensors: a JSON header, and every tensor's elements end to end. A large model is several files and an index.

mod header;
mod index;
mod json;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use super::catalog::Catalog;
use super::disk::replace;
use super::entry::Entry;
use super::format::Format;
use super::input_file::InputFile;
use super::job::Job;
use crate::{Device, Result, Tensor};
use header::{ByteRange, Metadata};

/// An open safetensors file or sharded model, which lists its tensors and reads one at a time. Threads may share it.
///
/// ```
/// # use cltensor::{DType, Device, Tensor, io};
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("model.safetensors");
/// # let device = Device::cpu();
/// let bias = Tensor::zeros([8], DType::BF16, &device)?;
/// io::Safetensors::write(&path, [("bias", &bias)], [("format", "pt")])?;
///
/// let file = io::Safetensors::open(&path)?;
/// for entry in file.entries() {
///     println!("{} {} {:?}", entry.name(), entry.stored_dtype(), entry.shape());
/// }
/// assert_eq!(file.metadata()["format"], "pt");
/// assert_eq!(file.tensor("bias", &device)?.shape(), [8]);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[doc(alias = "safe_open")]
#[derive(Debug)]
pub struct Safetensors {
    catalog: Catalog<ByteRange>,
    metadata: Metadata,
}

impl Safetensors {
    /// Reads a file's header. Given an index, such as `model.safetensors.index.json`, it reads that of every shard.
    ///
    /// A tensor that cannot be read blocks only itself. A shard's name may not lead out of the index's folder, but a
    /// symbolic link that is in the folder is followed.
    pub fn open(path: impl AsRef<Path>) -> Result<Safetensors> {
        Safetensors::open_for(Job::new("Safetensors::open", path.as_ref()))
    }

    pub(super) fn open_for(job: Job<'_>) -> Result<Safetensors> {
        let input = InputFile::open(job, &[Format::Safetensors, Format::Json])?;
        let (catalog, metadata) = match input.format {
            Some(Format::Json) => index::read(job, input)?,
            _ => header::read(job, input)?,
        };
        Ok(Safetensors { catalog, metadata })
    }

    /// Every tensor, in the order of their names.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = &Entry> {
        self.catalog.entries()
    }

    /// The tensor of this name, if there is one.
    pub fn entry(&self, name: &str) -> Option<&Entry> {
        self.catalog.entry(name)
    }

    /// Reads one tensor. An 8-bit float gives bf16, with the same values: scales that the model keeps for it are
    /// tensors of their own, and are not applied.
    #[doc(alias = "get_tensor")]
    pub fn tensor(&self, name: &str, device: &Device) -> Result<Tensor> {
        self.catalog.tensor("Safetensors::tensor", name, device)
    }

    /// The header's free-form text. A sharded model has that of all its shards, and the first to have a key decides.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// Writes named tensors, with keys and values for [`metadata`](Safetensors::metadata).
    pub fn write<'a>(
        path: impl AsRef<Path>,
        tensors: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
        metadata: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<()> {
        let job = Job::new("Safetensors::write", path.as_ref());
        let metadata = metadata.into_iter().map(|(key, value)| (key, value.as_ref().to_owned()));
        write(job, job.by_name("tensors", tensors)?, job.by_name("keys of the metadata", metadata)?)
    }
}

/// Reads every tensor of a safetensors file, or of the sharded model that an index lists.
///
/// It fails if any tensor is unsupported. [`Safetensors`] reads the others, and the metadata.
///
/// ```
/// # use cltensor::{DType, Device, Tensor, io};
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("model.safetensors");
/// io::write_safetensors(&path, [("bias", &Tensor::zeros([8], DType::BF16, &Device::cpu())?)])?;
/// let weights = io::read_safetensors(&path, &Device::cpu())?;
/// assert_eq!(weights["bias"].dtype(), DType::BF16);
/// io::write_safetensors(&path, &weights)?;
/// # Ok::<(), cltensor::Error>(())
/// ```
#[doc(alias = "load_file")]
pub fn read_safetensors(path: impl AsRef<Path>, device: &Device) -> Result<BTreeMap<String, Tensor>> {
    let job = Job::new("read_safetensors", path.as_ref());
    Safetensors::open_for(job)?.catalog.tensors(job.op, device)
}

/// Writes named tensors as a safetensors file. [`Safetensors::write`] adds metadata.
#[doc(alias = "save_file")]
pub fn write_safetensors<'a>(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
) -> Result<()> {
    let job = Job::new("write_safetensors", path.as_ref());
    write(job, job.by_name("tensors", tensors)?, Metadata::new())
}

fn write(job: Job<'_>, tensors: BTreeMap<String, &Tensor>, metadata: Metadata) -> Result<()> {
    let mut tensors = Vec::from_iter(tensors);
    // With the widest elements first, each tensor is aligned for readers that map the file.
    tensors.sort_by_key(|(_, tensor)| Reverse(tensor.dtype().size()));
    let header = header::write(job, &tensors, metadata)?;
    replace(job, |file| {
        job.write(file, &header)?;
        tensors.iter().try_for_each(|(_, tensor)| job.write(file, &tensor.to_bytes()?))
    })
}
