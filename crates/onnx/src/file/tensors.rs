//! Reading the tensors that a file stores. No size is allocated before the file is known to have that many bytes.

use std::collections::HashSet;
use std::io::SeekFrom;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use cltensor::{DType, Device, Slice, Tensor};

use super::Source;
use super::external::{self, Reference};
use super::proto::{SparseTensorProto, TensorProto};
use crate::element::ElementType;
use crate::error::Quoted;
use crate::value::{HOST_LIMIT, Value};

/// A larger tensor goes to the device in pieces, so that the host never holds all of it.
const PIECE_BYTES: usize = 16 << 20;

/// Tensors may share bytes of a file, and sparse ones expand. So a small file could ask for any amount of memory.
/// Its tensors may have this many bytes, plus `GROWTH` times the size of its files.
const FREE_BYTES: u64 = 256 << 20;
const GROWTH: u64 = 16;

/// A tensor that has not been read yet.
#[derive(Clone, Copy)]
pub(crate) enum Stored<'a> {
    Dense(&'a TensorProto),
    Sparse(&'a SparseTensorProto),
}

impl Stored<'_> {
    pub fn element_type(self) -> ElementType {
        let (Stored::Dense(values) | Stored::Sparse(SparseTensorProto { values, .. })) = self;
        ElementType(values.data_type.into())
    }
}

pub(crate) struct TensorReader<'a> {
    model: Box<dyn Source + 'a>,
    path: Option<&'a Path>,
    /// The external files that have added to `allowance`.
    counted: HashSet<String>,
    /// The bytes of tensors that may still be made.
    allowance: u64,
}

/// A tensor's type and shape, checked.
struct Declared {
    element_type: ElementType,
    dtype: DType,
    shape: Vec<usize>,
    count: usize,
    /// In the file, where integers of less than a byte are packed.
    bytes: usize,
}

impl Declared {
    fn new(data_type: i32, dims: &[i64]) -> Result<Declared> {
        let element_type = ElementType(data_type.into());
        let dtype = element_type.held_as()?;
        let sizes = dims.iter().map(|&size| usize::try_from(size).context("it has a negative size"));
        let shape: Vec<usize> = sizes.collect::<Result<_>>()?;
        // A lazy tensor takes no memory, and its maker checks the number of axes and of elements.
        let count = Tensor::zeros(&shape, dtype, &Device::cpu())?.numel();
        let bytes = element_type.sub_byte().map_or(count * dtype.size(), |(bits, _)| count.div_ceil(8 / bits));
        Ok(Declared { element_type, dtype, shape, count, bytes })
    }

    fn check_bytes(&self, found: u64) -> Result<()> {
        let Declared { element_type, shape, bytes, .. } = self;
        ensure!(found == *bytes as u64, "{element_type} {shape:?} needs {bytes} bytes, but the file has {found}");
        Ok(())
    }

    fn tensor(&self, bytes: &[u8], device: &Device) -> Result<Tensor> {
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

    fn read(&self, source: &mut dyn Source, start: u64, device: &Device) -> Result<Tensor> {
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

impl<'a> TensorReader<'a> {
    pub(super) fn new(model: Box<dyn Source + 'a>, len: u64, path: Option<&'a Path>) -> TensorReader<'a> {
        TensorReader { model, path, counted: HashSet::new(), allowance: FREE_BYTES + GROWTH * len }
    }

    /// Reads a constant to where it will live: the host if it is small, and otherwise `device`.
    pub fn constant(&mut self, stored: Stored<'_>, device: &Device) -> Result<Value> {
        let proto = match stored {
            Stored::Dense(proto) => proto,
            Stored::Sparse(proto) => return Value::constant(&self.sparse(proto)?, device),
        };
        let declared = Declared::new(proto.data_type, &proto.dims)?;
        if declared.count <= HOST_LIMIT || !device.supports(declared.dtype) {
            return Ok(Value::host(self.on_host(proto)?));
        }
        Ok(Value::Device(self.dense(proto, &declared, device)?))
    }

    pub fn on_host(&mut self, proto: &TensorProto) -> Result<Tensor> {
        self.dense(proto, &Declared::new(proto.data_type, &proto.dims)?, &Device::cpu())
    }

    fn dense(&mut self, proto: &TensorProto, declared: &Declared, device: &Device) -> Result<Tensor> {
        if proto.data_location == 1 {
            let reference = Reference::new(&proto.external_data)?;
            let tensor = self.external(&reference, declared, device);
            return tensor.with_context(|| format!("its external data {}", Quoted(&reference.location)));
        }
        if let Some(span) = proto.span.filter(|span| span.len > 0) {
            declared.check_bytes(span.len)?;
            self.spend(declared)?;
            return declared.read(&mut *self.model, span.start, device);
        }
        let bytes = listed_bytes(proto, declared.dtype);
        declared.check_bytes(bytes.len() as u64)?;
        self.spend(declared)?;
        declared.tensor(&bytes, device)
    }

    fn external(&mut self, reference: &Reference, declared: &Declared, device: &Device) -> Result<Tensor> {
        let path = self.path.context("a model in memory has no folder, so open it by its path")?;
        let mut file = external::open(path, &reference.location)?;
        let len = file.metadata()?.len();
        if self.counted.insert(reference.location.clone()) {
            self.allowance = self.allowance.saturating_add(len.saturating_mul(GROWTH));
        }
        declared.check_bytes(reference.length.unwrap_or(declared.bytes as u64))?;
        let end = reference.offset.saturating_add(declared.bytes as u64);
        ensure!(end <= len, "it is cut off: it has {len} bytes, and needs at least {end}");
        self.spend(declared)?;
        declared.read(&mut file, reference.offset, device)
    }

    fn sparse(&mut self, proto: &SparseTensorProto) -> Result<Tensor> {
        let declared = Declared::new(proto.values.data_type, &proto.dims)?;
        self.spend(&declared)?;
        let values = self.on_host(&proto.values)?;
        let mut positions = self.on_host(&proto.indices)?;
        if positions.ndim() == 2 {
            // Each row has the coordinates of one value.
            let stride = |axis: usize| declared.shape[axis + 1..].iter().product::<usize>() as i64;
            let strides: Vec<i64> = (0..declared.shape.len()).map(stride).collect();
            positions = positions.matmul(&Tensor::from_slice(&strides, [strides.len()], &Device::cpu())?)?;
        }
        let mut dense = Tensor::zeros([declared.count], declared.dtype, &Device::cpu())?;
        dense.index_copy_(0, &positions, values)?;
        Ok(dense.reshape(&declared.shape)?)
    }

    fn spend(&mut self, declared: &Declared) -> Result<()> {
        let left = self.allowance.checked_sub(declared.bytes as u64);
        self.allowance =
            left.ok_or_else(|| anyhow!("the tensors would be over {GROWTH} times as large as the files"))?;
        Ok(())
    }
}

/// The little-endian bytes of elements that are listed as numbers. A narrow type is the low bytes of a wider integer.
fn listed_bytes(proto: &TensorProto, dtype: DType) -> Vec<u8> {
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
