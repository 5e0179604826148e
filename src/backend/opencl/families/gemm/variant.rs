//! One program: a method, built for its dtypes and for the way its operands lie.

use super::method::{FEW_ROWS, Method, sum_bytes};
use crate::plan::WINDOW_AXES;
use crate::plan::gemm::{A, B, Product};
use crate::{DType, Quantization};

/// Operand a or b, in terms that serve both. A line is a run of it in the direction that kernels should read.
#[derive(Debug, Clone, Copy)]
pub(super) struct Lines {
    pub along_k: bool,
    pub count: usize,
    pub length: usize,
    /// From one line to the next.
    pub stride: isize,
    /// From one element of a line to the next.
    pub step: isize,
    /// The largest power of two that divides the position of every line's start.
    alignment: usize,
}

impl Lines {
    pub fn of(product: &Product, operand: usize) -> Lines {
        let matrix = product.matrices[operand];
        let starts = product.batch.iter().fold(matrix.offset | 16, |bits, axis| bits | axis.strides[operand]);
        if let Some(window) = product.window(operand) {
            let channels = if product.is_depthwise() { product.n } else { window.channels };
            let alignment = 1 << (starts | window.stride_bits() | channels as isize).trailing_zeros();
            let count = window.positions();
            let length = window.taps() * channels;
            return Lines { along_k: operand == A, count, length, stride: 0, step: 1, alignment };
        }
        let (across, depth) = match operand {
            A => ((product.m, matrix.row), (product.k, matrix.column)),
            _ => ((product.n, matrix.column), (product.k, matrix.row)),
        };
        // Repeating one element is no direction to read in.
        let distance = |stride: isize| stride.unsigned_abs().wrapping_sub(1);
        let along_k = distance(depth.1) <= distance(across.1);
        let ((count, stride), (length, step)) = if along_k { (across, depth) } else { (depth, across) };
        Lines { along_k, count, length, stride, step, alignment: 1 << (starts | stride).trailing_zeros() }
    }

    pub fn is_contiguous(self) -> bool {
        self.step == 1 || self.length == 1
    }

    /// Whether every line can be read in aligned pieces of `width` elements, but for a shorter last one.
    pub fn is_aligned(self, width: usize) -> bool {
        self.step == 1 && self.alignment >= width
    }

    /// Whether a method that uses matrix units can read these lines where they lie.
    pub fn suit(self, method: Method, dtype: DType) -> bool {
        let width = 16 / dtype.size();
        if method.needs_whole_pieces() { self.pieces(width) > 1 } else { self.is_aligned(width) }
    }

    /// `width` if every line consists of aligned pieces that long, else 1.
    fn pieces(self, width: usize) -> usize {
        if self.is_aligned(width) && self.length.is_multiple_of(width) { width } else { 1 }
    }
}

/// The key of a program. Fields that its kernel does not use keep their defaults.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Variant {
    pub method: Method,
    pub dtype: DType,
    /// How a and b are stored: as `dtype`, or one of them in a half where that is f32. Blocks are u32.
    pub operands: [DType; 2],
    pub along_k: [bool; 2],
    /// Elements in one load of a and of b.
    pub widths: [usize; 2],
    /// For `Rows`: the rows, columns and positions of k that a work-item takes at a time. `Blocks` has the rows.
    pub own: [usize; 3],
    pub long_offsets: bool,
    /// The spatial axes of the operand that is a window, or 0 if neither is.
    pub window_axes: usize,
    /// As in [`Windowed`](crate::plan::gemm::Windowed).
    pub sums_positions: bool,
    /// The format of a b that is read through `load/blocks.cl`.
    pub blocks: Option<Quantization>,
}

impl Variant {
    pub fn new(method: Method, operands: [DType; 2], product: &Product) -> Variant {
        let variant = Variant::of_matrices(method, operands, product);
        let Some(windowed) = &product.windowed else { return variant };
        // On a CPU, where a build costs far more than some arithmetic, one program serves every window.
        let is_cpu_style = method.items() == Some(1);
        let mut widths = variant.widths;
        if method == Method::Direct {
            widths[windowed.operand()] = Lines::of(product, windowed.operand()).pieces(4);
        }
        Variant {
            widths,
            long_offsets: variant.long_offsets || is_cpu_style || windowed.window.reach() > i32::MAX as usize / 2,
            window_axes: if is_cpu_style { WINDOW_AXES } else { windowed.window.axes.len() },
            sums_positions: windowed.sums_positions,
            ..variant
        }
    }

    /// Whether an operand is read through `load/window.cl`.
    pub fn is_window(self, operand: usize) -> bool {
        self.window_axes > 0 && operand == if self.sums_positions { B } else { A }
    }

    fn of_matrices(method: Method, operands: [DType; 2], product: &Product) -> Variant {
        let dtype = if operands[A].size() < operands[B].size() { operands[B] } else { operands[A] };
        let plain = Variant {
            method,
            dtype,
            operands,
            along_k: [false; 2],
            widths: [1; 2],
            own: [0; 3],
            long_offsets: false,
            window_axes: 0,
            sums_positions: false,
            blocks: product.blocks,
        };
        let [a, b] = [A, B].map(|operand| Lines::of(product, operand));
        let along_k = [a.along_k, b.along_k];
        // Matrix units read 16 bytes at a time, from a copy where they must.
        let in_chunks = Variant { along_k, widths: [16 / dtype.size(); 2], ..plain };
        let is_long =
            |span: u128| method.tile().is_some_and(|tile| span * tile.m.max(tile.n) as u128 > i32::MAX as u128);
        let span = |lines: Lines| (lines.stride.unsigned_abs() + lines.step.unsigned_abs()) as u128;
        match method {
            Method::Direct if product.windowed.is_some() => Variant { along_k: [true, false], ..plain },
            Method::Direct if product.blocks.is_some() => Variant { along_k: [false, true], widths: [1, 4], ..plain },
            Method::Blocks { .. } => Variant { own: [if product.m == 1 { 1 } else { 4 }, 0, 0], ..plain },
            Method::Depthwise { vector_bytes: None } => {
                let is_whole = product.n.is_multiple_of(4) && product.matrices[B].offset % 4 == 0;
                Variant { widths: [if is_whole { a.pieces(4) } else { 1 }; 2], ..plain }
            }
            Method::Panels { .. } | Method::Direct | Method::Depthwise { .. } => plain,
            Method::Streams { vector_bytes } => {
                Variant { along_k: [false, b.along_k], widths: [1, vector_bytes / sum_bytes(dtype)], ..plain }
            }
            Method::Mma { .. } | Method::Wgmma { .. } => in_chunks,
            Method::Waves { .. } => {
                let span =
                    |lines: Lines| if lines.suit(method, dtype) { span(lines) } else { lines.length as u128 + 8 };
                Variant { long_offsets: is_long(span(a).max(span(b))), ..in_chunks }
            }
            // A lone row or column of the result has no stride to tell the direction by.
            Method::Tiled { .. } if product.blocks.is_some() => {
                Variant { along_k: [true; 2], widths: [4; 2], long_offsets: is_long(product.k as u128 + 1), ..plain }
            }
            Method::Tiled { .. } => {
                let long_offsets = is_long(span(a).max(span(b)));
                Variant { along_k, widths: [a.pieces(4), b.pieces(4)], long_offsets, ..plain }
            }
            Method::Rows => {
                // More sums or wider loads than these would spill from Intel's registers.
                let most_rows = FEW_ROWS * 4 / sum_bytes(dtype);
                let rows = [1, 4, 8].into_iter().find(|&rows| product.m <= rows).unwrap_or(most_rows);
                let has_room = rows <= 4 || (rows <= 8 && b.along_k);
                let widest = (16 / operands[B].size()).min(if has_room { 8 } else { 4 });
                let (width, columns, step) = match b.along_k {
                    true if b.is_aligned(widest) => (widest, 4, widest),
                    true => (1, 4, 1),
                    false => (b.pieces(widest), b.pieces(widest), if rows == 1 { 8 } else { 4 }),
                };
                let a_width = if a.along_k && a.is_aligned(step) { step } else { 1 };
                Variant { along_k: [true, b.along_k], widths: [a_width, width], own: [rows, columns, step], ..plain }
            }
        }
    }
}
