//! Picks a product's kernel and its number of splits, from its sizes and a table of speeds. Nothing is timed.

use super::config::{Config, GEMV_MAX_ROWS, USUAL_ITEMS, acc_bytes};
use super::defaults::{Rated, integer_dot_rates, vector_bytes};
use super::instructions::IntegerDot;
use super::partition::{
    cpu_splits, gpu_depthwise_splits, gpu_gemv_splits, gpu_splits_to_try, split_depth, work_groups,
};
use super::variant::{Lines, Variant, needs_copy};
use super::winograd;
use crate::backend::opencl::KernelStyle;
use crate::plan::gemm::{A, B, Product};
use crate::quantization::Format;
use crate::{DType, DeviceInfo, DeviceKind};

/// The most that `packed.cl` may have copied of a window, for the gradient of a convolution's weights.
const MAX_IM2COL_BYTES: usize = 128 << 20;
/// The assumed cost of one more launch.
const LAUNCH_NANOSECONDS: f64 = 3000.0;
/// The assumed speed of one core's memory traffic.
const BYTES_PER_NANOSECOND: f64 = 16.0;
/// A smaller matrix takes a GPU little longer than its launch, so rounding the input would lose precision for nothing.
const MIN_WEIGHTS_FOR_INTEGER_DOTS: usize = 1 << 22;
/// With more rows than this, a CPU gains by dequantising the weights into packed panels.
const CPU_QUANTIZED_GEMV_MAX_ROWS: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Choice {
    pub variant: Variant,
    /// Whether the kernel runs on the transposed product.
    pub transposed: bool,
    /// Split-K: into how many parts to cut k, at most.
    pub splits: usize,
}

impl Choice {
    pub fn unsplit(variant: Variant) -> Choice {
        Choice { variant, transposed: false, splits: 1 }
    }
}

pub(super) struct Chooser<'a> {
    pub info: &'a DeviceInfo,
    pub style: KernelStyle,
    /// Whether the user has forced integer dot products on or off.
    pub integer_dots: Option<bool>,
    pub dtype: DType,
    pub b_dtype: DType,
    pub rates: &'a [Rated],
    /// False for a variant that has failed.
    pub is_usable: &'a dyn Fn(Variant) -> bool,
    /// Whether there is memory for split-K's partial sums, and for copies of operands.
    pub has_scratch: bool,
}

impl Chooser<'_> {
    pub fn choose(&self, product: &Product) -> Choice {
        if product.is_depthwise() {
            return self.depthwise(product);
        }
        let special = if product.blocks.is_some() { self.quantized(product) } else { self.gemv(product) };
        let last_resort = || Choice::unsplit(self.variant(Config::Direct, product));
        let plain = special.or_else(|| self.fastest(product, self.rates.iter().copied())).unwrap_or_else(last_resort);
        let winograd = winograd::config(self.info, plain.variant.config, product);
        winograd.and_then(|config| self.unsplit(config, product)).unwrap_or(plain)
    }

    /// `None` unless the configuration suits the device and has not failed.
    fn unsplit(&self, config: Config, product: &Product) -> Option<Choice> {
        let variant = self.variant(config, product);
        (config.suits(self.info, self.dtype) && (self.is_usable)(variant)).then(|| Choice::unsplit(variant))
    }

    fn variant(&self, config: Config, product: &Product) -> Variant {
        Variant::new(config, [self.dtype, self.b_dtype], product)
    }

    /// It has one kernel, in two styles. The GPU style runs anywhere.
    fn depthwise(&self, product: &Product) -> Choice {
        let for_cpu = self.variant(Config::Depthwise { vector_bytes: Some(vector_bytes(self.info)) }, product);
        let (variant, splits) = if self.style == KernelStyle::Cpu && (self.is_usable)(for_cpu) {
            (for_cpu, cpu_splits(self.info, for_cpu, product))
        } else {
            let for_gpu = self.variant(Config::Depthwise { vector_bytes: None }, product);
            (for_gpu, gpu_depthwise_splits(self.info, for_gpu, product))
        };
        Choice { variant, transposed: false, splits: if self.has_scratch { splits } else { 1 } }
    }

    /// The kernels that only quantised weights have: integer dot products, and the GEMV.
    fn quantized(&self, product: &Product) -> Option<Choice> {
        let is_gpu_style = self.style == KernelStyle::Gpu;
        let has_few_rows = product.m <= if is_gpu_style { GEMV_MAX_ROWS } else { CPU_QUANTIZED_GEMV_MAX_ROWS };
        let dots = self.integer_dot(product);
        if has_few_rows {
            let with_dots = dots.and_then(|dots| self.unsplit(Config::GemvDots { dots }, product));
            return with_dots.or_else(|| self.unsplit(Config::GemvQuantized { is_gpu_style }, product));
        }
        let prefers_matrix_units = self.integer_dots.is_none() && self.has_matrix_units(product);
        let rates = integer_dot_rates(self.info, dots.filter(|_| !prefers_matrix_units)?);
        // With routes, the large tile spills on NVIDIA's cards. An expert seldom has the rows for it.
        let rates =
            rates.filter(|rated| product.routes.is_none() || Some(rated.config) == dots.map(IntegerDot::small_config));
        self.fastest(product, rates.filter(|rated| rated.config.suits(self.info, self.dtype)))
    }

    /// The instruction with which a product of quantised weights may round its a to 8 bits.
    fn integer_dot(&self, product: &Product) -> Option<IntegerDot> {
        // The users of GGUF files expect rounded activations, as in llama.cpp. Those of affine weights do not.
        let suits_dots = matches!(product.blocks, Some(Format::Gguf(format)) if format.packing().levels.is_none());
        let can_use_dots = self.style == KernelStyle::Gpu && suits_dots && !product.has_integer_a;
        let weights = product.batches() * product.n * product.k;
        let dots_pay = self.info.kind != DeviceKind::OpenClCpu && weights >= MIN_WEIGHTS_FOR_INTEGER_DOTS;
        match self.integer_dots {
            Some(true) if can_use_dots => IntegerDot::of(self.info).or(Some(IntegerDot::Portable)),
            None if can_use_dots && dots_pay => IntegerDot::of(self.info),
            _ => None,
        }
    }

    /// A product with a short side is bound by memory, and has kernels of its own.
    fn gemv(&self, product: &Product) -> Option<Choice> {
        if product.m.min(product.n) > GEMV_MAX_ROWS || product.windowed.is_some() {
            return None;
        }
        // The kernels want the short side in a.
        let transposed = product.n < product.m;
        if transposed && product.routes.is_some() {
            return None;
        }
        let product = if transposed { &product.transposed() } else { product };
        let operands = if transposed { [self.b_dtype, self.dtype] } else { [self.dtype, self.b_dtype] };
        let config = match self.style {
            KernelStyle::Cpu if cpu_gemv_pays(product, transposed) => {
                Config::GemvCpu { vector_bytes: vector_bytes(self.info) }
            }
            KernelStyle::Gpu if self.gpu_gemv_pays(product) => Config::GemvGpu,
            _ => return None,
        };
        let variant = Variant::new(config, operands, product);
        if !config.suits(self.info, self.dtype) || !(self.is_usable)(variant) {
            return None;
        }
        let splits = match self.style {
            _ if !self.has_scratch => 1,
            KernelStyle::Cpu => cpu_splits(self.info, variant, product),
            KernelStyle::Gpu => gpu_gemv_splits(self.info, variant, product),
        };
        Some(Choice { variant, transposed, splits })
    }

    fn gpu_gemv_pays(&self, product: &Product) -> bool {
        let &Product { m, n, k, .. } = product;
        let is_b_large = n.saturating_mul(k) >= 128 * m;
        let is_deep = m <= 4 || k >= 4 * m;
        // Halves arrive too fast for the ordinary units to multiply by many rows.
        let prefers_matrix_units =
            self.dtype.size() == 2 && m > 4 && Lines::of(product, B).is_aligned(8) && self.has_matrix_units(product);
        is_b_large && is_deep && !prefers_matrix_units
    }

    fn has_matrix_units(&self, product: &Product) -> bool {
        let is_usable = |config| (self.is_usable)(self.variant(config, product));
        self.rates.iter().any(|rated| rated.config.has_true_matrix_units() && is_usable(rated.config))
    }

    /// The configuration and the number of splits whose estimated time is least.
    fn fastest(&self, product: &Product, rates: impl Iterator<Item = Rated>) -> Option<Choice> {
        let mut best: Option<(f64, Choice)> = None;
        for Rated { config, rate } in rates {
            let variant = self.variant(config, product);
            if !(self.is_usable)(variant) || !self.can_read(config, product) {
                continue;
            }
            let operands_time = self.operand_copies_time(config, product);
            if operands_time > 0.0 && !self.has_scratch {
                continue;
            }
            let mut consider = |splits| {
                let multiplying_time = busiest_core_work(self.info, config, product, splits) / rate;
                let time = multiplying_time + operands_time + self.split_k_time(product, splits);
                if best.is_none_or(|(best_time, _)| time < best_time) {
                    best = Some((time, Choice { variant, transposed: false, splits }));
                }
            };
            match self.style {
                _ if !self.has_scratch => consider(1),
                KernelStyle::Cpu => consider(cpu_splits(self.info, variant, product)),
                KernelStyle::Gpu => gpu_splits_to_try(self.info, config, product).for_each(consider),
            }
        }
        best.map(|(_, choice)| choice)
    }

    /// Some kernels count k in 32 bits, and a window cannot be copied into alignment for matrix units.
    fn can_read(&self, config: Config, product: &Product) -> bool {
        if let Config::Packed { has_half_arithmetic, .. } = config {
            let stores_too_much = product.window(B).is_some()
                && product.k.saturating_mul(product.n * product.batches() * self.dtype.size()) > MAX_IM2COL_BYTES;
            return product.k <= 1 << 30 && !stores_too_much && !(has_half_arithmetic && product.blocks.is_some());
        }
        let is_unaligned_window = |operand| {
            product.window(operand).is_some() && !Lines::of(product, operand).suit_matrix_units(config, self.dtype)
        };
        !config.uses_matrix_units() || (product.k <= 1 << 30 && !is_unaligned_window(A) && !is_unaligned_window(B))
    }

    /// The nanoseconds of a launch that writes so many bytes, and of reading them.
    fn copying_time(&self, bytes: usize) -> f64 {
        LAUNCH_NANOSECONDS + 2.0 * bytes as f64 / (BYTES_PER_NANOSECOND * self.info.cores() as f64)
    }

    fn split_k_time(&self, product: &Product, splits: usize) -> f64 {
        if splits > 1 { self.copying_time(product.results() * splits * acc_bytes(self.dtype)) } else { 0.0 }
    }

    /// The nanoseconds to copy those operands that a configuration cannot read where they lie.
    fn operand_copies_time(&self, config: Config, product: &Product) -> f64 {
        let mut time = 0.0;
        for operand in [A, B] {
            if needs_copy(config, self.dtype, product, operand) {
                let lines = Lines::of(product, operand);
                let bytes = lines.count * lines.length * self.dtype.size();
                time += self.copying_time(bytes.saturating_mul(product.batches()));
            }
        }
        time
    }
}

fn cpu_gemv_pays(product: &Product, transposed: bool) -> bool {
    let b = Lines::of(product, B);
    // Short dot products spend their time adding up lanes, and a transposed result is written one by one.
    let is_slow_if_shallow = b.along_k || transposed;
    b.is_contiguous() && (product.m <= 6 || product.k >= 128 || !is_slow_if_shallow)
}

/// The multiplications that the busiest core could have done by the time it finishes. Partly filled tiles count whole.
pub(super) fn busiest_core_work(info: &DeviceInfo, config: Config, product: &Product, splits: usize) -> f64 {
    // A work-group's prologue and epilogue cost as much as `overhead` more positions of k. `wgmma` has room for only
    // one work-group at a time, so nothing hides that. A core is fully occupied with `full_items` work-items.
    let (overhead, full_items) = match config {
        Config::Tiled { item_tile: [rows, columns], .. } => (24, if rows * columns >= 64 { 256 } else { 512 }),
        Config::Mma { tile, .. } => (4 * tile.k, 256),
        Config::Wgmma { tile } => (5 * tile.k, 256),
        Config::Waves { tile, .. } => (3 * tile.k, 512),
        Config::Packed { .. } => (16, 512),
        Config::TiledDots { .. } => (64, 512),
        Config::Direct => (4, 1024),
        _ => return product.work() as f64 / info.cores() as f64,
    };
    let results_per_group = config.tile().map_or(16 * USUAL_ITEMS, |tile| tile.m * tile.n);
    let tile_depth = config.tile().map_or(1, |tile| tile.k);
    let depth = split_depth(config, product, splits).min(product.k).next_multiple_of(tile_depth) + overhead;
    let groups_per_core = work_groups(config, product, splits).div_ceil(info.cores()) as f64;
    let items_per_core = groups_per_core * config.group_size().unwrap_or(USUAL_ITEMS) as f64;
    let occupancy = (items_per_core / f64::from(full_items)).min(1.0);
    groups_per_core * results_per_group as f64 * depth as f64 / (0.4 + 0.6 * occupancy)
}
