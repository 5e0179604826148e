//! Launches `kernels/map/multi_tensor.cl`, which runs several small maps of one expression at once.

use std::sync::Arc;

use bytemuck::cast_slice;
use smallvec::SmallVec;

use super::common::{self, CPU_STRETCH, GROUP_SIZE, group_size_in_style, is_gpu};
use super::fused::{elementwise, vector_width};
use super::{checks, general};
use crate::backend::Backend;
use crate::backend::opencl::{Arg, Cost, Grid, Program, ProgramSource, Readiness, Runtime, dtype_token};
use crate::plan::{Action, Expression, Maps, Reading};
use crate::{DType, Result};

const MULTI_TENSOR: &str = include_str!("../../../../kernels/map/multi_tensor.cl");

/// The fields of `Member` before its offsets.
const MEMBER_FIELDS: usize = 9;

/// All that the program's text depends on: no length, and not the number of members that a launch has.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key(Expression);

/// The most members of a launch. It is 1 until the expression has earned its program, and if that does not build or
/// fails its check. Maps then run alone.
pub(crate) fn most_members(runtime: &Runtime, expression: &Expression) -> Result<usize> {
    let members = Signature::of(runtime, expression).members;
    if members < 2 {
        return Ok(1);
    }
    let key = Key(expression.clone());
    let stakes = || general::stakes_of_launches(members);
    if let Readiness::NotYet = runtime.own_program(&key, stakes, || source(runtime, expression)) {
        return Ok(1);
    }
    let works = runtime.passes(&key, "multi-tensor apply", || {
        checks::storage::multi_tensor(runtime)?;
        program(runtime, expression)?.kernel("multi_tensor").map(drop)
    })?;
    Ok(if works { members } else { 1 })
}

pub(super) fn run(runtime: &Runtime, plan: &Maps<'_>) -> Result<()> {
    let first = &plan.members[0];
    let signature = Signature::of(runtime, first.fused.expression);
    let program = program(runtime, first.fused.expression)?;
    let kernel = program.kernel("multi_tensor")?;

    let mut table = Vec::<u32>::with_capacity(signature.table_bytes() / 4);
    table.extend_from_slice(cast_slice(first.fused.scalars));
    table.resize(2 * signature.scalars, 0);
    let mut tiles = 0;
    for map in plan.members {
        let inputs = map.fused.inputs.iter().map(|input| input.layout);
        let mut broadcast = 0;
        let mut permuted = 0;
        let mut axes = [(1, 0); 3];
        for (input, layout) in inputs.clone().enumerate() {
            match Reading::of(layout).expect("the inputs suit") {
                Reading::Contiguous => {}
                Reading::Broadcast => broadcast |= 1 << input,
                Reading::Permuted(of_input) => {
                    permuted |= 1 << input;
                    axes = of_input;
                }
            }
        }
        let layouts = inputs.chain(map.outputs.iter().map(|output| &output.layout));
        table.extend([tiles as u32, map.fused.numel() as u32, broadcast, permuted, axes[0].0, axes[1].0]);
        table.extend(axes.map(|(_, stride)| stride));
        table.extend(layouts.map(|layout| layout.offset as u32));
        tiles += map.fused.numel().div_ceil(signature.tile);
    }
    // No tile reaches a member that is not used. Its buffers are those of the first.
    table.resize(signature.table_bytes() / 4, u32::MAX);

    let mut args = vec![Arg::Value(cast_slice(&table))];
    for member in 0..signature.members {
        let map = plan.members.get(member).unwrap_or(first);
        args.extend(super::fused::input_args(&map.fused));
        args.extend(map.outputs.iter().map(|output| Arg::Buffer(output.buffer)));
    }
    let grid = Grid { groups: tiles, group_size: group_size_in_style(runtime, kernel) };
    runtime.launch(kernel, &args, grid, Cost::new(plan.bytes() as u64, plan.flops()).in_place(true))
}

/// What an expression makes of the kernel's arguments and tiles.
struct Signature {
    /// Of the inputs, and then of the outputs.
    dtypes: SmallVec<[DType; 16]>,
    scalars: usize,
    members: usize,
    width: usize,
    tile: usize,
}

impl Signature {
    fn of(runtime: &Runtime, expression: &Expression) -> Signature {
        let inputs = expression.steps.iter().filter(|step| step.action.input().is_some()).map(|step| step.dtype);
        let outputs = (0..expression.results.len()).map(|result| expression.result_dtype(result));
        let dtypes: SmallVec<_> = inputs.chain(outputs).collect();
        let scalars = expression.steps.iter().filter(|step| matches!(step.action, Action::Scalar(_))).count().max(1);

        // Each operand takes a pointer and an offset. The table may end in four bytes of padding.
        let member_bytes = 4 * MEMBER_FIELDS + (8 + 4) * dtypes.len();
        let room = runtime.info().max_parameter_size.saturating_sub(8 * scalars + 4);
        let members = (room / member_bytes).min(Maps::MAX_MEMBERS);

        // A map has this width too, so both take the same overload of each built-in function, and give the same bits.
        let width = vector_width(runtime, dtypes.iter().copied());
        let tile = if is_gpu(runtime) { GROUP_SIZE * width } else { CPU_STRETCH };
        Signature { dtypes, scalars, members, width, tile }
    }

    /// The size of `Table`, which is aligned to 8 bytes.
    fn table_bytes(&self) -> usize {
        (8 * self.scalars + 4 * self.members * (MEMBER_FIELDS + self.dtypes.len())).next_multiple_of(8)
    }
}

fn program(runtime: &Runtime, expression: &Expression) -> Result<Arc<Program>> {
    runtime.program(&Key(expression.clone()), || source(runtime, expression))
}

fn source(runtime: &Runtime, expression: &Expression) -> ProgramSource {
    let signature = Signature::of(runtime, expression);
    let inputs = signature.dtypes.len() - expression.results.len();
    let each_member = String::from_iter((0..signature.members).map(|member| format!(" DO({member})")));
    let each_operand = String::from_iter(signature.dtypes.iter().enumerate().map(|(operand, &dtype)| {
        let qualifier = if operand < inputs { "const " } else { "" };
        format!(" DO(member, {operand}, {qualifier}global STORED({})*)", dtype_token(dtype))
    }));
    common::source(
        runtime,
        &expression.name("maps", true),
        &[
            ("WIDTH", &signature.width),
            ("TILE", &signature.tile),
            ("MEMBERS", &signature.members),
            ("OPERANDS", &signature.dtypes.len()),
            ("SCALARS", &signature.scalars),
            ("EACH_MEMBER(DO)", &each_member),
            ("EACH_OPERAND(DO, member)", &each_operand),
        ],
        &[&elementwise::functions(&expression.steps), MULTI_TENSOR, &evaluate_function(expression, inputs)],
    )
}

/// Defines the `evaluate` that `multi_tensor.cl` declares.
fn evaluate_function(Expression { steps, results }: &Expression, inputs: usize) -> String {
    // Loads come first: they overlap that way, and an output may be an input.
    let mut loads = String::new();
    for (index, step) in steps.iter().enumerate() {
        if let Action::Load(input) = step.action {
            loads += &format!("    LOAD({input}, {}, bits{index})\n", dtype_token(step.dtype));
        }
    }
    let mut body = elementwise::statements(steps, "table->scalars");
    for (number, &result) in results.iter().enumerate() {
        let step = steps[usize::from(result)];
        let dtype = dtype_token(step.dtype);
        // A trip through f32 would change the bits of a NaN in f16 or bf16.
        let is_copy = matches!(step.action, Action::Load(_)) && step.dtype.is_float();
        if is_copy {
            // Some compilers print a warning for an unused variable.
            body += &format!("    (void)step{result};\n");
        }
        let bits = if is_copy { format!("bits{result}") } else { format!("PACK({dtype}, WIDTH, step{result})") };
        body += &format!("    const WIDE(STORED({dtype})) result{number} = {bits};\n");
        body += &format!("    STORE({}, {dtype}, result{number})\n", inputs + number);
    }
    format!("\nINLINE void evaluate(EVALUATE_PARAMETERS) {{\n{loads}{body}}}\n")
}
