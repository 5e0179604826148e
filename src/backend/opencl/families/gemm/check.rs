//! Checks a program against known answers: before its first use on a GPU or on matrix units, and in tuning.

use half::{bf16, f16};

use super::Knowledge;
use super::choose::Choice;
use super::launch;
use super::method::{Method, Tile};
use crate::backend::Backend;
use crate::backend::opencl::Runtime;
use crate::error::bail;
use crate::layout::Layout;
use crate::plan::gemm::{A, ADDEND, B, Epilogue, Gemm, Product};
use crate::sync::lock;
use crate::{DType, DeviceKind, Result};

const ALPHA: u8 = 3;
const BETA: u8 = 2;

/// Checks the programs that a choice runs, unless they have passed. GPUs' compilers have miscompiled such kernels.
pub(super) fn once(runtime: &Runtime, choice: Choice, epilogue: Option<&Epilogue<'_>>) -> Result<()> {
    let Choice { variant, splits, .. } = choice;
    // A simulator would take minutes.
    let is_cpu = runtime.info().kind == DeviceKind::OpenClCpu || runtime.info().is_simulator();
    if is_cpu && !variant.method.uses_matrix_units() {
        return Ok(());
    }
    let passed = &runtime.notes::<Knowledge>().passed;
    let programs = (variant, splits > 1, epilogue.map(|epilogue| epilogue.expression.clone()));
    if !lock(passed).contains(&programs) {
        check(runtime, choice, epilogue)?;
        log::info!("matmul: {} passed its check for {}", variant.method, variant.dtype);
        lock(passed).insert(programs);
    }
    Ok(())
}

/// Runs the very programs of a choice on small whole numbers, whose sums are exact in any order. An epilogue's
/// expression is part of them, and is switched off.
///
/// The first product has whole and partial tiles, and is deep enough to go round a ring of stages. The second is as
/// odd as the variant allows, and takes the other way to store results.
pub(super) fn check(runtime: &Runtime, choice: Choice, epilogue: Option<&Epilogue<'_>>) -> Result<()> {
    let (variant, splits) = (choice.variant, choice.splits.min(2));
    let tile = variant.method.tile().unwrap_or(Tile { m: 40, n: 256, k: 48 });
    let large = [tile.m + 24, tile.n + 40, splits * (5 * tile.k + 24)];
    for (mut sizes, is_odd) in [(large, false), ([19, 35, 139], true)] {
        let mut along_k = variant.along_k;
        match variant.method {
            Method::Direct | Method::Panels { .. } => along_k = [!is_odd; 2],
            Method::Rows => sizes[0] = variant.own[0],
            Method::Streams { .. } => sizes[0] = 5,
            _ => {}
        }
        for operand in [A, B].into_iter().filter(|_| variant.method.needs_whole_pieces()) {
            let length = &mut sizes[if along_k[operand] { 2 } else { operand }];
            *length = length.next_multiple_of(variant.widths[operand]);
        }
        let by_rows = [along_k[A], !along_k[B], !is_odd];
        check_product(runtime, Choice { variant, transposed: false, splits }, epilogue, sizes, by_rows)?;
    }
    Ok(())
}

fn check_product(
    runtime: &Runtime,
    choice: Choice,
    epilogue: Option<&Epilogue<'_>>,
    [m, n, k]: [usize; 3],
    by_rows: [bool; 3],
) -> Result<()> {
    // Lines are padded to 16 elements, with numbers that would spoil a sum that took them in.
    let lay = |matrix: usize, rows: usize, columns: usize| {
        let (count, length) = if by_rows[matrix] { (rows, columns) } else { (columns, rows) };
        let layout = Layout::contiguous(&[count, length.next_multiple_of(16)]).narrow(1, 0, length, 1);
        if by_rows[matrix] { layout } else { layout.transpose(0, 1) }
    };
    let layouts = [lay(A, m, k), lay(B, k, n), lay(ADDEND, m, n)];
    let values = [A, B, ADDEND].map(|seed| small_numbers(layouts[seed].last_position() + 16, seed as u64));
    let at = |matrix: usize, row: usize, column: usize| values[matrix][layouts[matrix].position(&[row, column])];
    let b_rows: Vec<f32> = (0..k * n).map(|place| at(B, place / n, place % n)).collect();
    let mut expected: Vec<f32> = (0..m * n).map(|place| f32::from(BETA) * at(ADDEND, place / n, place % n)).collect();
    for (row, sums) in expected.chunks_mut(n).enumerate() {
        for (position, b_row) in b_rows.chunks(n).enumerate() {
            let left = f32::from(ALPHA) * at(A, row, position);
            sums.iter_mut().zip(b_row).for_each(|(sum, right)| *sum += left * right);
        }
    }
    let (dtype, [a_dtype, b_dtype]) = (choice.variant.dtype, choice.variant.operands);
    let expected = encode(&expected, dtype);

    let upload = |matrix: usize, dtype| runtime.upload(&encode(&values[matrix], dtype));
    let (a, b, addend) = (&upload(A, a_dtype)?, &upload(B, b_dtype)?, upload(ADDEND, dtype)?);
    let addend = Some(&addend);
    // A buffer from the pool might still hold an earlier check's right answers.
    let mut results = vec![0xFF; expected.len()];
    let out = &runtime.upload(&results)?;
    let product = Product::new(&layouts[A], &layouts[B], Some(&layouts[ADDEND]));
    let gemm = Gemm { dtype, product, a, b, addend, out, alpha: ALPHA.into(), beta: BETA.into(), b_dtype, epilogue };
    launch::run_for_check(runtime, &gemm, choice)?;
    runtime.download(out, 0, &mut results)?;

    let pairs = results.chunks(dtype.size()).zip(expected.chunks(dtype.size()));
    match pairs.filter(|(result, expected)| result != expected).count() {
        0 => Ok(()),
        wrong => bail!(Unsupported, "matmul", "a kernel got {wrong} of the {m} x {n} results of its check wrong"),
    }
}

/// Whole numbers from -4 to 4 in no pattern. None is 0, so no sum is ever -0.
pub(super) fn small_numbers(count: usize, seed: u64) -> Vec<f32> {
    let mut state = seed;
    let next = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        [-4.0, -3.0, -2.0, -1.0, 1.0, 2.0, 3.0, 4.0][(state >> 61) as usize]
    };
    std::iter::repeat_with(next).take(count).collect()
}

/// The bytes of these values in a dtype. Integers wrap.
pub(super) fn encode(values: &[f32], dtype: DType) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(values.len() * dtype.size());
    for &value in values {
        let bits: u64 = match dtype {
            DType::F16 => f16::from_f32(value).to_bits().into(),
            DType::BF16 => bf16::from_f32(value).to_bits().into(),
            DType::F32 => value.to_bits().into(),
            DType::F64 => f64::from(value).to_bits(),
            _ => value as i64 as u64,
        };
        bytes.extend(&bits.to_le_bytes()[..dtype.size()]);
    }
    bytes
}
