//! Launches the kernels of `kernels/linalg`.

use std::fmt::Display;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::checks;
use super::common::{self, GROUP_REDUCE};
use crate::Result;
use crate::backend::Backend;
use crate::backend::opencl::runtime::Program;
use crate::backend::opencl::{Arg, Cost, Grid, Runtime};
use crate::buffer::Buffer;
use crate::error::bail;
use crate::plan::{Factor, Stage};

macro_rules! file {
    ($name:literal) => {
        include_str!(concat!("../../../../kernels/linalg/", $name, ".cl"))
    };
}

/// The bytes of a CPU's vector.
const VECTOR: usize = 64;

/// The work-group of a GPU's team for columns of up to twice this length, and of kernels whose work-items work alone.
const SMALL_GROUP: usize = 64;
/// The most rotations in a round. They stay in a CPU's cache, and take a GPU some tens of milliseconds.
const ROUND: usize = 1 << 15;
/// The teams for each of a GPU's cores in a reduction to bands. Each makes the step's reflector, so more waste work.
const TEAMS_FOR_A_CORE: usize = 4;
/// In a step that is shared, no team of a GPU updates more columns than this.
const MOST_COLUMNS_FOR_A_TEAM: usize = 32;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Job {
    places: [[i64; 4]; 4],
    batches: u32,
    rows: u32,
    columns: u32,
    shares: u32,
    flags: u32,
    first: u32,
    last: u32,
    room: u32,
}

/// What takes one share of a matrix: a team, which is a work-group, or a single work-item.
#[derive(Clone, Copy, PartialEq)]
enum Taker {
    Team,
    Item,
}

struct Launcher<'a> {
    runtime: &'a Runtime,
    plan: &'a Factor<'a>,
    program: Arc<Program>,
    job: Job,
    scratch: Option<Buffer>,
    /// The bytes of a panel that is factored in local memory.
    local_bytes: Option<usize>,
}

/// Whether the stage has a second program, which works in local memory.
fn has_local_form(runtime: &Runtime, stage: Stage) -> bool {
    common::is_gpu(runtime) && matches!(stage, Stage::Cholesky | Stage::Eliminate | Stage::Reflect)
}

/// How many columns or rows a work-item takes in the kernels that have no teams, and a team in `swap_rows`.
fn per_item(runtime: &Runtime, plan: &Factor<'_>) -> usize {
    let width = VECTOR / plan.operands[0].dtype.size();
    match plan.stage {
        Stage::Swap { .. } => 8,
        _ if common::is_gpu(runtime) => 1,
        Stage::Substitute { .. } => width,
        Stage::Diagonalize { .. } => 4 * width,
        _ => 1,
    }
}

fn program(runtime: &Runtime, plan: &Factor<'_>, is_local: bool) -> Result<Arc<Program>> {
    let dtype = plan.operands[0].dtype;
    let text = match plan.stage {
        Stage::Cholesky => concat!(file!("panel"), file!("cholesky")),
        Stage::Substitute { .. } => file!("triangular_solve"),
        Stage::Eliminate => concat!(file!("panel"), file!("lu")),
        Stage::Swap { .. } => file!("swap_rows"),
        Stage::Reflect => concat!(file!("panel"), file!("qr")),
        Stage::Tridiagonalize => file!("tridiagonalize"),
        Stage::Bidiagonalize => file!("bidiagonalize"),
        Stage::Diagonalize { .. } => concat!(file!("diagonalize"), file!("rotate_columns")),
        Stage::Merge { .. } => concat!(file!("secular"), file!("merge")),
    };
    runtime.program(&("linalg", plan.name(), dtype, is_local), || {
        let defines: [(_, &dyn Display); 5] = [
            ("REAL", &common::real_type(dtype)),
            ("WIDTH", &(VECTOR / dtype.size())),
            ("PER_ITEM", &per_item(runtime, plan)),
            ("MOST_ROWS", &Factor::MOST_SUBSTITUTED),
            ("IN_LOCAL", &u8::from(is_local)),
        ];
        let name = format!("{}({dtype}{})", plan.name(), if is_local { ", local" } else { "" });
        common::source(runtime, &name, &defines, &[GROUP_REDUCE, file!("team"), text])
    })
}

/// A panel's height decides where it is factored. That of Cholesky is square, and always fits in local memory.
pub(super) fn build_for_any_size(runtime: &Runtime, plan: &Factor<'_>) -> Result<()> {
    if has_local_form(runtime, plan.stage) && plan.stage != Stage::Cholesky {
        program(runtime, plan, true)?;
        program(runtime, plan, false)?;
    }
    Ok(())
}

/// The bytes of the panel, if it is factored in local memory. If that program fails, the other takes every panel.
fn local_bytes(runtime: &Runtime, plan: &Factor<'_>) -> Result<Option<usize>> {
    let [_, rows, columns] = plan.shape(0);
    let dtype = plan.operands[0].dtype;
    let bytes = Factor::bytes_in_local_memory([rows, columns], dtype, runtime.info().local_memory);
    if bytes.is_none() || !has_local_form(runtime, plan.stage) {
        return Ok(None);
    }
    let check = || program(runtime, plan, true).and_then(|_| checks::numerics::factor(runtime, plan, Some(true)));
    let passes =
        runtime.passes(&("local panel", plan.stage, dtype), format_args!("{} in local memory", plan.name()), check)?;
    Ok(bytes.filter(|_| passes))
}

pub(super) fn run(runtime: &Runtime, plan: &Factor<'_>) -> Result<()> {
    let [batches, rows, columns] = plan.shape(0);
    if batches.max(rows).max(columns) > i32::MAX as usize {
        bail!(Unsupported, plan.name(), "takes fewer than 2^31 matrices, rows and columns; work on a part at a time");
    }
    let local_bytes = local_bytes(runtime, plan)?;
    if local_bytes.is_none() {
        checks::numerics::factor(runtime, plan, has_local_form(runtime, plan.stage).then_some(false))?;
    }
    let program = program(runtime, plan, local_bytes.is_some())?;
    let per_item = per_item(runtime, plan);
    let mut job = Job { batches: batches as u32, rows: rows as u32, columns: columns as u32, ..Job::zeroed() };
    for (place, operand) in job.places.iter_mut().zip(plan.operands) {
        let strides = &operand.layout.strides;
        *place = [operand.layout.offset as isize, strides[0], strides[1], strides[2]].map(|number| number as i64);
    }
    let launcher = Launcher { runtime, plan, program, job, scratch: None, local_bytes };
    let name = plan.name();
    let strips = columns.div_ceil(per_item);
    let elements = rows * columns;
    match plan.stage {
        Stage::Cholesky | Stage::Eliminate | Stage::Reflect => {
            launcher.launch(name, job, (1, Taker::Team), elements * columns)
        }
        Stage::Substitute { is_unit } => {
            launcher.launch(name, Job { flags: is_unit.into(), ..job }, (strips, Taker::Item), elements * rows)
        }
        Stage::Swap { undoes } => {
            let job = Job { flags: undoes.into(), last: plan.shape(1)[1] as u32, ..job };
            launcher.launch(name, job, (strips, Taker::Team), job.last as usize * columns)
        }
        Stage::Tridiagonalize | Stage::Bidiagonalize => launcher.reduce_to_bands(),
        Stage::Diagonalize { is_symmetric } => launcher.diagonalize(is_symmetric, per_item),
        Stage::Merge { is_symmetric } => launcher.merge(is_symmetric),
    }
}

impl Launcher<'_> {
    /// Launches a kernel with each matrix in `shares`. `work` is about the number of multiplications for one matrix.
    fn launch(&self, name: &str, job: Job, (shares, taker): (usize, Taker), work: usize) -> Result<()> {
        let kernel = self.program.kernel(name)?;
        let operands = self.plan.operands;
        let [batches, rows, _] = self.plan.shape(0);
        // A merge has a team for every row, which fills a GPU, and the reductions of small teams cost less.
        // In a swap, each work-item's work grows with its team.
        let has_large_teams =
            rows > 2 * SMALL_GROUP && !matches!(self.plan.stage, Stage::Merge { .. } | Stage::Swap { .. });
        let group_size = match common::is_gpu(self.runtime) {
            true if taker == Taker::Team && has_large_teams => common::group_size(kernel),
            true => common::group_size(kernel).min(SMALL_GROUP),
            false => 1,
        };
        let groups = if taker == Taker::Team { batches * shares } else { (batches * shares).div_ceil(group_size) };
        let job = Job { shares: shares as u32, ..job };
        // Other operands stand in for those that a step does not have.
        let buffer = |index: usize| operands[index % operands.len()].buffer;
        let [first, second, third, fourth] = [0, 1, 2, 3].map(buffer).map(Arg::Buffer);
        let scratch = Arg::Buffer(self.scratch.as_ref().unwrap_or(buffer(0)));
        let mut args = vec![Arg::value(&job), first, second, third, fourth, scratch];
        args.extend(self.local_bytes.map(Arg::Local));
        // Each multiplication reads memory, so it is far slower than one at the peak.
        let work = (batches as u64).saturating_mul(work as u64);
        let cost = Cost::new(self.plan.bytes() as u64, work.saturating_mul(2)).as_slow_as(work.saturating_mul(64));
        self.runtime.launch(kernel, &args, Grid { groups, group_size }, cost.computed_in(operands[0].dtype))
    }

    fn with_scratch(self, reals_each: usize) -> Result<Self> {
        let bytes = (reals_each * self.plan.operands[0].dtype.size()).saturating_mul(self.plan.shape(0)[0]);
        Ok(Launcher { scratch: Some(self.runtime.allocate(bytes)?), ..self })
    }

    /// Reduces to two bands, with a step for each column. While the rest of the matrix is large enough to share among
    /// teams, each phase of a step has a launch. One launch then does all the steps that are left.
    fn reduce_to_bands(self) -> Result<()> {
        let [batches, rows, columns] = self.plan.shape(0);
        let name = self.plan.name();
        let is_symmetric = self.plan.stage == Stage::Tridiagonalize;
        let gpu = common::is_gpu(self.runtime);
        let cores = self.runtime.info().cores();
        let has_idle_cores = batches < cores;
        let steps_for_one_team = match (gpu, has_idle_cores) {
            // It is so slow that the self-test must reach the shared steps with tiny matrices.
            _ if self.runtime.info().is_simulator() => 3,
            // A lone team updates a symmetric matrix with no reductions, so it is worth more launches.
            (true, true) if is_symmetric => 64,
            (true, true) => 16,
            (true, false) => 128,
            (false, true) => 768,
            (false, false) => columns,
        };
        let shared_steps = columns.saturating_sub(steps_for_one_team);
        let most_teams = match gpu {
            _ if shared_steps == 0 => 1,
            true => (TEAMS_FOR_A_CORE * cores / batches).clamp(columns.div_ceil(MOST_COLUMNS_FOR_A_TEAM), columns),
            false => cores,
        };
        let phases = if is_symmetric { 1 } else { 2 };
        // The columns of scratch: two that the teams share, and some of each team's own.
        let room = 2 + most_teams * if is_symmetric { 3 } else { 2 };
        let job = Job { room: room as u32, ..self.job };
        let this = self.with_scratch(room * rows)?;
        for step in 0..shared_steps {
            // The first phase updates the columns, and the second multiplies the rows.
            let useful_teams = [columns - step - 1, (rows - step).div_ceil(common::GROUP_SIZE / 2)];
            for (phase, teams) in useful_teams.into_iter().enumerate().take(phases) {
                let job = Job { flags: 1 << phase, first: step as u32, last: step as u32 + 1, ..job };
                this.launch(name, job, (teams.min(most_teams), Taker::Team), (rows - step) * (columns - step))?;
            }
        }
        let job = Job { flags: (1 << phases) - 1, first: shared_steps as u32, last: columns as u32, ..job };
        this.launch(name, job, (1, Taker::Team), (rows - shared_steps) * (columns - shared_steps).pow(2))
    }

    fn merge(self, is_symmetric: bool) -> Result<()> {
        let size = self.plan.shape(0)[1];
        // The arrays of the kernels' `Problem`, and its unit.
        let room = 7 * size + 1;
        let job = Job { flags: is_symmetric.into(), room: room as u32, ..self.job };
        let this = self.with_scratch(room)?;
        this.launch("merge_deflate", job, (1, Taker::Team), 16 * size)?;
        this.launch("merge_roots", job, (size, Taker::Team), 16 * size * size)?;
        this.launch("merge_exact_z", job, (size, Taker::Team), 2 * size * size)?;
        this.launch("merge_vectors", job, (size, Taker::Team), 4 * size * size)
    }

    /// Queues a fixed number of rounds of the QR iteration, enough for the most rotations, so that the host never
    /// waits.
    fn diagonalize(self, is_symmetric: bool, per_item: usize) -> Result<()> {
        let plan = self.plan;
        let length = self.plan.shape(0)[1];
        let sides = self.plan.operands.len() - 1;
        // The entries of a round. Its last sweep may not fit, which leaves up to `length` of them unused.
        let room = (length * length).min(ROUND) + 2 * length;
        let rounds = Factor::most_rotations(length).div_ceil(room - length);
        let heights = (1..=sides).map(|side| plan.shape(side)[1]);
        let flags = sides as u32 | u32::from(is_symmetric) << 2;
        let columns = heights.clone().next().unwrap_or(0) as u32;
        let job = Job { flags, columns, last: rounds as u32 - 1, room: room as u32, ..self.job };
        // Two entries of state and a list for each side, with two reals in an entry.
        let this = self.with_scratch(2 * (2 + sides * room))?;
        let strips = heights.clone().map(|height| height.div_ceil(per_item)).sum();
        for round in 0..rounds as u32 {
            this.launch("diagonalize", Job { first: round, ..job }, (1, Taker::Item), 16 * room)?;
            if sides > 0 {
                this.launch("rotate_columns", job, (strips, Taker::Item), heights.clone().sum::<usize>() * room)?;
            }
        }
        Ok(())
    }
}
