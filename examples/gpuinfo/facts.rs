//! What there is to say about a device, for people and for scripts.

use cltensor::{DeviceInfo, DeviceKind};
use serde_json::{Value, json};

fn kind(info: &DeviceInfo) -> &'static str {
    match info.kind {
        DeviceKind::Gpu => "GPU",
        DeviceKind::OpenClCpu | DeviceKind::Cpu => "CPU",
        _ => "accelerator",
    }
}

fn size(bytes: u64) -> String {
    let units = [("GiB", 30), ("MiB", 20), ("KiB", 10)];
    let (unit, shift) = units.into_iter().find(|(_, shift)| bytes >> shift > 0).unwrap_or(("bytes", 0));
    format!("{} {unit}", (bytes as f64 / (1u64 << shift) as f64 * 10.0).round() / 10.0)
}

/// Labels and values.
pub fn rows(info: &DeviceInfo) -> Vec<(&'static str, String)> {
    let yes = |flag: bool| if flag { "yes" } else { "no" };
    let [x, y, z] = info.max_item_sizes;
    let widths = info.vector_widths;
    let shared = if info.unified_memory { ", shared with the host" } else { "" };
    let mut rows = vec![
        ("Type", kind(info).into()),
        ("Vendor", format!("{} (0x{:04x})", info.vendor, info.vendor_id)),
        ("Version", info.version.clone()),
        ("OpenCL C", info.c_version.clone()),
        ("Driver", info.driver_version.clone()),
        ("Compute units", info.compute_units.to_string()),
        ("Clock", format!("{} MHz", info.clock_mhz)),
        ("Global memory", format!("{}{shared}", size(info.global_memory))),
        ("Max allocation", size(info.max_allocation)),
        ("Global cache", size(info.global_cache)),
        ("Local memory", size(info.local_memory as u64)),
        ("Work-group size", format!("{}, within {x} x {y} x {z}", info.max_group_size)),
        ("Kernel arguments", size(info.max_parameter_size as u64)),
        (
            "Vector widths",
            format!(
                "char {}, short {}, int {}, long {}, float {}, double {}",
                widths.i8, widths.i16, widths.i32, widths.i64, widths.f32, widths.f64
            ),
        ),
        ("fp16", format!("{} (f16 and bf16 tensors work either way)", yes(info.fp16))),
        ("fp64", yes(info.fp64).into()),
        ("Exact division", yes(info.exact_division).into()),
        ("Denormals", yes(info.denormals).into()),
    ];
    rows.extend(info.compute_capability.map(|(major, minor)| ("Compute capability", format!("{major}.{minor}"))));
    rows.extend(info.problem.clone().map(|problem| ("Cannot be used", problem)));
    rows.push(("Extensions", info.extensions.join(" ")));
    rows
}

/// Sizes are in bytes.
pub fn json(info: &DeviceInfo) -> Value {
    let widths = info.vector_widths;
    json!({
        "selector": info.selector,
        "name": info.name,
        "type": kind(info),
        "vendor": info.vendor,
        "vendor_id": info.vendor_id,
        "version": info.version,
        "c_version": info.c_version,
        "driver_version": info.driver_version,
        "compute_units": info.compute_units,
        "clock_mhz": info.clock_mhz,
        "global_memory": info.global_memory,
        "max_allocation": info.max_allocation,
        "global_cache": info.global_cache,
        "local_memory": info.local_memory,
        "unified_memory": info.unified_memory,
        "max_group_size": info.max_group_size,
        "max_item_sizes": info.max_item_sizes,
        "max_parameter_size": info.max_parameter_size,
        "vector_widths": {
            "char": widths.i8, "short": widths.i16, "int": widths.i32,
            "long": widths.i64, "float": widths.f32, "double": widths.f64,
        },
        "fp16": info.fp16,
        "fp64": info.fp64,
        "exact_division": info.exact_division,
        "denormals": info.denormals,
        "compute_capability": info.compute_capability,
        "extensions": info.extensions,
        "problem": info.problem,
    })
}
