//! Runs a product of small whole numbers, whose sums are exact in any order, and compares its results.

use super::super::super::checks::{decode, encode, judge};
use super::super::choose::Choice;
use super::super::launch;
use super::super::variant::Variant;
use crate::backend::Backend;
use crate::backend::opencl::Runtime;
use crate::plan::gemm::{A, ADDEND, B, Epilogue, Gemm, Product};
use crate::{DType, Result};

pub(super) const ALPHA: u8 = 3;
pub(super) const BETA: u8 = 2;
/// How far matrix units may be from a whole sum. A misplaced or missing term moves a result by a multiple of `ALPHA`.
const SLACK: f32 = 0.5;
/// Up to four of these are subnormal in f16, as small gradients are. Matrix units that flush them fail their check.
pub(crate) const SUBNORMAL_UNIT: f32 = 1.0 / (1 << 17) as f32;

/// A product with a known answer.
pub(super) struct Problem {
    pub product: Product,
    /// The buffers of a, b and the addend.
    pub values: [Vec<f32>; 3],
    /// `ALPHA * a @ b + BETA * addend`.
    pub expected: Vec<f32>,
}

/// Fails unless a choice gives the expected results. Matrix units for f16 run it again with a and b subnormal.
pub(super) fn compare(
    runtime: &Runtime,
    choice: Choice,
    epilogue: Option<&Epilogue<'_>>,
    Problem { product, values, expected }: Problem,
) -> Result<()> {
    let Variant { config, dtype, operands, .. } = choice.variant;
    let slack = if config.has_inexact_sums(dtype) { SLACK } else { 0.0 };
    let rounded_bound = |shift: f32| {
        let shifted = Vec::from_iter(expected.iter().map(|sum| sum + shift));
        decode(&encode(&shifted, dtype), dtype)
    };
    let lowest = rounded_bound(-slack);
    let highest = rounded_bound(slack);
    let addend = &runtime.upload(&encode(&values[ADDEND], dtype))?;
    let subnormal = (dtype == DType::F16 && config.uses_matrix_units()).then_some(SUBNORMAL_UNIT);
    for unit in [1.0].into_iter().chain(subnormal) {
        let upload = |operand: usize| {
            let scaled = Vec::from_iter(values[operand].iter().map(|value| value * unit));
            runtime.upload(&encode(&scaled, operands[operand]))
        };
        // A buffer from the pool might still hold an earlier check's right answers.
        let mut results = vec![0xFF; expected.len() * dtype.size()];
        let gemm = Gemm {
            dtype,
            product: product.clone(),
            a: &upload(A)?,
            b: &upload(B)?,
            addend: Some(addend),
            out: &runtime.upload(&results)?,
            // Alpha undoes the scaling of both operands.
            alpha: (i64::from(ALPHA) * (unit.recip() as i64).pow(2)).into(),
            beta: BETA.into(),
            b_dtype: operands[B],
            epilogue,
            second_output: None,
        };
        launch::run_for_check(runtime, &gemm, choice)?;
        runtime.download(gemm.out, 0, &mut results)?;
        let is_right = |(index, result): (usize, f64)| (lowest[index]..=highest[index]).contains(&result);
        judge(runtime, "matmul", decode(&results, dtype).into_iter().enumerate().map(is_right))?;
    }
    Ok(())
}
