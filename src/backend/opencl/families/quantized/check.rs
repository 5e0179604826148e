//! On a GPU, each program must get a known answer right before its first use.

use std::sync::Mutex;

use bytemuck::{cast_slice, cast_slice_mut};
use rustc_hash::FxHashSet;

use super::{TILE_ROWS, launch_expand, launch_project};
use crate::backend::Backend;
use crate::backend::opencl::Runtime;
use crate::error::bail;
use crate::plan::{Expand, Packed, Project, Rows};
use crate::quantization::{Quantization, SLICE};
use crate::sync::lock;
use crate::{DeviceKind, Result};

/// A whole panel and a narrow one, and more slices than a work-group has shares.
const ROWS: usize = 21;
const COLUMNS: usize = 768;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Use {
    Expand,
    OneRow,
    FewRows,
}

#[derive(Default)]
struct Passed(Mutex<FxHashSet<(Quantization, Use)>>);

pub(super) fn once(runtime: &Runtime, format: Quantization, used: Use) -> Result<()> {
    let (info, passed) = (runtime.info(), &runtime.notes::<Passed>().0);
    if info.kind == DeviceKind::OpenClCpu || info.is_simulator() || lock(passed).contains(&(format, used)) {
        return Ok(());
    }
    let blocks = format.sample(ROWS * COLUMNS / format.block_len());
    check(runtime, format, used, &format.pack(&blocks, COLUMNS)?, &format.weights(&blocks))?;
    lock(passed).insert((format, used));
    Ok(())
}

fn check(runtime: &Runtime, format: Quantization, used: Use, packed: &[u32], weights: &[f32]) -> Result<()> {
    let count = if used == Use::FewRows { TILE_ROWS + 1 } else { 1 };
    let input = Vec::from_iter((0..count * COLUMNS).map(|place| (place % 7) as f32 - 3.0));
    // Each answer, and how far from it rounding may lead.
    let dot = |line: &[f32], row: &[f32]| {
        let terms = line.iter().zip(row).map(|(&value, &weight)| f64::from(value) * f64::from(weight));
        (terms.clone().sum(), 1e-5 * terms.map(f64::abs).sum::<f64>())
    };
    let answers: Vec<(f64, f64)> = match used {
        Use::Expand => weights.iter().map(|&weight| (weight.into(), 0.0)).collect(),
        _ => input.chunks(COLUMNS).flat_map(|line| weights.chunks(COLUMNS).map(|row| dot(line, row))).collect(),
    };

    let mut got = vec![f32::NAN; answers.len()];
    let (buffer, output) = (&runtime.upload(cast_slice(packed))?, &runtime.upload(cast_slice(&got))?);
    let part = Packed { buffer, format, first: 0, rows: ROWS, columns: COLUMNS };
    if used == Use::Expand {
        launch_expand(runtime, &Expand { part, rows: Rows::From(0), count: ROWS, slices: 0..COLUMNS / SLICE, output })?;
    } else {
        let input = &runtime.upload(cast_slice(&input))?;
        launch_project(runtime, &Project { part, input, count, output, outputs: ROWS })?;
    }
    runtime.download(output, 0, cast_slice_mut(&mut got))?;
    if !got.iter().zip(answers).all(|(&got, (answer, allowed))| (f64::from(got) - answer).abs() <= allowed) {
        let advice = "try another format or driver, and send the report of the gpuinfo example";
        bail!(
            Unsupported,
            "quantised weights",
            "{} computes {format} wrongly ({used:?}); {advice}",
            runtime.info().name
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Device;
    use crate::backend::opencl::KernelShape;

    #[test]
    fn a_gpu_checks_each_program_once_and_one_wrong_bit_fails() {
        let Some(device) = Device::for_tests_with(KernelShape::Gpu, |info| info.kind = DeviceKind::Gpu) else { return };
        let (runtime, format) = (device.opencl().unwrap(), Quantization::Q4_K);
        let blocks = format.sample(ROWS * COLUMNS / format.block_len());
        let mut packed = format.pack(&blocks, COLUMNS).unwrap();
        packed[0] ^= 8;
        for used in [Use::Expand, Use::OneRow, Use::FewRows] {
            let before = device.stats().launches;
            (0..2).for_each(|_| once(runtime, format, used).unwrap());
            assert_eq!(device.stats().launches, before + 1);
            let error = check(runtime, format, used, &packed, &format.weights(&blocks)).unwrap_err();
            assert!(error.to_string().contains("computes Q4_K wrongly"), "{error}");
        }
    }
}
