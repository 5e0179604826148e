//! The programs for attention, and which of them suit a job on a device.

use std::fmt;

use super::super::gemm::defaults::rates;
use super::super::gemm::method::{MMA_SMALL, Method, TILED_MEDIUM, Unit, Workspace, sum_bytes, tile};
use crate::backend::opencl::KernelStyle;
use crate::info::Maker;
use crate::plan::Attend;
use crate::{DType, DeviceInfo};

/// Up to this many queries for each head, attention is bound by reading the keys and values.
const FEW_QUERIES: usize = 4;
/// The keys that one work-group of `few_queries.cl` takes.
pub(in super::super) const PART_KEYS: usize = 256;
/// The side of the tiles of `tiled.cl`.
pub(in super::super) const TILE: usize = 64;
/// For GPUs with few registers.
pub(in super::super) const TILED_LEAN: Method = Method::Tiled { tile: tile(TILE, TILE, 16), own: [4, 4] };

/// With a dtype, the key of a program. Each field is explained in the kernel's file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(in super::super) enum Form {
    FewQueries { rows: usize, piece: usize, most_width: usize, items: usize },
    Panels { method: Method, most_width: usize, queries: usize, keys: usize },
    Tiled { method: Method, piece: usize, slices: usize },
}

impl Form {
    pub fn items(self) -> usize {
        match self {
            Form::FewQueries { items, .. } => items,
            Form::Panels { method, .. } | Form::Tiled { method, .. } => method.items().unwrap_or(1),
        }
    }

    /// The queries of one head that a work-group takes, where it takes those of no other head.
    pub fn queries(self) -> usize {
        match self {
            Form::FewQueries { .. } => FEW_QUERIES,
            Form::Panels { queries, .. } => queries,
            Form::Tiled { .. } => TILE,
        }
    }

    pub fn uses_matrix_units(self) -> bool {
        matches!(self, Form::Tiled { method, .. } if method.uses_matrix_units())
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Form::FewQueries { .. } => f.write_str("few queries"),
            Form::Panels { method, .. } | Form::Tiled { method, .. } => method.fmt(f),
        }
    }
}

/// What the choice of a form depends on. The number of keys is not among it, so a growing cache compiles nothing.
#[derive(Debug, Clone, Copy)]
pub(in super::super) struct Need {
    pub dtype: DType,
    pub queries: usize,
    pub group: usize,
    /// Of the keys and of the values.
    pub widths: [usize; 2],
    /// Every offset and stride, ORed together.
    pub starts: usize,
    pub longest_stride: usize,
}

impl Need {
    pub fn of(Attend { queries, keys, values, .. }: &Attend<'_>) -> Need {
        let layouts = [queries, keys, values].map(|operand| operand.layout.broadcast_to(&operand.layout.shape));
        let strides = || layouts.iter().flat_map(|layout| &layout.strides[..3]).map(|stride| stride.unsigned_abs());
        Need {
            dtype: queries.dtype,
            queries: queries.layout.shape[2],
            group: queries.layout.shape[1] / keys.layout.shape[1],
            widths: [keys, values].map(|operand| operand.layout.shape[3]),
            starts: strides().chain(layouts.iter().map(|layout| layout.offset)).fold(0, |bits, start| bits | start),
            longest_stride: layouts.iter().map(|layout| layout.strides[2].unsigned_abs()).max().unwrap_or(0),
        }
    }

    /// The forms that are worth trying, best first.
    pub fn forms(self, info: &DeviceInfo, style: KernelStyle) -> Vec<Form> {
        match (self.queries <= FEW_QUERIES, style) {
            (true, _) => self.few_queries(info, style == KernelStyle::Gpu).into_iter().collect(),
            (false, KernelStyle::Cpu) => self.panels(info).into_iter().collect(),
            (false, KernelStyle::Gpu) => self.tiled(info),
        }
    }

    /// The first of `pieces` in which every row can be read, or 1.
    fn piece(self, pieces: &[usize], must_align: bool) -> usize {
        let bits = self.widths[0] | self.widths[1] | if must_align { self.starts } else { 0 };
        pieces.iter().copied().find(|&piece| bits.is_multiple_of(piece)).unwrap_or(1)
    }

    fn few_queries(self, info: &DeviceInfo, is_gpu: bool) -> Option<Form> {
        let rows = if self.group * self.queries == 1 { 1 } else { 4 };
        let (widest, items) = if is_gpu { (16 / self.dtype.size(), 128) } else { (64 / sum_bytes(self.dtype), 1) };
        // Four rows of eight sums would spill from Intel's registers.
        let widest = if is_gpu && rows > 1 { widest.min(4) } else { widest };
        let piece = self.piece(&[widest, widest.min(4)], is_gpu);
        let most_width = self.widths[0].next_multiple_of(TILE);
        let items = 1 << items.min(info.max_group_size).min(info.max_item_sizes[0]).ilog2();
        let sums = rows * (most_width + PART_KEYS + 2) + items * piece;
        (sums * sum_bytes(self.dtype) <= info.local_memory).then_some(Form::FewQueries {
            rows,
            piece,
            most_width,
            items,
        })
    }

    fn panels(self, info: &DeviceInfo) -> Option<Form> {
        let method = rates(info, KernelStyle::Cpu, self.dtype).first()?.method;
        let Method::Panels { vectors, vector_bytes, .. } = method else { return None };
        let bytes = sum_bytes(self.dtype);
        let most_width = self.widths[0].max(self.widths[1]).next_multiple_of(TILE);
        let room = if Workspace::of(info, self.dtype).is_local { info.local_memory } else { 192 << 10 };
        let panel = vectors * vector_bytes / bytes;
        let sizes = [(256, 96), (128, 96), (64, 48), (panel, 12)].into_iter().filter(|&(queries, _)| queries >= panel);
        let fits = |&(queries, keys): &(usize, usize)| {
            (2 * (queries + keys) * (most_width + 40) + keys * panel) * bytes <= room
        };
        sizes.into_iter().find(fits).map(|(queries, keys)| Form::Panels { method, most_width, queries, keys })
    }

    fn tiled(self, info: &DeviceInfo) -> Vec<Form> {
        let maker = info.maker();
        let bytes = sum_bytes(self.dtype);
        // Mali's local memory is its ordinary cache. Loaders count a tile's offsets in 32 bits.
        if maker == Maker::Arm || self.longest_stride > i32::MAX as usize / (2 * TILE) {
            return Vec::new();
        }
        let is_roomy = matches!(maker, Maker::Nvidia | Maker::Amd);
        let ordinary = if is_roomy || bytes == 8 { TILED_MEDIUM } else { TILED_LEAN };
        let units = Unit::of(info).map(|unit| unit.methods()[1]).into_iter().chain([MMA_SMALL]);
        let methods = units.filter(|_| self.piece(&[8], true) == 8).chain([ordinary]);
        let form = |method: Method| {
            let piece = if method.uses_matrix_units() { 8 } else { self.piece(&[4], true) };
            let k = method.tile()?.k;
            let tiles = if method.uses_matrix_units() { 8 * k * (TILE + 8) } else { 2 * k * (TILE + 4) * bytes };
            let fits = tiles + (TILE * (TILE + 4) + 320) * bytes <= info.local_memory;
            let most = if bytes == 4 && (is_roomy || method.uses_matrix_units()) { 2 } else { 1 };
            let slices = self.widths[1].div_ceil(TILE).min(most);
            (fits && method.suits(info, self.dtype) && (is_roomy || bytes == 4 || maker == Maker::Unknown))
                .then_some(Form::Tiled { method, piece, slices })
        };
        methods.filter_map(form).collect()
    }
}
