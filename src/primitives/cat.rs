//! Copies of tensors side by side in a new one. Each part's pending work fuses into its write.

use smallvec::SmallVec;

use super::Tensor;
use crate::layout::{Layout, Shape};
use crate::plan::Strided;
use crate::{DType, Result};

/// Lays parts end to end along an axis, where they fill `shape`.
pub(crate) fn cat(parts: &[&Tensor], axis: usize, shape: &[usize], dtype: DType) -> Result<Tensor> {
    let joined = Tensor::produce(shape, dtype, parts[0].device(), |buffer| {
        let mut end = 0;
        parts.iter().try_for_each(|part| {
            let len = part.shape()[axis];
            end += len;
            let layout = Layout::contiguous(shape).narrow(axis, end - len, len, 1);
            part.cast(dtype).write_into(Strided { buffer, dtype, layout })
        })
    })?;
    let tracks: SmallVec<[_; 4]> = parts.iter().map(|part| part.track()).collect();
    Ok(joined.with_vjp(&tracks, |_| {
        let parts: Vec<_> = parts.iter().map(|part| (part.shape()[axis], part.dtype())).collect();
        move |gradient, inputs| {
            let mut end = 0;
            parts.iter().enumerate().try_for_each(|(input, &(len, dtype))| {
                end += len;
                inputs.add(input, || Ok(gradient.narrow_unchecked(axis, end - len, len).cast(dtype)))
            })
        }
    }))
}

/// The whole of a product that was computed in parts, each for some of its columns. The parts have one dtype, and there
/// is at least one. A lone part is the result itself, so a lazy product stays lazy.
pub(crate) fn join_columns(parts: impl Iterator<Item = Result<Tensor>>) -> Result<Tensor> {
    let mut parts = parts.collect::<Result<Vec<_>>>()?;
    if parts.len() == 1 {
        return Ok(parts.remove(0));
    }
    let axis = parts[0].ndim() - 1;
    let mut shape = Shape::from_slice(parts[0].shape());
    shape[axis] = parts.iter().map(|part| part.shape()[axis]).sum();
    cat(&Vec::from_iter(&parts), axis, &shape, parts[0].dtype())
}

/// Lays parts of one shape along a new axis.
pub(crate) fn stack(parts: &[&Tensor], axis: usize, dtype: DType) -> Result<Tensor> {
    let mut shape = Shape::from_slice(parts[0].shape());
    shape.insert(axis, parts.len());
    let slices: Vec<_> = parts.iter().map(|part| part.unsqueeze_unchecked(axis)).collect();
    cat(&slices.iter().collect::<Vec<_>>(), axis, &shape, dtype)
}

/// Tiles a tensor `times[i]` times along axis `i` of `shape`, which may have more axes in front.
pub(crate) fn repeat(tile: &Tensor, times: &[usize], shape: &[usize]) -> Result<Tensor> {
    if shape.contains(&0) {
        return Ok(Tensor::zeros_unchecked(shape, tile.dtype(), tile.device()));
    }
    // Each axis becomes two, the copy and the position in it. Backends take any number of axes.
    let tiles = tile.viewed(|layout| {
        let axes = std::iter::repeat_n((1, 0), times.len() - tile.ndim()).chain(layout.axes());
        let halves = axes.zip(times).flat_map(|(axis, &count)| [(count, 0), axis]).filter(|&(size, _)| size > 1);
        let (shape, strides) = halves.unzip();
        Layout { shape, strides, offset: layout.offset }
    });
    let copy = Tensor::produce(shape, tile.dtype(), tile.device(), |buffer| {
        tiles.write_into(Strided { buffer, dtype: tile.dtype(), layout: Layout::contiguous(tiles.shape()) })
    })?;
    Ok(copy.with_vjp(&[tiles.track()], |_| {
        let halves = Shape::from_slice(tiles.shape());
        move |gradient, inputs| inputs.add(0, || Ok(gradient.reshape_unchecked(&halves)))
    }))
}
