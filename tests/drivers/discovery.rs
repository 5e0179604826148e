//! Finding the library and the devices.

use std::os::unix::fs::symlink;
use std::time::Duration;

use cltensor::{Device, DeviceKind, Error, Kernel, Tensor, platforms};

use crate::common::shim::build_shim;
use crate::drivers::harness::*;

fn assert_works(device: &Device) {
    assert_eq!(Tensor::from_slice(&[1, 2, 3], [3], device).unwrap().to_vec::<i32>().unwrap(), [1, 2, 3]);
}

/// The system's loader cannot be removed, so it is hidden behind a file of its name that is useless.
#[test]
fn either_name_of_the_library_is_enough() {
    if let Some(name) = role() {
        assert_eq!(cltensor::diagnose().library().unwrap().name, name);
        return assert_works(&Device::open("opencl:shim gpu").unwrap());
    }
    if !has_pocl() {
        return;
    }
    let real = cltensor::diagnose().library().unwrap().target.clone().unwrap();
    let incomplete = build_shim("libnoflush.so", &["-DWITHOUT_FLUSH"]).unwrap();
    for (present, useless) in [("libOpenCL.so.1", "libOpenCL.so"), ("libOpenCL.so", "libOpenCL.so.1")] {
        let folder = tempfile::tempdir().unwrap();
        symlink(shim_path(), folder.path().join(present)).unwrap();
        symlink(&incomplete, folder.path().join(useless)).unwrap();
        Child::plain()
            .role(present)
            .env("LD_LIBRARY_PATH", folder.path())
            .env("SHIM_REAL", &real)
            .env("SHIM_gpu", "1")
            .run();
    }
}

#[test]
fn a_named_library_that_lacks_a_symbol_is_not_replaced_by_another() {
    let child =
        || Child::plain().env("CLTENSOR_OPENCL_LIBRARY", build_shim("libnoflush.so", &["-DWITHOUT_FLUSH"]).unwrap());
    in_child(child, || {
        assert!(matches!(platforms(), Err(Error::NoOpenCl { .. })));
        assert_eq!((Device::best().unwrap(), Device::all()), (Device::cpu(), vec![]));
        assert_mentions(Device::fallback_reason().unwrap(), &["libnoflush.so", "clFlush", "CLTENSOR_OPENCL_LIBRARY"]);
    });
}

#[test]
fn a_library_with_no_driver_has_no_platforms_and_falls_back() {
    let empty = tempfile::tempdir().unwrap();
    in_child(
        || Child::plain().env("OCL_ICD_VENDORS", empty.path()),
        || {
            assert_eq!((platforms().unwrap(), Device::best().unwrap()), (vec![], Device::cpu()));
            assert_mentions(Device::fallback_reason().unwrap(), &["no driver", "gpuinfo"]);
            assert!(matches!(Device::open("opencl"), Err(Error::NoDevice { .. })));
        },
    );
}

#[test]
fn a_gpu_wins_from_behind_a_broken_platform_an_empty_one_and_a_cpu() {
    on_shim(&[("broken_platform", 1), ("empty_platform", 1), ("gpu", 1)], || {
        let platforms = platforms().unwrap();
        let found: Vec<_> = platforms.iter().map(|each| (each.devices.len(), each.problem.is_some())).collect();
        assert_eq!(found, [(0, true), (0, false), (1, false), (1, false)]);
        let best = Device::best().unwrap();
        assert_eq!(best.to_string(), "opencl:1 (Shim GPU)");
        for selector in ["gpu", "opencl", "opencl:1", "opencl:SHIM"] {
            assert_eq!(Device::open(selector).unwrap(), best);
        }
        assert_eq!(Device::all(), [Device::open("opencl:0").unwrap(), best.clone()]);
        assert!(Device::fallback_reason().is_none());
        assert_works(&best);
    });
}

#[test]
fn a_failing_context_moves_best_on_but_not_a_selector() {
    on_shim(&[("gpu", 1), ("gpu_refuses", 1)], || {
        let best = Device::best().unwrap();
        assert_eq!((best.info().kind, Device::all()), (DeviceKind::OpenClCpu, vec![best.clone()]));
        assert_mentions(Device::open("gpu").unwrap_err(), &["Shim GPU", "clCreateContext", "CL_OUT_OF_RESOURCES"]);
        set("gpu_refuses", 0);
        assert_works(&Device::open("gpu").unwrap());
        assert_eq!(Device::best().unwrap(), best, "one program's tensors must stay on one device");
    });
}

#[test]
fn a_failing_query_hides_only_its_own_fact() {
    const CLOCK_FREQUENCY: i64 = 0x100C;
    on_shim(&[("failing_query", CLOCK_FREQUENCY)], || {
        let device = Device::open("opencl").unwrap();
        assert_eq!(device.info().clock_mhz, 0);
        assert_works(&device);
    });
}

#[test]
fn apples_driver_gives_true_limits_and_times() {
    on_shim(&[("gpu", 1), ("apple", 1), ("no_size_queries", 1), ("kernel_limit", 48)], || {
        let device = Device::open("gpu").unwrap();
        let source = "kernel __attribute__((reqd_work_group_size(4, 1, 1))) void put(global int* out) { *out = 1; }";
        let kernel = Kernel::build(source, "put", &device).unwrap();
        assert_eq!(kernel.max_group_size(), 48);
        let mut out = Tensor::from_slice(&[0], [1], &device).unwrap();
        // SAFETY: the work-items write the one element.
        let (launched, profile) =
            device.profile(|| unsafe { kernel.args().output(&mut out).launch(&[8], None) }).unwrap();
        launched.unwrap();
        assert_eq!((&*profile.rows()[0].name, profile.rows()[0].time), ("put", Duration::from_millis(1)));
    });
}

#[test]
fn a_cpu_runtime_is_picked_before_a_software_gpu() {
    in_child(
        || Child::on_shim(&[("gpu", 1)]).env("SHIM_DEVICE_NAME", "llvmpipe (LLVM 19.1.7, 256 bits)"),
        || assert_eq!(Device::best().unwrap().info().kind, DeviceKind::OpenClCpu),
    );
}

#[test]
fn threads_that_start_together_enumerate_once_and_share_their_devices() {
    on_shim(&[("gpu", 1), ("slow", 1)], || {
        let open = |index: usize| move || Device::open(&format!("opencl:{}", index % 2)).unwrap();
        let threads: Vec<_> = (0..8).map(|index| std::thread::spawn(open(index))).collect();
        for (index, thread) in threads.into_iter().enumerate() {
            assert_eq!(thread.join().unwrap(), Device::all()[index % 2]);
        }
        assert_eq!((get("enumerations"), get("contexts")), (1, 2));
    });
}

#[test]
fn two_devices_of_one_model_are_told_apart() {
    in_child(
        || Child::plain().env("POCL_DEVICES", "pthread pthread"),
        || {
            let [a, b] = [0, 1].map(|index| Tensor::from_slice(&[1], [1], &Device::all()[index]).unwrap());
            assert_eq!(a.device().info().name, b.device().info().name);
            assert_mentions(a.try_add(&b).unwrap_err(), &["opencl:0 (", "opencl:1 (", "to_device"]);
        },
    );
}

#[test]
fn a_selected_device_never_falls_back() {
    in_child(
        || Child::on_shim(&[]).env("CLTENSOR_DEVICE", "gpu"),
        || {
            assert_mentions(Device::best().unwrap_err(), &["\"gpu\"", "opencl:0 (", "CLTENSOR_DEVICE"]);
            assert_mentions(Device::open("cuda").unwrap_err(), &["\"cuda\"", "opencl:<number>"]);
            assert!(Device::fallback_reason().is_none());
        },
    );
}
