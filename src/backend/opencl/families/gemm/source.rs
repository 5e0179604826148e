//! Puts programs together from the parts in `kernels/gemm`: a loader for each operand, a multiply and the epilogue.

use std::fmt::Display;

use super::super::common::define;
use super::super::common::window::WINDOW;
use super::super::quantized::decoder;
use super::epilogue;
use super::launch::spills_windows;
use super::method::{FEW_ROWS, Method, ROWS_ITEMS, Unit, Workspace, sum_bytes};
use super::variant::Variant;
use crate::backend::opencl::{PRELUDE, ProgramSource, dtype_token};
use crate::plan::Expression;
use crate::plan::gemm::{A, B};
use crate::quantization::PANEL;
use crate::{DType, DeviceInfo};

macro_rules! parts {
    ($($name:literal),*) => {
        concat!($(include_str!(concat!("../../../../../kernels/gemm/", $name, ".cl"))),*)
    };
}

/// A program's text as it grows. Each part follows the definitions and the parts that its header asks for.
pub(crate) struct Text(pub String);

/// The definitions that a source and a loader take. `load/strided.cl` and `load/halves.cl` explain them.
#[derive(Clone, Copy)]
pub(crate) struct Reading {
    pub prefix: &'static str,
    pub is_a: bool,
    pub is_window: bool,
    pub is_blocks: bool,
    pub dtype: DType,
    pub along_k: bool,
    pub piece: usize,
    pub by_position: bool,
    pub in_pairs: bool,
}

impl Text {
    /// Starts with `product.cl`, for a kernel that finishes `width` sums at a time.
    pub fn new(dtype: DType, width: usize, is_gpu_style: bool, expression: Option<&Expression>) -> Text {
        Text::start(false, 0, false).with_product(dtype, width, is_gpu_style, expression)
    }

    /// What comes before `product.cl`.
    fn start(long_offsets: bool, window_axes: usize, is_spilled: bool) -> Text {
        let mut text = Text(PRELUDE.into());
        text.define(&[("OFFSET", if long_offsets { "long" } else { "int" })]);
        text.define(&[("AXES", window_axes), ("SPILLED", is_spilled.into())]);
        text.add(parts!("inline"));
        text.add(if window_axes > 0 { WINDOW } else { "" });
        text
    }

    fn with_product(mut self, dtype: DType, width: usize, is_gpu_style: bool, expression: Option<&Expression>) -> Text {
        let sum = match (dtype.is_float(), sum_bytes(dtype)) {
            (true, 4) => "float",
            (true, _) => "double",
            (false, 4) => "uint",
            (false, _) => "ulong",
        };
        self.define(&[("DTYPE", dtype_token(dtype)), ("SUM", sum)]);
        self.define(&[("SUM_BYTES", sum_bytes(dtype)), ("WIDTH", width)]);
        self.define(&[("GPU_STYLE", u8::from(is_gpu_style)), ("EXPRESSION", expression.is_some().into())]);
        self.add(parts!("product"));
        self
    }

    pub fn define(&mut self, values: &[(&str, impl Display)]) {
        values.iter().for_each(|(name, value)| define(&mut self.0, name, value));
    }

    pub fn add(&mut self, parts: &str) {
        self.0 += parts;
    }

    /// Adds a source and a loader that reads it, for one operand.
    fn load(&mut self, variant: Variant, operand: usize, loader: &str) {
        let by_position = operand == A && matches!(variant.method, Method::Waves { unit: Unit::Xmx { .. }, .. });
        let reading = Reading {
            prefix: ["a", "b"][operand],
            is_a: operand == A,
            is_window: variant.is_window(operand),
            is_blocks: operand == B && variant.blocks.is_some(),
            dtype: variant.operands[operand],
            along_k: variant.along_k[operand],
            piece: variant.widths[operand],
            by_position,
            in_pairs: by_position || !variant.along_k[operand],
        };
        self.read(reading, loader);
    }

    pub fn read(&mut self, reading: Reading, loader: &str) {
        let flag = |flag: bool| if flag { "1" } else { "0" };
        let values = [
            ("IS_A", flag(reading.is_a)),
            ("IS_WINDOW", flag(reading.is_window)),
            ("IS_BLOCKS", flag(reading.is_blocks)),
            ("FORMAT", dtype_token(reading.dtype)),
            ("ALONG_K", flag(reading.along_k)),
            ("PIECE", &reading.piece.to_string()),
            ("ACROSS", if reading.is_a { "TILE_M" } else { "TILE_N" }),
            ("BY_POSITION", flag(reading.by_position)),
            ("IN_PAIRS", flag(reading.in_pairs)),
        ];
        self.define(&[("OF(name)", format_args!("{}_##name", reading.prefix))]);
        self.define(&values);
        self.add(match reading {
            Reading { is_window: true, .. } => parts!("load/window"),
            Reading { is_blocks: true, .. } => parts!("load/blocks"),
            _ => parts!("load/strided"),
        });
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

    fn into_source(mut self, mut name: String, expression: Option<&Expression>) -> ProgramSource {
        if let Some(expression) = expression {
            self.add(&epilogue::text(expression));
            name = format!("{name} {}", expression.name("then", false));
        }
        ProgramSource::new(name, self.0)
    }
}

/// The program with a variant's `product` kernel.
pub(super) fn product(variant: Variant, expression: Option<&Expression>, info: &DeviceInfo) -> ProgramSource {
    let Variant { method, dtype, operands, along_k, widths, own, long_offsets, window_axes, sums_positions, blocks } =
        variant;
    let (width, is_gpu_style) = match method {
        Method::Panels { vector_bytes, .. }
        | Method::Streams { vector_bytes }
        | Method::Depthwise { vector_bytes: Some(vector_bytes) } => (vector_bytes / sum_bytes(dtype), false),
        Method::Blocks { is_gpu_style: false, .. } => (PANEL, false),
        Method::Rows | Method::Blocks { .. } => (1, true),
        Method::Depthwise { vector_bytes: None } => (widths[A], true),
        _ => (4, true),
    };
    let text = Text::start(long_offsets, window_axes, window_axes > 0 && spills_windows(info));
    let mut text = text.with_product(dtype, width, is_gpu_style, expression);
    text.define(&[("A_ALONG_K", usize::from(along_k[A])), ("B_ALONG_K", along_k[B].into())]);
    text.define(&[("A_PIECE", widths[A]), ("B_PIECE", widths[B])]);
    if let Some((tile, items)) = method.tile().zip(method.items()) {
        text.define(&[("TILE_M", tile.m), ("TILE_N", tile.n), ("TILE_K", tile.k), ("ITEMS", items)]);
    }
    blocks.inspect(|&format| text.add(&decoder(format, if is_gpu_style { 1 } else { width })));
    let space = Workspace::of(info, dtype);
    if !is_gpu_style && !matches!(method, Method::Blocks { .. }) {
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
        Method::Blocks { dots, .. } => {
            text.define(&[("ROWS", own[0]), ("MOST_ITEMS", ROWS_ITEMS), ("INTEGER_DOTS", dots.is_some().into())]);
            dots.inspect(|&dots| text.define(&[("INSTRUCTION", dots as u8)]));
            text.load(variant, B, "");
            text.add(if dots.is_some() { parts!("multiply/bytes") } else { parts!("multiply/levels") });
            text.add(parts!("epilogue/finish", "blocks"));
        }
        Method::Direct => {
            text.load_both(variant, parts!("load/squares"));
            text.add(parts!("epilogue/finish", "direct"));
        }
        Method::Depthwise { .. } => {
            text.define(&[("SUMS_POSITIONS", sums_positions.into()), ("MOST_SUMS", space.stream_sums)]);
            text.add(if is_gpu_style { parts!("epilogue/finish", "depthwise") } else { parts!("depthwise") });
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
            let (rdna, instruction) = instruction_of(unit);
            text.define(&[("WAVE_M", own[0]), ("WAVE_N", own[1]), ("RDNA", rdna)]);
            text.finish_in_patches(unit.lanes(), [unit.patch_rows(own[1]), own[1]], 4);
            text.add(stand_in.unwrap_or_default());
            text.load_both(variant, parts!("load/halves"));
            text.add(instruction);
            text.add(parts!("multiply/wave", "waves"));
        }
    }

    let narrow = operands.into_iter().find(|&stored| stored != dtype).map(|narrow| narrow.to_string());
    let narrow = blocks.map(|format| format.to_string()).or(narrow);
    let job = match (window_axes, sums_positions) {
        (0, _) => "matmul",
        (_, false) => "conv",
        (_, true) => "conv weights",
    };
    let name =
        format!("{job} {dtype}{} ({method})", narrow.map(|narrow| format!(" with {narrow}")).unwrap_or_default());
    let retarget = (matches!(method, Method::Wgmma { .. }) && stand_in.is_none()).then_some(retarget_to_sm90a as _);
    ProgramSource { retarget, ..text.into_source(name, expression) }
}

/// The value of `RDNA` for a unit, and the file of its instruction.
pub(crate) fn instruction_of(unit: Unit) -> (usize, &'static str) {
    match unit {
        Unit::Rdna3 => (3, parts!("multiply/amd_wmma")),
        Unit::Rdna4 => (4, parts!("multiply/amd_wmma")),
        Unit::Cdna => (0, parts!("multiply/amd_mfma")),
        Unit::Xmx { .. } => (0, parts!("multiply/intel_dpas")),
    }
}

/// The program with the `join` kernel.
pub(super) fn join(dtype: DType, expression: Option<&Expression>) -> ProgramSource {
    let mut text = Text::new(dtype, 1, true, expression);
    text.add(parts!("epilogue/finish", "join"));
    text.into_source(format!("matmul {dtype}/join"), expression)
}

/// The program with the `align` kernel.
pub(super) fn align(dtype: DType) -> ProgramSource {
    let mut text = Text::new(dtype, 16 / dtype.size(), true, None);
    text.add(parts!("align"));
    text.into_source(format!("matmul {dtype}/align"), None)
}

#[cfg(test)]
pub(crate) use super::tests::stand_in;

/// Portable text in place of a matrix unit's instructions, which only tests have.
#[cfg(not(test))]
pub(crate) fn stand_in(_: Method, _: &DeviceInfo) -> Option<&'static str> {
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
