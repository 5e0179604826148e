//! Launches the kernels of `kernels/fourier`.

use std::fmt::Display;

use bytemuck::{Pod, Zeroable};

use super::tables::Table;
use crate::backend::Backend;
use crate::backend::opencl::families::checks;
use crate::backend::opencl::families::common::{self, CPU_STRETCH};
use crate::backend::opencl::{Arg, Cost, Grid, ProgramSource, Runtime};
use crate::buffer::Buffer;
use crate::error::bail;
use crate::{DType, Result, Scalar};

const BUTTERFLIES: &str = include_str!("../../../../../kernels/fourier/butterflies.cl");
const FFT_GPU: &str = include_str!("../../../../../kernels/fourier/fft_gpu.cl");
const FFT_CPU: &str = include_str!("../../../../../kernels/fourier/fft_cpu.cl");
const FOLD: &str = include_str!("../../../../../kernels/fourier/fold.cl");

/// A GPU's work-group takes about this many points.
const GPU_POINTS: usize = 2048;
/// It takes at least this many strided lines, so that it reads whole sectors of memory.
const GPU_STRIDED_LINES: usize = 8;
/// The bytes of one part of a CPU's point.
const CPU_VECTOR: usize = 32;

/// Complex numbers `[outer, points, inner]` in memory.
#[derive(Clone, Copy)]
pub(super) struct Array<'a> {
    /// Of the real parts, and of the imaginary ones. The offsets and the counts are in the same order.
    pub buffers: [&'a Buffer; 2],
    pub offsets: [isize; 2],
    pub strides: [isize; 3],
    /// The points of a line that each part has.
    pub counts: [usize; 2],
}

/// What is done to the points on their way in or out.
#[derive(Clone, Copy)]
pub(super) enum Extra {
    Nothing,
    Multiply(Table),
    MultiplyByConjugate(Table),
    /// Between a real transform and the complex one of this length.
    Fold(usize),
}

/// One launch, which transforms the lines `[outer, middles, inner]`.
pub(super) struct Pass<'a> {
    pub lines: [usize; 3],
    pub length: usize,
    /// Each with the distance between lines whose middle coordinates differ by one.
    pub from: (Array<'a>, isize),
    pub to: (Array<'a>, isize),
    pub before: Extra,
    pub after: Extra,
    pub scale: f64,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Side {
    offsets: [i64; 2],
    strides: [i64; 3],
    step: i64,
    counts: [u32; 2],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Job {
    from: Side,
    to: Side,
    scale: u64,
    lines: u32,
    middles: u32,
    inners: u32,
    length: u32,
    before: u32,
    after: u32,
    lines_each: u32,
    is_one_buffer: u32,
}

impl Extra {
    /// Its number in `butterflies.cl`.
    fn code(self) -> u32 {
        match self {
            Extra::Nothing => 0,
            Extra::Multiply(_) => 1,
            Extra::MultiplyByConjugate(_) => 2,
            Extra::Fold(_) => 3,
        }
    }

    fn table(self) -> Option<Table> {
        match self {
            Extra::Nothing => None,
            Extra::Multiply(table) | Extra::MultiplyByConjugate(table) => Some(table),
            Extra::Fold(length) => Some(Table::Folds(length)),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Kernels<'a> {
    pub runtime: &'a Runtime,
    pub dtype: DType,
}

impl Kernels<'_> {
    /// The most points in a tile. A GPU's leaves room for a second work-group, and a CPU's for the tables in its cache.
    fn capacity(self) -> usize {
        let local = self.runtime.info().local_memory;
        match common::is_gpu(self.runtime) {
            true => (1 << (local * 3 / 4).min(32 << 10).ilog2()) / (2 * self.dtype.size()),
            false => local.min(1 << 20) / (2 * CPU_VECTOR) - 16,
        }
    }

    /// The longest line that one launch transforms. It `is_strided` if its points are not neighbours in memory.
    pub fn longest(self, is_strided: bool) -> usize {
        self.capacity() / if is_strided && common::is_gpu(self.runtime) { GPU_STRIDED_LINES } else { 1 }
    }

    /// The lines that a CPU transforms for the price of one.
    pub fn lanes(self) -> usize {
        if common::is_gpu(self.runtime) { 1 } else { CPU_VECTOR / self.dtype.size() }
    }

    fn source(self, name: &str, lanes: usize, kernel: &str) -> ProgramSource {
        let defines: [(_, &dyn Display); 3] =
            [("REAL", &common::real_type(self.dtype)), ("LANES", &lanes), ("POINT_WIDTH", &(2 * lanes))];
        common::source(self.runtime, &format!("{name}({})", self.dtype), &defines, &[BUTTERFLIES, kernel])
    }

    fn job(self, pass: &Pass<'_>, lines_each: usize) -> Result<Job> {
        let Ok(lines) = i32::try_from(pass.lines.iter().product::<usize>()) else {
            bail!(
                Unsupported,
                "fft",
                "one launch takes fewer than 2^31 lines; transform a part of the batch at a time"
            );
        };
        let side = |(array, middle): (Array<'_>, isize)| Side {
            offsets: array.offsets.map(|offset| offset as i64),
            strides: [array.strides[0], middle, array.strides[2]].map(|stride| stride as i64),
            step: array.strides[1] as i64,
            counts: array.counts.map(|count| count as u32),
        };
        Ok(Job {
            from: side(pass.from),
            to: side(pass.to),
            scale: Scalar::from(pass.scale).to_word(self.dtype),
            lines: lines as u32,
            middles: pass.lines[1] as u32,
            inners: pass.lines[2] as u32,
            length: pass.length as u32,
            before: pass.before.code(),
            after: pass.after.code(),
            lines_each: lines_each as u32,
            is_one_buffer: std::ptr::eq(pass.from.0.buffers[0], pass.from.0.buffers[1]).into(),
        })
    }

    pub fn transform(self, pass: &Pass<'_>) -> Result<()> {
        let Kernels { runtime, dtype } = self;
        let gpu = common::is_gpu(self.runtime);
        let length = pass.length;
        checks::numerics::fft(runtime, dtype)?;
        let program = runtime
            .program(&("fft", dtype), || self.source("fft", self.lanes(), if gpu { FFT_GPU } else { FFT_CPU }))?;
        let kernel = program.kernel("fft")?;
        let lines = pass.lines.iter().product::<usize>();
        let (lines_each, group_size, tile_bytes) = if gpu {
            let is_strided = [pass.from, pass.to].iter().any(|(array, _)| array.strides[1].abs() > 2);
            let wanted = (GPU_POINTS / length).max(if is_strided { GPU_STRIDED_LINES } else { 1 });
            let lines_each = 1 << wanted.min(self.capacity() / length).ilog2();
            (lines_each, common::group_size(kernel), (lines_each * length).next_multiple_of(16) * 2 * dtype.size())
        } else {
            // Two bundles use the whole of each cache line, even where that holds the same point of many lines.
            let least = if pass.lines[1] * pass.lines[2] > 1 { 2 } else { 1 };
            let bundles = (CPU_STRETCH / length / self.lanes()).max(least);
            (bundles * self.lanes(), 1, (length + 1) * 2 * CPU_VECTOR)
        };
        let job = self.job(pass, lines_each)?;

        let roots = Table::Stages(length).on(runtime, dtype)?;
        let places = Table::Places(length).on(runtime, DType::U32)?;
        let table = |extra: Extra| extra.table().map_or(Ok(roots.clone()), |table| table.on(runtime, dtype));
        let before = table(pass.before)?;
        let after = table(pass.after)?;
        let [re, im] = pass.from.0.buffers;
        let buffers = [re, im, pass.to.0.buffers[0], &roots, &places, &before, &after].map(Arg::Buffer);
        let args = Vec::from_iter([Arg::value(&job)].into_iter().chain(buffers).chain([Arg::Local(tile_bytes)]));
        let points = (lines * length) as u64;
        let cost = Cost::new(4 * points * dtype.size() as u64, 5 * points * u64::from(length.ilog2()));
        runtime.launch(kernel, &args, Grid { groups: lines.div_ceil(lines_each), group_size }, cost.computed_in(dtype))
    }

    /// Does only the fold of a pass, whose lines are then single results.
    pub fn fold(self, pass: &Pass<'_>) -> Result<()> {
        let Kernels { runtime, dtype } = self;
        checks::numerics::fft_fold(runtime, dtype)?;
        let program = runtime.program(&("fold", dtype), || self.source("fft_fold", 1, FOLD))?;
        let kernel = program.kernel("fold_halves")?;
        let results = pass.lines.iter().product::<usize>();
        let each = if common::is_gpu(runtime) { 1 } else { CPU_STRETCH };
        let group_size = common::group_size_in_style(runtime, kernel);
        let job = self.job(pass, each)?;
        let roots = Table::Folds(pass.length).on(runtime, dtype)?;
        let [re, im] = pass.from.0.buffers.map(Arg::Buffer);
        let args = [Arg::value(&job), re, im, Arg::Buffer(pass.to.0.buffers[0]), Arg::Buffer(&roots)];
        let grid = Grid { groups: results.div_ceil(each * group_size), group_size };
        runtime.launch(kernel, &args, grid, common::moving(4 * results * dtype.size()))
    }
}
