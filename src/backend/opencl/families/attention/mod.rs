//! Attention, built from the parts of a matrix product: choose a form, and step down to the next while one fails.

mod check;
pub(super) mod form;
pub(super) mod source;

use bytemuck::{Pod, Zeroable};

use super::gemm::method::sum_bytes;
use crate::backend::Backend;
use crate::backend::opencl::{Arg, Cost, Grid, Runtime};
use crate::error::bail;
use crate::layout::Layout;
use crate::plan::{Attend, AttentionSizes};
use crate::{DType, Error, Result, Scalar};
pub(super) use check::check;
use form::{Form, Need, PART_KEYS, TILE};

/// Kernels count work-groups in 32 bits.
const MOST_GROUPS: usize = 1 << 31;

/// `Job` in `job.cl`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Job {
    heads: [[i64; 5]; 5],
    scale: u64,
    sizes: [i32; 7],
    band: [i32; 2],
    mask_kind: i32,
    first_key: i32,
    parts: i32,
}

pub(super) fn run(runtime: &Runtime, plan: &Attend<'_>) -> Result<()> {
    let info = runtime.info();
    let need = Need::of(plan);
    if size_of::<Job>() + 5 * size_of::<u64>() > info.max_parameter_size {
        bail!(Unsupported, "attention", "the device allows too few bytes of kernel arguments");
    }
    for form in need.forms(info, runtime.style()).into_iter().filter(|&form| groups(plan, form) < MOST_GROUPS) {
        let key = (form, need.dtype);
        let name = || format!("attention in {} ({form})", need.dtype);
        let verdict = runtime.verdict(&key);
        let is_checked = runtime.checks_every_kernel() || form.uses_matrix_units();
        let check = || if is_checked { check(runtime, form, need.dtype) } else { Ok(()) };
        match verdict {
            Some(Ok(())) => return launch(runtime, plan, form),
            Some(Err(_)) => continue,
            None if !runtime.passes(&key, name(), check)? => continue,
            None => {}
        }
        // A failure of the first launch is the form's own too.
        match launch(runtime, plan, form) {
            Ok(()) => return Ok(()),
            Err(error @ (Error::OutOfMemory { .. } | Error::DeviceLost { .. })) => return Err(error),
            Err(error) => runtime.rule_out(&key, name(), &error),
        }
    }
    bail!(Unsupported, "attention", "no kernel suits these operands on this device")
}

fn sizes(plan: &Attend<'_>) -> [usize; 7] {
    let AttentionSizes { batches, heads, gqa_factor, query_count, key_count, head_dim, value_dim } = plan.sizes();
    [batches, heads, gqa_factor, query_count, key_count, head_dim, value_dim]
}

/// The first key that any query sees, and the parts that `few_queries.cl` makes of those.
fn parts(plan: &Attend<'_>) -> (usize, usize) {
    let seen = plan.band.keys_of(0..plan.queries.layout.shape[2], plan.keys.layout.shape[2]);
    (seen.start, seen.len().div_ceil(PART_KEYS).max(1))
}

fn groups(plan: &Attend<'_>, form: Form) -> usize {
    let [batches, heads, group, queries, _, _, value_width] = sizes(plan);
    match form {
        Form::FewQueries { rows, .. } => {
            (batches * heads / group * (group * queries).div_ceil(rows)).saturating_mul(parts(plan).1)
        }
        Form::Panels { .. } => batches * heads * queries.div_ceil(form.queries()),
        Form::Tiled { slices, .. } => batches * heads * queries.div_ceil(TILE) * value_width.div_ceil(slices * TILE),
    }
}

pub(super) fn launch(runtime: &Runtime, plan: &Attend<'_>, form: Form) -> Result<()> {
    let Attend { queries, keys, values, mask, band, scale, output } = plan;
    let dtype = plan.queries.dtype;
    let program = runtime.program(&(form, dtype), || source::source(form, dtype, runtime.info()))?;
    let kernel = program.kernel("attend")?;
    let group_size = form.items();
    if group_size > kernel.max_group_size() {
        let allowed = kernel.max_group_size();
        bail!(Unsupported, "attention", "it needs {group_size} work-items in a group, and the driver allows {allowed}");
    }
    let heads = |layout: &Layout| {
        let strides = layout.broadcast_to(&layout.shape).strides;
        [layout.offset as isize, strides[0], strides[1], strides[2], strides[3]].map(|number| number as i64)
    };
    let mask_kind =
        mask.as_ref().map_or(0, |mask| if mask.dtype == DType::Bool { 1 } else { 3 - i32::from(mask.dtype == dtype) });
    let mask = mask.as_ref().unwrap_or(queries);
    let (first_key, parts) = parts(plan);
    let job = Job {
        heads: [&queries.layout, &keys.layout, &values.layout, &mask.layout, &plan.output_layout()].map(heads),
        scale: Scalar::from(*scale).to_word(dtype.computed_in()),
        sizes: sizes(plan).map(|size| size as i32),
        band: [band.lower as i32, band.upper as i32],
        mask_kind,
        first_key: first_key as i32,
        parts: parts as i32,
    };
    let [batches, heads, _, query_count, _, width, value_width] = sizes(plan);
    let rows = batches * heads * query_count;
    let seen = plan.keys_per_query();
    let flops = plan.flops();
    // Tiles are computed whole, and the scores again for each work-group that shares the values' columns.
    let computed = match form {
        Form::Tiled { slices, .. } => ((2 * groups(plan, form) * TILE) as u64)
            .saturating_mul((width.next_multiple_of(16) + slices * TILE) as u64 * seen.next_multiple_of(TILE) as u64),
        _ => flops,
    };
    // The longest rows come first, and the softmax is slow beside matrix units.
    let cost = Cost::new(plan.bytes() as u64, flops).as_slow_as(computed.saturating_mul(2)).computed_in(dtype);
    let run = |out| {
        let [queries, keys, values, mask, out] =
            [queries.buffer, keys.buffer, values.buffer, mask.buffer, out].map(Arg::Buffer);
        runtime.launch(
            kernel,
            &[queries, keys, values, mask, out, Arg::value(&job)],
            Grid { groups: groups(plan, form), group_size },
            cost,
        )
    };
    let (Form::FewQueries { piece, .. }, 2..) = (form, parts) else { return run(output) };
    let partial_bytes = rows * parts * (value_width + 2) * sum_bytes(dtype);
    let partial = runtime.allocate(partial_bytes)?;
    run(&partial)?;
    let grid = Grid { groups: (rows * value_width / piece).div_ceil(group_size), group_size };
    let args = [Arg::Buffer(&partial), Arg::Buffer(output), Arg::value(&job)];
    runtime.launch(program.kernel("join")?, &args, grid, Cost::new(partial_bytes as u64, 0))
}
