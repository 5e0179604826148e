//! `cat`, `stack` and `repeat`: copies of tensors side by side in a new one. Each part's pending work fuses into its
//! copy, and many small copies share launches.

use smallvec::SmallVec;

use super::{Bounds, Tensor};
use crate::layout::{Layout, Shape};
use crate::plan::Strided;
use crate::{DType, Result, graph};

/// Lays parts end to end along an axis, where they fill `shape`.
pub(crate) fn cat(parts: &[&Tensor], axis: usize, shape: &[usize], dtype: DType) -> Result<Tensor> {
    let result = Tensor::produce(shape, dtype, parts[0].device(), |buffer| {
        let mut start = 0;
        let writes = parts.iter().map(|part| {
            let len = part.shape()[axis];
            let layout = Layout::contiguous(shape).narrow(axis, start, len, 1);
            start += len;
            (part.cast(dtype).view, Strided { buffer, dtype, layout })
        });
        graph::write_each(parts[0].backend(), writes)
    })?;
    let result = result.with_bounds(joint_bounds(parts));
    let tracks: SmallVec<[_; 4]> = parts.iter().map(|part| part.track()).collect();
    Ok(result.with_vjp(&tracks, |_| {
        let parts: Vec<_> = parts.iter().map(|part| (part.shape()[axis], part.dtype())).collect();
        move |gradient, inputs| {
            let mut start = 0;
            for (input, &(len, dtype)) in parts.iter().enumerate() {
                inputs.add(input, || Ok(gradient.narrow_unchecked(axis, start, len).cast(dtype)))?;
                start += len;
            }
            Ok(())
        }
    }))
}

fn joint_bounds(parts: &[&Tensor]) -> Option<Bounds> {
    let bounds = parts.iter().filter(|part| part.numel() > 0).map(|part| part.bounds());
    bounds.reduce(|joint, bounds| Some(joint?.union(bounds?)))?
}

/// The whole of a product that was computed in parts, each for some of its columns. The parts have one dtype, and there
/// is at least one. A lone part is the result itself, so a lazy product stays lazy.
pub(crate) fn cat_columns(parts: impl Iterator<Item = Result<Tensor>>) -> Result<Tensor> {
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
    cat(&Vec::from_iter(&slices), axis, &shape, dtype)
}

/// Tiles a tensor `times[i]` times along axis `i` of `shape`, which may have more axes in front.
pub(crate) fn repeat(tile: &Tensor, times: &[usize], shape: &[usize]) -> Result<Tensor> {
    let dtype = tile.dtype();
    if shape.contains(&0) {
        return Ok(Tensor::zeros_unchecked(shape, dtype, tile.device()));
    }
    // Each axis becomes two: which copy, with the stride 0, and the position in it. Backends take any number of axes.
    let tiles = tile.viewed(|layout| {
        let new_axes = std::iter::repeat_n((1, 0), times.len() - tile.ndim());
        let pairs = new_axes.chain(layout.axes()).zip(times).flat_map(|(axis, &count)| [(count, 0), axis]);
        let (shape, strides) = pairs.filter(|&(size, _)| size > 1).unzip();
        Layout { shape, strides, offset: layout.offset }
    });
    let result = Tensor::produce(shape, dtype, tile.device(), |buffer| {
        tiles.write_into(Strided { buffer, dtype, layout: Layout::contiguous(tiles.shape()) })
    })?;
    Ok(result.with_bounds(tile.bounds()).with_vjp(&[tiles.track()], |_| {
        let tiles_shape = Shape::from_slice(tiles.shape());
        move |gradient, inputs| inputs.add(0, || Ok(gradient.reshape_unchecked(&tiles_shape)))
    }))
}
