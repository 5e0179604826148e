//! Reading a model's file: its messages at once, and its tensors one at a time.

mod elements;
mod external;
mod format;
pub(crate) mod proto;
mod skim;
mod tensors;

use std::collections::HashSet;
use std::fs::File;
use std::io::{Cursor, Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use prost::Message;

use format::other_format;
use proto::{GraphProto, ModelProto, NodeProto, ValueInfoProto};
pub(crate) use tensors::{Stored, TensorReader};

/// How deep subgraphs and calls of functions may be nested.
pub(crate) const MAX_NESTING: usize = 30;

trait Source: Read + Seek {}
impl<T: Read + Seek> Source for T {}

/// A decoded model, which has a graph, and the reader of its tensors.
pub(crate) struct ModelFile<'a> {
    pub proto: ModelProto,
    pub tensors: TensorReader<'a>,
}

impl<'a> ModelFile<'a> {
    pub fn open(path: &'a Path) -> Result<ModelFile<'a>> {
        ModelFile::read(Box::new(open_file(path)?), Some(path))
    }

    pub fn from_bytes(bytes: &'a [u8]) -> Result<ModelFile<'a>> {
        ModelFile::read(Box::new(Cursor::new(bytes)), None)
    }

    fn read(mut source: Box<dyn Source + 'a>, path: Option<&'a Path>) -> Result<ModelFile<'a>> {
        let mut start = Vec::new();
        source.by_ref().take(64).read_to_end(&mut start)?;
        let len = source.seek(SeekFrom::End(0))?;
        source.rewind()?;
        let proto = decode(&mut *source, len).map_err(|error| match other_format(&start) {
            Some(format) => anyhow!("it is {format}"),
            None => error,
        })?;
        Ok(ModelFile { proto, tensors: TensorReader::new(source, len, path) })
    }
}

impl GraphProto {
    pub fn initializers(&self) -> impl DoubleEndedIterator<Item = (&str, Stored<'_>)> {
        let dense = self.initializer.iter().map(|tensor| (&*tensor.name, Stored::Dense(tensor)));
        dense.chain(self.sparse_initializer.iter().map(|tensor| (&*tensor.values.name, Stored::Sparse(tensor))))
    }

    /// The inputs that a caller gives. Old files list each initialiser as an input too.
    pub fn unsupplied_inputs(&self) -> impl Iterator<Item = &ValueInfoProto> {
        let supplied: HashSet<&str> = self.initializers().map(|(name, _)| name).collect();
        self.input.iter().filter(move |input| !supplied.contains(&*input.name))
    }
}

impl NodeProto {
    /// The default domain has two names, and this gives the empty one.
    pub fn short_domain(&self) -> &str {
        if self.domain == "ai.onnx" { "" } else { &self.domain }
    }

    /// Such as `Conv`, or `com.microsoft.Attention`.
    pub fn full_operator(&self) -> String {
        match self.short_domain() {
            "" => self.op_type.clone(),
            domain => format!("{domain}.{}", self.op_type),
        }
    }
}

fn decode(source: &mut dyn Source, len: u64) -> Result<ModelProto> {
    let proto = ModelProto::decode(&skim::skim(source, len)?[..]).context("it is damaged, or is not ONNX")?;
    ensure!(proto.graph.is_some(), "it has no graph, so it is cut off or is not ONNX");
    ensure!(!proto.opset_import.is_empty(), "it imports no opset, so it is cut off or is older than opset 7");
    Ok(proto)
}

/// Opening a named pipe would block.
fn open_file(path: &Path) -> Result<File> {
    let metadata = path.metadata()?;
    ensure!(!metadata.is_dir(), "it is a folder, and not a file");
    ensure!(metadata.is_file(), "it is not a regular file");
    Ok(File::open(path)?)
}
