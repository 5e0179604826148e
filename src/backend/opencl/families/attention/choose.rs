//! Which variants suit a call on a device, best first. Nothing is timed.

use super::super::gemm::parts::{
    Config, MMA_SMALL, MatrixUnit, STACK_BYTES, TILED_MEDIUM, Workspace, acc_bytes, cpu_config, tile,
};
use super::variant::{SPLIT_KEYS, TILE, Variant};
use crate::backend::opencl::KernelStyle;
use crate::info::Maker;
use crate::plan::{Attend, AttentionSizes};
use crate::{DType, DeviceInfo};

/// Up to this many queries for each head, attention is bound by reading the keys and values.
pub(super) const DECODING_MAX_QUERIES: usize = 4;
/// For GPUs with few registers.
const TILED_LEAN: Config = Config::Tiled { tile: tile(TILE, TILE, 16), item_tile: [4, 4] };

/// What the choice depends on. The number of keys is not among it, so a growing KV cache compiles nothing.
#[derive(Debug, Clone, Copy)]
pub(super) struct Request {
    pub dtype: DType,
    pub query_count: usize,
    pub gqa_factor: usize,
    pub head_dim: usize,
    pub value_dim: usize,
    /// Every offset and stride, ORed together. A power of two divides this only if it divides the start of every row.
    pub alignment_bits: usize,
    /// The longest distance from one position of a head to the next.
    pub max_row_stride: usize,
    pub has_dropout: bool,
}

impl Request {
    pub fn of(plan: &Attend<'_>) -> Request {
        let AttentionSizes { query_count, gqa_factor, head_dim, value_dim, .. } = plan.sizes();
        let mut alignment_bits = 0;
        let mut max_row_stride = 0;
        for operand in [&plan.queries, &plan.keys, &plan.values] {
            // This zeroes the strides of axes of size 1, which no row's start depends on.
            let layout = operand.layout.broadcast_to(&operand.layout.shape);
            let stride = |axis: usize| layout.strides[axis].unsigned_abs();
            alignment_bits |= layout.offset | stride(0) | stride(1) | stride(2);
            max_row_stride = max_row_stride.max(stride(2));
        }
        Request {
            dtype: plan.queries.dtype,
            query_count,
            gqa_factor,
            head_dim,
            value_dim,
            alignment_bits,
            max_row_stride,
            has_dropout: plan.dropout.is_some(),
        }
    }

    /// The variants that are worth trying, best first.
    pub fn variants(self, info: &DeviceInfo, style: KernelStyle) -> Vec<Variant> {
        // Dropout is for training, so flash-decoding has none.
        if self.query_count <= DECODING_MAX_QUERIES && !self.has_dropout {
            return Vec::from_iter(self.flash_decoding(info, style));
        }
        match style {
            KernelStyle::Gpu => self.flash_gpu(info),
            KernelStyle::Cpu => Vec::from_iter(self.flash_cpu(info)),
        }
    }

    /// Whether every row is a whole number of vector loads of `piece` elements. A GPU also needs those aligned.
    fn allows_piece(self, piece: usize, style: KernelStyle) -> bool {
        let starts = if style == KernelStyle::Gpu { self.alignment_bits } else { 0 };
        (self.head_dim | self.value_dim | starts).is_multiple_of(piece)
    }

    fn flash_decoding(self, info: &DeviceInfo, style: KernelStyle) -> Option<Variant> {
        let bytes = acc_bytes(self.dtype);
        let rows = if self.gqa_factor * self.query_count == 1 { 1 } else { 4 };
        let max_piece = match style {
            // Four rows of eight accumulators would spill from Intel's registers.
            KernelStyle::Gpu if rows > 1 => (16 / self.dtype.size()).min(4),
            KernelStyle::Gpu => 16 / self.dtype.size(),
            KernelStyle::Cpu => 64 / bytes,
        };
        let piece =
            [max_piece, max_piece.min(4)].into_iter().find(|&piece| self.allows_piece(piece, style)).unwrap_or(1);
        let wanted_items: usize = if style == KernelStyle::Gpu { 128 } else { 1 };
        let items = 1 << wanted_items.min(info.max_group_size).min(info.max_item_sizes[0]).ilog2();
        let max_head_dim = self.head_dim.next_multiple_of(TILE);
        // Each row has its query, its scores, their maximum and their sum. Each work-item has a piece of the output.
        let local_bytes = (rows * (max_head_dim + SPLIT_KEYS + 2) + items * piece) * bytes;
        (local_bytes <= info.local_memory).then_some(Variant::Decoding { rows, piece, max_head_dim, items })
    }

    /// Matrix units come first, where the device has them and the rows are aligned for them.
    fn flash_gpu(self, info: &DeviceInfo) -> Vec<Variant> {
        let maker = info.maker();
        let has_many_registers = matches!(maker, Maker::Nvidia | Maker::Amd);
        let is_f64 = acc_bytes(self.dtype) == 8;
        let lacks_registers = is_f64 && !has_many_registers && maker != Maker::Unknown;
        // Loaders count a tile's offsets in 32 bits.
        let has_long_strides = self.max_row_stride > i32::MAX as usize / (2 * TILE);
        // Mali's local memory is its ordinary cache, so tiles gain nothing there.
        if maker == Maker::Arm || lacks_registers || has_long_strides {
            return Vec::new();
        }

        let matrix_units = MatrixUnit::of(info).map(MatrixUnit::small_config).into_iter().chain([MMA_SMALL]);
        let matrix_units = matrix_units.filter(|_| self.allows_piece(8, KernelStyle::Gpu));
        let portable = if has_many_registers || is_f64 { TILED_MEDIUM } else { TILED_LEAN };
        let variant = |config: Config| {
            let piece = match config.uses_matrix_units() {
                true => 8,
                false if self.allows_piece(4, KernelStyle::Gpu) => 4,
                false => 1,
            };
            let max_value_tiles = if !is_f64 && (has_many_registers || config.uses_matrix_units()) { 2 } else { 1 };
            let value_tiles = self.value_dim.div_ceil(TILE).min(max_value_tiles);
            Variant::FlashGpu { config, piece, value_tiles, has_dropout: self.has_dropout }
        };
        matrix_units
            .chain([portable])
            .filter(|&config| self.flash_gpu_local_bytes(config) <= info.local_memory && config.suits(info, self.dtype))
            .map(variant)
            .collect()
    }

    fn flash_gpu_local_bytes(self, config: Config) -> usize {
        let bytes = acc_bytes(self.dtype);
        let depth = config.tile().expect("it has tiles").k;
        let operand_tiles =
            if config.uses_matrix_units() { 8 * depth * (TILE + 8) } else { 2 * depth * (TILE + 4) * bytes };
        let scores = TILE * (TILE + 4);
        // One for each of up to 256 work-items, and one for each query.
        let row_statistics = 256 + TILE;
        operand_tiles + (scores + row_statistics) * bytes
    }

    /// Takes the largest tile that fits the workspace.
    fn flash_cpu(self, info: &DeviceInfo) -> Option<Variant> {
        let config = cpu_config(info);
        let Config::Panels { vectors, vector_bytes, .. } = config else { return None };
        let bytes = acc_bytes(self.dtype);
        let panel_queries = vectors * vector_bytes / bytes;
        let max_head_dim = self.head_dim.max(self.value_dim).next_multiple_of(TILE);
        let workspace_bytes = if Workspace::of(info, self.dtype).is_local { info.local_memory } else { STACK_BYTES };
        let fits = |&(queries, keys): &(usize, usize)| {
            // Queries, outputs, keys and values, each with a padded row; and one panel of scores.
            let elements = 2 * (queries + keys) * (max_head_dim + 40) + keys * panel_queries;
            queries >= panel_queries && elements * bytes <= workspace_bytes
        };
        let (tile_queries, tile_keys) = [(256, 96), (128, 96), (64, 48), (panel_queries, 12)].into_iter().find(fits)?;
        Some(Variant::FlashCpu { config, max_head_dim, tile_queries, tile_keys, has_dropout: self.has_dropout })
    }
}
