//! Running sums and products.

use super::Tensor;
use crate::layout::around_axis;
use crate::plan::{Plan, Scan};
use crate::{DType, Result};

/// Floats keep their dtype, and the rest give i64.
pub(crate) fn scan(values: &Tensor, axis: usize, multiplies: bool) -> Result<Tensor> {
    let dtype = if values.dtype().is_float() { values.dtype() } else { DType::I64 };
    Tensor::produce(values.shape(), dtype, values.device(), |output| {
        let input = values.in_order().reshaped(&around_axis(values.shape(), axis));
        let mut input = input.stored()?;
        if input.dtype == DType::I64 {
            input.dtype = DType::U64;
        }
        values.backend().run(&Plan::Scan(Scan { multiplies, input, output }))
    })
}
