//! On a GPU, each program must get a known answer right before its first use.

use std::sync::Mutex;

use bytemuck::{cast_slice, cast_slice_mut};
use rustc_hash::FxHashSet;

use super::launch_expand;
use crate::backend::Backend;
use crate::backend::opencl::Runtime;
use crate::error::bail;
use crate::plan::{Expand, Packed, Rows};
use crate::quantization::{Quantization, SLICE};
use crate::sync::lock;
use crate::{DeviceKind, Result};

/// A whole panel and a narrow one, of several blocks.
const ROWS: usize = 21;
const COLUMNS: usize = 768;

#[derive(Default)]
struct Passed(Mutex<FxHashSet<Quantization>>);

pub(super) fn once(runtime: &Runtime, format: Quantization) -> Result<()> {
    let (info, passed) = (runtime.info(), &runtime.notes::<Passed>().0);
    if info.kind == DeviceKind::OpenClCpu || info.is_simulator() || lock(passed).contains(&format) {
        return Ok(());
    }
    let blocks = format.sample(ROWS * COLUMNS / format.block_len());
    check(runtime, format, &format.pack(&blocks, COLUMNS)?, &format.weights(&blocks))?;
    lock(passed).insert(format);
    Ok(())
}

fn check(runtime: &Runtime, format: Quantization, packed: &[u32], weights: &[f32]) -> Result<()> {
    let mut got = vec![f32::NAN; weights.len()];
    let (buffer, output) = (&runtime.upload(cast_slice(packed))?, &runtime.upload(cast_slice(&got))?);
    let part = Packed { buffer, format, first: 0, rows: ROWS, columns: COLUMNS };
    launch_expand(runtime, &Expand { part, rows: Rows::From(0), count: ROWS, slices: 0..COLUMNS / SLICE, output })?;
    runtime.download(output, 0, cast_slice_mut(&mut got))?;
    if got != weights {
        let advice = "try another format or driver, and send the report of the gpuinfo example";
        bail!(Unsupported, "quantised weights", "{} expands {format} wrongly; {advice}", runtime.info().name);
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
        let before = device.stats().launches;
        (0..2).for_each(|_| once(runtime, format).unwrap());
        assert_eq!(device.stats().launches, before + 1);
        let error = check(runtime, format, &packed, &format.weights(&blocks)).unwrap_err();
        assert!(error.to_string().contains("expands Q4_K wrongly"), "{error}");
    }
}
