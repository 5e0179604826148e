//! From a mask to indices.

use super::{Tensor, cumsum, download};
use crate::plan::{Compact, Plan};
use crate::{DType, Result};

/// The row-major positions of a mask's true elements, as i64. It waits for the device, to learn how many there are.
pub(crate) fn flat_nonzero(mask: &Tensor) -> Result<Tensor> {
    let length = mask.numel();
    let device = mask.device();
    if length == 0 {
        return Ok(Tensor::zeros_unchecked(&[0], DType::I64, device));
    }
    let dense = mask.dense()?;
    let compact = |count: usize, ends: Option<&Tensor>| {
        Tensor::produce(&[count], DType::I64, device, |output| {
            let mask = dense.stored()?.buffer;
            let ends = ends.map(Tensor::stored).transpose()?;
            dense.backend().run(&Plan::Compact(Compact { mask, length, ends: ends.map(|ends| ends.buffer), output }))
        })
    };
    let counts = compact(length.div_ceil(Compact::TILE), None)?;
    let ends = if counts.numel() == 1 { counts } else { cumsum(&counts, 0)? };
    compact(download::<u64>(&ends.select_unchecked(0, ends.numel() - 1))?[0] as usize, Some(&ends))
}
