//! The parts that measure. Each checks a result before it gives a figure for it.

use std::time::Instant;

use cltensor::{Activity, DType, Device, Result, Rng, Tensor, s};

use super::child::Findings;
use super::parts::{Done, KERNELS, SPEED};
use crate::timing::{median_time, spell};

/// A size stops doubling once a call takes this many seconds, so that a slow device is not kept for minutes.
const LONG_ENOUGH: f64 = 0.05;

pub fn gemm(device: &Device, dtype: DType, findings: &mut Findings) -> Done {
    if !device.supports(dtype) {
        findings.row(KERNELS, &[&format!("{dtype} GEMM"), "none: the device lacks this dtype"]);
        return Ok(());
    }
    findings.row(KERNELS, &[&format!("large {dtype} GEMM"), &device.matmul_kernel(dtype)?]);
    let mut rng = Rng::new(1);
    let mut size = 256;
    loop {
        let mut random = || rng.normal([size, size], dtype, &Device::cpu());
        let left = random()?;
        let right = random()?;
        let a = left.to_device(device)?;
        let b = right.to_device(device)?;
        let product = a.matmul(&b)?.to_device(&Device::cpu())?;
        let started = Instant::now();
        a.matmul(&b)?.eval()?;
        device.synchronize()?;
        if started.elapsed().as_secs_f64() < LONG_ENOUGH && size < 4096 {
            size *= 2;
            continue;
        }
        check_product(&left, &right, &product)?;
        let seconds = median_time(device, || a.matmul(&b)?.eval())?;
        let rate = format!("{:.1} GFLOP/s", 2.0 * (size as f64).powi(3) / seconds / 1e9);
        findings.row(SPEED, &[&format!("{dtype} GEMM, {size}³"), &spell(seconds), &rate]);
        return Ok(());
    }
}

/// Compares rows from all over the product with the host's, in f64.
fn check_product(left: &Tensor, right: &Tensor, product: &Tensor) -> Done {
    let some_rows = |matrix: &Tensor| matrix.slice(s![..;127])?.to_dtype(DType::F64);
    let expected = some_rows(left)?.matmul(&right.to_dtype(DType::F64)?)?;
    let error = ((some_rows(product)? - &expected).norm(.., 2.0)? / expected.norm(.., 2.0)?).item::<f64>()?;
    let allowed = match product.dtype() {
        DType::BF16 => 1e-2,
        DType::F16 => 2e-3,
        DType::F32 => 2e-5,
        _ => 1e-12,
    };
    if error <= allowed { Ok(()) } else { Err(format!("the product is wrong, by {error:.1e} of its norm").into()) }
}

/// Varied values whose partial sums stay small, and so exact. They are more than a cache holds, if there is room.
fn pattern(device: &Device) -> Vec<f32> {
    let info = device.info();
    let most = if info.unified_memory { 64 << 20 } else { 256 << 20 };
    let bytes = info.max_allocation.min(info.global_memory / 8).min(most);
    let mut values: Vec<f32> = [1.0, -2.0, 3.0, -4.0, 2.0].repeat(bytes as usize / 20);
    values[0] = 8.0;
    values
}

fn report_rate(findings: &mut Findings, work: &str, bytes: usize, passes: usize, seconds: f64) {
    let rate = format!("{:.1} GB/s", (passes * bytes) as f64 / seconds / 1e9);
    findings.row(SPEED, &[&format!("{work}, {} MiB", bytes.div_ceil(1 << 20)), &spell(seconds), &rate]);
}

pub fn bandwidth(device: &Device, findings: &mut Findings) -> Done {
    let values = pattern(device);
    let upload = || Tensor::from_slice(&values, [values.len()], device);
    let x = upload()?;
    let y = upload()?;
    // `passes` counts the reads and writes of that many bytes.
    let mut measure = |name: &str, passes, work: &dyn Fn() -> Result<Tensor>, expected: &[f32]| -> Done {
        let (result, profile) = device.profile(|| work()?.to_vec::<f32>())?;
        let kernels = profile.rows().into_iter().filter(|row| row.activity == Activity::Kernel).map(|row| row.name);
        findings.row(KERNELS, &[name, &kernels.collect::<Vec<_>>().join(", ")]);
        if result? != expected {
            return Err(format!("the result of {name} is wrong").into());
        }
        report_rate(findings, name, 4 * values.len(), passes, median_time(device, || work()?.eval())?);
        Ok(())
    };
    measure("copy", 2, &|| Ok(x.copy()), &values)?;
    measure("x + y", 3, &|| x.try_add(&y), &values.iter().map(|value| 2.0 * value).collect::<Vec<_>>())?;
    measure("sum", 1, &|| x.sum(..), &[values.iter().sum()])
}

pub fn transfers(device: &Device, findings: &mut Findings) -> Done {
    let values = pattern(device);
    let upload = || Tensor::from_slice(&values, [values.len()], device);
    let x = upload()?;
    if x.to_vec::<f32>()? != values {
        return Err("values changed on their way to the device and back".into());
    }
    report_rate(findings, "upload", 4 * values.len(), 1, median_time(device, || upload().map(drop))?);
    report_rate(findings, "download", 4 * values.len(), 1, median_time(device, || x.to_vec::<f32>().map(drop))?);
    Ok(())
}

pub fn launches(device: &Device, findings: &mut Findings) -> Done {
    let x = Tensor::from_slice(&[1.5f32; 256], [256], device)?;
    if x.try_add(&x)?.to_vec::<f32>()? != [3.0; 256] {
        return Err("a small sum is wrong".into());
    }
    let queued = median_time(device, || x.try_add(&x)?.eval())?;
    findings.row(SPEED, &["launch of a 256-element add", &spell(queued), &format!("{:.0} a second", 1.0 / queued)]);
    let read = median_time(device, || x.try_add(&x)?.to_vec::<f32>().map(drop))?;
    findings.row(SPEED, &["the same, read back each time", &spell(read), &format!("{:.0} a second", 1.0 / read)]);
    Ok(())
}
