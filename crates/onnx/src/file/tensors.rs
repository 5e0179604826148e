//! Reading the tensors that a file stores. No size is allocated before the file is known to have that many bytes.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use cltensor::{DType, Device, Tensor};

use super::Source;
use super::elements::{Declared, list_tag, listed_bytes, packed_bytes};
use super::external::{self, Reference};
use super::proto::{DOUBLE_DATA, FLOAT_DATA, RAW_DATA, SparseTensorProto, TensorProto};
use crate::element::ElementType;
use crate::error::Quoted;
use crate::value::{HOST_LIMIT, Value};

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
    counted: HashSet<PathBuf>,
    /// The bytes of tensors that may still be made.
    allowance: u64,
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
        let span_of = |tag: u64| proto.spans.iter().rfind(|span| span.tag == tag && span.len > 0);
        let bytes = match span_of(RAW_DATA).or(span_of(list_tag(declared.dtype))) {
            // A packed list of floats has the same bytes as `raw_data`.
            Some(span) if matches!(span.tag, RAW_DATA | FLOAT_DATA | DOUBLE_DATA) => {
                declared.check_bytes(span.len)?;
                self.spend(declared)?;
                return declared.read(&mut *self.model, span.start, device);
            }
            Some(&span) => packed_bytes(&mut *self.model, span, declared)?,
            None => listed_bytes(proto, declared.dtype),
        };
        declared.check_bytes(bytes.len() as u64)?;
        self.spend(declared)?;
        declared.tensor(&bytes, device)
    }

    fn external(&mut self, reference: &Reference, declared: &Declared, device: &Device) -> Result<Tensor> {
        let path = self.path.context("a model in memory has no folder, so open it by its path")?;
        let (mut file, canonical) = external::open(path, &reference.location)?;
        let len = file.metadata()?.len();
        if self.counted.insert(canonical) {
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
        let positions = flat_positions(&self.on_host(&proto.indices)?, values.numel(), &declared)?;
        let mut dense = Tensor::zeros([declared.count], declared.dtype, &Device::cpu())?;
        dense.index_copy_(0, &positions, values)?;
        Ok(dense.reshape(&declared.shape)?)
    }

    fn spend(&mut self, declared: &Declared) -> Result<()> {
        let left = self.allowance.checked_sub((declared.count * declared.dtype.size()) as u64);
        self.allowance =
            left.ok_or_else(|| anyhow!("the tensors would be over {GROWTH} times as large as the files"))?;
        Ok(())
    }
}

/// Where each of a sparse tensor's `count` values is. The file gives each a position, or a row of coordinates.
fn flat_positions(indices: &Tensor, count: usize, dense: &Declared) -> Result<Tensor> {
    let sizes = if indices.ndim() == 2 { &dense.shape[..] } else { &[dense.count] };
    let is_shaped = indices.shape() == [count] || (indices.shape() == [count, sizes.len()] && !sizes.is_empty());
    let found = format!("{} {:?}", indices.dtype(), indices.shape());
    ensure!(is_shaped && indices.dtype() == DType::I64, "its indices are {found}, for {count} values");
    let flatten = |coordinates: &[i64]| {
        let is_inside = coordinates.iter().zip(sizes).all(|(index, &size)| (0..size as i64).contains(index));
        ensure!(is_inside, "its index {coordinates:?} is outside {sizes:?}");
        Ok(coordinates.iter().zip(sizes).fold(0, |position, (index, &size)| position * size as i64 + index))
    };
    let positions: Vec<i64> = indices.to_vec()?.chunks(sizes.len()).map(flatten).collect::<Result<_>>()?;
    Ok(Tensor::from_vec(positions, [count], &Device::cpu())?)
}
