//! The check of a program whose b is quantised weights.

use bytemuck::{cast_slice, cast_slice_mut};

use super::super::super::checks::{judge, small_numbers};
use super::super::choose::Choice;
use super::super::config::Config;
use super::super::launch;
use crate::backend::Backend;
use crate::backend::opencl::Runtime;
use crate::plan::gemm::{A, Epilogue, Gemm, Product};
use crate::quantization::{Format, SLICE, Sample};
use crate::{DType, Result};

/// The product has whole and partial tiles and panels. A lone row has more slices than `quantized_dp4a.cl` rounds at
/// once.
pub(super) fn check(runtime: &Runtime, choice: Choice, epilogue: Option<&Epilogue<'_>>, format: Format) -> Result<()> {
    let [m, n, k] = match (choice.variant.config, choice.variant.gemv.rows) {
        (Config::GemvQuantized { .. }, 1) => [1, 21, 4352],
        (Config::GemvQuantized { .. }, rows) => [rows + 1, 21, 768],
        (config, _) => config.tile().map_or([19, 37, 512], |tile| [tile.m + 3, tile.n + 21, 512]),
    };
    let Sample { packed, weights } = format.sample([n, k])?;
    check_against(runtime, choice, epilogue, [m, n, k], &packed, &weights)
}

/// Fails unless the product with `packed` is that with the dequantised `weights`, but for the rounding of f32 sums.
pub(in super::super) fn check_against(
    runtime: &Runtime,
    choice: Choice,
    epilogue: Option<&Epilogue<'_>>,
    [m, n, k]: [usize; 3],
    packed: &[u32],
    weights: &[f32],
) -> Result<()> {
    let rounds_input = matches!(choice.variant.config, Config::GemvQuantized { dots: Some(_), .. });
    let Activations { exact, perturbed } = Activations::new(m * k);
    let has_integer_a = choice.variant.operands[A] == DType::I16;
    let integers = Vec::from_iter(exact.iter().map(|&value| value as i16));
    let exact = if has_integer_a { integers.iter().copied().map(f32::from).collect() } else { exact };
    let floats = if rounds_input { &perturbed } else { &exact };
    let input = if has_integer_a { cast_slice(&integers) } else { cast_slice(floats) };
    let format = choice.variant.blocks.expect("it reads blocks");
    let mut results = vec![f32::NAN; m * n];
    let gemm = Gemm {
        dtype: DType::F32,
        product: Product { has_integer_a, ..Product::of_blocks([m, n, k], format) },
        a: &runtime.upload(input)?,
        b: &runtime.upload(cast_slice(packed))?,
        addend: None,
        out: &runtime.upload(cast_slice(&results))?,
        alpha: 1.into(),
        beta: 0.into(),
        b_dtype: DType::U32,
        epilogue,
        second_output: None,
    };
    launch::run_for_check(runtime, &gemm, choice)?;
    runtime.download(gemm.out, 0, cast_slice_mut(&mut results))?;

    let is_right = |(index, &result): (usize, &f32)| {
        let row = &exact[index / n * k..][..k];
        let column = &weights[index % n * k..][..k];
        let mut sum = 0.0;
        let mut magnitude = 0.0;
        for (&value, &weight) in row.iter().zip(column) {
            let term = f64::from(value) * f64::from(weight);
            sum += term;
            magnitude += term.abs();
        }
        (f64::from(result) - sum).abs() <= 4e-6 * magnitude
    };
    judge(runtime, "matmul", results.iter().enumerate().map(is_right))
}

/// Values for a that 8 bits hold exactly: each slice is whole multiples of its own scale, of which the largest is 127.
struct Activations {
    exact: Vec<f32>,
    /// Each a little off, so that a kernel that rounds its input must round to the nearest to get `exact`.
    perturbed: Vec<f32>,
}

impl Activations {
    fn new(count: usize) -> Activations {
        let mut exact = Vec::new();
        let mut perturbed = Vec::new();
        for (index, small) in small_numbers(count, 0).into_iter().enumerate() {
            let slice = index / SLICE;
            let scale = [1.0, 0.25, 2.0][slice % 3];
            let is_largest = index % SLICE == slice % SLICE;
            let level = if is_largest { 127f32.copysign(small) } else { 29.0 * small };
            let error = if is_largest { 0.0 } else { 0.1 * small };
            exact.push(level * scale);
            perturbed.push((level + error) * scale);
        }
        Activations { exact, perturbed }
    }
}
