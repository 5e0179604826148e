//! Which variants suit a call on a device, best first. Nothing is timed.

use super::super::gemm::parts::{Config, MatrixUnit, STACK_BYTES, Workspace, acc_bytes, cpu_config};
use super::flash::{Flash, MAX_HELD, Multiply, Pass};
use super::variant::{SPLIT_KEYS, Variant};
use crate::backend::opencl::KernelStyle;
use crate::info::Maker;
use crate::plan::{Attend, AttendBackward, AttentionSizes, Strided};
use crate::{DType, DeviceInfo};

/// Heads whose sizes round up to one multiple of this share a program, except on a GPU with many queries.
const HEAD_DIM_STEP: usize = 64;

/// What the choice depends on. The number of keys is not among it, so a growing KV cache compiles nothing.
#[derive(Debug, Clone, Copy)]
pub(super) struct Request {
    pub dtype: DType,
    pub kv_dtype: DType,
    pub query_count: usize,
    pub gqa_factor: usize,
    pub head_dim: usize,
    pub value_dim: usize,
    /// Every offset and stride, ORed together. A power of two divides this only if it divides the start of every row.
    pub alignment_bits: usize,
    /// The longest distance from one position of a head to the next, in an operand or in the mask.
    pub max_row_stride: usize,
    pub has_dropout: bool,
    pub has_softcap: bool,
}

/// That of an axis of size 1 counts as zero, since no row's start depends on it.
fn stride(operand: &Strided<'_>, axis: usize) -> usize {
    if operand.layout.shape[axis] == 1 { 0 } else { operand.layout.strides[axis].unsigned_abs() }
}

impl Request {
    pub fn of(plan: &Attend<'_>) -> Request {
        let AttentionSizes { query_count, gqa_factor, head_dim, value_dim, .. } = plan.sizes();
        let mask_strides = plan.mask.iter().flat_map(|mask| [2, 3].map(|axis| stride(mask, axis)));
        let request = Request {
            dtype: plan.queries.dtype,
            kv_dtype: plan.keys.dtype,
            query_count,
            gqa_factor,
            head_dim,
            value_dim,
            alignment_bits: 0,
            max_row_stride: mask_strides.max().unwrap_or(0),
            has_dropout: plan.dropout.is_some(),
            has_softcap: plan.softcap.is_some(),
        };
        [&plan.queries, &plan.keys, &plan.values].into_iter().fold(request, Request::reading)
    }

    pub fn of_backward(plan: &AttendBackward<'_>) -> Request {
        Request::of(&plan.forward).reading(&plan.d_output)
    }

    fn reading(self, operand: &Strided<'_>) -> Request {
        let [batch, head, row] = [0, 1, 2].map(|axis| stride(operand, axis));
        Request {
            alignment_bits: self.alignment_bits | operand.layout.offset | batch | head | row,
            max_row_stride: self.max_row_stride.max(row),
            ..self
        }
    }

    /// The variants that are worth trying, best first.
    pub fn variants(self, info: &DeviceInfo, style: KernelStyle) -> Vec<Variant> {
        // Dropout is for training, so flash-decoding has none.
        if self.query_count <= Attend::FEW_QUERIES && !self.has_dropout {
            return Vec::from_iter(self.flash_decoding(info, style));
        }
        match style {
            _ if self.kv_dtype != self.dtype => Vec::new(),
            KernelStyle::Gpu => {
                let forward = |multiply| self.flash(info, multiply, Pass::Forward);
                self.multiplies(info).filter_map(forward).map(Variant::FlashGpu).collect()
            }
            KernelStyle::Cpu => Vec::from_iter(self.flash_cpu(info)),
        }
    }

    /// The ways to run the backward pass, best first. Each is two or three passes, of which that for dQ comes first.
    pub fn backward_passes(self, info: &DeviceInfo) -> Vec<Vec<Flash>> {
        let passes = |multiply| {
            let flash = |pass| self.flash(info, multiply, pass);
            let of_queries = flash(Pass::OfQueries)?;
            let of_keys = flash(Pass::OfKeys)?;
            // One launch for both computes the scores once, and so is better unless it must give up something else.
            let is_as_good = |both: &Flash| (both.columns, both.kept) == (of_keys.columns, of_keys.kept);
            match flash(Pass::OfKeysAndValues).filter(|both| self.head_dim == self.value_dim && is_as_good(both)) {
                Some(both) => Some(vec![of_queries, both]),
                None => Some(vec![of_queries, of_keys, flash(Pass::OfValues)?]),
            }
        };
        self.multiplies(info).filter_map(passes).collect()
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
            KernelStyle::Gpu if rows > 1 => (16 / self.kv_dtype.size()).min(4),
            KernelStyle::Gpu => 16 / self.kv_dtype.size(),
            KernelStyle::Cpu => 64 / bytes,
        };
        let piece =
            [max_piece, max_piece.min(4)].into_iter().find(|&piece| self.allows_piece(piece, style)).unwrap_or(1);
        let wanted_items: usize = if style == KernelStyle::Gpu { 128 } else { 1 };
        let items = 1 << wanted_items.min(info.max_group_size).min(info.max_item_sizes[0]).ilog2();
        let max_head_dim = self.head_dim.next_multiple_of(HEAD_DIM_STEP);
        // Each row has its query, its scores, their maximum and their sum. Each work-item has a piece of the output.
        // A GPU's also has two partial dot products for each row, with padding.
        let local_bytes = (rows * (max_head_dim + SPLIT_KEYS + 2 + 3 * items) + items * piece) * bytes;
        (local_bytes <= info.local_memory).then_some(Variant::Decoding {
            kv_dtype: self.kv_dtype,
            rows,
            piece,
            max_head_dim,
            items,
            has_softcap: self.has_softcap,
        })
    }

    /// Matrix units come first, where the device has them and the rows are aligned for them.
    fn multiplies(self, info: &DeviceInfo) -> impl Iterator<Item = Multiply> {
        let maker = info.maker();
        let has_many_registers = matches!(maker, Maker::Nvidia | Maker::Amd);
        let lacks_registers = acc_bytes(self.dtype) == 8 && !has_many_registers && maker != Maker::Unknown;
        // The kernels count a tile's offsets in 32 bits.
        let has_long_strides = self.max_row_stride > i32::MAX as usize / (2 * MAX_HELD);
        let suits = move |multiply: &Multiply| {
            let has_units = |config: Config| {
                config.has_true_matrix_units()
                    && config.suits(info, self.dtype)
                    && self.allows_piece(8, KernelStyle::Gpu)
            };
            let has_room = multiply.group_size() <= info.max_group_size.min(info.max_item_sizes[0]);
            has_room && !lacks_registers && !has_long_strides && multiply.matrix_config().is_none_or(has_units)
        };
        let portable = Multiply::Fma { lanes: if has_many_registers || acc_bytes(self.dtype) == 8 { 8 } else { 16 } };
        MatrixUnit::of(info).map(Multiply::Waves).into_iter().chain([Multiply::Mma, portable]).filter(suits)
    }

    fn flash(self, info: &DeviceInfo, multiply: Multiply, pass: Pass) -> Option<Flash> {
        let piece = match multiply {
            Multiply::Fma { .. } if self.allows_piece(4, KernelStyle::Gpu) => 4,
            Multiply::Fma { .. } => 1,
            _ => 8,
        };
        let dim = self.head_dim.max(self.value_dim);
        let columns = if pass.is_of_scores() { self.head_dim } else { self.value_dim };
        let Request { has_dropout, has_softcap, .. } = self;
        let wanted = Flash { multiply, pass, dim, columns, tile: 0, kept: 0, piece, has_dropout, has_softcap };
        wanted.fitted(info, self.dtype)
    }

    /// Takes the largest tile that fits the workspace.
    fn flash_cpu(self, info: &DeviceInfo) -> Option<Variant> {
        let config = cpu_config(info);
        let Config::Panels { vectors, vector_bytes, .. } = config else { return None };
        let bytes = acc_bytes(self.dtype);
        let panel_queries = vectors * vector_bytes / bytes;
        let max_head_dim = self.head_dim.max(self.value_dim).next_multiple_of(HEAD_DIM_STEP);
        let workspace_bytes = if Workspace::of(info, self.dtype).is_local { info.local_memory } else { STACK_BYTES };
        let fits = |&(queries, keys): &(usize, usize)| {
            // Queries, outputs, keys and values, each with a padded row; and one panel of scores.
            let elements = 2 * (queries + keys) * (max_head_dim + 40) + keys * panel_queries;
            queries >= panel_queries && elements * bytes <= workspace_bytes
        };
        let (tile_queries, tile_keys) = [(256, 96), (128, 96), (64, 48), (panel_queries, 12)].into_iter().find(fits)?;
        let Request { has_dropout, has_softcap, .. } = self;
        Some(Variant::FlashCpu { config, max_head_dim, tile_queries, tile_keys, has_dropout, has_softcap })
    }
}
