//! The check of a program whose b is quantised weights.

use bytemuck::cast_slice;

use super::super::super::checks::{decode, encode, judge, small_numbers};
use super::super::choose::Choice;
use super::super::config::Config;
use super::super::launch;
use super::super::variant::Variant;
use crate::backend::Backend;
use crate::backend::opencl::Runtime;
use crate::plan::gemm::{A, B, Epilogue, Gemm, Product};
use crate::quantization::{Format, SLICE, Sample};
use crate::{DType, Result};

/// The product has whole and partial tiles and panels. A GEMV has more slices than `gemv_dots.cl` rounds at once.
pub(super) fn check(runtime: &Runtime, choice: Choice, epilogue: Option<&Epilogue<'_>>, format: Format) -> Result<()> {
    let Variant { config, gemv, pieces, .. } = choice.variant;
    let [m, n, k] = match (config, gemv.rows) {
        (Config::GemvQuantized { .. } | Config::GemvDots { .. }, 1) => [1, 21, 8448],
        (Config::GemvQuantized { .. } | Config::GemvDots { .. }, rows) => [rows + 1, 21, 2304],
        _ => config.tile().map_or([19, 37, 512], |tile| [tile.m + 3, tile.n + 21, 512]),
    };
    let reads_aligned_columns = config.has_integer_dots() || matches!(config, Config::Packed { .. });
    let n = if reads_aligned_columns { n.next_multiple_of(pieces[B]) } else { n };
    let Sample { packed, weights } = format.sample([n, k])?;
    check_against(runtime, choice, epilogue, [m, n, k], &packed, &weights)
}

/// Fails unless the product with `packed` is that with the dequantised `weights`, but for the rounding of f32 sums and
/// of the result. Matrix units round the weights too.
pub(in super::super) fn check_against(
    runtime: &Runtime,
    choice: Choice,
    epilogue: Option<&Epilogue<'_>>,
    [m, n, k]: [usize; 3],
    packed: &[u32],
    weights: &[f32],
) -> Result<()> {
    let Variant { config, dtype, operands, blocks, .. } = choice.variant;
    let Activations { exact, perturbed } = Activations::new(m * k, dtype);
    // bf16 has too few bits for a number that is only a little off.
    let input = if config.has_integer_dots() && dtype != DType::BF16 { &perturbed } else { &exact };
    let rounded = |values: &[f32], dtype| decode(&encode(values, dtype), dtype);
    let exact = rounded(&exact, operands[A]);
    let weights = rounded(weights, if config.uses_matrix_units() { dtype } else { DType::F32 });
    let product = Product::of_blocks([m, n, k], blocks.expect("it reads blocks"));
    let mut results = vec![0xFF; m * n * dtype.size()];
    let gemm = Gemm {
        dtype,
        product: Product { has_integer_a: operands[A] == DType::I16, ..product },
        a: &runtime.upload(&encode(input, operands[A]))?,
        b: &runtime.upload(cast_slice(packed))?,
        addend: None,
        out: &runtime.upload(&results)?,
        alpha: 1.into(),
        beta: 0.into(),
        b_dtype: DType::U32,
        epilogue,
        second_output: None,
    };
    launch::run_for_check(runtime, &gemm, choice)?;
    runtime.download(gemm.out, 0, &mut results)?;

    let error_of_sums = if config.has_inexact_sums(dtype) { 4e-5 } else { 4e-6 };
    let is_right = |(index, result): (usize, f64)| {
        let row = &exact[index / n * k..][..k];
        let column = &weights[index % n * k..][..k];
        let mut sum = 0.0;
        let mut magnitude = 0.0;
        for (&value, &weight) in row.iter().zip(column) {
            sum += value * weight;
            magnitude += (value * weight).abs();
        }
        let bounds = rounded(&[-1.0, 1.0].map(|side| (sum + side * error_of_sums * magnitude) as f32), dtype);
        (bounds[0]..=bounds[1]).contains(&result)
    };
    judge(runtime, "matmul", decode(&results, dtype).into_iter().enumerate().map(is_right))
}

/// Values for a that 8 bits hold exactly: each slice is whole multiples of its own scale, of which the largest is 127.
pub(super) struct Activations {
    pub exact: Vec<f32>,
    /// Each a little off, so that a kernel that rounds its input must round to the nearest to get `exact`.
    perturbed: Vec<f32>,
}

impl Activations {
    pub fn new(count: usize, dtype: DType) -> Activations {
        // The sums must stay within the range of f16.
        let unit = if dtype == DType::F16 { 1.0 / 64.0 } else { 1.0 };
        let mut exact = Vec::new();
        let mut perturbed = Vec::new();
        for (index, small) in small_numbers(count, 0).into_iter().enumerate() {
            let slice = index / SLICE;
            let scale = [1.0, 0.25, 2.0][slice % 3] * unit;
            let is_largest = index % SLICE == slice % SLICE;
            let level = if is_largest { 127f32.copysign(small) } else { 29.0 * small };
            let error = if is_largest { 0.0 } else { 0.1 * small };
            exact.push(level * scale);
            perturbed.push((level + error) * scale);
        }
        Activations { exact, perturbed }
    }
}
