//! One program: a method, built for a dtype and for the way its operands lie.

use std::fmt::Write;
use std::sync::Arc;

use super::method::{FEW_ROWS, Method, ROWS_ITEMS, Workspace, sum_bytes};
use crate::backend::opencl::{PRELUDE, Program, Runtime, Source, dtype_token};
use crate::plan::gemm::{A, B, Product};
use crate::{DType, DeviceInfo, Result};

macro_rules! kernels {
    ($($name:literal),*) => {
        concat!($(include_str!(concat!("../../../../../kernels/gemm/", $name, ".cl"))),*)
    };
}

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
        let (across, depth) = match operand {
            A => ((product.m, matrix.row), (product.k, matrix.column)),
            _ => ((product.n, matrix.column), (product.k, matrix.row)),
        };
        // Repeating one element is no direction to read in.
        let distance = |stride: isize| stride.unsigned_abs().wrapping_sub(1);
        let along_k = distance(depth.1) <= distance(across.1);
        let ((count, stride), (length, step)) = if along_k { (across, depth) } else { (depth, across) };
        let starts = product.batch.iter().fold(matrix.offset | stride | 16, |bits, axis| bits | axis.strides[operand]);
        Lines { along_k, count, length, stride, step, alignment: 1 << starts.trailing_zeros() }
    }

    pub fn is_contiguous(self) -> bool {
        self.step == 1 || self.length == 1
    }

    /// Whether every line can be read in aligned pieces of `width` elements, but for a shorter last one.
    pub fn is_aligned(self, width: usize) -> bool {
        self.step == 1 && self.alignment >= width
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
    pub along_k: [bool; 2],
    /// Elements in one load of a and of b.
    pub widths: [usize; 2],
    /// For `Rows`: the rows, columns and positions of k that a work-item takes at a time.
    pub own: [usize; 3],
    pub long_offsets: bool,
}

impl Variant {
    pub fn new(method: Method, dtype: DType, product: &Product) -> Variant {
        let plain = Variant { method, dtype, along_k: [false; 2], widths: [1; 2], own: [0; 3], long_offsets: false };
        let [a, b] = [A, B].map(|operand| Lines::of(product, operand));
        match method {
            Method::Panels { .. } | Method::Direct => plain,
            Method::Streams { .. } => Variant { along_k: [false, b.along_k], ..plain },
            Method::Mma { .. } | Method::Wgmma { .. } => Variant { along_k: [a.along_k, b.along_k], ..plain },
            Method::Tiled { tile, .. } => {
                let span = |lines: Lines| (lines.stride.unsigned_abs() + lines.step.unsigned_abs()) as u128;
                let long_offsets = span(a).max(span(b)) * tile.m.max(tile.n) as u128 > i32::MAX as u128;
                Variant { along_k: [a.along_k, b.along_k], widths: [a.pieces(4), b.pieces(4)], long_offsets, ..plain }
            }
            Method::Rows => {
                let rows = [1, 4, 8].into_iter().find(|&rows| product.m <= rows).unwrap_or(FEW_ROWS);
                let widest = (16 / dtype.size()).min(if b.along_k || rows <= 4 { 8 } else { 4 });
                let (width, columns, step) = match b.along_k {
                    true if b.is_aligned(widest) => (widest, 4, widest),
                    true => (1, 4, 1),
                    false => (b.pieces(widest), b.pieces(widest), if rows == 1 { 8 } else { 4 }),
                };
                let a_width = if a.along_k && a.is_aligned(step) { step } else { 1 };
                Variant { along_k: [false, b.along_k], widths: [a_width, width], own: [rows, columns, step], ..plain }
            }
        }
    }

    pub fn source(self, info: &DeviceInfo) -> Source {
        let Variant { method, dtype, along_k, widths, own, .. } = self;
        let mut text = String::new();
        let mut define = |values: &[(&str, usize)]| {
            values.iter().for_each(|(name, value)| _ = writeln!(text, "#define {name} {value}"));
        };
        define(&[("A_ALONG_K", along_k[A].into()), ("B_ALONG_K", along_k[B].into())]);
        define(&[("A_WIDTH", widths[A]), ("B_WIDTH", widths[B])]);
        if let Some(tile) = method.tile() {
            define(&[("TILE_M", tile.m), ("TILE_N", tile.n), ("TILE_K", tile.k)]);
            define(&[("ITEMS", method.items().unwrap_or(1))]);
        }
        let space = Workspace::of(info, dtype);
        let kernel = match method {
            Method::Panels { rows, vectors, vector_bytes } => {
                define(&[("WIDTH", vector_bytes / sum_bytes(dtype)), ("TILE_ROWS", rows), ("TILE_VECTORS", vectors)]);
                define(&[("BLOCK_ROWS", space.rows), ("BLOCK_COLUMNS", space.columns), ("DEPTH", space.depth)]);
                kernels!("blocks", "panels")
            }
            Method::Streams { vector_bytes } => {
                define(&[("WIDTH", vector_bytes / sum_bytes(dtype)), ("DOT_ROWS", (vector_bytes / 16).max(2))]);
                define(&[("MOST_ROWS", FEW_ROWS), ("MOST_SUMS", space.stream_sums)]);
                kernels!("blocks", "streams")
            }
            Method::Tiled { own, .. } => {
                define(&[("REG_M", own[0]), ("REG_N", own[1])]);
                kernels!("tiled")
            }
            Method::Rows => {
                define(&[("ROWS", own[0]), ("COLUMNS", own[1]), ("STEP", own[2]), ("MOST_ITEMS", ROWS_ITEMS)]);
                kernels!("rows")
            }
            Method::Direct => kernels!("direct"),
            Method::Mma { own, stages, .. } => {
                define(&[("WARP_M", own[0]), ("PATCH_COLUMNS", own[1]), ("STAGES", stages)]);
                define(&[("HOPPER", (info.compute_capability >= Some((9, 0))).into())]);
                kernels!("ring", "mma")
            }
            Method::Wgmma { .. } => {
                define(&[("PATCH_COLUMNS", 64), ("STAGES", 4)]);
                kernels!("ring", "wgmma")
            }
        };
        _ = writeln!(text, "#define SPACE {}", if space.is_local { "local" } else { "private" });
        _ = writeln!(text, "#define OFFSET {}", if self.long_offsets { "long" } else { "int" });
        text += &shared_source(dtype);

        let name = format!("matmul {dtype} ({method})");
        #[cfg(test)]
        if method.uses_tensor_cores() && super::tests::is_emulated(info) {
            return Source::new(name, text + super::tests::EMULATED_PTX + kernel);
        }
        text += if method.uses_tensor_cores() { kernels!("ptx") } else { "" };
        let retarget = matches!(method, Method::Wgmma { .. }).then_some(retarget_to_sm90a as _);
        Source { retarget, ..Source::new(name, text + kernel) }
    }
}

/// The program with the `join` and `align` kernels.
pub(super) fn scratch_program(runtime: &Runtime, dtype: DType) -> Result<Arc<Program>> {
    #[derive(Clone, PartialEq, Eq, Hash)]
    struct Scratch(DType);
    runtime.program(&Scratch(dtype), || {
        let text = format!("#define PIECE {}\n{}{}", 16 / dtype.size(), shared_source(dtype), kernels!("scratch"));
        Source::new(format!("matmul {dtype}"), text)
    })
}

fn shared_source(dtype: DType) -> String {
    let sum = match (dtype.is_float(), sum_bytes(dtype)) {
        (true, 4) => "float",
        (true, _) => "double",
        (false, 4) => "uint",
        (false, _) => "ulong",
    };
    let (token, bytes) = (dtype_token(dtype), sum_bytes(dtype));
    format!("#define DTYPE {token}\n#define SUM {sum}\n#define SUM_BYTES {bytes}\n{PRELUDE}{}", kernels!("product"))
}

/// NVIDIA's program binary is PTX text: this switches it to sm_90a and uncomments the lines that `ptx.cl` marked.
pub(super) fn retarget_to_sm90a(binary: &[u8]) -> Option<Vec<u8>> {
    const MARK: &str = "//sm_90a ";
    let (before, after) = str::from_utf8(binary).ok()?.split_once(".target sm_90")?;
    let after = after.strip_prefix('a').unwrap_or(after);
    let is_usable = after.contains(MARK) && !after.starts_with(char::is_alphanumeric);
    is_usable.then(|| format!("{before}.target sm_90a{}", after.replace(MARK, "")).into_bytes())
}
