//! A failure at each driver call in turn, failures that last, and a lost device.

use std::collections::BTreeSet;

use cltensor::optim::{Adam, Optimizer};
use cltensor::{DType, Device, DeviceKind, Error, Kernel, Tensor};

use crate::drivers::harness::*;
use crate::drivers::workload;

const ALLOCATION_FAILURE: i64 = -4;
const OUT_OF_RESOURCES: i64 = -5;
const OUT_OF_HOST_MEMORY: i64 = -6;
const INVALID_COMMAND_QUEUE: i64 = -36;
const INVALID_OPERATION: i64 = -59;
const UNTIL_STOPPED: i64 = i64::MAX;

/// Makes `count` calls fail, after `spared` that work.
fn fail(spared: i64, count: i64, code: i64) {
    set("fail_at", get("calls") + 1 + spared);
    set("fail_code", code);
    set("fail_count", count);
}

fn stop_failing() {
    set("fail_count", 0);
}

fn handles(device: &Device) -> [i64; 6] {
    device.empty_cache();
    ["contexts", "queues", "buffers", "events", "programs", "kernels"].map(get)
}

#[test]
fn a_failure_at_any_call_of_a_mixed_workload_loses_nothing() {
    if is_too_slow() {
        return;
    }
    on_shim(&[("gpu", 1)], || {
        let device = Device::open("gpu").unwrap();
        let expected = workload::check(&device);
        let idle = handles(&device);
        let start = get("calls");
        workload::without_errors(&device);
        let calls = get("calls") - start;
        assert_eq!(handles(&device), idle);

        for (count, code) in [(1, ALLOCATION_FAILURE), (1, INVALID_OPERATION), (UNTIL_STOPPED, OUT_OF_HOST_MEMORY)] {
            let mut errors = 0;
            for spared in 0..calls {
                let failures = get("failures");
                fail(spared, count, code);
                let found = workload::run(&device, |error| {
                    assert!(
                        matches!(error, Error::Driver { .. } | Error::OutOfMemory { .. }),
                        "call {spared}: {error}"
                    );
                    assert_mentions(error, &[" failed with CL_", &format!("({code})")]);
                    stop_failing();
                    errors += 1;
                });
                stop_failing();
                assert!(get("failures") > failures, "call {spared} of {calls} was never reached");
                assert!(found == expected, "a wrong answer after {code} at call {spared}");
                // A second try may group the pending work differently, and so keep another program.
                assert_eq!((&handles(&device)[..4], device.stats().bytes_in_use), (&idle[..4], 0), "call {spared}");
            }
            // A single lack of memory is always overcome; anything else must reach the caller.
            assert_eq!(errors == 0, code == ALLOCATION_FAILURE, "{errors} errors from {code}");
        }
    });
}

#[test]
fn a_step_of_an_optimiser_that_meets_a_failure_is_whole_or_not_made() {
    on_shim(&[], || {
        let device = Device::open("opencl").unwrap();
        let pair = |first: f32| [first, 2.0].map(|value| Tensor::from_vec(vec![value; 5], [5], &device).unwrap());
        let values = |model: &[Tensor; 2]| model.each_ref().map(|part| part.to_vec::<f32>().unwrap());
        // The failure comes in the step of this number. Gives whether it was refused, if it came at all, and the
        // result.
        let train = |failing: usize, spared: i64| {
            let mut model = pair(1.0);
            let gradients = pair(-3.0);
            let mut adam = Adam::new(0.1);
            let mut outcome = None;
            for number in 0..3 {
                let before = values(&model);
                let failures = get("failures");
                fail(spared, if number == failing { UNTIL_STOPPED } else { 0 }, OUT_OF_HOST_MEMORY);
                let is_refused = adam.step(&mut model, &gradients).is_err();
                stop_failing();
                outcome = outcome.or((get("failures") > failures).then_some(is_refused));
                if is_refused {
                    assert_eq!(values(&model), before, "call {spared} of step {failing}");
                    adam.step(&mut model, &gradients).unwrap();
                }
            }
            (outcome, values(&model))
        };
        let expected = train(3, 0).1;
        let mut outcomes = BTreeSet::new();
        for failing in 0..2 {
            for spared in 0.. {
                let (Some(is_refused), found) = train(failing, spared) else { break };
                assert_eq!(found, expected, "call {spared} of step {failing}");
                outcomes.insert(is_refused);
            }
        }
        assert_eq!(outcomes.len(), 2);
    });
}

/// The device list, a context and a build happen once in a process, so each failure there gets a process of its own.
#[test]
fn a_failure_at_any_call_of_start_up_is_overcome_or_reported() {
    if is_too_slow() {
        return;
    }
    if role().is_some() {
        let work = || {
            let device = Device::open("opencl")?;
            workload::one_kernel(&device).map(|()| device)
        };
        let first = work();
        println!("calls={}", get("calls"));
        stop_failing();
        match first.or_else(|_| work()) {
            Ok(device) => {
                // A device that would not tell its type is no CPU, and gets the program that checks its halves.
                let programs = if device.info().kind == DeviceKind::OpenClCpu { 1 } else { 2 };
                assert_eq!(handles(&device), [1, 1, 0, 0, programs, programs]);
            }
            // What could not be listed stays missing.
            Err(error) => {
                assert!(matches!(error, Error::NoDevice { .. } | Error::Driver { .. }), "{error}");
                assert_eq!((get("contexts"), Device::best().unwrap()), (0, Device::cpu()));
            }
        }
    } else if has_pocl() {
        // Two failures in a row defeat the one retry.
        let child = |at, cache: &std::path::Path| {
            let knobs = [("fail_at", at), ("fail_count", 2), ("fail_code", OUT_OF_HOST_MEMORY)];
            Child::on_shim(&knobs).env("CLTENSOR_CACHE_DIR", cache).run()
        };
        let fresh = || tempfile::tempdir().unwrap();
        let warm = fresh();
        let from_source = printed(&child(UNTIL_STOPPED, warm.path()), "calls");
        let from_cache = printed(&child(UNTIL_STOPPED, warm.path()), "calls");
        (1..=from_cache).for_each(|at| drop(child(at, warm.path())));
        // The two runs differ only from the build onwards, which is well within this many calls of the end.
        (from_source - 30..=from_source).for_each(|at| drop(child(at, fresh().path())));
    }
}

#[test]
fn a_failure_at_any_call_of_a_profile_leaks_nothing_and_turns_it_off() {
    on_shim(&[], || {
        let device = Device::open("opencl").unwrap();
        let profile = || device.profile(|| workload::one_kernel(&device)).and_then(|(result, _)| result);
        profile().unwrap();
        let idle = handles(&device);
        let start = get("calls");
        profile().unwrap();
        for spared in 0..get("calls") - start {
            fail(spared, UNTIL_STOPPED, OUT_OF_HOST_MEMORY);
            drop(profile());
            stop_failing();
            let events = get("timed_launches");
            workload::one_kernel(&device).unwrap();
            assert_eq!((handles(&device), get("timed_launches")), (idle, events), "call {spared}");
        }
    });
}

#[test]
fn a_buffer_that_fails_at_first_use_empties_the_pool_and_is_tried_again() {
    on_shim(&[("true_memory", 8 << 20)], || {
        let device = Device::open("opencl").unwrap();
        let upload = |mib: usize| Tensor::from_slice(&vec![1u8; mib << 20], [mib << 20], &device);
        drop(upload(6).unwrap());
        let held = upload(4).unwrap();
        assert_eq!(device.stats().bytes_cached, 0);

        let pending = &held + 1;
        let also_held = upload(3).unwrap();
        let error = pending.eval().unwrap_err();
        assert!(matches!(error, Error::OutOfMemory { requested: 4194304, .. }), "{error}");
        drop(also_held);
        assert!(pending.to_vec::<u8>().unwrap() == vec![2; 4 << 20]);
    });
}

#[test]
fn a_lost_device_says_so_from_then_on_and_others_go_on_working() {
    if let Some(code) = role() {
        let gpu = Device::open("gpu").unwrap();
        let other = Device::open("opencl:0").unwrap();
        let mut x = Tensor::from_slice(&[1.0f32, 2.0, 3.0], [3], &gpu).unwrap();
        let pending = &x * 2.0 + 1.0;
        set("gpu_lost", code.parse().unwrap());
        let first = x.to_vec::<f32>().map(drop);
        // Some drivers answer again after a reset, with whatever the memory then holds.
        set("gpu_lost", 0);
        let later = [
            x.to_vec::<f32>().map(drop),
            pending.eval(),
            x.sum(..).and_then(|sum| sum.eval()),
            Tensor::ones([4], DType::F32, &gpu).and_then(|ones| ones.eval()),
            Tensor::from_slice(&[1], [1], &gpu).map(drop),
            x.to_device(&other).map(drop),
            x.raw_buffer().map(drop),
            Kernel::build("kernel void empty() {}", "empty", &gpu).map(drop),
            gpu.profile(|| ()).map(drop),
            gpu.synchronize(),
        ];
        for (index, result) in [first].into_iter().chain(later).enumerate() {
            assert!(matches!(result, Err(Error::DeviceLost { .. })), "call {index}: {result:?}");
        }
        assert_mentions(&x, &["opencl:1 (Shim GPU) is lost", &code]);
        workload::one_kernel(&other).unwrap();
    } else if has_pocl() {
        for code in [OUT_OF_RESOURCES, INVALID_COMMAND_QUEUE] {
            Child::on_shim(&[("gpu", 1)]).role(&code.to_string()).run();
        }
    }
}

#[test]
fn a_reset_that_shows_only_in_events_is_never_read_as_data() {
    if let Some(wait) = role() {
        let gpu = Device::open("gpu").unwrap();
        let count = if wait == "staged read" { 3 << 20 } else { 3 };
        let x = Tensor::from_vec(vec![1u8; count], [count], &gpu).unwrap();
        set("gpu_reset", if wait == "read" { OUT_OF_HOST_MEMORY } else { OUT_OF_RESOURCES });
        let first = if wait == "synchronize" { gpu.synchronize() } else { x.to_vec::<u8>().map(drop) };
        set("gpu_reset", 0);
        for result in [first, x.to_vec::<u8>().map(drop)] {
            assert!(matches!(result, Err(Error::DeviceLost { .. })), "{result:?}");
            assert_mentions(result.unwrap_err(), &["queued work failed with CL_OUT_OF_"]);
        }
        assert_eq!(get("events"), 0);
    } else if has_pocl() {
        for wait in ["read", "staged read", "synchronize"] {
            Child::on_shim(&[("gpu", 1)]).role(wait).run();
        }
    }
}

/// Adds 1 in each of so many launches, and does not wait.
fn count_up(total: &mut Tensor, launches: usize) -> Result<(), Error> {
    (0..launches).try_for_each(|_| total.try_add_assign(1).and_then(|()| total.eval()))
}

#[test]
fn a_reset_stops_a_host_that_never_waits() {
    in_child(
        || Child::on_shim(&[("gpu", 1)]),
        || {
            let mut total = Tensor::from_slice(&[0], [1], &Device::open("gpu").unwrap()).unwrap();
            count_up(&mut total, 1).unwrap();
            set("gpu_reset", OUT_OF_RESOURCES);
            let error = count_up(&mut total, 1025).unwrap_err();
            assert!(matches!(error, Error::DeviceLost { .. }), "{error}");
            assert_eq!(get("marker_waits"), 1);
        },
    );
}

#[test]
fn a_failure_while_the_host_is_held_back_loses_no_launch_and_repeats_none() {
    on_shim(&[], || {
        let device = Device::open("opencl").unwrap();
        // The calls are the marker's enqueue, the flush, the wait, the status, the release and the launch.
        for spared in 0..6 {
            let mut total = Tensor::from_slice(&[0], [1], &device).unwrap();
            device.synchronize().unwrap();
            count_up(&mut total, 1024).unwrap();
            let failures = get("failures");
            fail(spared, 1, ALLOCATION_FAILURE);
            count_up(&mut total, 1).unwrap();
            assert_eq!(get("failures"), failures + 1, "call {spared}");
            assert_eq!((total.item::<i32>().unwrap(), get("events")), (1025, 0), "call {spared}");
        }
    });
}

#[test]
fn a_long_launch_is_cut_and_a_write_that_stops_half_way_is_never_offered_again() {
    if is_too_slow() {
        return;
    }
    const COUNT: usize = 96 << 20;
    let child =
        || Child::on_shim(&[("gpu", 1), ("gpu_slow", 1), ("fail_code", INVALID_OPERATION)]).keeping_no_programs();
    in_child(child, || {
        let mut x = Tensor::from_vec(vec![1u8; COUNT], [COUNT], &Device::open("gpu").unwrap()).unwrap();
        let fail_the_second_piece = || set("fail_enqueue", get("enqueues") + 2);

        let sum = || x.sum(..).and_then(|sum| sum.item::<i64>());
        assert_eq!(sum().unwrap(), COUNT as i64);
        let later_pieces = get("offset_enqueues");
        assert!(later_pieces > 0 && get("flushes") > later_pieces, "{later_pieces}");
        fail_the_second_piece();
        assert!(matches!(sum(), Err(Error::Driver { .. })));
        set("fail_enqueue", 0);
        assert_eq!(sum().unwrap(), COUNT as i64);

        let mut add = || x.try_add_assign(1).and_then(|()| x.to_vec::<u8>());
        assert!(add().unwrap() == vec![2; COUNT]);
        fail_the_second_piece();
        let first = add().map(drop);
        set("fail_enqueue", 0);
        for result in [first, add().map(drop)] {
            assert!(matches!(result, Err(Error::DeviceLost { .. })), "{result:?}");
            assert_mentions(result.unwrap_err(), &["half way", "CL_INVALID_OPERATION"]);
        }
    });
}
