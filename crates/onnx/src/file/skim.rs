//! Copies a model's protobuf without its weights, and enforces the limits on its size and nesting.
//!
//! A protobuf decoder takes the whole file, and would hold every weight on the host while it is uploaded. Here each
//! tensor's bytes are skipped, and a [`Span`] that says where they are takes their place.

use std::io::{BufReader, Read, Seek};

use anyhow::{Result, bail, ensure};
use prost::Message;

use super::proto::{DOUBLE_DATA, FLOAT_DATA, INT32_DATA, INT64_DATA, RAW_DATA, SPAN_TAG, Span, UINT64_DATA};
use super::{MAX_NESTING, Source};

/// The most memory that the decoded messages may take. It is estimated before they are decoded.
const MAX_DECODED_BYTES: u64 = 256 << 20;
/// About what a message, a string and a number each take in memory, however short they are in the file.
const MESSAGE_BYTES: u64 = 256;
const STRING_BYTES: u64 = 64;
const NUMBER_BYTES: u64 = 8;

// Protobuf's wire types.
const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const DELIMITED: u64 = 2;
const FIXED_32: u64 = 5;

/// The messages that can lead to a tensor, or that can be repeated.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    SparseTensor,
    Tensor,
    /// An input or output of a graph.
    Port,
    /// One that holds no tensor, and is only counted.
    Other,
}

impl Kind {
    /// The message that a field holds.
    fn child(self, tag: u64) -> Option<Kind> {
        use Kind::*;
        Some(match (self, tag) {
            (Model, 25) => Function,
            (Model, 7) | (Attribute, 6) => Graph,
            (Graph, 1) | (Function, 7) => Node,
            (Node, 5) | (Function, 11) => Attribute,
            (Graph, 15) | (Attribute, 22) => SparseTensor,
            (Graph | Attribute, 5) | (SparseTensor, 1 | 2) => Tensor,
            (Graph, 11 | 12) => Port,
            (Model, 8 | 14) | (Function, 9) | (Tensor, 13) => Other,
            _ => return None,
        })
    }

    fn has_elements_in(self, tag: u64) -> bool {
        self == Kind::Tensor
            && matches!(tag, RAW_DATA | FLOAT_DATA | DOUBLE_DATA | INT32_DATA | INT64_DATA | UINT64_DATA)
    }

    /// Fields that nothing reads and that can be most of a graph: PyTorch's stack traces in a node's `doc_string` and
    /// `metadata_props`, the `value_info` of each value, a tensor's `string_data`, and `training_info`.
    fn ignores(self, tag: u64) -> bool {
        use Kind::*;
        matches!((self, tag), (Node, 6 | 9) | (Graph, 13) | (Function, 12) | (Tensor, 6) | (Model, 20))
    }

    /// The most bytes that each byte of a field decodes to.
    fn growth(self, tag: u64) -> u64 {
        use Kind::*;
        match (self, tag) {
            // A packed list of integers.
            (Attribute, 8) | (Tensor, 1) | (SparseTensor, 3) => NUMBER_BYTES,
            // A type, in which an axis can be two bytes.
            (Port, 2) => STRING_BYTES / 2,
            _ => 1,
        }
    }
}

/// The model in the first `len` bytes of `source`, with a span in place of each tensor's bytes.
pub(super) fn skim(source: &mut dyn Source, len: u64) -> Result<Vec<u8>> {
    let reader = BufReader::new(source);
    Skimmer { reader, position: 0, len, decoded_bytes: 0 }.message(Kind::Model, len, 0)
}

struct Skimmer<R> {
    reader: BufReader<R>,
    position: u64,
    len: u64,
    decoded_bytes: u64,
}

impl<R: Read + Seek> Skimmer<R> {
    /// Copies the fields up to the position `end`. `depth` counts the graphs around them.
    fn message(&mut self, kind: Kind, end: u64, depth: usize) -> Result<Vec<u8>> {
        self.spend(MESSAGE_BYTES)?;
        ensure!(depth <= MAX_NESTING + 1, "its graphs are nested more than {MAX_NESTING} deep");
        let mut copy = Vec::new();
        while self.position < end {
            let key = self.varint(end)?;
            let tag = key >> 3;
            let wire_type = key & 7;
            ensure!(tag != 0 && (kind, tag) != (Kind::Tensor, SPAN_TAG), self.damage());
            let len = match wire_type {
                VARINT => {
                    self.spend(NUMBER_BYTES)?;
                    put_varint(key, &mut copy);
                    put_varint(self.varint(end)?, &mut copy);
                    continue;
                }
                FIXED_64 => 8,
                FIXED_32 => 4,
                DELIMITED => self.varint(end)?,
                _ => bail!(self.damage()),
            };
            self.check_room(len, end)?;
            if wire_type != DELIMITED {
                self.spend(NUMBER_BYTES)?;
                put_varint(key, &mut copy);
                self.copy(len, &mut copy)?;
            } else if let Some(child) = kind.child(tag) {
                let inner = self.message(child, self.position + len, depth + usize::from(child == Kind::Graph))?;
                put_delimited(tag, &inner, &mut copy);
            } else if kind.has_elements_in(tag) {
                self.spend(STRING_BYTES)?;
                put_delimited(SPAN_TAG, &Span { start: self.position, len, tag }.encode_to_vec(), &mut copy);
                self.skip(len)?;
            } else if kind.ignores(tag) {
                self.skip(len)?;
            } else {
                self.spend(len.saturating_mul(kind.growth(tag)).saturating_add(STRING_BYTES))?;
                put_varint(key, &mut copy);
                put_varint(len, &mut copy);
                self.copy(len, &mut copy)?;
            }
        }
        Ok(copy)
    }

    fn varint(&mut self, end: u64) -> Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            self.check_room(1, end)?;
            let mut byte = [0];
            self.reader.read_exact(&mut byte)?;
            self.position += 1;
            value |= u64::from(byte[0] & 0x7f) << shift;
            if byte[0] < 0x80 {
                return Ok(value);
            }
        }
        bail!(self.damage())
    }

    fn copy(&mut self, len: u64, copy: &mut Vec<u8>) -> Result<()> {
        (&mut self.reader).take(len).read_to_end(copy)?;
        self.position += len;
        Ok(())
    }

    fn skip(&mut self, len: u64) -> Result<()> {
        self.reader.seek_relative(len as i64)?;
        self.position += len;
        Ok(())
    }

    fn spend(&mut self, bytes: u64) -> Result<()> {
        self.decoded_bytes = self.decoded_bytes.saturating_add(bytes);
        let limit = MAX_DECODED_BYTES >> 20;
        ensure!(self.decoded_bytes <= MAX_DECODED_BYTES, "its graph would take over {limit} MiB, besides the weights");
        Ok(())
    }

    fn check_room(&self, len: u64, end: u64) -> Result<()> {
        let needed = self.position.saturating_add(len);
        if needed > self.len && end == self.len {
            bail!("it is cut off, or is not ONNX: it has {} bytes, and needs at least {needed}", self.len);
        }
        ensure!(needed <= end, self.damage());
        Ok(())
    }

    fn damage(&self) -> String {
        format!("it is damaged at byte {}, or is not ONNX", self.position)
    }
}

fn put_varint(mut value: u64, bytes: &mut Vec<u8>) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}

fn put_delimited(tag: u64, content: &[u8], bytes: &mut Vec<u8>) {
    put_varint(tag << 3 | DELIMITED, bytes);
    put_varint(content.len() as u64, bytes);
    bytes.extend_from_slice(content);
}
