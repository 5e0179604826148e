//! Which kernel a product gets, and what happens when that one will not do.

use super::super::choose::{Choice, Chooser, load};
use super::super::method::*;
use super::super::variant::{Variant, retarget_to_sm90a};
use super::super::{defaults, kernel_name, with_best};
use super::{check, spoil, with_tensor_cores};
use crate::backend::Backend;
use crate::backend::gemm_cases::{Case, Lay::*, assortment};
use crate::backend::opencl::KernelShape;
use crate::layout::Layout;
use crate::plan::gemm::Product;
use crate::sync::lock;
use crate::{DType, Device, DeviceInfo, DeviceKind, Error};

fn gpu(vendor: &str, name: &str, compute_units: usize) -> DeviceInfo {
    DeviceInfo {
        vendor: vendor.into(),
        name: name.into(),
        kind: DeviceKind::Gpu,
        compute_units,
        local_memory: 48 << 10,
        max_group_size: 256,
        max_item_sizes: [256; 3],
        ..DeviceInfo::host()
    }
}

pub(super) fn nvidia(capability: (u32, u32)) -> DeviceInfo {
    DeviceInfo { compute_capability: Some(capability), ..gpu("NVIDIA Corporation", "a card", 132) }
}

pub(super) fn product(batches: usize, [m, n, k]: [usize; 3]) -> Product {
    Product::new(&Layout::contiguous(&[batches, m, k]), &Layout::contiguous(&[batches, k, n]), None)
}

fn choose(info: &DeviceInfo, dtype: DType, product: &Product) -> Choice {
    let (shape, rates) = (KernelShape::Gpu, defaults::rates(info, KernelShape::Gpu, dtype));
    Chooser { info, shape, dtype, rates: &rates, is_usable: &|_| true, has_scratch: true }.choose(product)
}

#[test]
fn a_large_product_gets_the_best_kernel_that_the_device_reports_it_can_run() {
    let table = [
        (nvidia((9, 0)), DType::F32, TILED_HUGE),
        (nvidia((9, 0)), DType::BF16, WGMMA_LARGE),
        (nvidia((9, 0)), DType::F64, MMA_F64_LARGE),
        (nvidia((8, 9)), DType::F16, MMA_LARGE),
        (nvidia((8, 9)), DType::F64, TILED_LARGE),
        (nvidia((12, 0)), DType::F16, MMA_LARGE),
        (nvidia((7, 5)), DType::F16, TILED_HUGE),
        (gpu("Advanced Micro Devices, Inc.", "Radeon RX 7900", 48), DType::F32, TILED_LARGE),
        (gpu("Intel(R) Corporation", "Iris Xe", 96), DType::F32, TILED_MEDIUM),
        (gpu("Apple", "Apple M2", 10), DType::F16, TILED_MEDIUM),
        (gpu("ARM", "Mali-G710", 10), DType::F32, Method::Direct),
        (gpu("QUALCOMM", "Adreno(TM) 740", 6), DType::F32, TILED_MEDIUM),
        (DeviceInfo { max_group_size: 64, ..nvidia((9, 0)) }, DType::F16, TILED_SMALL),
        (DeviceInfo { local_memory: 1024, ..gpu("", "", 4) }, DType::F32, Method::Direct),
    ];
    for (info, dtype, method) in table {
        let choice = choose(&info, dtype, &product(1, [4096; 3]));
        assert_eq!((choice.variant.method, choice.splits), (method, 1), "{} in {dtype}", info.vendor);
    }
}

#[test]
fn each_shape_gets_its_own_kind_of_kernel() {
    let pick = |dtype, batches, sizes| {
        let choice = choose(&nvidia((9, 0)), dtype, &product(batches, sizes));
        (choice.variant.method, choice.transposed, choice.splits > 1)
    };
    assert_eq!(pick(DType::F32, 1, [1, 4096, 4096]), (Method::Rows, false, false));
    assert_eq!(pick(DType::F32, 1, [4096, 16, 4096]), (Method::Rows, true, false));
    assert_eq!(pick(DType::F32, 1, [2, 2, 1 << 20]), (Method::Rows, false, true));
    assert_eq!(pick(DType::F16, 1, [16, 4096, 4096]), (MMA_SMALL, false, true));
    assert_eq!(pick(DType::F32, 100_000, [4, 4, 4]), (Method::Direct, false, false));
    assert_eq!(pick(DType::F32, 1, [256, 256, 64]), (TILED_SMALL, false, false));
    assert_eq!(pick(DType::F16, 96, [512, 512, 64]), (MMA_LARGE, false, false));
    assert!(matches!(pick(DType::F32, 1, [128, 128, 1 << 16]), (Method::Tiled { .. }, false, true)));
}

#[test]
fn no_size_leaves_much_more_of_the_device_idle_than_the_size_before() {
    let info = nvidia((9, 0));
    let rates = defaults::rates(&info, KernelShape::Gpu, DType::F32);
    let speed = |size: usize| {
        let product = product(1, [size; 3]);
        let Choice { variant, splits, .. } = choose(&info, DType::F32, &product);
        let rate = rates.iter().find(|rated| rated.method == variant.method).unwrap().rate;
        product.work() as f64 / (load(&info, variant.method, &product, splits) / rate + 3000.0 * splits.min(2) as f64)
    };
    for size in 64..4096 {
        assert!(speed(size + 1) > 0.75 * speed(size), "from {size} to {}", size + 1);
    }
}

#[test]
fn strides_past_32_bits_get_a_program_with_long_offsets() {
    let wide = Layout::contiguous(&[128, 1 << 25]).narrow(1, 0, 64, 1);
    let long_offsets = |a: &Layout| {
        Variant::new(TILED_HUGE, DType::U8, &Product::new(a, &Layout::contiguous(&[64, 128]), None)).long_offsets
    };
    assert_eq!((long_offsets(&wide), long_offsets(&Layout::contiguous(&[128, 64]))), (true, false));
}

#[test]
fn the_least_that_a_device_may_offer_is_enough() {
    let least = |info: &mut DeviceInfo| (info.max_group_size, info.local_memory) = (1, 16 << 10);
    let Some(device) = Device::for_tests_with(KernelShape::Gpu, least) else { return };
    assortment(DType::F32).iter().for_each(|case| check(&device, case));
}

#[test]
fn a_new_size_compiles_nothing_and_is_one_launch_on_a_cpu() {
    let Some(device) = Device::for_tests(KernelShape::Cpu) else { return };
    check(&device, &Case::new(DType::F32, [40, 40, 40], [Rows, Rows]));
    let before = device.stats();
    check(&device, &Case::new(DType::F32, [301, 77, 19], [OddColumns, Reversed]).adding(Rows).batched(&[3]));
    assert_eq!((device.stats().compiles, device.stats().launches), (before.compiles, before.launches + 1));
}

#[test]
fn a_kernel_that_does_not_build_is_passed_over_from_then_on() {
    let Some(device) = Device::for_tests(KernelShape::Gpu) else { return };
    let runtime = device.opencl().unwrap();
    lock(&runtime.gemm.rates).insert(DType::F32, [(TILED_SMALL, 100.0), (Method::Direct, 1.0)].map(rated).into());
    let spoilt = Variant::new(TILED_SMALL, DType::F32, &product(1, [64; 3]));
    spoil(runtime, spoilt);
    check(&device, &Case::new(DType::F32, [64, 64, 64], [Rows, Rows]));
    assert_eq!(Vec::from_iter(lock(&runtime.gemm.verdicts).clone()), [(spoilt, false)]);
    assert_eq!(kernel_name(runtime, DType::F32).unwrap(), "direct");
}

fn rated((method, rate): (Method, f64)) -> defaults::Rated {
    defaults::Rated { method, rate }
}

#[test]
fn a_tensor_core_kernel_is_checked_once_and_passed_over_if_it_multiplies_nothing() {
    let Some(device) = with_tensor_cores().filter(|device| super::is_emulated(device.info())) else { return };
    let runtime = device.opencl().unwrap();
    let ladder = [(WGMMA_SMALL, 1e6), (MMA_SMALL, 1e3), (Method::Direct, 1e-3)];
    lock(&runtime.gemm.rates).insert(DType::F16, ladder.map(rated).into());

    // What a driver makes of `wgmma` when the retargeting is lost: it builds and runs.
    let broken = Variant::new(WGMMA_SMALL, DType::F16, &product(1, [64; 3]));
    let mut source = broken.source(runtime.info());
    source.text = source.text.replace("#define WGMMA(a, b) multiply_described(sum, ring, a, b)", "#define WGMMA(a, b)");
    runtime.program(&broken, || source).unwrap();

    let case = Case::new(DType::F16, [70, 72, 64], [Rows, Rows]);
    check(&device, &case);
    assert_eq!(lock(&runtime.gemm.verdicts).get(&broken), Some(&false));
    assert_eq!(kernel_name(runtime, DType::F16).unwrap(), MMA_SMALL.to_string());
    let before = device.stats().launches;
    check(&device, &case);
    assert_eq!(device.stats().launches, before + 1);
}

#[test]
fn a_failure_is_held_against_a_kernel_only_if_another_works() {
    let Some(device) = Device::for_tests(KernelShape::Gpu) else { return };
    let (runtime, large) = (device.opencl().unwrap(), product(1, [2048; 3]));
    lock(&runtime.gemm.rates).insert(DType::F32, [(TILED_MEDIUM, 2.0), (TILED_SMALL, 1.0)].map(rated).into());
    let failing = |methods: &[Method]| {
        let refusal = Error::Driver { call: "clEnqueueNDRangeKernel", code: -5, name: "CL_OUT_OF_RESOURCES" };
        let attempt =
            |choice: Choice| if methods.contains(&choice.variant.method) { Err(refusal.clone()) } else { Ok(()) };
        with_best(runtime, DType::F32, &large, attempt).ok().map(|choice| choice.variant.method)
    };
    assert_eq!(failing(&[TILED_MEDIUM, TILED_SMALL, Method::Direct]), None);
    assert_eq!(failing(&[]), Some(TILED_MEDIUM));
    assert_eq!(failing(&[TILED_MEDIUM]), Some(TILED_SMALL));
    assert_eq!(failing(&[]), Some(TILED_SMALL));
}

#[test]
fn a_product_does_without_scratch_buffers_when_memory_is_short() {
    let Some(device) = Device::for_tests_with(KernelShape::Gpu, |info| info.compute_units = 64) else { return };
    let (runtime, deep) = (device.opencl().unwrap(), product(1, [64, 64, 1 << 16]));
    let full =
        |choice: Choice| if choice.splits > 1 { Err(runtime.pool().out_of_memory(1, String::new())) } else { Ok(()) };
    assert_eq!(with_best(runtime, DType::F32, &deep, full).unwrap().splits, 1);
    assert!(with_best(runtime, DType::F32, &deep, |_| Ok(())).unwrap().splits > 1);
}

#[test]
fn only_hopper_ptx_with_marked_lines_is_retargeted() {
    let retarget = |ptx: &str| retarget_to_sm90a(ptx.as_bytes()).map(|bytes| String::from_utf8(bytes).unwrap());
    let expected = Some(".target sm_90a, texmode_independent\n\twgmma;\0".into());
    assert_eq!(retarget(".target sm_90, texmode_independent\n\t//sm_90a wgmma;\0"), expected);
    assert_eq!(retarget(".target sm_90a, texmode_independent\n\t//sm_90a wgmma;\0"), expected);
    assert_eq!(retarget(".target sm_80\n//sm_90a wgmma;"), None);
    assert_eq!(retarget(".target sm_90\nret;"), None);
}
