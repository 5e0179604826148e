//! Devices that offer little, and what every driver needs from the host.

use cltensor::{Activity, DType, Device, Error, Kernel, ProfileRow, Tensor};

use crate::drivers::harness::*;
use crate::drivers::workload;

/// The least that a device may offer. The shim refuses any launch that asks for more.
pub const MEAGRE: &[(&str, i64)] =
    &[("gpu", 1), ("strict", 1), ("no_fp64", 1), ("kernel_limit", 48), ("local_memory", 16 << 10)];

#[test]
fn a_meagre_gpu_runs_the_mixed_workload() {
    if is_too_slow() {
        return;
    }
    on_shim(MEAGRE, || drop(workload::check(&Device::open("gpu").unwrap())));
}

#[test]
fn fusion_keeps_within_256_bytes_of_arguments() {
    if is_too_slow() {
        return;
    }
    on_shim(MEAGRE, || {
        let sum = |device: &Device| {
            let values: Vec<f32> = (0..4 * 4 * 4 * 4).map(|index| index as f32).collect();
            let orders = [[3, 2, 1, 0], [1, 0, 3, 2], [2, 0, 3, 1]].into_iter().cycle().take(12);
            let term = |order| Tensor::from_slice(&values, [4; 4], device).unwrap().permute(order).unwrap() * 0.5;
            let total = orders.map(term).reduce(|total, term| total + term).unwrap();
            (total.sum([1, 3]).unwrap().to_vec::<f32>().unwrap(), total.to_vec::<f32>().unwrap())
        };
        assert_eq!(sum(&Device::open("gpu").unwrap()), sum(&Device::cpu()));
    });
}

#[test]
fn f64_on_a_device_without_it_is_an_error_that_says_so() {
    on_shim(MEAGRE, || {
        let device = Device::open("gpu").unwrap();
        assert!(!device.supports(DType::F64) && device.supports(DType::F16));
        let attempts = [
            Tensor::zeros([2], DType::F64, &device),
            Tensor::from_slice(&[1.0f64], [1], &device),
            Tensor::ones([2], DType::F32, &device).unwrap().to_dtype(DType::F64),
            Tensor::ones([2], DType::F64, &Device::cpu()).unwrap().to_device(&device),
        ];
        for attempt in attempts {
            let error = attempt.unwrap_err();
            assert!(matches!(error, Error::Unsupported { .. }), "{error}");
            assert_mentions(error, &["Shim GPU", "f64"]);
        }
    });
}

#[test]
fn a_user_kernel_is_launched_within_its_own_limits() {
    on_shim(MEAGRE, || {
        let device = Device::open("gpu").unwrap();
        let source =
            "kernel void rows(global int* out) { out[get_global_id(1) * 128 + get_global_id(0)] = get_global_id(1); }";
        let kernel = Kernel::build(source, "rows", &device).unwrap();
        let mut out = Tensor::from_slice(&[9; 256], [2, 128], &device).unwrap();
        // SAFETY: there is one work-item for each element.
        let mut launch = |local| unsafe { kernel.args().output(&mut out).launch(&[128, 2], local) };
        assert_mentions(launch(Some(&[64, 1])).unwrap_err(), &["[64, 1]", "48 work-items"]);
        assert_mentions(launch(Some(&[2, 2])).unwrap_err(), &["[2, 2]", "[1024, 1, 1]"]);
        launch(None).unwrap();
        assert_eq!((kernel.max_group_size(), out.to_vec::<i32>().unwrap()), (48, [[0; 128], [1; 128]].concat()));
    });
}

#[test]
fn a_request_past_a_limit_is_refused_with_the_sizes_before_the_driver_sees_it() {
    const LARGEST: usize = 1_000_003;
    on_shim(&[("max_allocation", LARGEST as i64), ("global_memory", 2_500_000)], || {
        let device = Device::open("opencl").unwrap();
        let bytes = |count| Tensor::from_slice(&vec![0u8; count], [count], &device);
        // The pool would round these up, past the limit.
        let held = [bytes(LARGEST).unwrap(), bytes(LARGEST).unwrap()];
        let calls = get("calls");
        assert_mentions(bytes(LARGEST + 1).unwrap_err(), &["1000004", "1000003"]);
        assert_mentions(bytes(600_000).unwrap_err(), &["600000", "2000006", "2500000"]);
        let huge = Tensor::ones([1 << 30], DType::F32, &device).and_then(|ones| ones.eval());
        assert!(matches!(huge, Err(Error::OutOfMemory { requested: 4294967296, .. })), "{huge:?}");
        assert_eq!(get("calls"), calls);
        drop(held);
        assert_eq!(bytes(600_000).unwrap().numel(), 600_000);
    });
}

#[test]
fn a_host_that_never_waits_is_held_back_without_draining_the_queue() {
    on_shim(&[], || {
        let device = Device::open("opencl").unwrap();
        let mut total = Tensor::from_slice(&[0i32; 4], [4], &device).unwrap();
        for step in 0..3000 {
            // Each upload's source is gone, and its memory reused, long before the write happens.
            total += Tensor::from_vec(vec![step; 4], [4], &device).unwrap();
            total.eval().unwrap();
        }
        // 6,000 commands have eleven markers, and the host has not waited for the last.
        assert_eq!((get("finishes"), get("marker_waits"), device.stats().waits), (0, 10, 10));
        assert!((512..1024).contains(&get("in_flight")), "{}", get("in_flight"));
        assert_eq!(total.to_vec::<i32>().unwrap(), [2999 * 3000 / 2; 4]);
        assert!(get("most_in_flight") <= 1025, "{}", get("most_in_flight"));
        assert_eq!((get("timed_launches"), get("events")), (0, 0));
    });
}

#[test]
fn flushes_grow_rarer_until_the_queue_is_seen_empty() {
    on_shim(&[], || {
        let device = Device::open("opencl").unwrap();
        let mut total = Tensor::from_slice(&[0i32; 4], [4], &device).unwrap();
        let mut flushes_in = |launches| {
            let before = get("flushes");
            for _ in 0..launches {
                total += 1;
                total.eval().unwrap();
            }
            get("flushes") - before
        };
        let early = flushes_in(200);
        let late = flushes_in(200);
        assert!((8..16).contains(&early) && (2..6).contains(&late), "{early} and {late}");
        device.synchronize().unwrap();
        assert_eq!(flushes_in(200), early);
    });
}

#[test]
fn only_the_arguments_that_changed_are_set() {
    on_shim(&[], || {
        let device = Device::open("opencl").unwrap();
        let source = "kernel void add(global int* total, int term, local int* room) { *total += *room = term; }";
        let kernel = Kernel::build(source, "add", &device).unwrap();
        let zero = || Tensor::from_slice(&[0], [1], &device).unwrap();
        let arguments_set = |total: &mut Tensor, term: i32, room: usize| {
            let before = get("arguments_set");
            // SAFETY: one work-item touches one element of each.
            unsafe { kernel.args().output(total).scalar(term).local::<i32>(room).launch(&[1], None) }.unwrap();
            get("arguments_set") - before
        };
        let mut total = zero();
        let counts = [(1, 1), (1, 1), (5, 1), (5, 2)].map(|(term, room)| arguments_set(&mut total, term, room));
        assert_eq!((counts, total.item::<i32>().unwrap()), ([3, 0, 1, 1], 12));

        // The driver is likely to give each new buffer the address of the one before.
        for _ in 0..20 {
            drop(total);
            device.empty_cache();
            total = zero();
            assert_eq!((arguments_set(&mut total, 5, 2), total.item::<i32>().unwrap()), (1, 5));
        }
    });
}

/// A program that is compiled once cannot have these numbers in its text, in any locale.
#[test]
fn numbers_are_arguments() {
    on_shim(&[], || {
        let device = Device::open("opencl").unwrap();
        for (count, scale) in [(1000, 0.5), (3000, 1234.5), (5000, 1e-3)] {
            let y = Tensor::from_slice(&vec![1.0f32; count], [count], &device).unwrap() * scale + 1.0;
            assert_eq!(y.to_vec::<f32>().unwrap(), vec![scale + 1.0f32; count]);
        }
        assert_eq!(get("programs"), 1);
    });
}

#[test]
fn large_transfers_are_pinned_only_for_a_discrete_device() {
    on_shim(&[("gpu", 1)], || {
        let data: Vec<u32> = (0..3_000_001).collect();
        for (selector, maps) in [("opencl:0", 0), ("gpu", 1)] {
            let tensor = Tensor::from_slice(&data, [data.len()], &Device::open(selector).unwrap()).unwrap();
            assert!(tensor.to_vec::<u32>().unwrap() == data);
            assert_eq!(get("maps"), maps);
        }
    });
}

#[test]
fn pinned_memory_keeps_within_the_largest_buffer() {
    on_shim(&[("gpu", 1), ("max_allocation", 1 << 20)], || {
        let data = vec![7u8; 1 << 20];
        let tensor = Tensor::from_slice(&data, [data.len()], &Device::open("gpu").unwrap()).unwrap();
        assert!(tensor.to_vec::<u8>().unwrap() == data);
    });
}

#[test]
fn integer_division_by_zero_does_not_trap() {
    in_child(
        || Child::plain().env("POCL_SIGFPE_HANDLER", "0"),
        || {
            let tensor =
                |values: [i32; 2]| Tensor::from_slice(&values, [2], &Device::open("opencl:0").unwrap()).unwrap();
            let x = tensor([7, i32::MIN]);
            let y = tensor([0, -1]);
            let all = x.floor_divide(&y).unwrap() + x.remainder(&y).unwrap() + x.fmod(&y).unwrap();
            assert_eq!(all.to_vec::<i32>().unwrap(), [0, i32::MIN]);
        },
    );
}

#[test]
#[ignore = "builds a dozen programs twice; run by `.ci/drivers load`"]
fn the_self_test_cuts_every_kernel_of_its_last_group() {
    on_shim(&[("gpu", 1)], || {
        for selector in ["opencl:0", "gpu"] {
            let device = Device::open(selector).unwrap();
            let (report, profile) = device.profile(|| cltensor::self_test_group(&device, "cut launches")).unwrap();
            assert_eq!(report.unwrap().failures, [""; 0]);
            let rows = profile.rows();
            for name in ["map", "sum", "matmul", "softmax", "cumsum", "sort", "gather", "scatter_add", "compact"] {
                let is_cut = |row: &ProfileRow| row.activity == Activity::Kernel && row.calls > 1;
                assert!(rows.iter().any(|row| row.name.starts_with(name) && is_cut(row)), "{name}: {profile}");
            }
        }
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_cpu_device_that_the_host_refuses_memory_gives_an_error() {
    in_child(Child::plain, || {
        let device = Device::open("opencl:portable").unwrap();
        let filled =
            |count: usize| Tensor::ones([count], DType::F32, &device)?.eval().and_then(|()| device.synchronize());
        filled(1000).unwrap();
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let kib = status
            .lines()
            .find_map(|line| line.strip_prefix("VmSize:")?.strip_suffix("kB")?.trim().parse::<u64>().ok());
        let cap = format!("--as={}", (kib.unwrap() << 10) + (100 << 20));
        let capped =
            std::process::Command::new("prlimit").args(["--pid", &std::process::id().to_string(), &cap]).status();
        if !capped.is_ok_and(|status| status.success()) {
            return skip("prlimit cannot cap this process's memory");
        }
        let error = filled(30 << 20).unwrap_err();
        assert!(matches!(error, Error::OutOfMemory { .. }) && error.to_string().contains("CL_"), "{error}");
        filled(1000).unwrap();
    });
}
