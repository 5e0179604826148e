//! The host's side of `kernels/common/window.cl`.

use bytemuck::{Pod, Zeroable};

use super::divisor;
use crate::plan::{WINDOW_AXES, Window, WindowAxis};

pub(crate) const WINDOW: &str = include_str!("../../../../../kernels/common/window.cl");

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Axis {
    stride: i64,
    counts: [[u32; 3]; 2],
    size_step_dilation_and_start: [i32; 4],
}

/// The `Window` struct.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct Arguments {
    image_stride: i64,
    channels: [u32; 3],
    has_runs: u32,
    axes: [Axis; WINDOW_AXES],
}

impl Arguments {
    pub fn new(window: &Window) -> Arguments {
        let count = |count: usize| divisor(count as u64, 32).map(|word| word as u32);
        let axis = |from_inside: usize| window.axes.iter().nth_back(from_inside).unwrap_or(&WindowAxis::NONE);
        let axes =
            std::array::from_fn(axis).map(|&WindowAxis { size, stride, positions, taps, step, dilation, start }| {
                Axis {
                    stride: stride as i64,
                    counts: [positions, taps].map(count),
                    size_step_dilation_and_start: [size as i32, step as i32, dilation as i32, start as i32],
                }
            });
        let has_runs = axis(0).stride.checked_mul(axis(0).dilation as isize) == Some(window.channels as isize);
        Arguments {
            image_stride: window.image_stride as i64,
            channels: count(window.channels),
            has_runs: has_runs.into(),
            axes,
        }
    }
}
