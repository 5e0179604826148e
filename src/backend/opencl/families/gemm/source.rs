//! The source of each program: a loader for each operand, a multiply, the epilogue, and the kernel that loops over
//! them.

use super::super::quantized::decoder;
use super::arguments::window_needs_buffer;
use super::config::{Config, GEMV_MAX_ITEMS, GEMV_MAX_ROWS, WARP_LANES, acc_bytes};
use super::epilogue::evaluate_function;
use super::instructions::IntegerDot;
use super::text::{Common, Operand, OperandKind, Text, parts, stand_in};
use super::variant::Variant;
use super::workspace::Workspace;
use crate::backend::opencl::{ProgramSource, dtype_token};
use crate::plan::Expression;
use crate::plan::gemm::{A, B};
use crate::quantization::{PANEL, SLICE};
use crate::{DType, DeviceInfo};

const NO_LOADER: &str = "";

/// The program with a variant's `gemm` kernel.
pub(super) fn gemm(variant: Variant, expression: Option<&Expression>, info: &DeviceInfo) -> ProgramSource {
    let config = variant.config;
    let width = epilogue_width(variant);
    let mut text = Text::new(Common { has_expression: expression.is_some(), ..common(variant, info) });
    text.define_flag("IS_ROUTED", variant.is_routed);
    if variant.is_routed {
        text.add(parts!("routes"));
    }
    text.define_flag("B_IS_QUANTIZED", variant.blocks.is_some());
    text.define_flag("A_ALONG_K", variant.along_k[A]);
    text.define_flag("B_ALONG_K", variant.along_k[B]);
    text.define("A_PIECE", variant.pieces[A]);
    text.define("B_PIECE", variant.pieces[B]);
    if let (Some(_), Some(items)) = (config.tile(), config.group_size()) {
        text.define_tile(config);
        text.define("ITEMS", items);
    }
    if let Some(format) = variant.blocks {
        let decoded = match config {
            Config::Packed { .. } | Config::TiledDots { .. } => width,
            Config::GemvDots { .. } => 4,
            _ if config.is_cpu_style() => width,
            _ => 1,
        };
        let is_aligned = !config.is_cpu_style() && decoded > 1 && variant.pieces[B] == decoded;
        text.add(&decoder(format, decoded, is_aligned));
    }
    add_kernel(&mut text, variant, info);

    let is_for_sm90a = matches!(config, Config::Wgmma { .. }) && stand_in(config, info).is_none();
    let retarget = is_for_sm90a.then_some(retarget_to_sm90a as _);
    ProgramSource { retarget, ..program(name(variant), text, expression) }
}

/// The program with the `reduce_split_k` kernel.
pub(super) fn split_k(dtype: DType, expression: Option<&Expression>) -> ProgramSource {
    let mut text = Text::new(Common { has_expression: expression.is_some(), ..Common::new(dtype, 1, true) });
    text.add(parts!("epilogue/store", "split_k"));
    program(format!("matmul {dtype}/split-K"), text, expression)
}

/// The program with the `align` kernel.
pub(super) fn align(dtype: DType) -> ProgramSource {
    let mut text = Text::new(Common::new(dtype, 16 / dtype.size(), true));
    text.add(parts!("align"));
    program(format!("matmul {dtype}/align"), text, None)
}

/// The program with the `pack` kernel.
pub(super) fn pack(variant: Variant, info: &DeviceInfo) -> ProgramSource {
    let mut text = Text::new(common(variant, info));
    text.define_tile(variant.config);
    text.define("B_DTYPE", dtype_token(variant.operands[B]));
    text.add_operand(operand(variant, B), parts!("load/squares"), variant.config);
    text.add(parts!("pack"));
    program(format!("matmul {}/pack", variant.operands[B]), text, None)
}

fn common(variant: Variant, info: &DeviceInfo) -> Common {
    Common {
        long_offsets: variant.long_offsets,
        window_axes: variant.window_axes,
        has_arguments_in_buffer: variant.window_axes > 0 && window_needs_buffer(info),
        ..Common::new(variant.dtype, epilogue_width(variant), !variant.config.is_cpu_style())
    }
}

/// The neighbouring results that a kernel hands to the epilogue at a time.
fn epilogue_width(variant: Variant) -> usize {
    match variant.config {
        Config::Panels { vector_bytes, .. }
        | Config::WinogradCpu { vector_bytes, .. }
        | Config::GemvCpu { vector_bytes }
        | Config::Depthwise { vector_bytes: Some(vector_bytes) } => vector_bytes / acc_bytes(variant.dtype),
        Config::GemvQuantized { is_gpu_style: false } => PANEL,
        Config::GemvGpu | Config::GemvQuantized { .. } | Config::GemvDots { .. } => 1,
        Config::TiledDots { item_tile: [_, columns], .. } => columns,
        Config::Depthwise { vector_bytes: None } => variant.pieces[A],
        _ => 4,
    }
}

fn operand(variant: Variant, operand: usize) -> Operand {
    let kind = if variant.is_window(operand) {
        OperandKind::Window
    } else if operand == B && variant.blocks.is_some() {
        OperandKind::Quantized
    } else {
        OperandKind::Strided
    };
    Operand {
        prefix: ["a", "b"][operand],
        is_a: operand == A,
        kind,
        dtype: variant.operands[operand],
        along_k: variant.along_k[operand],
        piece: variant.pieces[operand],
    }
}

fn add_kernel(text: &mut Text, variant: Variant, info: &DeviceInfo) {
    let Variant { config, gemv, .. } = variant;
    let a = operand(variant, A);
    let b = operand(variant, B);
    let workspace = Workspace::of(info, variant.dtype);
    let add_cpu_epilogue = |text: &mut Text| {
        text.add_workspace(workspace);
        text.add(parts!("epilogue/store", "epilogue/from_workspace"));
    };
    match config {
        Config::Tiled { .. } => {
            text.add_loaders_and_multiply(config, &[a, b], info);
            text.add(parts!("epilogue/store", "tiled"));
        }
        Config::Mma { warp_tile: [_, columns], stages, .. } => {
            text.define("STAGES", stages);
            text.add_loaders_and_multiply(config, &[a, b], info);
            text.define("LANES", WARP_LANES);
            add_patch_epilogue(text, [16, columns], 8);
            text.add(parts!("multistage", "mma"));
        }
        Config::Wgmma { .. } => {
            text.define("STAGES", 4);
            text.add_loaders_and_multiply(config, &[a, b], info);
            text.define("LANES", WARP_LANES);
            add_patch_epilogue(text, [16, 64], 8);
            text.add(parts!("multistage", "wgmma"));
        }
        Config::Waves { unit, wave_tile: [_, columns], .. } => {
            add_patch_epilogue(text, [unit.patch_rows(columns), columns], 4);
            text.add_loaders_and_multiply(config, &[a, b], info);
            text.add(parts!("waves"));
        }
        Config::Direct => {
            text.add_operands(&[a, b], parts!("load/squares"), config);
            text.define("ROWS", 4);
            text.add(parts!("epilogue/store", "epilogue/from_registers", "direct"));
        }
        Config::Packed { item_rows, has_half_arithmetic, .. } => {
            text.define("ROWS", item_rows);
            text.define("A_DTYPE", dtype_token(a.dtype));
            text.define("B_DTYPE", dtype_token(b.dtype));
            text.define_flag("HALF_ARITHMETIC", has_half_arithmetic);
            text.add_operand(a, parts!("load/rows"), config);
            if b.kind == OperandKind::Quantized {
                text.add_operand(b, NO_LOADER, config);
            }
            text.add(parts!("epilogue/store", "epilogue/from_registers", "packed"));
        }
        Config::TiledDots { tile, item_tile: [rows, _], dots } => {
            add_integer_dots(text, variant, dots, rows, tile.m * tile.k / SLICE);
            text.add(parts!("epilogue/store", "epilogue/from_registers", "tiled_dots"));
        }
        Config::GemvDots { dots } => {
            text.define("MAX_ITEMS", GEMV_MAX_ITEMS);
            add_integer_dots(text, variant, dots, gemv.rows, GEMV_MAX_ITEMS);
            text.add(parts!("epilogue/store", "gemv_dots"));
        }
        Config::WinogradGpu => text.add(parts!("epilogue/store", "winograd/common", "winograd/gpu")),
        Config::WinogradCpu { .. } => {
            let [channels, outputs] = workspace.winograd_block();
            add_cpu_epilogue(text);
            text.define("DEPTH", channels);
            text.define("MAX_WORK_COLUMNS", outputs);
            text.add_loaders_and_multiply(config, &[b], info);
            text.add(parts!("winograd/common", "winograd/cpu"));
        }
        Config::Panels { .. } => {
            add_cpu_epilogue(text);
            text.define("DEPTH", workspace.depth);
            text.define("MAX_WORK_ROWS", workspace.rows);
            text.define("MAX_WORK_COLUMNS", workspace.columns);
            if a.dtype == DType::I16 && b.kind == OperandKind::Quantized {
                text.add(parts!("multiply/pair_dot"));
            }
            text.add_loaders_and_multiply(config, &[a, b], info);
            text.add(parts!("panels"));
        }
        Config::GemvGpu => {
            text.define("ROWS", gemv.rows);
            text.define("COLUMNS", gemv.columns);
            text.define("STEP", gemv.step);
            text.define("MAX_ITEMS", GEMV_MAX_ITEMS);
            text.add_operands(&[a, b], NO_LOADER, config);
            text.add(parts!("multiply/gemv_gpu", "epilogue/store", "gemv_gpu"));
        }
        Config::GemvCpu { vector_bytes } => {
            add_cpu_epilogue(text);
            text.define("DOT_ROWS", (vector_bytes / 16).max(2));
            text.define("MAX_ROWS", GEMV_MAX_ROWS);
            text.define("MAX_ACCUMULATORS", workspace.accumulators);
            text.add_operand(a, parts!("load/panels"), config);
            text.add_operand(b, NO_LOADER, config);
            text.add(if b.along_k { parts!("multiply/gemv_dot") } else { parts!("multiply/gemv_axpy") });
            text.add(parts!("gemv_cpu"));
        }
        Config::GemvQuantized { .. } => {
            text.define("ROWS", gemv.rows);
            text.define("MAX_ITEMS", GEMV_MAX_ITEMS);
            text.define("INPUT", dtype_token(a.dtype));
            text.add_operand(b, NO_LOADER, config);
            text.add(parts!("multiply/quantized_float", "epilogue/store", "gemv_quantized"));
        }
        Config::Depthwise { vector_bytes } => {
            match vector_bytes {
                Some(_) => add_cpu_epilogue(text),
                None => text.add(parts!("epilogue/store")),
            }
            text.define_flag("SUMS_POSITIONS", variant.sums_positions);
            text.define("MAX_ACCUMULATORS", workspace.accumulators);
            text.add(parts!("depthwise"));
        }
    }
}

/// Adds b and `quantized_dp4a.cl`, whose `ROWS` and `PLACES` these are.
fn add_integer_dots(text: &mut Text, variant: Variant, dots: IntegerDot, rows: usize, places: usize) {
    text.define("DOT_INSTRUCTION", dots as u8);
    text.define("INPUT", dtype_token(variant.operands[A]));
    text.define("ROWS", rows);
    text.define("PLACES", places);
    text.add_operand(operand(variant, B), NO_LOADER, variant.config);
    text.add(parts!("multiply/quantized_dp4a"));
}

/// Adds the epilogue for matrix units, which pass it `rows` by `columns` accumulators at a time through local memory.
fn add_patch_epilogue(text: &mut Text, [rows, columns]: [usize; 2], row_padding: usize) {
    text.define("PATCH_ROWS", rows);
    text.define("PATCH_COLUMNS", columns);
    text.define("PATCH_PITCH", columns + row_padding);
    text.add(parts!("epilogue/store", "epilogue/from_patch"));
}

/// What logs and profiles call the program, such as `matmul f32 with bf16 (gemv)`.
fn name(variant: Variant) -> String {
    let Variant { config, dtype, .. } = variant;
    let job = match (variant.window_axes, variant.sums_positions) {
        (0, _) if variant.is_routed => "experts",
        (0, _) => "matmul",
        (_, false) => "conv",
        (_, true) => "conv weights",
    };
    let narrow = variant.operands.into_iter().find(|&stored| stored != dtype);
    match (variant.blocks, narrow) {
        (Some(format), _) => format!("{job} {} with {format} ({config})", variant.operands[A]),
        (None, Some(narrow)) => format!("{job} {dtype} with {narrow} ({config})"),
        (None, None) => format!("{job} {dtype} ({config})"),
    }
}

/// Ends a program with its fused expression, if it has one.
fn program(mut name: String, mut text: Text, expression: Option<&Expression>) -> ProgramSource {
    if let Some(expression) = expression {
        text.add(&evaluate_function(expression));
        name = format!("{name} {}", expression.name("then", false));
    }
    ProgramSource::new(name, text.into_string())
}

/// NVIDIA's program binary is PTX text: this switches it to sm_90a and uncomments the lines that `ptx.cl` marked.
pub(super) fn retarget_to_sm90a(binary: &[u8]) -> Option<Vec<u8>> {
    const MARK: &str = "//sm_90a ";
    let (before, after) = str::from_utf8(binary).ok()?.split_once(".target sm_90")?;
    let after = after.strip_prefix('a').unwrap_or(after);
    let is_usable = after.contains(MARK) && !after.starts_with(char::is_alphanumeric);
    is_usable.then(|| format!("{before}.target sm_90a{}", after.replace(MARK, "")).into_bytes())
}
