//! The forms that a tensor's elements have in a file: little-endian bytes, packed bits, and lists of numbers.

use std::io::SeekFrom;

use anyhow::{Context, Result, ensure};
use cltensor::{DType, Device, Slice, Tensor};

use super::Source;
use super::proto::{DOUBLE_DATA, FLOAT_DATA, INT32_DATA, INT64_DATA, Span, TensorProto, UINT64_DATA};
use crate::element::ElementType;

/// A larger tensor goes to the device in pieces, so that the host never holds all of it.
const PIECE_BYTES: usize = 16 << 20;
/// That of a `Tensor`, whose own message would list every size.
const MAX_AXES: usize = 16;

/// A tensor's type and shape, checked.
pub(super) struct Declared {
    element_type: ElementType,
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub count: usize,
    /// In the file, where integers of less than a byte are packed.
    pub bytes: usize,
}

impl Declared {
    pub fn new(data_type: i32, dims: &[i64]) -> Result<Declared> {
        ensure!(dims.len() <= MAX_AXES, "it has {} axes, and the limit is {MAX_AXES}", dims.len());
        let element_type = ElementType(data_type.into());
        let dtype = element_type.held_as()?;
        let sizes = dims.iter().map(|&size| usize::try_from(size).context("it has a negative size"));
        let shape: Vec<usize> = sizes.collect::<Result<_>>()?;
        // A lazy tensor takes no memory, and its maker checks the number of elements.
        let count = Tensor::zeros(&shape, dtype, &Device::cpu())?.numel();
        let bytes = element_type.sub_byte().map_or(count * dtype.size(), |(bits, _)| count.div_ceil(8 / bits));
        Ok(Declared { element_type, dtype, shape, count, bytes })
    }

    pub fn check_bytes(&self, found: u64) -> Result<()> {
        let Declared { element_type, shape, bytes, .. } = self;
        ensure!(found == *bytes as u64, "{element_type} {shape:?} needs {bytes} bytes, but the file has {found}");
        Ok(())
    }

    pub fn tensor(&self, bytes: &[u8], device: &Device) -> Result<Tensor> {
        let Some((bits, dtype)) = self.element_type.sub_byte() else {
            return Ok(Tensor::from_bytes(bytes, &self.shape, self.dtype, device)?);
        };
        // The first element is in the lowest bits. Shifting down from the top extends the sign of a signed one.
        let unpack = |index: usize| {
            let at_top = bytes[index / (8 / bits)] << (8 - bits - index % (8 / bits) * bits);
            if dtype == DType::I8 { (at_top as i8 >> (8 - bits)) as u8 } else { at_top >> (8 - bits) }
        };
        Ok(Tensor::from_bytes(&(0..self.count).map(unpack).collect::<Vec<_>>(), &self.shape, dtype, device)?)
    }

    pub fn read(&self, source: &mut dyn Source, start: u64, device: &Device) -> Result<Tensor> {
        source.seek(SeekFrom::Start(start))?;
        if self.bytes <= PIECE_BYTES || self.element_type.sub_byte().is_some() {
            let mut bytes = vec![0; self.bytes];
            source.read_exact(&mut bytes)?;
            return self.tensor(&bytes, device);
        }
        let mut whole = Tensor::zeros([self.count], self.dtype, device)?;
        let mut buffer = vec![0; PIECE_BYTES];
        let piece_len = PIECE_BYTES / self.dtype.size();
        for first in (0..self.count).step_by(piece_len) {
            let len = piece_len.min(self.count - first);
            let bytes = &mut buffer[..len * self.dtype.size()];
            source.read_exact(bytes)?;
            whole.assign([Slice::from(first..first + len)], Tensor::from_bytes(bytes, [len], self.dtype, device)?)?;
        }
        Ok(whole.reshape(&self.shape)?)
    }
}

/// The field in which elements of a dtype are listed as numbers.
pub(super) fn list_tag(dtype: DType) -> u64 {
    match dtype {
        DType::F32 => FLOAT_DATA,
        DType::F64 => DOUBLE_DATA,
        DType::I64 => INT64_DATA,
        DType::U32 | DType::U64 => UINT64_DATA,
        _ => INT32_DATA,
    }
}

/// The little-endian bytes of a packed list of varints. A narrow type is the low bytes of a wider integer.
pub(super) fn packed_bytes(source: &mut dyn Source, span: Span, declared: &Declared) -> Result<Vec<u8>> {
    let mut packed = vec![0; usize::try_from(span.len)?];
    source.seek(SeekFrom::Start(span.start))?;
    source.read_exact(&mut packed)?;
    // A varint has seven bits in each byte, lowest first. The top bit is set in all bytes but its last.
    let is_last = |byte: &u8| *byte < 0x80;
    ensure!(packed.last().is_none_or(is_last), "its list of numbers is damaged");
    let size = declared.dtype.size();
    declared.check_bytes(packed.iter().filter(|byte| is_last(byte)).count() as u64 * size as u64)?;
    let mut bytes = Vec::with_capacity(declared.bytes);
    for varint in packed.split_inclusive(is_last) {
        let number = varint.iter().rev().fold(0, |number: u64, byte| number << 7 | u64::from(byte & 0x7f));
        bytes.extend_from_slice(&number.to_le_bytes()[..size]);
    }
    Ok(bytes)
}

/// As [`packed_bytes`], for numbers that the file gives one by one.
pub(super) fn listed_bytes(proto: &TensorProto, dtype: DType) -> Vec<u8> {
    let size = dtype.size();
    match dtype {
        DType::F32 => proto.float_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        DType::F64 => proto.double_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        DType::I64 => proto.int64_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        DType::U32 | DType::U64 => {
            proto.uint64_data.iter().flat_map(|value| value.to_le_bytes().into_iter().take(size)).collect()
        }
        _ => proto.int32_data.iter().flat_map(|value| value.to_le_bytes().into_iter().take(size)).collect(),
    }
}
