//! Launches `kernels/max_pool.cl`.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::checks;
use super::common::window::{self, WINDOW};
use super::common::{self, CPU_STRETCH};
use crate::backend::Backend;
use crate::backend::opencl::{Arg, Cost, Grid, Program, Runtime, dtype_token};
use crate::buffer::Buffer;
use crate::plan::{MaxPool, Unpool, WINDOW_AXES, Window};
use crate::{DType, Result};

const MAX_POOL: &str = include_str!("../../../../kernels/max_pool.cl");

/// A window with more taps than this is worth a second launch, if it would leave a GPU idle.
const LONG_WINDOW: usize = 256;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Job {
    window: window::Arguments,
    offset: u64,
    vectors: u64,
    vectors_each: u32,
    finds_winners: u32,
    splits: u32,
    split_axis: u32,
    split_taps: u32,
    unused: u32,
}

struct Launcher<'a> {
    runtime: &'a Runtime,
    program: Arc<Program>,
    job: Job,
    cost: Cost,
}

pub(super) fn run(runtime: &Runtime, &MaxPool { window, ref input, values, winners }: &MaxPool<'_>) -> Result<()> {
    let launcher = Launcher::new(runtime, window, input.dtype, input.layout.offset, window.positions())?;
    let vectors = launcher.job.vectors as usize;
    // If no winners are wanted, the values stand in for their buffer.
    let winners_or_values = winners.unwrap_or(values);

    // A long window is split along the axis with the most taps, into as many splits as fill a GPU.
    let taps_by_axis = window.axes.iter().rev().map(|axis| axis.taps).enumerate();
    let (split_axis, taps) = taps_by_axis.max_by_key(|&(_, taps)| taps).expect("a window has an axis");
    let wanted_splits = match runtime.work_items_to_fill() {
        Some(items) if window.taps() > LONG_WINDOW => items / vectors,
        _ => 1,
    };
    let split_taps = taps.div_ceil(wanted_splits.clamp(1, window.taps().isqrt()));
    let splits = taps.div_ceil(split_taps);
    let job = Job {
        finds_winners: winners.is_some().into(),
        splits: splits as u32,
        split_axis: split_axis as u32,
        split_taps: split_taps as u32,
        ..launcher.job
    };
    if splits == 1 {
        return launcher.launch("max_pool", job, vectors, &[input.buffer, values, winners_or_values]);
    }

    let results = window.positions() * window.channels;
    let split_values = runtime.allocate(splits * results * input.dtype.size())?;
    let split_winners = runtime.allocate(splits * results * size_of::<i32>())?;
    let split_job = Job { finds_winners: 1, ..job };
    launcher.launch("max_pool", split_job, splits * vectors, &[input.buffer, &split_values, &split_winners])?;
    let cost = common::moving(splits * results * (input.dtype.size() + size_of::<i32>()));
    let joiner = Launcher { cost, ..launcher };
    joiner.launch("join", job, results, &[&split_values, &split_winners, values, winners_or_values])
}

pub(super) fn unpool(runtime: &Runtime, &Unpool { window, dtype, values, winners, output }: &Unpool<'_>) -> Result<()> {
    let launcher = Launcher::new(runtime, window, dtype, 0, window.pixels())?;
    launcher.launch("unpool", launcher.job, launcher.job.vectors as usize, &[values, winners, output])
}

impl<'a> Launcher<'a> {
    /// For a kernel that writes every channel of `places` positions or pixels.
    fn new(runtime: &'a Runtime, window: &Window, dtype: DType, offset: usize, places: usize) -> Result<Self> {
        let gpu = common::is_gpu(runtime);
        let channels = window.channels;
        let widest = if gpu { 4 } else { 8 };
        // The width must divide the channels. A GPU aligns its vectors, so there the strides and the offset count too.
        let distances = if gpu { channels | window.stride_bits() as usize | offset } else { channels };
        let width = if distances.is_multiple_of(widest) { widest } else { 1 };
        checks::storage::max_pool(runtime, dtype, width)?;
        let program = runtime.program(&("max_pool", dtype, width), || {
            let defines: [(_, &dyn std::fmt::Display); 4] =
                [("DTYPE", &dtype_token(dtype)), ("WIDTH", &width), ("AXES", &WINDOW_AXES), ("OFFSET", &"long")];
            common::source(runtime, "max_pool", &defines, &[WINDOW, MAX_POOL])
        })?;
        let vectors = places * channels / width;
        let vectors_each = if gpu { 1 } else { CPU_STRETCH.div_ceil(window.taps() * width) };
        let job = Job {
            window: window::Arguments::new(window),
            offset: offset as u64,
            vectors: vectors as u64,
            vectors_each: vectors_each as u32,
            ..Job::zeroed()
        };
        let bytes = (window.pixels() + window.positions()) * channels * dtype.size();
        let cost =
            common::moving(bytes).as_slow_as(((places * channels) as u64).saturating_mul(8 * window.taps() as u64));
        Ok(Launcher { runtime, program, job, cost })
    }

    fn launch(&self, name: &str, job: Job, vectors: usize, buffers: &[&Buffer]) -> Result<()> {
        let kernel = self.program.kernel(name)?;
        let group_size = common::group_size_in_style(self.runtime, kernel);
        let mut args = Vec::with_capacity(1 + buffers.len());
        args.push(Arg::value(&job));
        args.extend(buffers.iter().copied().map(Arg::Buffer));
        let grid = Grid { groups: vectors.div_ceil(job.vectors_each as usize * group_size), group_size };
        self.runtime.launch(kernel, &args, grid, self.cost)
    }
}
