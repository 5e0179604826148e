//! Copies between the host and a device.

use super::Tensor;
use crate::scratch::scratch;
use crate::{DType, Device, Result};

/// A tensor of `bytes`, which are its elements in row-major order.
pub(crate) fn upload(bytes: &[u8], shape: &[usize], dtype: DType, device: &Device) -> Result<Tensor> {
    let tensor = Tensor::from_buffer(shape, dtype, device, |_| device.backend().upload(bytes))?;
    tensor.view.node.set_host_values(bytes);
    Ok(tensor)
}

/// The elements' bytes, as words no wider than an element.
pub(crate) fn download<W: bytemuck::Pod>(tensor: &Tensor) -> Result<Vec<W>> {
    if tensor.numel() == 0 {
        return Ok(Vec::new());
    }
    // For a part of a pending node, only that part is computed.
    let node = &tensor.view.node;
    let is_part_of_pending = node.is_pending() && tensor.numel() < node.numel();
    // To save a model leaves its weights as its convolutions read them.
    let needs_copy = is_part_of_pending || node.is_rearranged() || !tensor.layout().is_contiguous();
    let source = if needs_copy { tensor.pending_copy(tensor.dtype()) } else { tensor.detach() };
    let stored = source.stored()?;
    let size = tensor.dtype().size();
    let count = tensor.numel() * size / size_of::<W>();
    let mut words = scratch(count)?;
    tensor.backend().download(stored.buffer, stored.layout.offset * size, bytemuck::cast_slice_mut(&mut words))?;
    Ok(words)
}

/// Copies a tensor, through the host, to a device that supports its dtype.
pub(crate) fn transfer(tensor: &Tensor, device: &Device) -> Result<Tensor> {
    let copy = upload(&download::<u8>(tensor)?, tensor.shape(), tensor.dtype(), device)?;
    Ok(copy.with_vjp(&[tensor.track()], |_| {
        let source_device = tensor.device().clone();
        move |gradient, inputs| inputs.add(0, || transfer(&gradient, &source_device))
    }))
}
