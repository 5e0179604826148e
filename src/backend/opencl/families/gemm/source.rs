//! Puts programs together from the parts in `kernels/gemm`: a loader for each operand, a multiply and the epilogue.

use std::fmt::Display;

use super::super::fused::define;
use super::epilogue;
use super::method::{FEW_ROWS, Method, ROWS_ITEMS, Unit, Workspace, sum_bytes};
use super::variant::Variant;
use crate::backend::opencl::{PRELUDE, Source, dtype_token};
use crate::plan::Expression;
use crate::plan::gemm::{A, B};
use crate::{DType, DeviceInfo};

macro_rules! parts {
    ($($name:literal),*) => {
        concat!($(include_str!(concat!("../../../../../kernels/gemm/", $name, ".cl"))),*)
    };
}

/// A program's text as it grows. Each part follows the definitions and the parts that its header asks for.
struct Text(String);

impl Text {
    /// Starts with `product.cl`, for a kernel that finishes `width` sums at a time.
    fn new(dtype: DType, width: usize, is_gpu_shape: bool, expression: Option<&Expression>) -> Text {
        let sum = match (dtype.is_float(), sum_bytes(dtype)) {
            (true, 4) => "float",
            (true, _) => "double",
            (false, 4) => "uint",
            (false, _) => "ulong",
        };
        let mut text = Text(PRELUDE.into());
        text.define(&[("DTYPE", dtype_token(dtype)), ("SUM", sum)]);
        text.define(&[("SUM_BYTES", sum_bytes(dtype)), ("WIDTH", width)]);
        text.define(&[("GPU_SHAPE", u8::from(is_gpu_shape)), ("EXPRESSION", expression.is_some().into())]);
        text.add(parts!("product"));
        text
    }

    fn define(&mut self, values: &[(&str, impl Display)]) {
        values.iter().for_each(|(name, value)| define(&mut self.0, name, value));
    }

    fn add(&mut self, parts: &str) {
        self.0 += parts;
    }

    /// Adds `load/strided.cl` and a loader that reads it, for one operand.
    fn load(&mut self, variant: Variant, operand: usize, loader: &str) {
        let flag = |flag: bool| if flag { "1" } else { "0" };
        let is_intel = matches!(variant.method, Method::Waves { unit: Unit::Xmx { .. }, .. });
        let values = [
            ("IS_A", flag(operand == A)),
            ("FORMAT", dtype_token(variant.operands[operand])),
            ("ALONG_K", ["A_ALONG_K", "B_ALONG_K"][operand]),
            ("PIECE", ["A_PIECE", "B_PIECE"][operand]),
            ("ACROSS", ["TILE_M", "TILE_N"][operand]),
            ("BY_POSITION", flag(is_intel && operand == A)),
        ];
        self.define(&[("OF(name)", ["a_##name", "b_##name"][operand])]);
        self.define(&values);
        self.add(parts!("load/strided"));
        self.add(loader);
        self.0.extend(values.map(|(name, _)| name).iter().chain(&["OF"]).flat_map(|name| ["#undef ", name, "\n"]));
    }

    fn load_both(&mut self, variant: Variant, loader: &str) {
        [A, B].into_iter().for_each(|operand| self.load(variant, operand, loader));
    }

    /// Adds the epilogue for matrix units, whose `lanes` pass it `rows` by `columns` sums at a time.
    fn finish_in_patches(&mut self, lanes: usize, [rows, columns]: [usize; 2], padding: usize) {
        self.define(&[("LANES", lanes), ("PATCH_ROWS", rows), ("PATCH_COLUMNS", columns)]);
        self.define(&[("PATCH_PITCH", columns + padding)]);
        self.add(parts!("epilogue/finish", "epilogue/patch"));
    }

    fn into_source(mut self, mut name: String, expression: Option<&Expression>) -> Source {
        if let Some(expression) = expression {
            self.add(&epilogue::text(expression));
            name = format!("{name} {}", expression.name("then", false));
        }
        Source::new(name, self.0)
    }
}

/// The program with a variant's `product` kernel.
pub(super) fn product(variant: Variant, expression: Option<&Expression>, info: &DeviceInfo) -> Source {
    let Variant { method, dtype, operands, along_k, widths, own, long_offsets } = variant;
    let (width, is_gpu_shape) = match method {
        Method::Panels { vector_bytes, .. } | Method::Streams { vector_bytes } => {
            (vector_bytes / sum_bytes(dtype), false)
        }
        Method::Rows => (1, true),
        _ => (4, true),
    };
    let mut text = Text::new(dtype, width, is_gpu_shape, expression);
    text.define(&[("A_ALONG_K", usize::from(along_k[A])), ("B_ALONG_K", along_k[B].into())]);
    text.define(&[("A_PIECE", widths[A]), ("B_PIECE", widths[B])]);
    text.define(&[("OFFSET", if long_offsets { "long" } else { "int" })]);
    if let Some((tile, items)) = method.tile().zip(method.items()) {
        text.define(&[("TILE_M", tile.m), ("TILE_N", tile.n), ("TILE_K", tile.k), ("ITEMS", items)]);
    }
    let space = Workspace::of(info, dtype);
    if !is_gpu_shape {
        text.define(&[("WORKSPACE", if space.is_local { "local" } else { "private" })]);
        text.add(parts!("workspace", "epilogue/finish", "epilogue/block"));
    }
    let stand_in = stand_in(method, info);
    match method {
        Method::Panels { rows, vectors, .. } => {
            text.define(&[("TILE_ROWS", rows), ("TILE_VECTORS", vectors), ("DEPTH", space.depth)]);
            text.define(&[("BLOCK_ROWS", space.rows), ("BLOCK_COLUMNS", space.columns)]);
            text.load_both(variant, parts!("load/panels"));
            text.add(parts!("multiply/panel", "panels"));
        }
        Method::Streams { vector_bytes } => {
            text.define(&[("DOT_ROWS", (vector_bytes / 16).max(2)), ("MOST_ROWS", FEW_ROWS)]);
            text.define(&[("MOST_SUMS", space.stream_sums)]);
            text.load(variant, A, parts!("load/panels"));
            text.load(variant, B, "");
            text.add(if along_k[B] { parts!("multiply/dots") } else { parts!("multiply/multiples") });
            text.add(parts!("streams"));
        }
        Method::Tiled { own, .. } => {
            text.define(&[("REG_M", own[0]), ("REG_N", own[1])]);
            text.load_both(variant, parts!("load/tile"));
            text.add(parts!("multiply/fma", "epilogue/finish", "tiled"));
        }
        Method::Rows => {
            text.define(&[("ROWS", own[0]), ("COLUMNS", own[1]), ("STEP", own[2]), ("MOST_ITEMS", ROWS_ITEMS)]);
            text.load_both(variant, "");
            text.add(parts!("multiply/few_rows", "epilogue/finish", "rows"));
        }
        Method::Direct => {
            text.load_both(variant, parts!("load/squares"));
            text.add(parts!("epilogue/finish", "direct"));
        }
        Method::Mma { own, stages, .. } => {
            text.define(&[("WARP_M", own[0]), ("WARP_N", own[1]), ("STAGES", stages)]);
            text.define(&[("HOPPER", u8::from(info.compute_capability >= Some((9, 0))))]);
            text.add(stand_in.unwrap_or(parts!("ptx")));
            text.add(parts!("multiply/mma"));
            text.load_both(variant, parts!("load/async"));
            text.finish_in_patches(32, [16, own[1]], 8);
            text.add(parts!("ring", "mma"));
        }
        Method::Wgmma { .. } => {
            text.define(&[("STAGES", 4)]);
            text.add(stand_in.unwrap_or(parts!("ptx")));
            text.add(parts!("multiply/wgmma"));
            text.load_both(variant, parts!("load/async"));
            text.finish_in_patches(32, [16, 64], 8);
            text.add(parts!("ring", "wgmma"));
        }
        Method::Waves { unit, own, .. } => {
            let (rdna, instruction) = match unit {
                Unit::Rdna3 => (3, parts!("multiply/amd_wmma")),
                Unit::Rdna4 => (4, parts!("multiply/amd_wmma")),
                Unit::Cdna => (0, parts!("multiply/amd_mfma")),
                Unit::Xmx { .. } => (0, parts!("multiply/intel_dpas")),
            };
            text.define(&[("WAVE_M", own[0]), ("WAVE_N", own[1]), ("RDNA", rdna)]);
            text.finish_in_patches(unit.lanes(), [unit.patch_rows(own[1]), own[1]], 4);
            text.add(stand_in.unwrap_or_default());
            text.load_both(variant, parts!("load/halves"));
            text.add(instruction);
            text.add(parts!("multiply/wave", "waves"));
        }
    }

    let narrow = operands.into_iter().find(|&stored| stored != dtype);
    let name =
        format!("matmul {dtype}{} ({method})", narrow.map(|narrow| format!(" with {narrow}")).unwrap_or_default());
    let retarget = (matches!(method, Method::Wgmma { .. }) && stand_in.is_none()).then_some(retarget_to_sm90a as _);
    Source { retarget, ..text.into_source(name, expression) }
}

/// The program with the `join` kernel.
pub(super) fn join(dtype: DType, expression: Option<&Expression>) -> Source {
    let mut text = Text::new(dtype, 1, true, expression);
    text.add(parts!("epilogue/finish", "join"));
    text.into_source(format!("matmul {dtype}/join"), expression)
}

/// The program with the `align` kernel.
pub(super) fn align(dtype: DType) -> Source {
    let mut text = Text::new(dtype, 16 / dtype.size(), true, None);
    text.add(parts!("align"));
    text.into_source(format!("matmul {dtype}/align"), None)
}

#[cfg(test)]
use super::tests::stand_in;

/// Portable text in place of a matrix unit's instructions, which only tests have.
#[cfg(not(test))]
fn stand_in(_: Method, _: &DeviceInfo) -> Option<&'static str> {
    None
}

/// NVIDIA's program binary is PTX text: this switches it to sm_90a and uncomments the lines that `ptx.cl` marked.
pub(super) fn retarget_to_sm90a(binary: &[u8]) -> Option<Vec<u8>> {
    const MARK: &str = "//sm_90a ";
    let (before, after) = str::from_utf8(binary).ok()?.split_once(".target sm_90")?;
    let after = after.strip_prefix('a').unwrap_or(after);
    let is_usable = after.contains(MARK) && !after.starts_with(char::is_alphanumeric);
    is_usable.then(|| format!("{before}.target sm_90a{}", after.replace(MARK, "")).into_bytes())
}
