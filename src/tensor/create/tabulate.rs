//! Vectors whose values are computed on the host.

use crate::error::{Result, bail};
use crate::scratch::scratch;
use crate::tensor::check::check_new;
use crate::{DType, Device, Tensor};

/// The vector `value(0)`, `value(1)` and so on. Like the FFT's twiddle factors, the values are computed in f64 on the
/// host, so that every device gets the same ones and compiles no program for them.
pub(crate) fn tabulated(
    op: &'static str,
    length: usize,
    dtype: DType,
    device: &Device,
    value: impl Fn(usize) -> f64,
) -> Result<Tensor> {
    if !dtype.is_float() {
        bail!(DType, op, "the dtype must be a float, not {dtype}");
    }
    let mut values = scratch::<f64>(check_new(op, &[length], dtype, device)?)?;
    values.iter_mut().enumerate().for_each(|(index, slot)| *slot = value(index));
    Tensor::from_vec(values, [length], &Device::cpu())?.cast(dtype).to_device(device)
}
