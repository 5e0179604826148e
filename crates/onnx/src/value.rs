//! What flows along a graph's edges, and whether it lives on the host or on the model's device.

use std::sync::{Arc, OnceLock};

use anyhow::{Result, bail, ensure};
use cltensor::{DType, Device, Element, Scalar, Tensor};

/// The most elements of a value that is computed on the host.
pub(crate) const HOST_LIMIT: usize = 1024;

/// The most numbers in a list that an operator reads, and in an integer input that stays on the host.
pub(crate) const MAX_LIST: usize = 1 << 20;

#[derive(Debug, Clone)]
pub(crate) enum Value {
    /// A tensor on the model's device.
    Device(Tensor),
    /// A small tensor that depends only on shapes, constants and integer inputs. Reading it needs no wait.
    Host(Arc<HostTensor>),
    /// Tensors on the model's device.
    Sequence(Arc<Vec<Tensor>>),
    /// An omitted input, or an empty optional. An optional that is not empty is just its element.
    Absent,
}

#[derive(Debug)]
pub(crate) struct HostTensor {
    tensor: Tensor,
    /// The copy on the model's device. A constant is thus uploaded once.
    uploaded: OnceLock<Tensor>,
    scalar: OnceLock<Option<Scalar>>,
}

impl HostTensor {
    /// Its element, if it has just one. A constant is read once.
    fn scalar(&self) -> Option<Scalar> {
        let read = || Some(&self.tensor).filter(|tensor| tensor.numel() == 1).and_then(|tensor| scalar_of(tensor).ok());
        *self.scalar.get_or_init(read)
    }
}

impl Value {
    /// `tensor` is on `Device::cpu()`.
    pub fn host(tensor: Tensor) -> Value {
        Value::Host(Arc::new(HostTensor { tensor, uploaded: OnceLock::new(), scalar: OnceLock::new() }))
    }

    pub fn from_elements(elements: &[impl Element], shape: &[usize]) -> Result<Value> {
        Ok(Value::host(Tensor::from_slice(elements, shape, &Device::cpu())?))
    }

    /// A constant, on the host if it is small. One that the device cannot hold stays there too, and may yet fold away.
    pub fn constant(tensor: &Tensor, device: &Device) -> Result<Value> {
        if tensor.numel() <= HOST_LIMIT || !device.supports(tensor.dtype()) {
            // A copy, since a small view would keep a large tensor alive.
            let bytes = tensor.to_bytes()?;
            return Ok(Value::host(Tensor::from_bytes(&bytes, tensor.shape(), tensor.dtype(), &Device::cpu())?));
        }
        let tensor = tensor.to_device(device)?;
        tensor.eval()?;
        Ok(Value::Device(tensor))
    }

    /// The tensor, wherever it is.
    pub fn tensor(&self) -> Result<&Tensor> {
        match self {
            Value::Device(tensor) => Ok(tensor),
            Value::Host(host) => Ok(&host.tensor),
            Value::Sequence(_) => bail!("it is a sequence, where a tensor is needed"),
            Value::Absent => bail!("it is missing"),
        }
    }

    /// The tensor, on the model's device.
    pub fn on(&self, device: &Device) -> Result<&Tensor> {
        let Value::Host(host) = self else { return self.tensor() };
        if let Some(uploaded) = host.uploaded.get() {
            return Ok(uploaded);
        }
        let tensor = &host.tensor;
        let uploaded = match host.scalar() {
            // A lazy constant becomes an argument of the kernel that reads it, and needs no buffer.
            Some(scalar) => Tensor::full(tensor.shape(), scalar, tensor.dtype(), device)?,
            None => tensor.to_device(device)?,
        };
        Ok(host.uploaded.get_or_init(|| uploaded))
    }

    /// A host value of one element, as a scalar and as a tensor.
    pub fn number(&self) -> Option<(Scalar, &Tensor)> {
        let Value::Host(host) = self else { return None };
        Some((host.scalar()?, &host.tensor))
    }

    /// As [`on`](Self::on), but it gives up the handle, so that a write to a device value can be in place.
    pub fn into_tensor(self, device: &Device) -> Result<Tensor> {
        self.on(device).cloned()
    }

    /// The tensor, or those of a sequence.
    pub fn tensors(&self) -> &[Tensor] {
        match self {
            Value::Device(tensor) => std::slice::from_ref(tensor),
            Value::Host(host) => std::slice::from_ref(&host.tensor),
            Value::Sequence(sequence) => sequence,
            Value::Absent => &[],
        }
    }

    pub fn into_sequence(self) -> Result<Arc<Vec<Tensor>>> {
        let Value::Sequence(sequence) = self else { bail!("it needs a sequence") };
        Ok(sequence)
    }
}

/// The only element of a tensor, exactly. On a device this waits, as do the functions below.
pub(crate) fn scalar_of(tensor: &Tensor) -> Result<Scalar> {
    ensure!(tensor.numel() == 1, "it must be one number, but has the shape {:?}", tensor.shape());
    Ok(match tensor.dtype() {
        DType::Bool => tensor.item::<bool>()?.into(),
        DType::U64 => tensor.item::<u64>()?.into(),
        dtype if dtype.is_float() => floats_of(tensor)?[0].into(),
        _ => ints_of(tensor)?[0].into(),
    })
}

pub(crate) fn ints_of(tensor: &Tensor) -> Result<Vec<i64>> {
    Ok(tensor.to_dtype(DType::I64)?.to_vec()?)
}

pub(crate) fn floats_of(tensor: &Tensor) -> Result<Vec<f64>> {
    if tensor.dtype() == DType::F32 {
        return Ok(tensor.to_vec::<f32>()?.into_iter().map(f64::from).collect());
    }
    // The device may lack f64.
    Ok(tensor.to_device(&Device::cpu())?.to_dtype(DType::F64)?.to_vec()?)
}
