//! Stream compaction: from a mask to the positions of its true elements.

use super::{Bounds, Tensor, cumsum, download};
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
    let compact = |output_length: usize, tile_ends: Option<&Tensor>| {
        Tensor::produce(&[output_length], DType::I64, device, |output| {
            let mask = dense.stored()?.buffer;
            let ends = tile_ends.map(Tensor::stored).transpose()?.map(|ends| ends.buffer);
            dense.backend().run(&Plan::Compact(Compact { mask, length, ends, output }))
        })
    };

    // The first launch counts each tile. The running sum of the counts tells the second where each tile's positions
    // end.
    let tiles = length.div_ceil(Compact::TILE);
    let counts = compact(tiles, None)?;
    let tile_ends = if tiles == 1 { counts } else { cumsum(&counts, 0)? };
    let total = download::<u64>(&tile_ends.select_unchecked(0, tiles - 1))?[0];
    Ok(compact(total as usize, Some(&tile_ends))?.with_bounds(Bounds::below(length)))
}
