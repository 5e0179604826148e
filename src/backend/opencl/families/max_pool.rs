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
    pieces: u64,
    each: u32,
    finds_winners: u32,
    shares: u32,
    cut_axis: u32,
    span: u32,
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
    let pieces = launcher.job.pieces as usize;
    let outputs = [values, winners.unwrap_or(values)];
    let longest = window.axes.iter().rev().map(|axis| axis.taps).enumerate().max_by_key(|&(_, taps)| taps);
    let (cut_axis, taps) = longest.expect("a window has an axis");
    let to_fill =
        runtime.work_items_to_fill().filter(|_| window.taps() > LONG_WINDOW).map_or(1, |items| items / pieces);
    let span = taps.div_ceil(to_fill.clamp(1, window.taps().isqrt()));
    let shares = taps.div_ceil(span);
    let finds_winners = winners.is_some().into();
    let job =
        Job { shares: shares as u32, cut_axis: cut_axis as u32, span: span as u32, finds_winners, ..launcher.job };
    if shares == 1 {
        return launcher.launch("max_pool", job, pieces, &[input.buffer, outputs[0], outputs[1]]);
    }
    let results = window.positions() * window.channels;
    let [shared_values, shared_winners] =
        [input.dtype, DType::I32].map(|dtype| runtime.allocate(shares * results * dtype.size()));
    let shared = [&shared_values?, &shared_winners?];
    launcher.launch(
        "max_pool",
        Job { finds_winners: 1, ..job },
        shares * pieces,
        &[input.buffer, shared[0], shared[1]],
    )?;
    let cost = common::moving(shares * results * (input.dtype.size() + 4));
    Launcher { cost, ..launcher }.launch("join", job, results, &[shared, outputs].concat())
}

pub(super) fn run_back(
    runtime: &Runtime,
    &Unpool { window, dtype, values, winners, output }: &Unpool<'_>,
) -> Result<()> {
    let launcher = Launcher::new(runtime, window, dtype, 0, window.pixels())?;
    launcher.launch("unpool", launcher.job, launcher.job.pieces as usize, &[values, winners, output])
}

impl<'a> Launcher<'a> {
    /// For a kernel that writes the channels of so many `places`.
    fn new(runtime: &'a Runtime, window: &Window, dtype: DType, offset: usize, places: usize) -> Result<Self> {
        let gpu = common::is_gpu(runtime);
        let channels = window.channels;
        let (widest, starts) = if gpu { (4, channels | window.stride_bits() as usize | offset) } else { (8, channels) };
        let width = if starts.is_multiple_of(widest) { widest } else { 1 };
        checks::storage::max_pool(runtime, dtype, width)?;
        let program = runtime.program(&("max_pool", dtype, width), || {
            let defines: [(_, &dyn std::fmt::Display); 4] =
                [("DTYPE", &dtype_token(dtype)), ("WIDTH", &width), ("AXES", &WINDOW_AXES), ("OFFSET", &"long")];
            common::source(runtime, "max_pool", &defines, &[WINDOW, MAX_POOL])
        })?;
        let pieces = places * channels / width;
        let each = if gpu { 1 } else { CPU_STRETCH.div_ceil(window.taps() * width) };
        let job = Job {
            window: window::Arguments::new(window),
            offset: offset as u64,
            pieces: pieces as u64,
            each: each as u32,
            ..Job::zeroed()
        };
        let bytes = (window.pixels() + window.positions()) * channels * dtype.size();
        let cost =
            common::moving(bytes).as_slow_as(((places * channels) as u64).saturating_mul(8 * window.taps() as u64));
        Ok(Launcher { runtime, program, job, cost })
    }

    fn launch(&self, name: &str, job: Job, pieces: usize, buffers: &[&Buffer]) -> Result<()> {
        let kernel = self.program.kernel(name)?;
        let group_size = if common::is_gpu(self.runtime) { common::group_size(kernel) } else { 1 };
        let args =
            Vec::from_iter([Arg::value(&job)].into_iter().chain(buffers.iter().map(|buffer| Arg::Buffer(buffer))));
        self.runtime.launch(
            kernel,
            &args,
            Grid { groups: pieces.div_ceil(job.each as usize * group_size), group_size },
            self.cost,
        )
    }
}
