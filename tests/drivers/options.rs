//! Devices that are opened with options of their own.

use cltensor::{Device, DeviceOptions, Error, KernelStyle, Tensor};

use super::harness::*;
use super::workload::one_kernel;

fn programs_built_with(options: &DeviceOptions) -> u64 {
    let device = Device::open_with("opencl", options).unwrap();
    one_kernel(&device).unwrap();
    device.stats().compiles
}

#[test]
fn each_style_has_its_own_programs_in_the_chosen_folder_and_no_cache_reads_none() {
    on_shim(&[], || {
        let folder = tempfile::tempdir().unwrap();
        let cached = DeviceOptions::default().cache_dir(folder.path());
        let in_style = |style| programs_built_with(&cached.clone().kernels(style));
        assert_eq!([programs_built_with(&cached), in_style(KernelStyle::Cpu), in_style(KernelStyle::Gpu)], [1, 0, 1]);
        assert_eq!(programs_built_with(&cached.no_cache()), 1);
    });
}

#[test]
fn an_option_overrules_its_variable_and_a_wrong_variable_is_named() {
    in_child(
        || Child::plain().env("CLTENSOR_KERNELS", "vector"),
        || {
            let options = DeviceOptions::default();
            assert_mentions(Device::open_with("opencl", &options).unwrap_err(), &["CLTENSOR_KERNELS", "vector"]);
            Device::open_with("opencl", &options.kernels(KernelStyle::Cpu)).unwrap();
        },
    );
}

#[test]
fn idle_memory_is_capped_by_its_option_or_else_its_variable() {
    in_child(
        || Child::plain().env("CLTENSOR_MAX_IDLE_BYTES", "3M"),
        || {
            let idle_mib = |device: Device| {
                drop([0; 5].map(|_| Tensor::from_vec(vec![0u8; 1 << 20], [1 << 20], &device).unwrap()));
                device.stats().bytes_cached >> 20
            };
            for selector in ["cpu", "opencl"] {
                let capped = |bytes| Device::open_with(selector, &DeviceOptions::default().max_idle_bytes(bytes));
                let devices = [Device::open(selector), capped(0), capped(4 << 20), capped(u64::MAX)];
                assert_eq!(devices.map(|device| idle_mib(device.unwrap())), [3, 0, 4, 5]);
            }
        },
    );
}

#[test]
fn a_cap_that_is_no_size_is_named() {
    in_child(
        || Child::plain().env("CLTENSOR_MAX_IDLE_BYTES", "1.5 GB"),
        || {
            for opened in [Device::best(), Device::open("cpu"), Device::open("opencl")] {
                assert_mentions(opened.unwrap_err(), &["CLTENSOR_MAX_IDLE_BYTES", "1.5 GB", "512M"]);
            }
        },
    );
}

#[test]
fn a_separate_device_shares_nothing_and_closes_with_its_last_tensor() {
    on_shim(&[], || {
        let handles = || ["contexts", "queues", "buffers", "events", "programs", "kernels"].map(get);
        let shared = Device::open("opencl").unwrap();
        let before = handles();
        let device = Device::open_with("opencl", &DeviceOptions::default()).unwrap();
        let x = Tensor::from_slice(&[1.0f32, 2.0, 3.0], [3], &device).unwrap() * 2.0 + 1.0;
        drop(device);
        assert_eq!(x.to_vec::<f32>().unwrap(), [3.0, 5.0, 7.0]);
        assert_eq!((x.device().stats().launches, shared.stats().launches), (1, 0));

        let elsewhere = Tensor::zeros([3], x.dtype(), &shared).unwrap();
        assert!(matches!(x.try_add(&elsewhere), Err(Error::DeviceMismatch { .. })));
        // It is dropped with a launch in flight.
        (x * 2.0 + 1.0).eval().unwrap();
        drop(elsewhere);
        shared.empty_cache();
        assert_eq!(handles(), before);
    });
}
