//! How a product is shared among work-groups: the work tile of each, and split-K.

use super::config::{Config, GEMV_MAX_ITEMS, USUAL_ITEMS, acc_bytes};
use super::variant::{GemvTile, Variant};
use super::workspace::Workspace;
use crate::DeviceInfo;
use crate::plan::gemm::{A, B, Product, Routes};
use crate::quantization::{PANEL, SLICE};

/// The fewest positions of k that are worth a split of their own.
const MIN_SPLIT_DEPTH: usize = 96;
/// The bytes that one core must have asked for at any time to keep memory busy.
const BYTES_IN_FLIGHT: usize = 32 << 10;
/// Fewer multiplications than this are not worth another CPU core.
const WORK_PER_CORE: usize = 1 << 17;
/// The quantised weights that repay a CPU for starting a work-group.
const QUANTIZED_WEIGHTS_PER_GROUP: usize = 1 << 15;

/// The positions of k in each split: whole tiles, and a multiple of 16, which keeps every kernel's loads aligned.
/// Quantised weights come in whole slices.
pub(super) fn split_depth(config: Config, product: &Product, splits: usize) -> usize {
    let alignment = if product.blocks.is_some() { SLICE } else { 16 };
    let tile_depth = config.tile().map_or(0, |tile| tile.k);
    product.k.div_ceil(splits).next_multiple_of(tile_depth.max(alignment))
}

/// How many tiles of `rows` by `columns` cover the results of all batches.
pub(super) fn tile_count(product: &Product, [rows, columns]: [usize; 2]) -> usize {
    product.m.div_ceil(rows) * product.n.div_ceil(columns) * product.batches()
}

/// The work tiles that `routes.cl` numbers, of which some are idle.
pub(super) fn routed_tile_count(product: &Product, routes: Routes, [rows, columns]: [usize; 2]) -> usize {
    let slots = if routes.is_grouped { product.m / rows + routes.held } else { product.m };
    slots * product.n.div_ceil(columns)
}

// ---- The GPU style ----

/// The work-groups of a configuration that has tiles, or of `Direct`.
pub(super) fn work_groups(config: Config, product: &Product, splits: usize) -> usize {
    match config.tile() {
        Some(tile) => tile_count(product, [tile.m, tile.n]) * splits,
        None => (tile_count(product, [4, 4]) * splits).div_ceil(USUAL_ITEMS),
    }
}

/// The numbers of splits that are worth an estimate: from 1 on, each about a third more than the last.
pub(super) fn gpu_splits_to_try(info: &DeviceInfo, config: Config, product: &Product) -> impl Iterator<Item = usize> {
    // Past a few work-groups for each core, more only add work.
    let useful = (8 * info.cores()).div_ceil(work_groups(config, product, 1));
    let max_splits = useful.min(product.k / MIN_SPLIT_DEPTH).max(1);
    let growing = std::iter::successors(Some(1), |splits| Some(splits + (splits / 3).max(1)));
    growing.take_while(move |&splits| splits <= max_splits)
}

pub(super) fn gpu_depthwise_splits(info: &DeviceInfo, variant: Variant, product: &Product) -> usize {
    let items = product.m.div_ceil(4) * product.n.div_ceil(variant.pieces[A]);
    let to_fill = 4 * info.cores() * USUAL_ITEMS / items;
    // One work-item walks through a split, and then one through all the splits. The two balance near the root of k.
    let balanced = 2 * product.k.isqrt();
    to_fill.min(product.k / MIN_SPLIT_DEPTH).min(balanced).max(1)
}

/// A work-group of `GemvGpu` is `teams` teams of `lanes` work-items. A team owns some columns, and its lanes share k.
#[derive(Clone, Copy)]
pub(super) struct GemvGroup {
    pub teams: usize,
    pub lanes: usize,
}

/// The work-items of `GemvGpu` that keep a device's memory busy.
fn gemv_items_to_fill(info: &DeviceInfo, variant: Variant) -> usize {
    let GemvTile { columns, step, .. } = variant.gemv;
    // Compilers keep about four loads of a step in flight.
    let bytes_per_item = (columns * step * variant.operands[B].size()).clamp(16, 64);
    info.cores() * BYTES_IN_FLIGHT / bytes_per_item
}

/// `max_items` is a power of two.
pub(super) fn gemv_group(info: &DeviceInfo, variant: Variant, product: &Product, max_items: usize) -> GemvGroup {
    let GemvTile { columns, step, .. } = variant.gemv;
    let all_teams = product.n.div_ceil(columns);
    let steps = product.k.div_ceil(step);
    let lanes_to_fill = (gemv_items_to_fill(info, variant) / (all_teams * product.batches())).next_power_of_two();
    // Neighbouring work-items should read 64 bytes or more between them, and each should have a few steps to take.
    let lanes = if variant.along_k[B] {
        let busy_lanes = steps.div_ceil(4).max(steps.min(8)).next_power_of_two();
        lanes_to_fill.max(32).min(busy_lanes)
    } else {
        let min_teams = (64 / (columns * variant.operands[B].size())).min(all_teams.next_power_of_two());
        let busy_lanes = steps.div_ceil(2).next_power_of_two();
        lanes_to_fill.min(max_items / min_teams).min(busy_lanes)
    };
    let lanes = lanes.clamp(1, max_items);
    GemvGroup { teams: (max_items / lanes).min(all_teams.next_power_of_two()), lanes }
}

pub(super) fn gpu_gemv_splits(info: &DeviceInfo, variant: Variant, product: &Product) -> usize {
    let GemvTile { columns, step, .. } = variant.gemv;
    let lanes = gemv_group(info, variant, product, GEMV_MAX_ITEMS).lanes;
    let items = product.n.div_ceil(columns) * product.batches() * lanes;
    let to_fill = gemv_items_to_fill(info, variant) / items;
    // A second launch pays only if most of the device would idle, and for long.
    if to_fill < 4 { 1 } else { to_fill.min(product.k / (4 * lanes * step)).clamp(1, 512) }
}

/// The columns of a work tile of `GemvDots`. A wider one rounds a for more columns at once, and so fewer times in all.
pub(super) fn gemv_dots_columns(info: &DeviceInfo, product: &Product, items: usize) -> usize {
    // Few large work-groups would leave some cores with much more to do than others.
    let least_groups = |columns: usize| if columns > 32 { 4 * info.cores() } else { 3 * info.cores() / 4 };
    let fills_the_device = |&columns: &usize| product.batches() * product.n / columns >= least_groups(columns);
    [128, 64, 32].into_iter().find(fills_the_device).unwrap_or(PANEL).min(4 * items)
}

// ---- The CPU style ----

/// The cores that a product has work for.
fn busy_cores(info: &DeviceInfo, product: &Product) -> usize {
    (product.work() / WORK_PER_CORE).clamp(1, info.cores())
}

/// The rows and columns of a work tile. The tiles are even in size, and their number keeps every core busy.
pub(super) fn cpu_work_tile(info: &DeviceInfo, variant: Variant, product: &Product) -> [usize; 2] {
    let workspace = Workspace::of(info, variant.dtype);
    // A tile is at most `largest`, and a multiple of `unit`.
    let (largest, unit) = match variant.config {
        Config::Panels { rows, vectors, vector_bytes } => {
            ([workspace.rows, workspace.columns], [rows, vectors * vector_bytes / acc_bytes(variant.dtype)])
        }
        Config::WinogradCpu { rows, vectors, vector_bytes } => {
            ([workspace.rows, workspace.winograd_block()[1]], [rows, vectors * vector_bytes / acc_bytes(variant.dtype)])
        }
        Config::Depthwise { .. } => {
            let columns = product.n.next_multiple_of(16).min(256);
            ([workspace.accumulators / columns, columns], [1, columns])
        }
        // In a GEMV, long runs along the rows of b suit the prefetcher. A b that is read along k has long runs anyway.
        _ => {
            let columns = workspace.accumulators / product.m / 16 * 16;
            let columns = if variant.along_k[B] { columns.min(256) } else { columns };
            ([product.m, columns], [product.m, 16])
        }
    };
    let sizes = [product.m, product.n];
    let cores = busy_cores(info, product);
    let mut counts = [0, 1].map(|axis| sizes[axis].div_ceil(largest[axis]));
    // Shrinks the longer side while the cores would idle for more than an eighth of the time.
    loop {
        let tile = [0, 1].map(|axis| sizes[axis].div_ceil(counts[axis]).next_multiple_of(unit[axis]));
        let tiles = tile_count(product, tile);
        let cores_idle = tiles * 8 < tiles.next_multiple_of(cores) * 7;
        let can_shrink = |axis: &usize| tile[*axis] > 2 * unit[*axis];
        match [0, 1].into_iter().filter(can_shrink).max_by_key(|&axis| tile[axis]) {
            Some(axis) if cores_idle => counts[axis] += counts[axis].div_ceil(16),
            // An expert with more than its share of rows should still pack its weights only once.
            _ if product.routes.is_some() && matches!(variant.config, Config::Panels { .. }) => {
                return [largest[0], tile[1]];
            }
            _ => return tile,
        }
    }
}

pub(super) fn cpu_splits(info: &DeviceInfo, variant: Variant, product: &Product) -> usize {
    let tiles = tile_count(product, cpu_work_tile(info, variant, product));
    let to_fill = busy_cores(info, product) / tiles;
    let worthwhile = product.work() / tiles / (8 * WORK_PER_CORE);
    to_fill.min(worthwhile).max(1)
}

/// The columns of a work tile of `GemvQuantized`.
pub(super) fn cpu_quantized_columns(k: usize) -> usize {
    QUANTIZED_WEIGHTS_PER_GROUP.div_ceil(k).next_multiple_of(PANEL)
}
