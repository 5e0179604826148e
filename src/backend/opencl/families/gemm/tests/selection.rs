//! Which kernel a product gets, and what happens when that one will not do.

use super::super::choose::{Choice, Chooser, busiest_core_work};
use super::super::config::*;
use super::super::instructions::MatrixUnit;
use super::super::source::{self, retarget_to_sm90a};
use super::super::stand_ins::is_emulated;
use super::super::variant::Variant;
use super::super::{Knowledge, defaults, kernel_name, with_best};
use super::cards::{amd, gpu, intel, nvidia};
use super::cases::{Case, Lay::*, assortment};
use super::matrix_units::with_units_for;
use super::{Key, check, force, is_too_large, open, open_with, skip, spoil};
use crate::backend::Backend;
use crate::backend::opencl::{KernelStyle, Runtime};
use crate::layout::Layout;
use crate::plan::Expression;
use crate::plan::gemm::Product;
use crate::sync::lock;
use crate::testing::ran_apart;
use crate::{DType, DeviceInfo, DeviceKind, Error};

pub(super) fn product(batches: usize, [m, n, k]: [usize; 3]) -> Product {
    Product::new(&Layout::contiguous(&[batches, m, k]), &Layout::contiguous(&[batches, k, n]), None)
}

pub(super) fn choose(info: &DeviceInfo, dtype: DType, product: &Product) -> Choice {
    let style = KernelStyle::Gpu;
    let rates = defaults::rates(info, KernelStyle::Gpu, dtype);
    Chooser {
        info,
        style,
        integer_dots: None,
        dtype,
        b_dtype: if product.blocks.is_some() { DType::U32 } else { dtype },
        rates: &rates,
        is_usable: &|_| true,
        has_scratch: true,
    }
    .choose(product)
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
        (amd("gfx906:sramecc+:xnack-", 60, 64), DType::F16, MatrixUnit::Dot2.large_config()),
        (amd("gfx1030", 40, 32), DType::F16, MatrixUnit::Dot2.large_config()),
        (amd("gfx1030", 40, 32), DType::BF16, TILED_LARGE),
        (amd("gfx1010", 20, 32), DType::F16, TILED_LARGE),
        (amd("gfx1100", 48, 32), DType::F16, MatrixUnit::Rdna3.large_config()),
        (amd("gfx1100", 48, 64), DType::F16, TILED_LARGE),
        (
            DeviceInfo { sub_group_sizes: vec![], ..amd("AMD Radeon (radeonsi, gfx1100)", 96, 0) },
            DType::F16,
            TILED_LARGE,
        ),
        (amd("gfx1201", 32, 32), DType::BF16, MatrixUnit::Rdna4.large_config()),
        (amd("gfx90a:sramecc+:xnack-", 110, 64), DType::BF16, MatrixUnit::Cdna.large_config()),
        (amd("gfx90a:sramecc+:xnack-", 110, 64), DType::F16, TILED_LARGE),
        (amd("gfx90a:sramecc+:xnack-", 110, 64), DType::F32, TILED_LARGE),
        (amd("gfx942:sramecc+:xnack-", 304, 64), DType::F16, MatrixUnit::Cdna.large_config()),
        (amd("gfx1100", 48, 32), DType::F64, TILED_MEDIUM),
        (intel(160, &[16, 32], true), DType::F64, TILED_SMALL),
        (intel(96, &[8, 16, 32], false), DType::F16, TILED_MEDIUM),
        (intel(512, &[8, 16, 32], true), DType::F16, MatrixUnit::Xmx { lanes: 8 }.large_config()),
        (intel(160, &[16, 32], true), DType::BF16, MatrixUnit::Xmx { lanes: 16 }.large_config()),
        (gpu("Apple", "Apple M2", 10), DType::F16, TILED_MEDIUM),
        (gpu("ARM", "Mali-G710", 10), DType::F32, PACKED_LARGE),
        (gpu("QUALCOMM", "Adreno(TM) 740", 6), DType::F32, PACKED_LARGE),
        (DeviceInfo { max_group_size: 64, ..nvidia((9, 0)) }, DType::F16, TILED_SMALL),
        (DeviceInfo { local_memory: 1024, ..gpu("", "", 4) }, DType::F32, Config::Direct),
    ];
    for (info, dtype, config) in table {
        let choice = choose(&info, dtype, &product(1, [4096; 3]));
        assert_eq!((choice.variant.config, choice.splits), (config, 1), "{} in {dtype}", info.vendor);
    }
}

#[test]
fn the_sizes_of_a_product_pick_its_kind_of_kernel() {
    let pick = |dtype, batches, sizes| {
        let choice = choose(&nvidia((9, 0)), dtype, &product(batches, sizes));
        (choice.variant.config, choice.transposed, choice.splits > 1)
    };
    assert_eq!(pick(DType::F32, 1, [1, 4096, 4096]), (Config::GemvGpu, false, false));
    assert_eq!(pick(DType::F32, 1, [4096, 16, 4096]), (Config::GemvGpu, true, false));
    assert_eq!(pick(DType::F32, 1, [2, 2, 1 << 20]), (Config::GemvGpu, false, true));
    assert_eq!(pick(DType::F16, 1, [16, 4096, 4096]), (MMA_SMALL, false, true));
    assert_eq!(pick(DType::F32, 100_000, [4, 4, 4]), (Config::Direct, false, false));
    assert_eq!(pick(DType::F32, 1, [256, 256, 64]), (TILED_SMALL, false, false));
    assert_eq!(pick(DType::F16, 96, [512, 512, 64]), (MMA_LARGE, false, false));
    assert!(matches!(pick(DType::F32, 1, [128, 128, 1 << 16]), (Config::Tiled { .. }, false, true)));
}

#[test]
fn k_is_not_split_where_there_are_tiles_for_every_one_of_intels_cores() {
    assert_eq!(choose(&intel(512, &[8, 16, 32], true), DType::F32, &product(1, [1024; 3])).splits, 1);
}

#[test]
fn no_size_leaves_much_more_of_the_device_idle_than_the_size_before() {
    let info = nvidia((9, 0));
    let rates = defaults::rates(&info, KernelStyle::Gpu, DType::F32);
    let speed = |size: usize| {
        let product = product(1, [size; 3]);
        let Choice { variant, splits, .. } = choose(&info, DType::F32, &product);
        let rate = rates.iter().find(|rated| rated.config == variant.config).unwrap().rate;
        product.work() as f64
            / (busiest_core_work(&info, variant.config, &product, splits) / rate + 3000.0 * splits.min(2) as f64)
    };
    for size in 64..4096 {
        assert!(speed(size + 1) > 0.75 * speed(size), "from {size} to {}", size + 1);
    }
}

#[test]
fn strides_past_32_bits_get_a_program_with_long_offsets() {
    let wide = Layout::contiguous(&[128, 1 << 25]).narrow(1, 0, 64, 1);
    let long_offsets = |a: &Layout| {
        Variant::new(TILED_HUGE, [DType::U8; 2], &Product::new(a, &Layout::contiguous(&[64, 128]), None)).long_offsets
    };
    assert_eq!((long_offsets(&wide), long_offsets(&Layout::contiguous(&[128, 64]))), (true, false));
}

#[test]
fn the_least_that_a_device_may_offer_is_enough() {
    if ran_apart() {
        return;
    }
    let least = |info: &mut DeviceInfo| (info.max_group_size, info.local_memory) = (1, 16 << 10);
    let Some(device) = open_with(KernelStyle::Gpu, least) else { return };
    assortment(DType::F32).iter().for_each(|case| check(&device, case));
}

#[test]
fn a_new_size_compiles_nothing_and_is_one_launch_on_a_cpu() {
    if ran_apart() {
        return;
    }
    let Some(device) = open(KernelStyle::Cpu) else { return };
    check(&device, &Case::new(DType::F32, [40, 40, 40], [Rows, Rows]));
    let before = device.stats();
    check(&device, &Case::new(DType::F32, [301, 77, 19], [OddColumns, Reversed]).adding(Rows).batched(&[3]));
    assert_eq!((device.stats().compiles, device.stats().launches), (before.compiles, before.launches + 1));
}

#[test]
fn a_kernel_that_does_not_build_is_passed_over_from_then_on() {
    let Some(device) = open(KernelStyle::Gpu) else { return };
    let runtime = device.opencl().unwrap();
    set_rates(runtime, DType::F32, &[(TILED_SMALL, 100.0), (Config::Direct, 1.0)]);
    let spoilt = Variant::new(TILED_SMALL, [DType::F32; 2], &product(1, [64; 3]));
    spoil(runtime, spoilt);
    check(&device, &Case::new(DType::F32, [64, 64, 64], [Rows, Rows]));
    assert_eq!(failed(runtime), [spoilt]);
    assert_eq!(kernel_name(runtime, DType::F32).unwrap(), "direct");
}

#[test]
fn a_forced_kernel_that_does_not_build_fails_its_test_on_any_gpu() {
    let Some(device) = open_with(KernelStyle::Gpu, |info| info.kind = DeviceKind::Gpu) else { return };
    spoil(device.opencl().unwrap(), Variant::new(TILED_SMALL, [DType::F32; 2], &product(1, [64; 3])));
    let forced = || force(&device, TILED_SMALL, 1, &Case::new(DType::F32, [64; 3], [Rows, Rows]));
    let message = std::panic::catch_unwind(forced).unwrap_err().downcast::<String>().unwrap();
    assert!(message.contains("cannot build the kernel spoilt"), "{message}");
}

#[test]
fn a_forced_kernel_may_lack_room_only_on_a_card_that_would_not_pick_it() {
    let no_room = Error::Driver { call: "clEnqueueNDRangeKernel", code: -5, name: "CL_OUT_OF_RESOURCES" };
    let no_build = Error::Build { name: "matmul".into(), log: "an internal error".into() };
    let adreno = gpu("QUALCOMM", "Adreno(TM) 740", 6);
    assert!(is_too_large(&adreno, TILED_HUGE, DType::F32, &no_room));
    assert!(!is_too_large(&adreno, TILED_HUGE, DType::F32, &no_build));
    assert!(!is_too_large(&adreno, TILED_MEDIUM, DType::F32, &no_room));
    assert!(!is_too_large(&nvidia((8, 9)), MMA_LARGE, DType::F16, &no_room));
}

pub(super) fn set_rates(runtime: &Runtime, dtype: DType, rates: &[(Config, f64)]) {
    let rates = rates.iter().map(|&(config, rate)| defaults::Rated { config, rate });
    lock(&runtime.notes::<Knowledge>().rates).insert(dtype, rates.collect());
}

pub(super) fn failed(runtime: &Runtime) -> Vec<Variant> {
    lock(&runtime.notes::<Knowledge>().failed).iter().copied().collect()
}

/// Changes the text of the first config's program so that it builds and runs and is wrong, and sees the second take
/// over.
pub(super) fn passes_over(device: &crate::Device, dtype: DType, [first, second]: [Config; 2], from: &str, to: &str) {
    let runtime = device.opencl().unwrap();
    set_rates(runtime, dtype, &[(first, 1e6), (second, 1e3)]);
    let broken = Variant::new(first, [dtype; 2], &product(1, [64; 3]));
    let mut source = source::gemm(broken, None, runtime.info());
    assert!(source.text.contains(from));
    source.text = source.text.replace(from, to);
    runtime.program(&Key::Gemm(broken, None), || source).unwrap();

    let case = Case::new(dtype, [70, 72, 64], [Rows, Rows]);
    check(device, &case);
    assert_eq!((failed(runtime), kernel_name(runtime, dtype).unwrap()), (vec![broken], second.to_string()));
    let before = device.stats().launches;
    check(device, &case);
    assert_eq!(device.stats().launches, before + 1);
}

#[test]
fn a_tensor_core_kernel_is_checked_once_and_passed_over_if_it_multiplies_nothing() {
    if ran_apart() {
        return;
    }
    let Some(device) = with_units_for(WGMMA_SMALL, DType::F16) else { return };
    // What a driver makes of `wgmma` when the retargeting is lost.
    let from = "multiply_described(acc, warp->ring, a, b)";
    let to = "";
    match is_emulated(device.info()) {
        true => passes_over(&device, DType::F16, [WGMMA_SMALL, MMA_SMALL], from, to),
        false => skip("this breaks the stand-in, and the device has the real instruction"),
    }
}

#[test]
fn on_a_gpu_a_portable_kernel_is_checked_once_and_passed_over_if_it_is_miscompiled() {
    let Some(device) = open_with(KernelStyle::Gpu, |info| info.kind = DeviceKind::Gpu) else { return };
    // Only the store for odd strides is wrong, which this product does not use.
    let from = "store(epilogue, row + e, column, staging[e * ITEMS]);";
    let to = "store(epilogue, row + e, column, staging[0]);";
    passes_over(&device, DType::F32, [TILED_SMALL, Config::Direct], from, to);
}

#[test]
#[ignore = "builds many programs; .ci/matrix-units runs it"]
fn every_kind_of_kernel_passes_its_check() {
    let as_gpu = |info: &mut DeviceInfo| (info.kind, info.max_group_size) = (DeviceKind::Gpu, 64);
    let device = open_with(KernelStyle::Gpu, as_gpu).unwrap();
    for (dtype, b_dtype) in [(DType::F32, DType::BF16), (DType::I8, DType::I8)] {
        assortment(dtype).into_iter().for_each(|case| check(&device, &case.with_b(b_dtype)));
    }
    assert_eq!(failed(device.opencl().unwrap()), []);
    let checked: Vec<(Variant, bool, Option<Expression>)> = device.opencl().unwrap().checked();
    for config in [TILED_SMALL, Config::GemvGpu, Config::Direct] {
        assert!(checked.iter().any(|programs| programs.0.config == config), "{config} was not checked");
    }

    let config = MatrixUnit::Xmx { lanes: 8 }.small_config();
    let device = with_units_for(config, DType::F16).unwrap();
    set_rates(device.opencl().unwrap(), DType::F16, &[(config, 1.0)]);
    assert_eq!(kernel_name(device.opencl().unwrap(), DType::F16).unwrap(), "dpas 64x64");
}

#[test]
fn a_failure_is_held_against_a_kernel_only_if_another_works() {
    let Some(device) = open(KernelStyle::Gpu) else { return };
    let runtime = device.opencl().unwrap();
    let large = product(1, [2048; 3]);
    set_rates(runtime, DType::F32, &[(TILED_MEDIUM, 2.0), (TILED_SMALL, 1.0)]);
    let failing = |configs: &[Config]| {
        let refusal = Error::Driver { call: "clEnqueueNDRangeKernel", code: -5, name: "CL_OUT_OF_RESOURCES" };
        let attempt =
            |choice: Choice| if configs.contains(&choice.variant.config) { Err(refusal.clone()) } else { Ok(choice) };
        with_best(runtime, [DType::F32; 2], &large, attempt).ok().map(|choice| choice.variant.config)
    };
    assert_eq!(failing(&[TILED_MEDIUM, TILED_SMALL, Config::Direct]), None);
    assert_eq!(failing(&[]), Some(TILED_MEDIUM));
    assert_eq!(failing(&[TILED_MEDIUM]), Some(TILED_SMALL));
    assert_eq!(failing(&[]), Some(TILED_SMALL));
}

#[test]
fn a_product_does_without_scratch_buffers_when_memory_is_short() {
    let Some(device) = open_with(KernelStyle::Gpu, |info| info.compute_units = 64) else { return };
    let runtime = device.opencl().unwrap();
    let deep = product(1, [64, 64, 1 << 16]);
    let full = |choice: Choice| {
        if choice.splits > 1 { Err(runtime.pool().out_of_memory(1, String::new())) } else { Ok(choice) }
    };
    assert_eq!(with_best(runtime, [DType::F32; 2], &deep, full).unwrap().splits, 1);
    assert!(with_best(runtime, [DType::F32; 2], &deep, Ok).unwrap().splits > 1);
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
