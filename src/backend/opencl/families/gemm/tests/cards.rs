//! Cards as their drivers describe them, and the programs that each gets by default.

use std::path::PathBuf;

use super::super::config::{Config, PACKED_HALVES, PACKED_LARGE};
use super::super::instructions::{IntegerDot, MatrixUnit};
use super::super::variant::Variant;
use super::super::{defaults, source};
use super::{quantized, routed};
use crate::DType::{self, BF16, F16, F32, F64};
use crate::backend::opencl::{KernelStyle, ProgramSource};
use crate::info::Maker;
use crate::layout::Layout;
use crate::ops::{Binary, Op, Unary};
use crate::plan::gemm::{A, B, Product, Windowed};
use crate::plan::{Action, Expression, Step, Window, WindowAxis};
use crate::{DeviceInfo, DeviceKind, Quantization};

pub(super) fn gpu(vendor: &str, name: &str, compute_units: usize) -> DeviceInfo {
    DeviceInfo {
        vendor: vendor.into(),
        name: name.into(),
        kind: DeviceKind::Gpu,
        compute_units,
        clock_mhz: 1800,
        unified_memory: false,
        local_memory: 48 << 10,
        max_group_size: 256,
        max_item_sizes: [256; 3],
        ..DeviceInfo::host()
    }
}

pub(super) fn nvidia(capability: (u32, u32)) -> DeviceInfo {
    DeviceInfo { compute_capability: Some(capability), ..gpu("NVIDIA Corporation", "a card", 132) }
}

pub(super) fn amd(chip: &str, units: usize, wavefront: usize) -> DeviceInfo {
    let card = gpu("Advanced Micro Devices, Inc.", chip, units);
    DeviceInfo { vendor_id: 0x1002, local_memory: 64 << 10, sub_group_sizes: vec![wavefront], ..card }
}

pub(super) fn intel(units: usize, sub_group_sizes: &[usize], has_xmx: bool) -> DeviceInfo {
    let mut extensions = vec!["cl_khr_integer_dot_product".into()];
    extensions.extend(has_xmx.then(|| "cl_intel_subgroup_matrix_multiply_accumulate".into()));
    let fp64 = sub_group_sizes[0] == 16;
    let card = gpu("Intel(R) Corporation", "Intel(R) Graphics", units);
    DeviceInfo { local_memory: 64 << 10, sub_group_sizes: sub_group_sizes.into(), extensions, fp64, ..card }
}

/// Each under the name by which its maker's compiler knows it.
pub(super) fn all() -> [(&'static str, DeviceInfo); 9] {
    [
        ("gfx906", amd("gfx906:sramecc+:xnack-", 60, 64)),
        ("gfx942", amd("gfx942:sramecc+:xnack-", 304, 64)),
        ("gfx1030", amd("gfx1030", 40, 32)),
        ("gfx1100", amd("gfx1100", 48, 32)),
        ("gfx1201", amd("gfx1201", 32, 32)),
        ("tgllp", intel(96, &[8, 16, 32], false)),
        ("dg2", intel(512, &[8, 16, 32], true)),
        ("bmg", intel(160, &[16, 32], true)),
        ("sm_90", nvidia((9, 0))),
    ]
}

/// With each operand contiguous, or the transpose of a contiguous matrix.
pub(super) fn variant(config: Config, dtypes: [DType; 2], [m, n, k]: [usize; 3], transposed: [bool; 2]) -> Variant {
    let lay = |rows, columns, transposed| match transposed {
        false => Layout::contiguous(&[rows, columns]),
        true => Layout::contiguous(&[columns, rows]).transpose(0, 1),
    };
    Variant::new(config, dtypes, &Product::new(&lay(m, k, transposed[0]), &lay(k, n, transposed[1]), None))
}

/// For a convolution with so many spatial axes and channels, or the gradient of its weights.
pub(super) fn window_variant(
    config: Config,
    dtype: DType,
    axes: usize,
    channels: usize,
    sums_positions: bool,
) -> Variant {
    let is_depthwise = matches!(config, Config::Depthwise { .. });
    let axes = std::iter::repeat_n(WindowAxis::NONE, axes).collect();
    let sizes = [channels; 2];
    let window = Window {
        images: channels,
        image_stride: channels as isize,
        axes,
        channels: if is_depthwise { 1 } else { channels },
    };
    let by_rows = Layout::contiguous(&sizes);
    let by_columns = by_rows.clone().transpose(0, 1);
    let product = match (is_depthwise, sums_positions) {
        (true, _) => Product::new(&by_rows, &by_rows, None),
        (_, true) => Product::new(&by_columns, &by_rows, None),
        (_, false) => Product::new(&by_rows, &by_columns, None),
    };
    Variant::new(
        config,
        [dtype; 2],
        &Product { windowed: Some(Box::new(Windowed { window, sums_positions, is_depthwise })), ..product },
    )
}

/// The programs for convolutions that need the most registers on a card.
fn convolution_programs(card: &DeviceInfo, every: bool) -> Vec<(String, ProgramSource)> {
    let mut programs = Vec::new();
    for dtype in [F32, F16, F64].into_iter().filter(|&dtype| dtype != F64 || (every && card.fp64)) {
        let rates = defaults::rates(card, KernelStyle::Gpu, dtype).into_iter().map(|rated| rated.config);
        let configs = rates.filter(|config| {
            !matches!(config, Config::Mma { .. } | Config::Wgmma { .. }) && (dtype != F16 || config.uses_matrix_units())
        });
        let depthwise = (dtype == F32).then_some(Config::Depthwise { vector_bytes: None });
        for (rank, config) in configs.take(if every { 9 } else { 1 }).chain(depthwise).enumerate() {
            for (channels, sums_positions) in [(64, false), (64, true), (63, false), (63, true)] {
                let variant = window_variant(config, dtype, if every { 3 } else { 2 }, channels, sums_positions);
                let is_wanted = channels == 64 || (!config.uses_matrix_units() && (every || rank == 0));
                if is_wanted {
                    let name = format!("conv{rank}-{dtype}-{channels}-{sums_positions}");
                    let expression = (!sums_positions).then(|| layer(dtype));
                    programs.push((name, source::gemm(variant, expression.as_ref(), card)));
                }
            }
        }
    }
    programs
}

/// Those for quantised weights. Q5_K has the most to hold for each weight, and Q6_K for each slice.
fn quantised_programs(card: &DeviceInfo, every: bool) -> Vec<(String, ProgramSource)> {
    use Quantization::{Q5_K, Q6_K};
    let largest = |dtype| defaults::rates(card, KernelStyle::Gpu, dtype)[0].config;
    let dots = IntegerDot::of(card).expect("each of these cards has them");
    let tiled_dots = defaults::integer_dot_rates(card, dots).next().expect("it has one").config;
    let mut kinds = vec![
        ("tiled", largest(F32), F32, 512, Q5_K),
        ("dots", quantized::with_dots(dots), F32, 1, Q6_K),
        ("dots4", quantized::with_dots(dots), F16, 4, Q6_K),
        ("tiled-dots", tiled_dots, F16, 512, Q6_K),
        ("floats", quantized::WITH_FLOATS, F32, 4, Q6_K),
    ];
    kinds.extend(matches!(largest(F16), Config::Waves { .. }).then(|| ("units", largest(F16), F16, 512, Q5_K)));
    kinds.extend(every.then_some(("direct", Config::Direct, F32, 512, Q5_K)));
    let mut programs = Vec::new();
    for (name, config, dtype, rows, hardest) in kinds {
        let is_wanted = |format: &&Quantization| {
            **format == hardest || (every && (!config.has_integer_dots() || format.packing().levels.is_none()))
        };
        for &format in Quantization::ALL.iter().filter(is_wanted) {
            let variant = Variant::new(config, [dtype, DType::U32], &Product::of_blocks([rows, 512, 512], format));
            programs.push((format!("quantised-{name}-{format}"), source::gemm(variant, Some(&layer(dtype)), card)));
        }
        if every || matches!(name, "dots" | "tiled-dots" | "units") {
            let config = if config == tiled_dots { dots.small_config() } else { config };
            let variant = routed::variant(config, dtype, rows, Some(hardest));
            programs.push((format!("experts-{name}"), source::gemm(variant, None, card)));
        }
    }
    programs
}

/// Those of `packed.cl`. Arm and Qualcomm publish no compiler that runs here, so Iris Xe's stands in. It has as few
/// registers, and gets this kernel itself for half arithmetic.
fn packed_programs(card: &DeviceInfo) -> Vec<(String, ProgramSource)> {
    let linear = |config, dtype| variant(config, [dtype; 2], [512; 3], LAYOUTS[0]);
    let variants = [
        ("f32", linear(PACKED_LARGE, F32)),
        ("halves", linear(PACKED_HALVES, F16)),
        ("conv", window_variant(PACKED_LARGE, F32, 2, 64, false)),
        ("quantised", quantized::variant(PACKED_LARGE, 512, Quantization::Q5_K)),
    ];
    let program = |(name, variant): (_, Variant)| {
        (format!("packed-{name}"), source::gemm(variant, Some(&layer(variant.dtype)), card))
    };
    variants.into_iter().map(program).chain([("pack".into(), source::pack(variants[0].1, card))]).collect()
}

/// `gelu(product) + residual`.
pub(super) fn layer(dtype: DType) -> Expression {
    let gelu = Action::Apply(Op::Unary(Unary::Gelu), [0; 3]);
    let add = Action::Apply(Op::Binary(Binary::Add), [1, 2, 1]);
    let actions = [Action::Product, gelu, Action::Load(0), add];
    Expression { steps: actions.map(|action| Step { action, dtype }).into_iter().collect(), results: [3][..].into() }
}

/// Whether a and b are transposed. The first is that of `linear`.
const LAYOUTS: [[bool; 2]; 4] = [[false, true], [false, false], [true, false], [true, true]];

fn float_dtypes(card: &DeviceInfo) -> Vec<DType> {
    [F32, F16, F64].into_iter().filter(|&dtype| dtype != F64 || card.fp64).collect()
}

/// The variants for large products, each with whether it gets a fused expression. NVIDIA's tensor cores are left to
/// `assemble.rs`.
fn general_variants(card: &DeviceInfo, every: bool) -> Vec<(Variant, bool)> {
    let mut variants = Vec::new();
    for dtype in float_dtypes(card) {
        let configs = defaults::rates(card, KernelStyle::Gpu, dtype).into_iter().map(|rated| rated.config);
        let configs = configs.filter(|config| !matches!(config, Config::Mma { .. } | Config::Wgmma { .. }));
        for (rank, config) in configs.enumerate() {
            // The largest tile has the fewest spare registers. Odd sizes take narrow loads, and so more registers.
            let (layouts, sizes): (_, &[usize]) = match config {
                Config::Waves { .. } => (4, &[512]),
                Config::Direct => (usize::from(every || dtype == F32), &[512]),
                _ if every => (4, &[512, 511]),
                _ if rank == 0 => (1, &[512, 511]),
                _ => (usize::from(dtype == F32), &[511]),
            };
            for (layout, &transposed) in LAYOUTS[..layouts].iter().enumerate() {
                let dtype = if config.has_true_matrix_units() && layout % 2 == 1 { BF16 } else { dtype };
                for &size in sizes {
                    let variant = variant(config, [dtype; 2], [size; 3], transposed);
                    variants.push((variant, false));
                    if rank == 0 && layout == 0 && size == 512 && (every || dtype != F64) {
                        variants.push((variant, true));
                    }
                }
            }
        }
    }
    variants
}

/// The variants of the GEMV, each with whether it gets a fused expression.
fn gemv_variants(card: &DeviceInfo, every: bool) -> Vec<(Variant, bool)> {
    let mut variants = Vec::new();
    for dtypes in float_dtypes(card).into_iter().map(|dtype| [dtype; 2]).chain([[F32, BF16]]) {
        let rows: &[usize] = match dtypes {
            _ if every => &[1, 4, 8, 16],
            [_, BF16] => &[8],
            _ => &[16],
        };
        for &m in rows {
            for &transposed in &LAYOUTS[..2] {
                variants.push((variant(Config::GemvGpu, dtypes, [m, 512, 512], transposed), false));
            }
        }
    }
    variants.push((variant(Config::GemvGpu, [F32, BF16], [1, 512, 512], LAYOUTS[0]), true));
    variants
}

/// Such as `gemv4-f32-bf16-k4x8`, where a is read along k in pieces of 4, and b across in pieces of 8.
fn file_name(Variant { config, dtype, operands, along_k, pieces, gemv, .. }: Variant, is_fused: bool) -> String {
    let kernel = config.to_string().replace(" per item", "").replace([' ', ','], "_");
    let rows = if config == Config::GemvGpu { gemv.rows.to_string() } else { String::new() };
    let reading = |operand: usize| format!("{}{}", if along_k[operand] { "k" } else { "x" }, pieces[operand]);
    let fused = if is_fused { "-fused" } else { "" };
    format!("{kernel}{rows}-{dtype}-{}-{}{}{fused}", operands[B], reading(A), reading(B))
}

/// Each kernel that a card gets with no tuning, as a sample of its programs, or in `every` layout and float dtype.
fn programs(card: &DeviceInfo, every: bool) -> Vec<(String, ProgramSource)> {
    let mut programs = vec![("split-k".into(), source::split_k(F16, Some(&layer(F16))))];
    if MatrixUnit::of(card).is_some() || card.compute_capability.is_some() {
        programs.push(("align".into(), source::align(F16)));
    }
    for (variant, is_fused) in general_variants(card, every).into_iter().chain(gemv_variants(card, every)) {
        let expression = is_fused.then(|| layer(variant.dtype));
        programs.push((file_name(variant, is_fused), source::gemm(variant, expression.as_ref(), card)));
    }
    programs.extend(convolution_programs(card, every));
    programs.extend(quantised_programs(card, every));
    match card.maker() {
        Maker::Intel if MatrixUnit::of(card).is_none() => programs.extend(packed_programs(card)),
        Maker::Amd | Maker::Nvidia => {
            let variant = window_variant(Config::WinogradGpu, F32, 2, 64, false);
            programs.push(("winograd".into(), source::gemm(variant, Some(&layer(F32)), card)));
        }
        _ => {}
    }
    programs
}

/// Writes each card's programs to `PROGRAMS_FOLDER/CHIP/NAME.cl`. `programs` is told whether `EVERY_PROGRAM` is set.
pub(crate) fn write_programs(programs: fn(&DeviceInfo, bool) -> Vec<(String, ProgramSource)>) {
    let folder = PathBuf::from(std::env::var_os("PROGRAMS_FOLDER").expect("a folder to write to"));
    for (chip, card) in all() {
        std::fs::create_dir_all(folder.join(chip)).unwrap();
        for (name, source) in programs(&card, std::env::var_os("EVERY_PROGRAM").is_some()) {
            std::fs::write(folder.join(chip).join(name + ".cl"), source.text).unwrap();
        }
    }
}

#[test]
#[ignore = "writes files for .ci/gemm-compilers"]
fn write_the_programs_that_each_card_gets() {
    write_programs(programs);
}
