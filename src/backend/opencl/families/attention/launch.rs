//! Runs one variant: one launch, and a second where flash-decoding has split the keys.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::super::gemm::parts::acc_bytes;
use super::source::source;
use super::variant::{SPLIT_KEYS, TILE, Variant};
use crate::backend::Backend;
use crate::backend::opencl::{Arg, Cost, Grid, Program, Runtime};
use crate::buffer::Buffer;
use crate::error::bail;
use crate::layout::Layout;
use crate::plan::{Attend, AttentionSizes, Dropout};
use crate::{DType, Result, Scalar};

/// `Params` in `common.cl`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Params {
    /// A `Strides` each for the queries, the keys, the values, the mask and the output.
    strides: [[i64; 5]; 5],
    scale: u64,
    dropout_seed: u64,
    dropout_stream: u64,
    dropout_threshold: u64,
    keep_probability: u64,
    batches: i32,
    heads: i32,
    gqa_factor: i32,
    query_count: i32,
    key_count: i32,
    head_dim: i32,
    value_dim: i32,
    band_lower: i32,
    band_upper: i32,
    mask_kind: i32,
    first_key: i32,
    splits: i32,
}

/// What the kernels need of a device's `max_parameter_size`.
pub(super) const ARGUMENT_BYTES: usize = size_of::<Params>() + 5 * size_of::<u64>();

// As in `common.cl`.
const NO_MASK: i32 = 0;
const BOOL_MASK: i32 = 1;
const ELEMENT_MASK: i32 = 2;
const ACC_MASK: i32 = 3;

impl Params {
    fn new(plan: &Attend<'_>) -> Params {
        let Attend { queries, keys, values, mask, band, scale, dropout, .. } = plan;
        let sizes = plan.sizes();
        let strides = |layout: &Layout| {
            let strides = layout.broadcast_to(&layout.shape).strides;
            [layout.offset as isize, strides[0], strides[1], strides[2], strides[3]].map(|number| number as i64)
        };
        let mask_kind = match mask {
            None => NO_MASK,
            Some(mask) if mask.dtype == DType::Bool => BOOL_MASK,
            Some(mask) if mask.dtype == queries.dtype => ELEMENT_MASK,
            Some(_) => ACC_MASK,
        };
        let mask = mask.as_ref().unwrap_or(queries);
        let splits = KeySplits::of(plan);
        let dropout = dropout.unwrap_or(Dropout { probability: 0.0, stream: 0, seed: 0 });
        let as_acc = |number: f64| Scalar::from(number).to_word(queries.dtype.computed_in());
        Params {
            strides: [&queries.layout, &keys.layout, &values.layout, &mask.layout, &plan.output_layout()].map(strides),
            scale: as_acc(*scale),
            dropout_seed: dropout.seed,
            dropout_stream: dropout.stream,
            dropout_threshold: dropout.threshold().into(),
            keep_probability: as_acc(dropout.keep_probability()),
            batches: sizes.batches as i32,
            heads: sizes.heads as i32,
            gqa_factor: sizes.gqa_factor as i32,
            query_count: sizes.query_count as i32,
            key_count: sizes.key_count as i32,
            head_dim: sizes.head_dim as i32,
            value_dim: sizes.value_dim as i32,
            band_lower: band.lower as i32,
            band_upper: band.upper as i32,
            mask_kind,
            first_key: splits.first_key as i32,
            splits: splits.count as i32,
        }
    }
}

/// How flash-decoding cuts up the keys that any query sees.
struct KeySplits {
    first_key: usize,
    count: usize,
}

impl KeySplits {
    fn of(plan: &Attend<'_>) -> KeySplits {
        let AttentionSizes { query_count, key_count, .. } = plan.sizes();
        let seen = plan.band.keys_of(0..query_count, key_count);
        KeySplits { first_key: seen.start, count: seen.len().div_ceil(SPLIT_KEYS).max(1) }
    }
}

pub(super) fn work_groups(plan: &Attend<'_>, variant: Variant) -> usize {
    let AttentionSizes { batches, heads, gqa_factor, query_count, value_dim, .. } = plan.sizes();
    match variant {
        Variant::Decoding { rows, .. } => {
            let kv_heads = heads / gqa_factor;
            let row_tiles = (gqa_factor * query_count).div_ceil(rows);
            (batches * kv_heads * row_tiles).saturating_mul(KeySplits::of(plan).count)
        }
        Variant::FlashGpu { value_tiles, .. } => {
            batches * heads * query_count.div_ceil(TILE) * value_dim.div_ceil(value_tiles * TILE)
        }
        Variant::FlashCpu { tile_queries, .. } => batches * heads * query_count.div_ceil(tile_queries),
    }
}

fn cost(plan: &Attend<'_>, variant: Variant) -> Cost {
    let flops = plan.flops();
    // Tiles are computed whole, and the scores again by each work-group that has other columns of the values.
    let computed_flops = match variant {
        Variant::FlashGpu { value_tiles, .. } => {
            let queries = work_groups(plan, variant) * TILE;
            let columns = plan.sizes().head_dim.next_multiple_of(16) + value_tiles * TILE;
            let keys = plan.keys_per_query().next_multiple_of(TILE);
            (2 * queries as u64).saturating_mul(columns as u64 * keys as u64)
        }
        _ => flops,
    };
    // It is doubled, since the longest rows come first and the softmax is slow beside matrix units.
    Cost::new(plan.bytes() as u64, flops).as_slow_as(computed_flops.saturating_mul(2)).computed_in(plan.queries.dtype)
}

pub(super) fn program(runtime: &Runtime, variant: Variant, dtype: DType) -> Result<Arc<Program>> {
    runtime.program(&(variant, dtype), || source(variant, dtype, runtime.info()))
}

pub(super) fn launch(runtime: &Runtime, plan: &Attend<'_>, variant: Variant) -> Result<()> {
    let dtype = plan.queries.dtype;
    let program = program(runtime, variant, dtype)?;
    let kernel = program.kernel("attend")?;
    let group_size = variant.group_size();
    let allowed = kernel.max_group_size();
    if group_size > allowed {
        bail!(Unsupported, "attention", "it needs {group_size} work-items in a group, and the driver allows {allowed}");
    }

    let params = Params::new(plan);
    let attend_into = |out: &Buffer| {
        // With no mask the kernel reads none, but still needs some buffer for the argument.
        let mask = plan.mask.as_ref().unwrap_or(&plan.queries);
        let args = [
            Arg::Buffer(plan.queries.buffer),
            Arg::Buffer(plan.keys.buffer),
            Arg::Buffer(plan.values.buffer),
            Arg::Buffer(mask.buffer),
            Arg::Buffer(out),
            Arg::value(&params),
        ];
        let grid = Grid { groups: work_groups(plan, variant), group_size };
        runtime.launch(kernel, &args, grid, cost(plan, variant))
    };
    let splits = params.splits as usize;
    let piece = match variant {
        Variant::Decoding { piece, .. } if splits > 1 => piece,
        _ => return attend_into(plan.output),
    };

    // For each row and split: its accumulators, its maximum and its sum.
    let AttentionSizes { batches, heads, query_count, value_dim, .. } = plan.sizes();
    let rows = batches * heads * query_count;
    let partial_bytes = rows * splits * (value_dim + 2) * acc_bytes(dtype);
    let partial = runtime.allocate(partial_bytes)?;
    attend_into(&partial)?;
    let args = [Arg::Buffer(&partial), Arg::Buffer(plan.output), Arg::value(&params)];
    let grid = Grid { groups: (rows * value_dim / piece).div_ceil(group_size), group_size };
    runtime.launch(program.kernel("merge_splits")?, &args, grid, Cost::new(partial_bytes as u64, 0))
}
