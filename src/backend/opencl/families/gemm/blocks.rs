//! Products with quantised weights: which kernels a few rows get, and the check of every program that reads blocks.

use bytemuck::{cast_slice, cast_slice_mut};

use super::super::checks::{judge, small_numbers};
use super::choose::Choice;
use super::launch;
use super::method::{FEW_ROWS, Method};
use crate::backend::Backend;
use crate::backend::opencl::{KernelStyle, Runtime};
use crate::plan::gemm::{Epilogue, Gemm, Product};
use crate::quantization::{PANEL, SLICE};
use crate::{DType, DeviceInfo, DeviceKind, Quantization, Result};

/// A smaller matrix takes a GPU little longer than its launch, so rounding the input would lose precision for nothing.
const LEAST_FOR_DOTS: usize = 1 << 22;
/// With more rows than this, a CPU gains by packing the weights as floats.
const CPU_ROWS: usize = 8;
/// The weights that repay a CPU for starting a work-group.
const CPU_WEIGHTS: usize = 1 << 15;

/// Whose dot product of four bytes a kernel uses, as `INSTRUCTION` in `multiply/bytes.cl`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Dots {
    Portable,
    Khronos,
    Arm,
    Nvidia,
    Amd,
}

impl Dots {
    pub fn of(info: &DeviceInfo) -> Option<Dots> {
        const AMD_CHIPS: [&str; 10] =
            ["gfx906", "gfx908", "gfx90a", "gfx94", "gfx95", "gfx1011", "gfx1012", "gfx103", "gfx11", "gfx12"];
        // Only AMD's own driver reports a wavefront's width, and only it has the builtins.
        let amd_chip = info.amd_chip().filter(|_| !info.sub_group_sizes.is_empty());
        let offered = [
            (Dots::Nvidia, info.compute_capability >= Some((6, 1))),
            (Dots::Amd, amd_chip.is_some_and(|chip| AMD_CHIPS.iter().any(|start| chip.starts_with(start)))),
            (Dots::Arm, info.has_extension("cl_arm_integer_dot_product_int8")),
            (Dots::Khronos, info.has_extension("cl_khr_integer_dot_product")),
        ];
        offered.into_iter().find_map(|(dots, is_offered)| is_offered.then_some(dots))
    }
}

/// The forms of `blocks.cl` that suit a product, best first. Many rows have none.
pub(super) fn methods(
    info: &DeviceInfo,
    style: KernelStyle,
    integer_dots: Option<bool>,
    product: &Product,
) -> impl Iterator<Item = Method> {
    let is_gpu_style = style == KernelStyle::Gpu;
    let can_round =
        is_gpu_style && product.m == 1 && product.blocks.is_some_and(|format| format.packing().levels.is_none());
    let dots = match integer_dots {
        Some(true) if can_round => Dots::of(info).or(Some(Dots::Portable)),
        None if can_round && info.kind != DeviceKind::OpenClCpu && product.work() >= LEAST_FOR_DOTS => Dots::of(info),
        _ => None,
    };
    let is_few = product.m <= if is_gpu_style { FEW_ROWS } else { CPU_ROWS };
    dots.map(Some).into_iter().chain(is_few.then_some(None)).map(move |dots| Method::Blocks { is_gpu_style, dots })
}

/// The columns of a work-group in the CPU style.
pub(super) fn cpu_columns(k: usize) -> usize {
    CPU_WEIGHTS.div_ceil(k).next_multiple_of(PANEL)
}

/// Runs the very programs of a choice on a sample of blocks. It has whole and partial tiles and panels, and more slices
/// than integer dot products round at a time.
pub(super) fn check(
    runtime: &Runtime,
    choice: Choice,
    epilogue: Option<&Epilogue<'_>>,
    format: Quantization,
) -> Result<()> {
    let [m, n, k] = match (choice.variant.method, choice.variant.own[0]) {
        (Method::Blocks { .. }, 1) => [1, 21, 4352],
        (Method::Blocks { .. }, rows) => [rows + 1, 21, 768],
        (method, _) => method.tile().map_or([19, 37, 512], |tile| [tile.m + 3, tile.n + 21, 512]),
    };
    let blocks = format.sample(n * k / format.block_len());
    check_against(runtime, choice, epilogue, [m, n, k], &format.pack(&blocks, k)?, &format.weights(&blocks))
}

pub(super) fn check_against(
    runtime: &Runtime,
    choice: Choice,
    epilogue: Option<&Epilogue<'_>>,
    [m, n, k]: [usize; 3],
    packed: &[u32],
    weights: &[f32],
) -> Result<()> {
    // Each slice is whole steps, and reaches 127 of them. A kernel that rounds gets each value a little off.
    let rounds = matches!(choice.variant.method, Method::Blocks { dots: Some(_), .. });
    let step = |place: usize| [1.0, 0.25, 2.0][place / SLICE % 3];
    let mut exact = Vec::new();
    let mut input = Vec::new();
    for (place, small) in small_numbers(m * k, 0).into_iter().enumerate() {
        let is_largest = place % SLICE == place / SLICE % SLICE;
        let (steps, off) = if is_largest { (127f32.copysign(small), 0.0) } else { (29.0 * small, 0.1 * small) };
        exact.push(steps * step(place));
        input.push((steps + if rounds { off } else { 0.0 }) * step(place));
    }

    let mut results = vec![f32::NAN; m * n];
    let a = &runtime.upload(cast_slice(&input))?;
    let b = &runtime.upload(cast_slice(packed))?;
    let out = &runtime.upload(cast_slice(&results))?;
    let product = Product::of_blocks([m, n, k], choice.variant.blocks.expect("it reads blocks"));
    let dtype = DType::F32;
    let b_dtype = DType::U32;
    let alpha = 1.into();
    let beta = 0.into();
    let gemm = Gemm { dtype, product, a, b, addend: None, out, alpha, beta, b_dtype, epilogue };
    launch::run_for_check(runtime, &gemm, choice)?;
    runtime.download(out, 0, cast_slice_mut(&mut results))?;

    let is_right = |(place, &result): (usize, &f32)| {
        let mut sum = 0.0;
        let mut size = 0.0;
        for (&value, &weight) in exact[place / n * k..][..k].iter().zip(&weights[place % n * k..][..k]) {
            let term = f64::from(value) * f64::from(weight);
            (sum, size) = (sum + term, size + term.abs());
        }
        (f64::from(result) - sum).abs() <= 4e-6 * size
    };
    judge(runtime, "matmul", results.iter().enumerate().map(is_right))
}
