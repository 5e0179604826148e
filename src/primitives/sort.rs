//! `topk`, and `sort`, which is a `topk` that keeps every element.

use super::gather::gather_vjp;
use super::{Bounds, Indices, Tensor};
use crate::layout::{Shape, around_axis};
use crate::plan::{Keys, Plan, Sort};
use crate::{DType, Result};

/// The first `kept` elements of each line along an axis, in a stable order, and their indices on that axis as i64.
pub(crate) fn topk(input: &Tensor, kept: usize, axis: usize, descending: bool) -> Result<(Tensor, Tensor)> {
    let Some(last) = input.ndim().checked_sub(1) else {
        let (values, indices) = topk(&input.reshape_unchecked(&[1]), kept, 0, descending)?;
        let shape: &[usize] = if kept == 1 { &[] } else { &[0] };
        return Ok((values.reshape_unchecked(shape), indices.reshape_unchecked(shape)));
    };
    let swap_with_last = |tensor: &Tensor| tensor.with_layout(tensor.layout().clone().transpose(axis, last));
    let rows = swap_with_last(input);
    let [row_count, length, _] = around_axis(rows.shape(), last);
    let mut shape = Shape::from_slice(rows.shape());
    shape[last] = kept;

    let indices = Tensor::uninitialized(&shape, DType::I64, input.device())?;
    let values = Tensor::produce(&shape, input.dtype(), input.device(), |values| {
        // A kernel with a fused input computes the values that it keeps a second time. That pays only if it drops most.
        let rows = if rows.view.node.is_pending() && 2 * kept <= length {
            rows.clone()
        } else {
            let matrix = rows.contiguous().reshape_unchecked(&[row_count, length]);
            matrix.eval()?;
            matrix
        };
        let keys = Keys::new(rows.dtype(), descending);
        let indices = indices.stored()?.buffer;
        rows.consume(|input| rows.backend().run(&Plan::Sort(Sort { input, keys, kept, values, indices })))
    })?;

    let indices = swap_with_last(&indices).with_bounds(Bounds::below(length));
    let values = swap_with_last(&values).with_bounds(input.bounds()).with_vjp(&[input.track()], |_| {
        let shape = indices.shape().into();
        gather_vjp(input.spec(), Indices { axis, size: length, shape, index: indices.clone(), slices: false })
    });
    Ok((values, indices))
}
