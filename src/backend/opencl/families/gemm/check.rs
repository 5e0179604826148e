//! Checks a configuration against known answers: a tensor-core kernel before its first use, and each one in tuning.

use half::{bf16, f16};

use super::choose::Choice;
use super::launch;
use super::method::{Method, Tile};
use super::variant::Variant;
use crate::backend::Backend;
use crate::backend::opencl::Runtime;
use crate::error::bail;
use crate::layout::Layout;
use crate::plan::gemm::{A, B, Gemm, Product};
use crate::{DType, Result};

/// Runs a method on small whole numbers, whose sums are exact in any order. `dtype` is a float.
///
/// The first product has whole and partial tiles, and is deep enough to go round a ring of stages. The second takes
/// the other way to store results, and splits k.
pub(super) fn check(runtime: &Runtime, method: Method, dtype: DType, along_k: [bool; 2]) -> Result<()> {
    let tile = method.tile().unwrap_or(Tile { m: 192, n: 256, k: 48 });
    let problems = [([tile.m + 24, tile.n + 40, 5 * tile.k + 24], 1), ([19, 35, 139], 2)];
    problems.into_iter().try_for_each(|(sizes, splits)| check_product(runtime, method, dtype, along_k, sizes, splits))
}

fn check_product(
    runtime: &Runtime,
    method: Method,
    dtype: DType,
    along_k: [bool; 2],
    [m, n, k]: [usize; 3],
    splits: usize,
) -> Result<()> {
    // Lines are padded to 16 bytes, with numbers that would spoil a sum that took them in.
    let lay = |rows: usize, columns: usize, by_rows: bool| {
        let (count, length) = if by_rows { (rows, columns) } else { (columns, rows) };
        let layout = Layout::contiguous(&[count, length.next_multiple_of(8)]).narrow(1, 0, length, 1);
        if by_rows { layout } else { layout.transpose(0, 1) }
    };
    let layouts = [lay(m, k, along_k[A]), lay(k, n, !along_k[B]), lay(m, n, true)];
    let values = [0, 1, 2].map(|seed| small_numbers(layouts[seed].last_position() + 8, seed as u64));
    let at = |matrix: usize, row: usize, column: usize| {
        let strides = &layouts[matrix].strides;
        values[matrix][row * strides[0] as usize + column * strides[1] as usize]
    };
    let b_rows: Vec<f32> = (0..k * n).map(|place| at(B, place / n, place % n)).collect();
    let mut expected: Vec<f32> = (0..m * n).map(|place| 2.0 * at(2, place / n, place % n)).collect();
    for (row, sums) in expected.chunks_mut(n).enumerate() {
        for (position, b_row) in b_rows.chunks(n).enumerate() {
            let left = 0.5 * at(A, row, position);
            sums.iter_mut().zip(b_row).for_each(|(sum, right)| *sum += left * right);
        }
    }
    let expected = encode(&expected, dtype);

    let upload = |matrix: usize| runtime.upload(&encode(&values[matrix], dtype));
    let (a, b, addend) = (upload(0)?, upload(1)?, upload(2)?);
    // A buffer from the pool might still hold an earlier check's right answers.
    let mut results = vec![0xFF; expected.len()];
    let out = runtime.upload(&results)?;
    let product = Product::new(&layouts[A], &layouts[B], Some(&layouts[2]));
    let choice = Choice { variant: Variant::new(method, dtype, &product), transposed: false, splits };
    let (alpha, beta) = (0.5.into(), 2.0.into());
    launch::run(
        runtime,
        &Gemm {
            dtype,
            product,
            a: &a,
            b: &b,
            addend: Some(&addend),
            out: &out,
            alpha,
            beta,
            b_dtype: dtype,
            epilogue: None,
        },
        choice,
    )?;
    runtime.download(&out, 0, &mut results)?;

    let pairs = results.chunks(dtype.size()).zip(expected.chunks(dtype.size()));
    match pairs.filter(|(result, expected)| result != expected).count() {
        0 => Ok(()),
        wrong => bail!(Unsupported, "matmul", "it got {wrong} of the {m} x {n} results of its check wrong"),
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

/// The bytes of these values in a float dtype.
pub(super) fn encode(values: &[f32], dtype: DType) -> Vec<u8> {
    let values = values.iter().copied();
    match dtype {
        DType::F16 => values.flat_map(|value| f16::from_f32(value).to_ne_bytes()).collect(),
        DType::BF16 => values.flat_map(|value| bf16::from_f32(value).to_ne_bytes()).collect(),
        DType::F64 => values.flat_map(|value| f64::from(value).to_ne_bytes()).collect(),
        _ => values.flat_map(f32::to_ne_bytes).collect(),
    }
}
