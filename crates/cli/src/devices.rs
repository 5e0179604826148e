//! `cltensor devices`

use std::io::{self, Write};

use anyhow::Result;
use cltensor::{Device, DeviceInfo, DeviceKind};

const GIB: f64 = (1u64 << 30) as f64;

/// Marks `chosen`, which the other commands would use. If that is an error, it comes after the list, which helps to mend it.
pub fn run(chosen: cltensor::Result<Device>, is_given: bool) -> Result<()> {
    let platforms = cltensor::platforms().unwrap_or_default();
    let opencl_devices = Vec::from_iter(platforms.iter().flat_map(|platform| &platform.devices));
    let plain_rust = Device::cpu();
    let mark = if is_given { " (selected)" } else { " (default)" };

    let mut stdout = io::stdout();
    for info in opencl_devices.iter().copied().chain([plain_rust.info()]) {
        let is_chosen = chosen.as_ref().is_ok_and(|device| device.info().selector == info.selector);
        writeln!(stdout, "{:10} {}{}", info.selector, describe(info), if is_chosen { mark } else { "" })?;
    }
    if Device::open("opencl").is_err() {
        writeln!(stdout, "\nThere is no usable OpenCL device.\n\n{}", cltensor::diagnose())?;
    }
    chosen?;
    Ok(())
}

fn describe(info: &DeviceInfo) -> String {
    let kind = match info.kind {
        DeviceKind::Cpu => return "plain Rust, with no OpenCL".into(),
        DeviceKind::OpenClCpu => "OpenCL CPU",
        DeviceKind::Gpu => "GPU",
        _ => "accelerator",
    };
    let description =
        format!("{}: {kind}, {:.1} GiB, on {}", info.name, info.global_memory as f64 / GIB, info.platform);
    match &info.problem {
        Some(problem) => format!("{description}; it cannot be used: {problem}"),
        None => description,
    }
}
