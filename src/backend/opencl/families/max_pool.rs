//! Launches `kernels/max_pool.cl`.

use bytemuck::{Pod, Zeroable};

use super::fixed::{self, CPU_STRETCH};
use super::fused;
use super::window::{self, WINDOW};
use crate::backend::opencl::{Arg, Cost, Grid, Runtime, dtype_token};
use crate::buffer::Buffer;
use crate::plan::{MaxPool, Unpool, WINDOW_AXES, Window};
use crate::{DType, Result};

const MAX_POOL: &str = include_str!("../../../../kernels/max_pool.cl");

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Job {
    window: window::Arguments,
    offset: u64,
    pieces: u64,
    each: u32,
    finds_winners: u32,
}

pub(super) fn run(runtime: &Runtime, &MaxPool { window, ref input, values, winners }: &MaxPool<'_>) -> Result<()> {
    let (offset, finds_winners) = (input.layout.offset as u64, winners.is_some().into());
    let (job, buffers) =
        (Job { offset, finds_winners, ..Job::zeroed() }, [input.buffer, values, winners.unwrap_or(values)]);
    launch(runtime, "max_pool", window, input.dtype, window.positions(), job, buffers)
}

pub(super) fn run_back(
    runtime: &Runtime,
    &Unpool { window, dtype, values, winners, output }: &Unpool<'_>,
) -> Result<()> {
    launch(runtime, "unpool", window, dtype, window.pixels(), Job::zeroed(), [values, winners, output])
}

/// Runs a kernel that writes the channels of so many `places`.
fn launch(
    runtime: &Runtime,
    name: &'static str,
    window: &Window,
    dtype: DType,
    places: usize,
    job: Job,
    buffers: [&Buffer; 3],
) -> Result<()> {
    let (gpu, channels) = (fixed::is_gpu(runtime), window.channels);
    let (widest, starts) =
        if gpu { (4, channels | window.stride_bits() as usize | job.offset as usize) } else { (8, channels) };
    let width = if starts.is_multiple_of(widest) { widest } else { 1 };
    let program = runtime.program(&("max_pool", dtype, width), || {
        let defines: [(_, &dyn std::fmt::Display); 4] =
            [("DTYPE", &dtype_token(dtype)), ("WIDTH", &width), ("AXES", &WINDOW_AXES), ("OFFSET", &"long")];
        fixed::source(runtime, "max_pool", &defines, &[WINDOW, MAX_POOL])
    })?;
    let (kernel, pieces) = (program.kernel(name)?, places * channels / width);
    let (each, group_size) =
        if gpu { (1, fused::group_size(kernel)) } else { (CPU_STRETCH.div_ceil(window.taps() * width), 1) };
    let job = Job { window: window::Arguments::new(window), pieces: pieces as u64, each: each as u32, ..job };
    let bytes = (window.pixels() + window.positions()) * channels * dtype.size();
    let cost =
        Cost::new(bytes as u64, 0).as_slow_as(((places * channels) as u64).saturating_mul(8 * window.taps() as u64));
    let [first, second, third] = buffers.map(Arg::Buffer);
    runtime.launch(
        kernel,
        &[Arg::value(&job), first, second, third],
        Grid { groups: pieces.div_ceil(each * group_size), group_size },
        cost,
    )
}
