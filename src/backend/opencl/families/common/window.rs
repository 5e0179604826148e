//! The host's side of `kernels/common/window.cl`.

use bytemuck::{Pod, Zeroable};

use super::divisor;
use crate::plan::{WINDOW_AXES, Window, WindowAxis};

pub(crate) const WINDOW: &str = include_str!("../../../../../kernels/common/window.cl");

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Axis {
    stride: i64,
    positions: Count,
    taps: Count,
    size: i32,
    step: i32,
    dilation: i32,
    start: i32,
}

/// A [`divisor`] of 32 bits.
type Count = [u32; 3];

fn count(count: usize) -> Count {
    divisor(count as u64, 32).map(|word| word as u32)
}

impl Axis {
    fn new(axis: &WindowAxis) -> Axis {
        Axis {
            stride: axis.stride as i64,
            positions: count(axis.positions),
            taps: count(axis.taps),
            size: axis.size as i32,
            step: axis.step as i32,
            dilation: axis.dilation as i32,
            start: axis.start as i32,
        }
    }
}

/// The `Window` struct.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct Arguments {
    image_stride: i64,
    channels: Count,
    has_runs: u32,
    axes: [Axis; WINDOW_AXES],
}

impl Arguments {
    pub fn new(window: &Window) -> Arguments {
        let axis = |from_inside: usize| window.axes.iter().nth_back(from_inside).unwrap_or(&WindowAxis::NONE);
        let axes = std::array::from_fn(|from_inside| Axis::new(axis(from_inside)));
        let has_runs = axis(0).stride.checked_mul(axis(0).dilation as isize) == Some(window.channels as isize);
        Arguments {
            image_stride: window.image_stride as i64,
            channels: count(window.channels),
            has_runs: has_runs.into(),
            axes,
        }
    }
}
