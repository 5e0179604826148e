//! Lists the platforms and devices, once. A failure hides only the platform, device or fact that it concerns.

use std::sync::OnceLock;

use super::handles::{DeviceId, PlatformId};
use super::loader::Search;
use super::names::*;
use crate::{DeviceInfo, DeviceKind, PlatformInfo, Result, VectorWidths};

/// From `cl_intel_required_subgroup_size`.
const DEVICE_SUB_GROUP_SIZES_INTEL: u32 = 0x4108;

pub(crate) struct Discovery {
    pub platforms: Vec<PlatformInfo>,
    /// The devices of all platforms, in the order that their selectors count.
    pub devices: Vec<Found>,
}

#[derive(Clone)]
pub(crate) struct Found {
    pub(super) id: DeviceId,
    pub info: DeviceInfo,
    pub(super) platform_version: String,
}

impl Discovery {
    /// Enumerates on the first call only: in some drivers, a second thread would see half-made devices.
    pub fn get() -> Result<&'static Discovery> {
        static DISCOVERY: OnceLock<Result<Discovery>> = OnceLock::new();
        DISCOVERY.get_or_init(Discovery::run).as_ref().map_err(Clone::clone)
    }

    fn run() -> Result<Discovery> {
        let mut discovery = Discovery { platforms: Vec::new(), devices: Vec::new() };
        for id in PlatformId::all(Search::get().api()?)? {
            let text = |what| id.query(what).map(|answer| answer.text()).unwrap_or_default();
            let name = text(CL_PLATFORM_NAME);
            let vendor = text(CL_PLATFORM_VENDOR);
            let version = text(CL_PLATFORM_VERSION);
            let mut platform = PlatformInfo { name, vendor, version, devices: Vec::new(), problem: None };
            let ids = id.devices().unwrap_or_else(|failure| {
                log::warn!("skipping the platform {}: {failure}", platform.name);
                platform.problem = Some(failure.to_string());
                Vec::new()
            });
            for id in ids {
                let info = describe(id, discovery.devices.len(), &platform.name);
                platform.devices.push(info.clone());
                discovery.devices.push(Found { id, info, platform_version: platform.version.clone() });
            }
            discovery.platforms.push(platform);
        }
        Ok(discovery)
    }
}

fn describe(id: DeviceId, index: usize, platform: &str) -> DeviceInfo {
    let text = |what| id.query(what).map(|answer| answer.text()).unwrap_or_default();
    let maybe = |what| id.query(what).ok().map(|answer| answer.number());
    let number = |what| maybe(what).unwrap_or(0);
    let count = |what| number(what) as usize;

    let extensions: Vec<String> = text(CL_DEVICE_EXTENSIONS).split_whitespace().map(String::from).collect();
    let has = |name: &str| extensions.iter().any(|extension| extension == name);
    let kind = match number(CL_DEVICE_TYPE) {
        bits if bits & CL_DEVICE_TYPE_GPU != 0 => DeviceKind::Gpu,
        bits if bits & CL_DEVICE_TYPE_CPU != 0 => DeviceKind::OpenClCpu,
        _ => DeviceKind::Accelerator,
    };
    let item_sizes = id.query(CL_DEVICE_MAX_WORK_ITEM_SIZES).map(|answer| answer.list()).unwrap_or_default();
    let width = |what| count(what).max(1);
    let nvidia =
        || (number(CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV) as u32, number(CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV) as u32);

    let version = text(CL_DEVICE_VERSION);
    let has_sub_group_query = !["OpenCL 1.", "OpenCL 2.0"].iter().any(|old| version.starts_with(old));
    let mut sub_group_sizes = if has("cl_intel_required_subgroup_size") {
        id.query(DEVICE_SUB_GROUP_SIZES_INTEL).map(|answer| answer.list()).unwrap_or_default()
    } else {
        Vec::from_iter(has("cl_amd_device_attribute_query").then(|| count(CL_DEVICE_WAVEFRONT_WIDTH_AMD)))
    };
    sub_group_sizes.retain(|&size| size > 0);
    sub_group_sizes.sort_unstable();

    let mut info = DeviceInfo {
        name: Some(text(CL_DEVICE_NAME)).filter(|name| !name.is_empty()).unwrap_or_else(|| "unnamed device".into()),
        kind,
        selector: format!("opencl:{index}"),
        vendor: text(CL_DEVICE_VENDOR),
        vendor_id: number(CL_DEVICE_VENDOR_ID) as u32,
        platform: platform.into(),
        version,
        c_version: text(CL_DEVICE_OPENCL_C_VERSION),
        driver_version: text(CL_DRIVER_VERSION),
        compute_units: count(CL_DEVICE_MAX_COMPUTE_UNITS).max(1),
        clock_mhz: number(CL_DEVICE_MAX_CLOCK_FREQUENCY) as u32,
        global_memory: number(CL_DEVICE_GLOBAL_MEM_SIZE),
        max_allocation: number(CL_DEVICE_MAX_MEM_ALLOC_SIZE),
        global_cache: number(CL_DEVICE_GLOBAL_MEM_CACHE_SIZE),
        local_memory: count(CL_DEVICE_LOCAL_MEM_SIZE),
        unified_memory: kind == DeviceKind::OpenClCpu || number(CL_DEVICE_HOST_UNIFIED_MEMORY) != 0,
        max_group_size: count(CL_DEVICE_MAX_WORK_GROUP_SIZE).max(1),
        max_item_sizes: std::array::from_fn(|axis| item_sizes.get(axis).map_or(1, |&size: &usize| size.max(1))),
        // No profile allows less.
        max_parameter_size: count(CL_DEVICE_MAX_PARAMETER_SIZE).max(256),
        vector_widths: VectorWidths {
            i8: width(CL_DEVICE_PREFERRED_VECTOR_WIDTH_CHAR),
            i16: width(CL_DEVICE_PREFERRED_VECTOR_WIDTH_SHORT),
            i32: width(CL_DEVICE_PREFERRED_VECTOR_WIDTH_INT),
            i64: width(CL_DEVICE_PREFERRED_VECTOR_WIDTH_LONG),
            f32: width(CL_DEVICE_PREFERRED_VECTOR_WIDTH_FLOAT),
            f64: width(CL_DEVICE_PREFERRED_VECTOR_WIDTH_DOUBLE),
        },
        fp16: has("cl_khr_fp16"),
        fp64: has("cl_khr_fp64"),
        exact_division: number(CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT != 0,
        denormals: number(CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_DENORM != 0,
        compute_capability: has("cl_nv_device_attribute_query").then(nvidia).filter(|&(major, _)| major > 0),
        extensions: extensions.clone(),
        problem: None,
        max_sub_groups: if has_sub_group_query { count(CL_DEVICE_MAX_NUM_SUB_GROUPS) } else { 0 },
        sub_group_sizes,
        is_embedded: text(CL_DEVICE_PROFILE) == "EMBEDDED_PROFILE",
    };

    let old = ["OpenCL 1.0", "OpenCL 1.1"].iter().any(|old| info.version.starts_with(old));
    let other_byte_order = maybe(CL_DEVICE_ENDIAN_LITTLE) == Some(cfg!(target_endian = "big").into());
    let problems = [
        (maybe(CL_DEVICE_AVAILABLE) == Some(0), "the driver reports it as unavailable"),
        (maybe(CL_DEVICE_COMPILER_AVAILABLE) == Some(0), "its driver has no compiler"),
        (old, "its driver is older than OpenCL 1.2"),
        (info.is_embedded && !has("cles_khr_int64"), "it has no 64-bit integers"),
        (other_byte_order, "its byte order is not the host's"),
        (info.global_memory == 0 || info.max_allocation == 0, "its driver does not report its memory"),
    ];
    info.problem = problems.iter().find(|(found, _)| *found).map(|(_, problem)| (*problem).into());
    info
}
