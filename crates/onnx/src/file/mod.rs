//! Reading a model's file: its messages at once, and its tensors one at a time.

mod external;
pub(crate) mod proto;
mod skim;
mod tensors;

use std::fs::File;
use std::io::{Cursor, Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use prost::Message;

use proto::ModelProto;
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

fn decode(source: &mut dyn Source, len: u64) -> Result<ModelProto> {
    let proto = ModelProto::decode(&skim::skim(source, len)?[..]).context("it is damaged, or is not ONNX")?;
    ensure!(proto.graph.is_some(), "it has no graph, so it is cut off or is not ONNX");
    ensure!(!proto.opset_import.is_empty(), "it imports no opset, so it is cut off or is older than opset 7");
    Ok(proto)
}

/// Opening a named pipe would block.
fn open_file(path: &Path) -> Result<File> {
    ensure!(path.metadata()?.is_file(), "it is not a regular file");
    Ok(File::open(path)?)
}

const LFS_POINTER: &str = "a Git LFS pointer, and not the file that it stands for: run `git lfs pull`";

/// What a file that is not ONNX is instead, from its first bytes.
fn other_format(start: &[u8]) -> Option<&'static str> {
    let text = start.strip_prefix(b"\xef\xbb\xbf").unwrap_or(start).trim_ascii_start();
    Some(match start {
        [] => "empty",
        _ if text.starts_with(b"version https://git-lfs") => LFS_POINTER,
        _ if text.starts_with(b"<") => "a web page, and not the model: download the file itself",
        [b'P', b'K', 3, 4, ..] => "a zip archive or a PyTorch checkpoint: unpack it, or export it to ONNX",
        [0x1f, 0x8b, ..] => "compressed with gzip: unpack it",
        [b'G', b'G', b'U', b'F', ..] => "a GGUF file, and not ONNX",
        [_, _, _, _, b'O', b'R', b'T', b'M', ..] => {
            "in ONNX Runtime's own format: use the .onnx file that it came from"
        }
        [_, _, _, _, b'T', b'F', b'L', b'3', ..] => "a TensorFlow Lite file, and not ONNX",
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => "a safetensors file, which has weights and no graph",
        _ if text.starts_with(b"{") => "JSON, and not the model",
        _ => return None,
    })
}
