//! The geometry of a sliding window, which convolutions and pools describe with the same attributes.

use anyhow::{Result, ensure};

use crate::run::Call;

/// The largest stride, dilation, pad or kernel size. It keeps the arithmetic on them from overflowing.
pub(super) const MAX_EXTENT: i64 = 1 << 30;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum AutoPad {
    NotSet,
    /// The odd pad goes at the end.
    SameUpper,
    SameLower,
    Valid,
}

/// Each list has an entry for each spatial axis.
pub(super) struct Window {
    pub kernel: Vec<usize>,
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    /// Before and after.
    pub pads: Vec<[usize; 2]>,
    pub auto_pad: AutoPad,
}

/// A list attribute with `len` entries of at least `min`, which is also its default.
pub(super) fn extents(call: &Call<'_>, name: &str, len: usize, min: usize) -> Result<Vec<usize>> {
    let Some(given) = call.ints(name)?.filter(|given| !given.is_empty()) else { return Ok(vec![min; len]) };
    checked_extents(given, &format!("the attribute {name}"), len, min)
}

/// A list that must have `len` entries of at least `min`. Errors call it `name`.
pub(super) fn checked_extents(given: &[i64], name: &str, len: usize, min: usize) -> Result<Vec<usize>> {
    ensure!(given.len() == len, "{name} has {} numbers, where {len} are needed", given.len());
    let is_valid = given.iter().all(|extent| (min as i64..=MAX_EXTENT).contains(extent));
    ensure!(is_valid, "{name} is {given:?}, but each must be from {min} to {MAX_EXTENT}");
    Ok(given.iter().map(|&extent| extent as usize).collect())
}

impl Window {
    /// The window of a node that slides `kernel` over spatial axes of `sizes`. `auto_pad` is worked into the pads.
    pub fn new(call: &Call<'_>, sizes: &[usize], kernel: &[usize]) -> Result<Window> {
        let rank = sizes.len();
        ensure!(kernel.len() == rank, "the kernel {kernel:?} does not suit the spatial axes {sizes:?}");
        ensure!(
            kernel.iter().all(|&size| (1..=MAX_EXTENT as usize).contains(&size)),
            "the kernel {kernel:?} is not valid"
        );
        let choices = [
            ("NOTSET", AutoPad::NotSet),
            ("", AutoPad::NotSet),
            ("SAME_UPPER", AutoPad::SameUpper),
            ("SAME_LOWER", AutoPad::SameLower),
            ("VALID", AutoPad::Valid),
        ];
        let mut window = Window {
            kernel: kernel.to_vec(),
            strides: extents(call, "strides", rank, 1)?,
            dilations: extents(call, "dilations", rank, 1)?,
            pads: Vec::new(),
            auto_pad: call.choice("auto_pad", &choices)?,
        };
        let given = extents(call, "pads", 2 * rank, 0)?;
        let pads_of = |axis: usize| match window.auto_pad {
            AutoPad::NotSet => [given[axis], given[rank + axis]],
            AutoPad::Valid => [0, 0],
            AutoPad::SameUpper | AutoPad::SameLower => {
                let stride = window.strides[axis];
                let covered = sizes[axis].div_ceil(stride).saturating_sub(1) * stride + window.span(axis);
                let total = covered.saturating_sub(sizes[axis]);
                let before = if window.auto_pad == AutoPad::SameUpper { total / 2 } else { total.div_ceil(2) };
                [before, total - before]
            }
        };
        window.pads = (0..rank).map(pads_of).collect();
        Ok(window)
    }

    /// The distance from a window's first element to just past its last.
    pub fn span(&self, axis: usize) -> usize {
        (self.kernel[axis] - 1) * self.dilations[axis] + 1
    }
}
