//! Picks a kernel for a product, and how to share it out, from its shape and a table of speeds. Nothing is timed.

use super::blocks;
use super::defaults::{Rated, vector_bytes};
use super::method::{FEW_ROWS, Method, ROWS_ITEMS, Workspace, sum_bytes};
use super::variant::{Lines, Variant};
use crate::backend::opencl::KernelStyle;
use crate::plan::gemm::{A, B, Product};
use crate::quantization::SLICE;
use crate::{DType, DeviceInfo};

/// The least of k that is worth a split of its own.
const LEAST_DEPTH: usize = 96;
/// The assumed cost of one more launch, and speed of one core's memory traffic.
const LAUNCH_NANOSECONDS: f64 = 3000.0;
const BYTES_PER_NANOSECOND: f64 = 16.0;
/// The bytes that one core must have asked for at any time to keep memory busy.
const BYTES_IN_FLIGHT: usize = 32 << 10;
/// Fewer multiplications than this are not worth another CPU core.
const WORK_PER_CORE: usize = 1 << 17;
/// The work-group size of kernels that take any.
pub(super) const USUAL_ITEMS: usize = 128;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Choice {
    pub variant: Variant,
    /// Whether the kernel runs on the transposed product.
    pub transposed: bool,
    /// Into how many parts to cut k, at most.
    pub splits: usize,
}

pub(super) struct Chooser<'a> {
    pub info: &'a DeviceInfo,
    pub style: KernelStyle,
    /// Whether the user has forced integer dot products on or off.
    pub integer_dots: Option<bool>,
    pub dtype: DType,
    pub b_dtype: DType,
    pub rates: &'a [Rated],
    pub is_usable: &'a dyn Fn(Variant) -> bool,
    /// Whether k may be split and operands copied.
    pub has_scratch: bool,
}

impl Chooser<'_> {
    fn variant(&self, method: Method, product: &Product, transposed: bool) -> Variant {
        Variant::new(method, if transposed { [self.b_dtype, self.dtype] } else { [self.dtype, self.b_dtype] }, product)
    }

    pub fn choose(&self, product: &Product) -> Choice {
        let fallback = || {
            let variant = self.variant(Method::Direct, product, false);
            Choice { variant, transposed: false, splits: 1 }
        };
        if product.is_depthwise() {
            return self.depthwise(product);
        }
        let few = if product.blocks.is_some() { self.for_blocks(product) } else { self.for_few_rows(product) };
        few.or_else(|| self.fastest(product)).unwrap_or_else(fallback)
    }

    /// It has one kernel, in two styles. The GPU style runs anywhere.
    fn depthwise(&self, product: &Product) -> Choice {
        let of = |vector_bytes| self.variant(Method::Depthwise { vector_bytes }, product, false);
        let for_cpu = of(Some(vector_bytes(self.info)));
        let (variant, splits) = if self.style == KernelStyle::Cpu && (self.is_usable)(for_cpu) {
            (for_cpu, cpu_splits(self.info, product, cpu_block(self.info, for_cpu, product)))
        } else {
            // Each split has work-items of its own, and the join walks through the splits as one of those does through k.
            let items = product.m.div_ceil(4) * product.n.div_ceil(of(None).widths[A]);
            let to_fill = 4 * self.info.cores() * USUAL_ITEMS / items;
            (of(None), to_fill.min(product.k / LEAST_DEPTH).min(2 * product.k.isqrt()).max(1))
        };
        Choice { variant, transposed: false, splits: if self.has_scratch { splits } else { 1 } }
    }

    /// A few rows decode quantised weights in registers.
    fn for_blocks(&self, product: &Product) -> Option<Choice> {
        let methods = blocks::methods(self.info, self.style, self.integer_dots, product)
            .filter(|method| method.suits(self.info, self.dtype));
        let variant =
            methods.map(|method| self.variant(method, product, false)).find(|&variant| (self.is_usable)(variant));
        Some(Choice { variant: variant?, transposed: false, splits: 1 })
    }

    /// A product with a short side is bound by memory, and has kernels of its own.
    fn for_few_rows(&self, product: &Product) -> Option<Choice> {
        if product.m.min(product.n) > FEW_ROWS || product.windowed.is_some() {
            return None;
        }
        let transposed = product.n < product.m;
        let product = if transposed { &product.transposed() } else { product };
        let Product { m, n, k, .. } = product;
        let b = Lines::of(product, B);
        let (method, is_worth_it) = match self.style {
            // Short dot products spend their time adding up lanes, and a transposed result is written one by one.
            KernelStyle::Cpu => {
                let is_deep = *m <= 6 || *k >= 128 || !(b.along_k || transposed);
                (Method::Streams { vector_bytes: vector_bytes(self.info) }, b.is_contiguous() && is_deep)
            }
            // Halves arrive too fast for the ordinary units to multiply by many rows.
            KernelStyle::Gpu => {
                let for_matrix_units =
                    self.dtype.size() == 2 && *m > 4 && b.is_aligned(8) && self.has_matrix_units(product);
                (Method::Rows, n.saturating_mul(*k) >= 128 * m && (*m <= 4 || *k >= 4 * m) && !for_matrix_units)
            }
        };
        let variant = self.variant(method, product, transposed);
        if !is_worth_it || !method.suits(self.info, self.dtype) || !(self.is_usable)(variant) {
            return None;
        }
        let splits = match self.style {
            _ if !self.has_scratch => 1,
            KernelStyle::Cpu => cpu_splits(self.info, product, cpu_block(self.info, variant, product)),
            KernelStyle::Gpu => rows_splits(self.info, variant, product),
        };
        Some(Choice { variant, transposed, splits })
    }

    fn has_matrix_units(&self, product: &Product) -> bool {
        let is_usable = |method| (self.is_usable)(self.variant(method, product, false));
        self.rates.iter().any(|rated| rated.method.uses_matrix_units() && is_usable(rated.method))
    }

    fn fastest(&self, product: &Product) -> Option<Choice> {
        let mut best: Option<(f64, Choice)> = None;
        for &Rated { method, rate } in self.rates {
            let variant = self.variant(method, product, false);
            let copying = if method.uses_matrix_units() { self.aligning_time(method, product) } else { 0.0 };
            // The kernels for matrix units count k in 32 bits.
            let is_too_deep = method.uses_matrix_units() && product.k > 1 << 30;
            // A window cannot be copied into line for them.
            let is_odd =
                |operand| product.window(operand).is_some() && !Lines::of(product, operand).suit(method, self.dtype);
            let is_unreadable = method.uses_matrix_units() && (is_odd(A) || is_odd(B));
            if !(self.is_usable)(variant) || is_too_deep || is_unreadable || (copying > 0.0 && !self.has_scratch) {
                continue;
            }
            let mut consider = |splits| {
                let time =
                    load(self.info, method, product, splits) / rate + copying + self.joining_time(product, splits);
                if best.is_none_or(|(least, _)| time < least) {
                    best = Some((time, Choice { variant, transposed: false, splits }));
                }
            };
            match self.style {
                _ if !self.has_scratch => consider(1),
                KernelStyle::Cpu => consider(cpu_splits(self.info, product, cpu_block(self.info, variant, product))),
                KernelStyle::Gpu => {
                    // Past a few work-groups for each core, more only add work.
                    let useful = (8 * self.info.cores()).div_ceil(groups(method, product, 1));
                    let most = useful.min(product.k / LEAST_DEPTH).max(1);
                    std::iter::successors(Some(1), |splits| Some(splits + (splits / 3).max(1)))
                        .take_while(|&splits| splits <= most)
                        .for_each(consider);
                }
            }
        }
        best.map(|(_, choice)| choice)
    }

    fn moving_time(&self, bytes: usize) -> f64 {
        LAUNCH_NANOSECONDS + 2.0 * bytes as f64 / (BYTES_PER_NANOSECOND * self.info.cores() as f64)
    }

    fn joining_time(&self, product: &Product, splits: usize) -> f64 {
        if splits > 1 { self.moving_time(product.results() * splits * sum_bytes(self.dtype)) } else { 0.0 }
    }

    fn aligning_time(&self, method: Method, product: &Product) -> f64 {
        let size = self.dtype.size();
        let unaligned = [A, B]
            .map(|operand| Lines::of(product, operand))
            .into_iter()
            .filter(|lines| !lines.suit(method, self.dtype));
        unaligned
            .map(|lines| self.moving_time((lines.count * lines.length * size).saturating_mul(product.batches())))
            .sum()
    }
}

/// Positions of k in each split: whole tiles, and a multiple of 16, which keeps every kernel's loads aligned.
/// Quantised weights come in whole slices.
pub(super) fn depth(method: Method, product: &Product, splits: usize) -> usize {
    let least = if product.blocks.is_some() { SLICE } else { 16 };
    product.k.div_ceil(splits).next_multiple_of(method.tile().map_or(0, |tile| tile.k).max(least))
}

fn groups(method: Method, product: &Product, splits: usize) -> usize {
    let tiles = |m, n| product.m.div_ceil(m) * product.n.div_ceil(n) * product.batches() * splits;
    method.tile().map_or_else(|| tiles(4, 4).div_ceil(USUAL_ITEMS), |tile| tiles(tile.m, tile.n))
}

/// The multiplications that the busiest core could have done by the time it finishes.
pub(super) fn load(info: &DeviceInfo, method: Method, product: &Product, splits: usize) -> f64 {
    // Starting and finishing a block costs as much as `overhead` more positions of k. `wgmma` has room for only one
    // work-group at a time, so nothing hides that.
    let (results, step, overhead, enough_items) = match method {
        Method::Tiled { tile, own } => (tile.m * tile.n, tile.k, 24, if own[0] * own[1] >= 64 { 256 } else { 512 }),
        Method::Mma { tile, .. } => (tile.m * tile.n, tile.k, 4 * tile.k, 256),
        Method::Wgmma { tile } => (tile.m * tile.n, tile.k, 5 * tile.k, 256),
        Method::Waves { tile, .. } => (tile.m * tile.n, tile.k, 3 * tile.k, 512),
        Method::Direct => (16 * USUAL_ITEMS, 1, 4, 1024),
        _ => return product.work() as f64 / info.cores() as f64,
    };
    let turns = groups(method, product, splits).div_ceil(info.cores()) as f64;
    let occupancy = (turns * method.items().unwrap_or(USUAL_ITEMS) as f64 / f64::from(enough_items)).min(1.0);
    let depth = depth(method, product, splits).min(product.k).next_multiple_of(step) + overhead;
    turns * results as f64 * depth as f64 / (0.4 + 0.6 * occupancy)
}

/// The work-items of `Rows` that keep a device's memory busy.
fn streaming_items(info: &DeviceInfo, variant: Variant) -> usize {
    let [_, columns, step] = variant.own;
    // Compilers keep about four loads of a step in flight.
    info.cores() * BYTES_IN_FLIGHT / (columns * step * variant.operands[B].size()).clamp(16, 64)
}

/// The teams and lanes in a work-group of `Rows` that has at most `items` work-items, a power of two.
pub(super) fn teams_and_lanes(info: &DeviceInfo, variant: Variant, product: &Product, items: usize) -> (usize, usize) {
    let [_, columns, step] = variant.own;
    let all_teams = product.n.div_ceil(columns);
    let steps = product.k.div_ceil(step);
    let to_fill = (streaming_items(info, variant) / (all_teams * product.batches())).next_power_of_two();
    // Neighbouring work-items should read 64 bytes or more between them, and each should have a few steps to take.
    let lanes = if variant.along_k[B] {
        to_fill.max(32).min(steps.div_ceil(4).max(steps.min(8)).next_power_of_two())
    } else {
        let least_teams = (64 / (columns * variant.operands[B].size())).min(all_teams.next_power_of_two());
        to_fill.min(items / least_teams).min(steps.div_ceil(2).next_power_of_two())
    };
    let lanes = lanes.clamp(1, items);
    ((items / lanes).min(all_teams.next_power_of_two()), lanes)
}

fn rows_splits(info: &DeviceInfo, variant: Variant, product: &Product) -> usize {
    let [_, columns, step] = variant.own;
    let (_, lanes) = teams_and_lanes(info, variant, product, ROWS_ITEMS);
    let to_fill = streaming_items(info, variant) / (product.n.div_ceil(columns) * product.batches() * lanes);
    // A second launch pays only if most of the device would idle, and for long.
    if to_fill < 4 { 1 } else { to_fill.min(product.k / (4 * lanes * step)).clamp(1, 512) }
}

/// The cores that a product has work for.
fn cores(info: &DeviceInfo, product: &Product) -> usize {
    (product.work() / WORK_PER_CORE).clamp(1, info.cores())
}

/// The rows and columns of a block of the CPU style: even in size, and in a number that keeps every core busy.
pub(super) fn cpu_block(info: &DeviceInfo, variant: Variant, product: &Product) -> [usize; 2] {
    let space = Workspace::of(info, variant.dtype);
    let (most, steps) = match variant.method {
        Method::Panels { rows, vectors, vector_bytes } => {
            ([space.rows, space.columns], [rows, vectors * vector_bytes / sum_bytes(variant.dtype)])
        }
        Method::Depthwise { .. } => {
            let columns = product.n.next_multiple_of(16).min(256);
            ([space.stream_sums / columns, columns], [1, columns])
        }
        // Long runs along the rows of b suit the prefetcher. Its columns are long already.
        _ => {
            let columns = space.stream_sums / product.m / 16 * 16;
            ([product.m, if variant.along_k[B] { columns.min(256) } else { columns }], [product.m, 16])
        }
    };
    let sizes = [product.m, product.n];
    let cores = cores(info, product);
    let mut parts = [0, 1].map(|axis| sizes[axis].div_ceil(most[axis]));
    loop {
        let block = [0, 1].map(|axis| sizes[axis].div_ceil(parts[axis]).next_multiple_of(steps[axis]));
        let blocks = sizes[0].div_ceil(block[0]) * sizes[1].div_ceil(block[1]) * product.batches();
        let can_shrink = |axis: &usize| block[*axis] > 2 * steps[*axis];
        match [0, 1].into_iter().filter(can_shrink).max_by_key(|&axis| block[axis]) {
            Some(axis) if blocks * 8 < blocks.next_multiple_of(cores) * 7 => parts[axis] += parts[axis].div_ceil(16),
            _ => return block,
        }
    }
}

fn cpu_splits(info: &DeviceInfo, product: &Product, block: [usize; 2]) -> usize {
    let blocks = product.m.div_ceil(block[0]) * product.n.div_ceil(block[1]) * product.batches();
    (cores(info, product) / blocks).min(product.work() / blocks / (8 * WORK_PER_CORE)).max(1)
}
