//! `cltensor::io`, on files that are put together here byte by byte. `.ci/files` checks it against the real packages.

mod archives;
mod complex;
#[cfg(feature = "gguf")]
mod gguf;
mod limits;
mod listing;
mod reading;
mod refusing;
mod shards;
mod temporary;
mod writing;

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::path::Path;

use cltensor::{Device, Error, Result, Tensor, io};
use flate2::read::DeflateEncoder;
use rawzip::{CompressionMethod, DataDescriptorOutput};

type Tensors = BTreeMap<String, Tensor>;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Format {
    Npy,
    Npz,
    Safetensors,
}

const FORMATS: [Format; 3] = [Format::Npy, Format::Npz, Format::Safetensors];

impl Format {
    /// The tensor of a `.npy` file has the name `x`.
    fn read(self, path: &Path, device: &Device) -> Result<Tensors> {
        match self {
            Format::Npy => Ok([("x".into(), io::read_npy(path, device)?)].into()),
            Format::Npz => io::read_npz(path, device),
            Format::Safetensors => io::read_safetensors(path, device),
        }
    }

    /// A `.npy` file takes the last tensor.
    fn write(self, path: &Path, tensors: &[(&str, &Tensor)]) -> Result<()> {
        match self {
            Format::Npy => io::write_npy(path, tensors[tensors.len() - 1].1),
            Format::Npz => io::write_npz(path, tensors.iter().copied()),
            Format::Safetensors => io::write_safetensors(path, tensors.iter().copied()),
        }
    }

    /// What a file of these bytes gives, and the most memory that reading it held at once.
    fn measure(self, bytes: &[u8]) -> (Result<Tensors>, u64) {
        let file = file_of(bytes);
        let device = Device::cpu();
        let mut result = None;
        let memory = crate::allocator::measure(|| result = Some(self.read(file.path(), &device)));
        (result.unwrap(), memory.peak)
    }

    fn parse(self, bytes: &[u8]) -> Result<Tensors> {
        self.measure(bytes).0
    }
}

fn npy_with_header(version: u8, header: &str, data: &[u8]) -> Vec<u8> {
    let size = (header.len() as u32 + 1).to_le_bytes();
    [b"\x93NUMPY", &[version, 0][..], &size[..if version == 1 { 2 } else { 4 }], header.as_bytes(), b"\n", data]
        .concat()
}

fn npy(descr: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    npy_with_header(1, &format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}, }}"), data)
}

#[derive(Clone, Copy)]
enum Packing {
    Stored,
    Deflated,
}

/// As if written to a pipe: each member is followed by its checksum and sizes.
fn npz(packing: Packing, members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = rawzip::ZipArchiveWriter::new(Vec::new());
    for &(name, bytes) in members {
        if name.ends_with('/') {
            archive.new_dir(name).create().unwrap();
            continue;
        }
        let (method, mut packed): (_, Box<dyn Read>) = match packing {
            Packing::Stored => (CompressionMethod::STORE, Box::new(bytes)),
            Packing::Deflated => (CompressionMethod::DEFLATE, Box::new(DeflateEncoder::new(bytes, Default::default()))),
        };
        let (mut member, _) = archive.new_file(name).compression_method(method).start().unwrap();
        std::io::copy(&mut packed, &mut member).unwrap();
        member.finish(DataDescriptorOutput::new(rawzip::crc32(bytes), bytes.len() as u64)).unwrap();
    }
    archive.finish().unwrap()
}

/// Tensors given as name, dtype, shape and size in bytes.
fn safetensors(tensors: &[(&str, &str, &str, usize)], data: &[u8]) -> Vec<u8> {
    let mut header = String::from(r#"{"__metadata__":{"format":"pt"}"#);
    let mut end = 0;
    for (name, dtype, shape, size) in tensors {
        header += &format!(r#","{name}":{{"dtype":"{dtype}","shape":{shape},"data_offsets":[{end},{}]}}"#, end + size);
        end += size;
    }
    safetensors_with_header(&(header + "}"), data)
}

fn safetensors_with_header(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn file_of(bytes: &[u8]) -> tempfile::NamedTempFile {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

fn byte(value: u8) -> Tensor {
    Tensor::from_vec(vec![value], [1], &Device::cpu()).unwrap()
}

/// Room for buffers and the inflater's window, and far less than any tensor that these files claim.
const LITTLE_MEMORY: u64 = 1 << 18;

#[track_caller]
fn assert_refused(format: Format, bytes: &[u8], expected: &str) {
    let (result, memory) = format.measure(bytes);
    let message = assert_fails(result, expected);
    assert!(memory < LITTLE_MEMORY, "{memory} bytes were allocated before: {message}");
}

/// The message is also one short line.
#[track_caller]
fn assert_fails<T>(result: Result<T>, expected: &str) -> String {
    let Err(error) = result else { panic!("no error, where {expected:?} is expected") };
    let message = error.to_string();
    assert!(message.len() < 800 && !message.contains(char::is_control), "{message:.2000}");
    assert!(matches!(error, Error::File { .. }) && message.contains(expected), "{expected:?} is not in {message}");
    message
}
