//! Checks a program for attention against plain loops, before its first use on a GPU or on matrix units.

use half::{bf16, f16};

use super::super::check::{encode, small_numbers};
use super::form::{Form, PART_KEYS, TILE};
use super::launch;
use crate::backend::Backend;
use crate::backend::opencl::Runtime;
use crate::error::bail;
use crate::layout::Layout;
use crate::plan::{Attend, Band, Strided};
use crate::{DType, Result};

/// Two heads share their keys, under a causal mask. Every size passes a tile or a part, and ends inside the next.
pub(in super::super) fn check(runtime: &Runtime, form: Form, dtype: DType) -> Result<()> {
    let (queries, keys, width, value_width) = match form {
        Form::FewQueries { .. } => (3, PART_KEYS + 37, 48, 48),
        Form::Panels { queries, keys, .. } => (queries + 5, queries + keys + 9, 40, 40),
        Form::Tiled { slices, .. } => (TILE + 5, 2 * TILE + 9, TILE + 8, slices * TILE - 8),
    };
    let shapes = [[1, 2, queries, width], [1, 1, keys, width], [1, 1, keys, value_width]];
    let numbers = [0, 1, 2].map(|operand| small_numbers(shapes[operand].iter().product(), operand as u64));
    let upload = |operand: usize| runtime.upload(&encode(&numbers[operand], dtype));
    let buffers = [upload(0)?, upload(1)?, upload(2)?];
    let strided =
        |operand: usize| Strided { buffer: &buffers[operand], dtype, layout: Layout::contiguous(&shapes[operand]) };
    let mut bytes = vec![0xFF; 2 * queries * value_width * dtype.size()];
    let (output, scale, band) =
        (&runtime.upload(&bytes)?, 1.0 / 32.0, Band { most: (keys - queries) as isize, ..Band::ALL });
    launch(
        runtime,
        &Attend { queries: strided(0), keys: strided(1), values: strided(2), mask: None, band, scale, output },
        form,
    )?;
    runtime.download(output, 0, &mut bytes)?;

    // The values are at most 4. Halves round the weights and the result.
    let allowed = match dtype {
        DType::BF16 => 1.0 / 32.0,
        DType::F16 => 1.0 / 256.0,
        _ => 1e-4,
    };
    let mut wrong = 0;
    for (row, results) in bytes.chunks(value_width * dtype.size()).enumerate() {
        let query = &numbers[0][(row % 2 * queries + row / 2) * width..][..width];
        let weight = |key: &[f32]| (scale * f64::from(key.iter().zip(query).map(|(x, y)| x * y).sum::<f32>())).exp();
        let weights: Vec<f64> = numbers[1].chunks(width).take(row / 2 + keys - queries + 1).map(weight).collect();
        for (column, result) in results.chunks(dtype.size()).enumerate() {
            let values = numbers[2][column..].iter().step_by(value_width);
            let sum: f64 = weights.iter().zip(values).map(|(weight, &value)| weight * f64::from(value)).sum();
            let is_right = (decode(result, dtype) - sum / weights.iter().sum::<f64>()).abs() <= allowed;
            wrong += usize::from(!is_right);
        }
    }
    if wrong > 0 {
        bail!(Unsupported, "attention", "a kernel got {wrong} results of its check wrong");
    }
    Ok(())
}

fn decode(bytes: &[u8], dtype: DType) -> f64 {
    match dtype {
        DType::F16 => bytemuck::pod_read_unaligned::<f16>(bytes).into(),
        DType::BF16 => bytemuck::pod_read_unaligned::<bf16>(bytes).into(),
        DType::F32 => bytemuck::pod_read_unaligned::<f32>(bytes).into(),
        _ => bytemuck::pod_read_unaligned(bytes),
    }
}
