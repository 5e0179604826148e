//! The standard workloads and an upload, beside NumPy, PyTorch and CLBlast.

use cltensor::{DType, Device, Result, Tensor};

use crate::Comparison;
use crate::interleaved::{Outcome, check};
use crate::measurement::Measurement;
use crate::race::Race;
use crate::workloads::{self, DeviceClass, Target, Work, Workload, to_device};

/// Past this, a reference in f64 would take the plain-Rust backend too long.
const MAX_F64_FLOPS: usize = 1 << 38;

pub fn rows(comparison: &mut Comparison) {
    for workload in workloads::standard(&comparison.device, comparison.options.small) {
        comparison.row(&workload.name, |comparison| measure(&workload, comparison));
    }
    let mebibytes = if comparison.options.small { 2 } else { 256 };
    comparison.row(&format!("upload of {mebibytes} MiB"), |comparison| measure_upload(mebibytes << 20, comparison));
}

pub fn sweep_rows(comparison: &mut Comparison) {
    for workload in workloads::products::sweep(comparison.options.small) {
        comparison.row(&workload.name, |comparison| measure(&workload, comparison));
    }
}

pub fn to_dtype(tensors: &[Tensor], dtype: DType) -> Result<Vec<Tensor>> {
    tensors.iter().map(|tensor| tensor.to_dtype(dtype)).collect()
}

/// The reference is the plain-Rust backend's result.
fn measure(workload: &Workload, comparison: &mut Comparison) -> Outcome<Measurement> {
    let &Workload { dtype, work, run, python, .. } = workload;
    let host_inputs = workload.host_inputs()?;
    let reference_dtype = match work {
        Work::Flops(flops) if flops > MAX_F64_FLOPS => DType::F32,
        _ => DType::F64,
    };
    let reference = run(&to_dtype(&host_inputs, reference_dtype)?)?;
    let inputs = to_device(&host_inputs, &comparison.device)?;
    check(&run(&inputs)?, &reference, dtype)?;
    let targets = &workload.targets;
    let race =
        Race { dtype, work, python, host_inputs: &host_inputs, reference: &reference, tolerance: dtype, targets };
    race.run(comparison, || run(&inputs)?.eval())
}

/// An upload from pageable host memory.
fn measure_upload(bytes: usize, comparison: &mut Comparison) -> Outcome<Measurement> {
    let data: Vec<f32> = (0..bytes / size_of::<f32>()).map(|index| index as f32).collect();
    let upload = |device: &Device| Tensor::from_slice(&data, [data.len()], device);
    let device = comparison.device.clone();
    let reference = upload(&Device::cpu())?;
    // A copy rounds nothing.
    let tolerance = DType::F64;
    check(&upload(&device)?, &reference, tolerance)?;
    let race = Race {
        dtype: DType::F32,
        work: Work::Bytes(bytes),
        python: "upload(x)",
        host_inputs: std::slice::from_ref(&reference),
        reference: &reference,
        tolerance,
        targets: &[Target::new(DeviceClass::Gpu, "PyTorch", 2.0)],
    };
    race.run(comparison, || upload(&device).map(drop))
}
