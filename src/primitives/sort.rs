//! Sorting, and the first few of a sort.

use super::gather::gathering_rule;
use super::{Indices, Tensor};
use crate::layout::{Shape, around_axis};
use crate::plan::{Keys, Plan, Sort};
use crate::{DType, Result};

/// The first `kept` elements of each line along an axis in a stable order, and their positions there as i64.
pub(crate) fn topk(input: &Tensor, kept: usize, axis: usize, descending: bool) -> Result<(Tensor, Tensor)> {
    let Some(last) = input.ndim().checked_sub(1) else {
        let (values, indices) = topk(&input.reshape_unchecked(&[1]), kept, 0, descending)?;
        let shape: &[usize] = if kept == 1 { &[] } else { &[0] };
        return Ok((values.reshape_unchecked(shape), indices.reshape_unchecked(shape)));
    };
    let swapped = |tensor: &Tensor| tensor.with_layout(tensor.layout().clone().transpose(axis, last));
    let lines = swapped(input);
    let device = input.device();
    let [rows, length, _] = around_axis(lines.shape(), last);
    let mut shape = Shape::from_slice(lines.shape());
    shape[last] = kept;
    let indices = Tensor::produce(&shape, DType::I64, device, |_| Ok(()))?;
    let values = Tensor::produce(&shape, input.dtype(), device, |values| {
        // A kernel computes the values that it keeps a second time, which pays only if it drops most.
        let fuses = lines.view.node.is_pending() && 2 * kept <= length;
        let lines = if fuses { lines.clone() } else { lines.contiguous().reshape_unchecked(&[rows, length]) };
        if !fuses {
            lines.eval()?;
        }
        let keys = Keys::new(lines.dtype(), descending);
        let indices = indices.stored()?.buffer;
        lines.consume(|input| lines.backend().run(&Plan::Sort(Sort { input, keys, kept, values, indices })))
    })?;
    let values = swapped(&values);
    let indices = swapped(&indices);
    let picks = || Indices { axis, size: length, shape: indices.shape().into(), index: indices.clone(), slices: false };
    Ok((values.with_vjp(&[input.track()], |_| gathering_rule(input.spec(), picks())), indices))
}
