//! A variant is one program: a configuration, built for its dtypes and for the layout of its operands.

use super::config::{Config, GEMV_MAX_ROWS, acc_bytes};
use crate::DType;
use crate::plan::WINDOW_AXES;
use crate::plan::gemm::{A, B, Product};
use crate::quantization::Format;

/// Operand a or b, in terms that serve both. A line is a row or a column: whichever has its elements closer together.
#[derive(Debug, Clone, Copy)]
pub(super) struct Lines {
    /// Whether a line goes along k, as those of a row-major a and of a column-major b do.
    pub along_k: bool,
    pub count: usize,
    pub length: usize,
    /// From one line to the next: the leading dimension.
    pub stride: isize,
    /// From one element of a line to the next.
    pub step: isize,
    /// The largest power of two, up to 16, that divides the position of every line's start.
    alignment: usize,
}

impl Lines {
    pub fn of(product: &Product, operand: usize) -> Lines {
        let matrix = product.matrices[operand];
        let start_bits = product.batch.iter().fold(matrix.offset | 16, |bits, axis| bits | axis.strides[operand]);
        let alignment = |stride_bits: isize| 1 << (start_bits | stride_bits).trailing_zeros();
        if let Some(window) = product.window(operand) {
            let channels = if product.is_depthwise() { product.n } else { window.channels };
            return Lines {
                along_k: operand == A,
                count: window.positions(),
                length: window.taps() * channels,
                stride: 0,
                step: 1,
                alignment: alignment(window.stride_bits() | channels as isize),
            };
        }
        let (across, across_stride, k_stride) = match operand {
            A => (product.m, matrix.row, matrix.column),
            _ => (product.n, matrix.column, matrix.row),
        };
        // A stride of zero repeats one element, which is no direction to read in. So it counts as the longest.
        let distance = |stride: isize| stride.unsigned_abs().wrapping_sub(1);
        let along_k = distance(k_stride) <= distance(across_stride);
        let lines =
            |count, stride, length, step| Lines { along_k, count, length, stride, step, alignment: alignment(stride) };
        match along_k {
            true => lines(across, across_stride, product.k, k_stride),
            false => lines(product.k, k_stride, across, across_stride),
        }
    }

    pub fn is_contiguous(self) -> bool {
        self.step == 1 || self.length == 1
    }

    /// Whether every line can be read in aligned pieces of `piece` elements, but for a shorter last one.
    pub fn is_aligned(self, piece: usize) -> bool {
        self.step == 1 && self.alignment >= piece
    }

    /// Whether a configuration for matrix units can read these lines where they lie, 16 bytes at a time.
    pub fn suit_matrix_units(self, config: Config, dtype: DType) -> bool {
        let piece = 16 / dtype.size();
        if config.needs_whole_pieces() { self.piece_or_1(piece) > 1 } else { self.is_aligned(piece) }
    }

    /// Whether `packed.cl` can read these lines of b where they lie, in place of panels.
    pub fn serve_as_panels(self) -> bool {
        !self.along_k && self.piece_or_1(4) > 1
    }

    /// `piece` if every line consists of aligned pieces that long, else 1.
    fn piece_or_1(self, piece: usize) -> usize {
        if self.is_aligned(piece) && self.length.is_multiple_of(piece) { piece } else { 1 }
    }

    /// A bound on the elements from one corner of a tile to the other, for each row or column that the tile has.
    fn span(self) -> u128 {
        (self.stride.unsigned_abs() + self.step.unsigned_abs()) as u128
    }
}

/// What a work-item of a GEMV kernel takes at a time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct GemvTile {
    pub rows: usize,
    pub columns: usize,
    /// Neighbouring positions of k.
    pub step: usize,
}

/// The key of a program. Fields that its kernel does not use keep their defaults, so that they cause no second build.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Variant {
    pub config: Config,
    pub dtype: DType,
    /// How a and b are stored: as `dtype`, or one of them in a half where that is f32. Quantised weights are u32,
    /// and with an f32 result their a may be i16.
    pub operands: [DType; 2],
    /// [`Lines::along_k`] of a and of b.
    pub along_k: [bool; 2],
    /// The elements in one load of a and of b. Where a kernel reads several columns of quantised weights at once, that
    /// of b is 1 unless those loads are aligned.
    pub pieces: [usize; 2],
    /// For `GemvGpu`. The GEMVs for quantised weights set only the rows.
    pub gemv: GemvTile,
    /// Whether offsets within a tile need 64 bits.
    pub long_offsets: bool,
    /// In an implicit GEMM, the spatial axes of the operand that is a window. Otherwise 0.
    pub window_axes: usize,
    /// As in [`Windowed`](crate::plan::gemm::Windowed).
    pub sums_positions: bool,
    /// The format of a b that is quantised weights.
    pub blocks: Option<Format>,
    /// Whether it is a grouped GEMM, with `routes.cl`.
    pub is_routed: bool,
}

impl Variant {
    pub fn new(config: Config, operands: [DType; 2], product: &Product) -> Variant {
        let variant = Variant::of_matrices(config, operands, product);
        let Some(windowed) = &product.windowed else { return variant };
        let mut pieces = variant.pieces;
        if matches!(config, Config::Direct | Config::Packed { .. }) {
            pieces[windowed.operand()] = Lines::of(product, windowed.operand()).piece_or_1(4);
        }
        // On a CPU, where a build costs far more than some arithmetic, one program serves every window.
        let serves_all = config.is_cpu_style();
        Variant {
            pieces,
            long_offsets: variant.long_offsets || serves_all || windowed.window.reach() > i32::MAX as usize / 2,
            window_axes: if serves_all && !config.is_winograd() { WINDOW_AXES } else { windowed.window.axes.len() },
            sums_positions: windowed.sums_positions,
            ..variant
        }
    }

    /// Whether an operand is read through `operand/window.cl`.
    pub fn is_window(self, operand: usize) -> bool {
        let window = if self.sums_positions { B } else { A };
        self.window_axes > 0 && operand == window
    }

    fn of_matrices(config: Config, operands: [DType; 2], product: &Product) -> Variant {
        let is_a_narrow = product.blocks.is_none() && operands[A].size() < operands[B].size();
        let dtype = if is_a_narrow { operands[B] } else { operands[A] };
        let base = Variant {
            config,
            dtype,
            operands: if product.has_integer_a { [DType::I16, operands[B]] } else { operands },
            along_k: [false; 2],
            pieces: [1; 2],
            gemv: GemvTile::default(),
            long_offsets: false,
            window_axes: 0,
            sums_positions: false,
            blocks: product.blocks,
            is_routed: product.routes.is_some(),
        };
        let a = Lines::of(product, A);
        let b = Lines::of(product, B);
        let along_k = [a.along_k, b.along_k];
        // Matrix units read 16 bytes at a time, from an aligned copy where they must.
        let for_matrix_units = Variant { along_k, pieces: [16 / dtype.size(); 2], ..base };
        let is_long =
            |span: u128| config.tile().is_some_and(|tile| span * tile.m.max(tile.n) as u128 > i32::MAX as u128);
        let of_packed_rows = |columns: usize| if product.n.is_multiple_of(columns) { columns } else { 1 };
        match config {
            // A lone row or column of the result has no stride to tell the direction by, so it is fixed here.
            Config::Tiled { .. } if product.blocks.is_some() => {
                Variant { along_k: [true; 2], pieces: [4; 2], long_offsets: is_long(product.k as u128 + 1), ..base }
            }
            Config::Tiled { .. } => {
                let long_offsets = is_long(a.span().max(b.span()));
                Variant { along_k, pieces: [a.piece_or_1(4), b.piece_or_1(4)], long_offsets, ..base }
            }
            Config::Mma { .. } | Config::Wgmma { .. } => for_matrix_units,
            Config::Waves { .. } => {
                let span = |lines: Lines| match lines.suit_matrix_units(config, dtype) {
                    true => lines.span(),
                    // That of the aligned copy.
                    false => lines.length as u128 + 8,
                };
                Variant { long_offsets: is_long(span(a).max(span(b))), ..for_matrix_units }
            }
            Config::Packed { .. } => {
                let a_piece = if a.along_k && a.is_aligned(4) { 4 } else { 1 };
                let b_piece = if product.blocks.is_some() { of_packed_rows(4) } else { 1 };
                let long_offsets = is_long(4 * a.span());
                Variant { along_k: [true, false], pieces: [a_piece, b_piece], long_offsets, ..base }
            }
            Config::TiledDots { item_tile: [_, columns], .. } => {
                Variant { pieces: [1, of_packed_rows(columns)], ..base }
            }
            Config::WinogradGpu | Config::WinogradCpu { .. } => Variant { along_k: [true; 2], ..base },
            Config::Direct if product.windowed.is_some() => Variant { along_k: [true, false], ..base },
            Config::Direct if product.blocks.is_some() => Variant { along_k: [false, true], pieces: [1, 4], ..base },
            Config::GemvGpu => base.for_gpu_gemv(product.m, a, b),
            Config::GemvCpu { vector_bytes } => {
                Variant { along_k: [false, b.along_k], pieces: [1, vector_bytes / acc_bytes(dtype)], ..base }
            }
            Config::GemvQuantized { .. } | Config::GemvDots { .. } => {
                let rows = if product.m == 1 { 1 } else { 4 };
                let b_piece = if config.has_integer_dots() { of_packed_rows(4) } else { 1 };
                Variant { gemv: GemvTile { rows, ..base.gemv }, pieces: [1, b_piece], ..base }
            }
            Config::Depthwise { vector_bytes: None } => {
                let is_b_aligned = product.n.is_multiple_of(4) && product.matrices[B].offset % 4 == 0;
                let piece = if is_b_aligned { a.piece_or_1(4) } else { 1 };
                Variant { pieces: [piece; 2], ..base }
            }
            Config::Panels { .. } | Config::Direct | Config::Depthwise { .. } => base,
        }
    }

    fn for_gpu_gemv(self, m: usize, a: Lines, b: Lines) -> Variant {
        // More accumulators or wider loads than these would spill from Intel's registers.
        let max_rows = GEMV_MAX_ROWS * 4 / acc_bytes(self.dtype);
        let rows = [1, 4, 8].into_iter().find(|&rows| m <= rows).unwrap_or(max_rows);
        let has_spare_registers = rows <= 4 || (rows <= 8 && b.along_k);
        let max_piece = (16 / self.operands[B].size()).min(if has_spare_registers { 8 } else { 4 });

        let b_piece = match b.along_k {
            true if b.is_aligned(max_piece) => max_piece,
            true => 1,
            false => b.piece_or_1(max_piece),
        };
        let gemv = match b.along_k {
            true => GemvTile { rows, columns: 4, step: b_piece },
            false => GemvTile { rows, columns: b_piece, step: if rows == 1 { 8 } else { 4 } },
        };
        let a_piece = if a.along_k && a.is_aligned(gemv.step) { gemv.step } else { 1 };
        Variant { along_k: [true, b.along_k], pieces: [a_piece, b_piece], gemv, ..self }
    }
}

/// Whether a configuration reads a copy of an operand, which is then in a scratch buffer.
pub(super) fn needs_copy(config: Config, dtype: DType, product: &Product, operand: usize) -> bool {
    let lines = || Lines::of(product, operand);
    match config {
        _ if operand == B && product.blocks.is_some() => false,
        Config::Packed { .. } => operand == B && (product.window(B).is_some() || !lines().serve_as_panels()),
        _ => config.uses_matrix_units() && !lines().suit_matrix_units(config, dtype),
    }
}
