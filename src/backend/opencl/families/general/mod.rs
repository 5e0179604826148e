//! The general map, `kernels/map/general.cl`: one program that runs any fused expression, given as data.

mod check;
mod code;
mod operations;
mod source;

use std::sync::{Arc, Mutex};

use bytemuck::cast_slice;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::common::{group_size, is_gpu};
use super::fused;
use super::fused::space::{Space, Tiling, Totals};
use crate::backend::Backend;
use crate::backend::opencl::{Arg, Program, Runtime, Stakes};
use crate::plan::{Fused, Map};
use crate::sync::lock;
use crate::{DType, Result, Specialize};
use code::Code;
use operations::OperationSet;
use source::{AXIS_SLOTS, source};

/// What a launch loses at any size, in seconds: its instructions are compiled on the host, and uploaded.
const LOSS_PER_LAUNCH: f64 = 10e-6;
/// One step on one element takes the interpreter as long as this many operations at the device's peak.
const OPERATIONS_PER_STEP: f64 = 24.0;
/// A trip to memory and back, in steps.
const STEPS_FOR_STORING: usize = 8;
/// The seconds that PoCL takes to build each kind of own program. GPUs' compilers are no slower.
const MAP_BUILD: f64 = 0.35;
const PROLOGUE_BUILD: f64 = 0.5;
const EPILOGUE_BUILD: f64 = 1.0;

/// The work-items in a group of the GPU style, if their registers fit in local memory.
const GPU_GROUP_SIZE: usize = 64;
const REGISTER_BYTES: usize = 8;

pub(super) fn stakes_of_map(runtime: &Runtime, fused: &Fused<'_>) -> Stakes {
    stakes(runtime, fused, fused.expression.results.len(), MAP_BUILD)
}

pub(super) fn stakes_of_prologue(runtime: &Runtime, fused: &Fused<'_>) -> Stakes {
    stakes(runtime, fused, STEPS_FOR_STORING, PROLOGUE_BUILD)
}

pub(super) fn stakes_of_epilogue(runtime: &Runtime, fused: &Fused<'_>) -> Stakes {
    stakes(runtime, fused, STEPS_FOR_STORING, EPILOGUE_BUILD)
}

/// For a kernel that takes the place of so many launches.
pub(super) fn stakes_of_launches(launches: usize) -> Stakes {
    Stakes { loss: launches as f64 * LOSS_PER_LAUNCH, build: MAP_BUILD }
}

fn stakes(runtime: &Runtime, fused: &Fused<'_>, more_steps: usize, build: f64) -> Stakes {
    let steps = fused.numel() as f64 * (fused.expression.steps.len() + more_steps) as f64;
    Stakes { loss: LOSS_PER_LAUNCH + steps * OPERATIONS_PER_STEP / runtime.peak_flops(), build }
}

/// For each large program that is not built, how many expressions have had to do without it.
#[derive(Default)]
struct Misses(Mutex<FxHashMap<OperationSet, u32>>);

/// An expression's instructions, and the program that runs them.
pub(super) struct Interpreter {
    code: Code,
    program: Arc<Program>,
    pub group_size: usize,
}

impl Interpreter {
    /// `None` if the expression needs a program of its own after all.
    pub fn of(runtime: &Runtime, fused: &Fused<'_>) -> Result<Option<Interpreter>> {
        let code = Code::of(fused);
        let operations = code.operations;
        let passes = || runtime.passes(&operations, operations.name(), || check::build_and_check(runtime, operations));
        if !is_worth_building(runtime, operations) || !passes()? {
            return Ok(None);
        }
        Interpreter::new(runtime, code, operations).map(Some)
    }

    fn new(runtime: &Runtime, code: Code, operations: OperationSet) -> Result<Interpreter> {
        let program = runtime.program(&operations, || source(runtime, operations))?;
        // Drivers keep some of the local memory for themselves.
        let fitting = (runtime.info().local_memory / 2 / (code.registers * REGISTER_BYTES)).max(1);
        let allowed = group_size(program.kernel("general_map")?).min(GPU_GROUP_SIZE).min(1 << fitting.ilog2());
        Ok(Interpreter { code, program, group_size: if is_gpu(runtime) { allowed } else { 1 } })
    }

    /// Whether the kernel can index this space. An operation such as `repeat` has more axes than a tensor may.
    pub fn takes(space: &Space) -> bool {
        let (of_columns, of_rows) = space.inner_axes();
        !space.wide_index && of_columns + of_rows <= AXIS_SLOTS
    }

    /// The space is one that it [`takes`](Self::takes).
    pub fn launch(&self, runtime: &Runtime, plan: &Map<'_>, space: &Space, tiling: Tiling) -> Result<()> {
        let Map { fused, outputs } = plan;
        let mut words = space.pack(tiling, AXIS_SLOTS, false, &[], Totals::default());
        let space_bytes = size_of_val(&words[..]) as u32;
        let instruction_count = self.code.instructions.len() as u32;
        words.extend_from_slice(cast_slice(&self.code.instructions));
        let job = runtime.upload_argument(cast_slice(&words))?;

        let mut args: SmallVec<[Arg<'_>; 28]> =
            smallvec![Arg::Buffer(&job), Arg::value(&space_bytes), Arg::value(&instruction_count)];
        if is_gpu(runtime) {
            args.push(Arg::Local(self.code.registers * REGISTER_BYTES * self.group_size));
        }
        let length = args.len() + Fused::MAX_BUFFERS;
        args.extend(fused::input_args(fused).chain(outputs.iter().map(|output| Arg::Buffer(output.buffer))));
        // The kernel touches none of the rest.
        args.resize(length, Arg::Buffer(&job));

        let written = outputs.iter().map(|output| output.bytes()).sum();
        let interpreting = OPERATIONS_PER_STEP as u64 * u64::from(instruction_count);
        let cost = fused::cost(fused, written, interpreting).in_place(true);
        let name = || format!("general {}", fused.expression.name("map", true));
        runtime.launch_named(self.program.kernel("general_map")?, name, &args, fused::grid(space, tiling), cost)
    }
}

/// Builds and checks the general map that would run this expression, if one would.
pub(super) fn build_for(runtime: &Runtime, fused: &Fused<'_>) -> Result<()> {
    Interpreter::of(runtime, fused).map(drop)
}

/// Elements per vector. A GPU computes a vector a lane at a time in any case.
pub(super) fn width(runtime: &Runtime) -> usize {
    if is_gpu(runtime) { 1 } else { fused::vector_width(runtime, [DType::F32].into_iter()) }
}

/// A program with more than the common operations is slow to build. So the first expressions that need one get programs
/// of their own, until those have taken as long as it would.
fn is_worth_building(runtime: &Runtime, operations: OperationSet) -> bool {
    // AMD's compiler hoists the constants of every f64 function out of the interpreter's loop, and then spills them.
    if operations == OperationSet::All && is_gpu(runtime) {
        return false;
    }
    let is_asked_for = runtime.specialize() == Specialize::Never || runtime.is_warming_up();
    if operations == OperationSet::Common || is_asked_for || runtime.built(&operations).is_some() {
        return true;
    }
    let misses = *lock(&runtime.notes::<Misses>().0).entry(operations).and_modify(|count| *count += 1).or_default();
    let is_stored = || runtime.program_if_stored(&operations, &source(runtime, operations)).is_some();
    misses >= operations.build_in_maps() || (misses == 0 && is_stored())
}
