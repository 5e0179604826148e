//! Copies of tensors side by side in a new one. Each part's pending work fuses into its write.

use super::Tensor;
use crate::layout::{Layout, Shape};
use crate::plan::Strided;
use crate::{DType, Result};

/// Lays parts end to end along an axis, where they fill `shape`.
pub(crate) fn join(parts: &[&Tensor], axis: usize, shape: &[usize], dtype: DType) -> Result<Tensor> {
    let mut end = 0;
    assemble(parts, shape, dtype, |whole, part| {
        let len = part.shape()[axis];
        end += len;
        whole.narrow(axis, end - len, len, 1)
    })
}

/// Lays parts of one shape along a new axis.
pub(crate) fn stack(parts: &[&Tensor], axis: usize, dtype: DType) -> Result<Tensor> {
    let (mut shape, mut next) = (Shape::from_slice(parts[0].shape()), 0..);
    shape.insert(axis, parts.len());
    assemble(parts, &shape, dtype, |whole, _| whole.select(axis, next.next().expect("the range is endless")))
}

fn assemble(
    parts: &[&Tensor],
    shape: &[usize],
    dtype: DType,
    mut place: impl FnMut(Layout, &Tensor) -> Layout,
) -> Result<Tensor> {
    Tensor::produce(shape, dtype, parts[0].device(), |buffer| {
        parts.iter().try_for_each(|part| {
            part.cast(dtype).write_into(Strided { buffer, dtype, layout: place(Layout::contiguous(shape), part) })
        })
    })
}

/// Tiles a tensor `times[i]` times along axis `i` of `shape`, which may have more axes in front.
pub(crate) fn repeat(tile: &Tensor, times: &[usize], shape: &[usize]) -> Result<Tensor> {
    Tensor::produce(shape, tile.dtype(), tile.device(), |buffer| {
        // Each axis becomes two, the copy and the position in it. Backends take any number of axes.
        let axes = std::iter::repeat_n((1, 0), times.len() - tile.ndim()).chain(tile.layout().axes());
        let halves = axes.zip(times).flat_map(|(axis, &count)| [(count, 0), axis]).filter(|&(size, _)| size > 1);
        let (shape, strides) = halves.unzip();
        let tiles = tile.with_layout(Layout { shape, strides, offset: tile.layout().offset });
        tiles.write_into(Strided { buffer, dtype: tile.dtype(), layout: Layout::contiguous(tiles.shape()) })
    })
}
