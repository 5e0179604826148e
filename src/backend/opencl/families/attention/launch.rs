//! Runs one variant: one launch, and a second where flash-decoding has split the keys. Also runs the backward passes.

use std::sync::Arc;

use smallvec::SmallVec;

use super::super::gemm::parts::acc_bytes;
use super::flash::{Flash, MAX_TILE, Pass};
use super::params::{KeySplits, Params};
use super::source::source;
use super::variant::{SPLIT_KEYS, Variant};
use crate::backend::Backend;
use crate::backend::opencl::{Arg, Cost, Grid, Program, Runtime};
use crate::buffer::Buffer;
use crate::error::bail;
use crate::plan::{Attend, AttendBackward, AttentionSizes};
use crate::{DType, DeviceInfo, Result};

/// A GPU's split is a multiple of this many keys, which `flash_decoding.cl` scores at once.
const SPLIT_STEP: usize = 32;
/// So few keys take less time than a second launch would.
const MAX_UNSPLIT_KEYS: usize = 128;
/// `DELTA_LANES` in `backward.cl`.
const DELTA_LANES: usize = 8;

/// The work-groups of flash-decoding that read one split of the keys.
fn groups_per_split(plan: &Attend<'_>, rows: usize) -> usize {
    let AttentionSizes { batches, heads, gqa_factor, query_count, .. } = plan.sizes();
    batches * (heads / gqa_factor) * (gqa_factor * query_count).div_ceil(rows)
}

/// A GPU gets the longest splits that still give each core two work-groups.
fn key_splits(info: &DeviceInfo, plan: &Attend<'_>, variant: Variant) -> KeySplits {
    let Variant::Decoding { rows, items, .. } = variant else { return KeySplits::default() };
    let AttentionSizes { query_count, key_count, .. } = plan.sizes();
    let seen = plan.band.keys_of(0..query_count, key_count);
    let mut keys = SPLIT_KEYS;
    if items > 1 && seen.len() > MAX_UNSPLIT_KEYS {
        let wanted_splits = (2 * info.cores()).div_ceil(groups_per_split(plan, rows));
        keys = seen.len().div_ceil(wanted_splits).next_multiple_of(SPLIT_STEP).min(SPLIT_KEYS);
    }
    KeySplits { first_key: seen.start, count: seen.len().div_ceil(keys).max(1), keys }
}

pub(super) fn work_groups(info: &DeviceInfo, plan: &Attend<'_>, variant: Variant) -> usize {
    let AttentionSizes { batches, heads, gqa_factor, query_count, key_count, head_dim, value_dim } = plan.sizes();
    match variant {
        Variant::Decoding { rows, .. } => {
            groups_per_split(plan, rows).saturating_mul(key_splits(info, plan, variant).count)
        }
        Variant::FlashGpu(Flash { multiply, pass, columns, .. }) => {
            let (heads, lines) = if pass.holds_keys() { (heads / gqa_factor, key_count) } else { (heads, query_count) };
            let length = if pass.is_of_scores() { head_dim } else { value_dim };
            batches * heads * lines.div_ceil(multiply.held()) * length.div_ceil(columns)
        }
        Variant::FlashCpu { tile_queries, .. } => batches * heads * query_count.div_ceil(tile_queries),
    }
}

fn cost(plan: &Attend<'_>, variant: Variant) -> Cost {
    let AttentionSizes { batches, heads, query_count, .. } = plan.sizes();
    let mut flops = plan.flops();
    let mut computed_flops = flops;
    if let Variant::FlashGpu(Flash { multiply, pass, dim, columns, .. }) = variant {
        // The forward pass has two products.
        flops = flops / 2 * (pass.held_operands() + pass.outputs()) as u64;
        // Tiles are computed whole, and the scores again by each work-group that has other columns of the results.
        let queries = batches * heads * query_count.next_multiple_of(multiply.held());
        let keys = plan.keys_per_query().next_multiple_of(multiply.held());
        let per_score = dim.div_ceil(columns) * (pass.held_operands() * dim + pass.outputs() * columns);
        computed_flops = (2 * queries as u64).saturating_mul(keys as u64 * per_score as u64);
    }
    // It is doubled, since the longest rows come first and the softmax is slow beside matrix units.
    Cost::new(plan.bytes() as u64, flops).as_slow_as(computed_flops.saturating_mul(2)).computed_in(plan.queries.dtype)
}

/// Builds a variant, and refuses it if the driver will not run a whole work-group of it.
pub(super) fn program(runtime: &Runtime, variant: Variant, dtype: DType) -> Result<Arc<Program>> {
    let program = runtime.program(&(variant, dtype), || source(variant, dtype, runtime.info()))?;
    let group_size = variant.group_size();
    if let Some(allowed) =
        program.kernels().iter().map(|kernel| kernel.max_group_size()).find(|&size| size < group_size)
    {
        bail!(Unsupported, "attention", "it needs {group_size} work-items in a group, and the driver allows {allowed}");
    }
    Ok(program)
}

/// `ATTENTION_PARAMETERS` in `common.cl`. A buffer that a kernel does not touch still needs some argument.
fn arguments<'a>(plan: &Attend<'a>, out: &'a Buffer, params: &'a Params) -> SmallVec<[Arg<'a>; 9]> {
    let mask = plan.mask.as_ref().unwrap_or(&plan.queries);
    let buffers = [plan.queries.buffer, plan.keys.buffer, plan.values.buffer, mask.buffer, out];
    buffers.into_iter().map(Arg::Buffer).chain([Arg::value(params)]).collect()
}

pub(super) fn launch(runtime: &Runtime, plan: &Attend<'_>, variant: Variant) -> Result<()> {
    let dtype = plan.queries.dtype;
    let program = program(runtime, variant, dtype)?;
    let group_size = variant.group_size();
    let splits = key_splits(runtime.info(), plan, variant);
    let params = Params::new(plan, &plan.output_layout(), splits);
    let attend_into = |out: &Buffer| {
        let mut args = arguments(plan, out, &params);
        if let Variant::FlashGpu(_) = variant {
            args.push(Arg::Buffer(plan.statistics.unwrap_or(out)));
        }
        let grid = Grid { groups: work_groups(runtime.info(), plan, variant), group_size };
        runtime.launch(program.kernel("attend")?, &args, grid, cost(plan, variant))
    };
    let piece = match variant {
        Variant::Decoding { piece, .. } if splits.count > 1 => piece,
        _ => return attend_into(plan.output),
    };

    // For each row and split: its accumulators, its maximum and its sum.
    let AttentionSizes { batches, heads, query_count, value_dim, .. } = plan.sizes();
    let rows = batches * heads * query_count;
    let partial_bytes = rows * splits.count * (value_dim + 2) * acc_bytes(dtype);
    let partial = runtime.allocate(partial_bytes)?;
    attend_into(&partial)?;
    let args = [Arg::Buffer(&partial), Arg::Buffer(plan.output), Arg::value(&params)];
    let grid = Grid { groups: (rows * value_dim / piece).div_ceil(group_size), group_size };
    runtime.launch(program.kernel("merge_splits")?, &args, grid, Cost::new(partial_bytes as u64, 0))
}

/// One launch for each query's statistics, and then one for each of `passes`. The first pass is that for dQ.
pub(super) fn launch_backward(runtime: &Runtime, plan: &AttendBackward<'_>, passes: &[Flash]) -> Result<()> {
    let AttendBackward { forward, d_output, gradients: [d_queries, d_keys, d_values] } = plan;
    let AttentionSizes { batches, heads, query_count, value_dim, .. } = forward.sizes();
    let dtype = forward.queries.dtype;
    let params = Params::new(forward, &d_output.layout, KeySplits::default());
    let group_size = passes[0].multiply.group_size();

    let rows = batches * heads * query_count;
    let saved = forward.statistics.expect("the forward pass has saved them");
    let groups = ((rows + MAX_TILE) * DELTA_LANES).div_ceil(group_size);
    let statistics = runtime.allocate(groups * group_size / DELTA_LANES * 4 * acc_bytes(dtype))?;
    let [results, d_results, saved, completed] = [forward.output, d_output.buffer, saved, &statistics].map(Arg::Buffer);
    runtime.launch(
        program(runtime, Variant::FlashGpu(passes[0]), dtype)?.kernel("find_deltas")?,
        &[results, d_results, saved, completed, Arg::value(&params)],
        Grid { groups, group_size },
        Cost::new((2 * rows * value_dim * dtype.size()) as u64, 0),
    )?;

    for &flash in passes {
        let variant = Variant::FlashGpu(flash);
        let mut args = arguments(forward, if flash.pass == Pass::OfQueries { d_queries } else { d_keys }, &params);
        args.extend([Arg::Buffer(d_values), d_results, completed]);
        let grid = Grid { groups: work_groups(runtime.info(), forward, variant), group_size };
        runtime.launch(
            program(runtime, variant, dtype)?.kernel("differentiate")?,
            &args,
            grid,
            cost(forward, variant),
        )?;
    }
    Ok(())
}
