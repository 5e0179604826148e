//! Many threads, many steps, many elements, and leaving early.

use cltensor::{DType, Device, Kernel, Tensor, s};
use rayon::prelude::*;

use crate::drivers::harness::*;

/// Sixteen workers read the same pending tensors, and launch the same kernels with their own arguments.
fn share(device: &Device) {
    const COUNT: usize = 40_000;
    let x = Tensor::from_slice(&vec![1.0f32; COUNT], [COUNT], device).unwrap();
    for round in 0..12 {
        let shared = &x * 2.0 + round as f32;
        let work = |worker: usize| {
            let mut own = &shared * worker as f32 + 1.0;
            let expected = (2 + round) * worker + 1;
            assert_eq!(own.max(..).unwrap().item::<f32>().unwrap(), expected as f32);
            own.assign(s![0], -1.0).unwrap();
            assert_eq!(own.to_vec::<f32>().unwrap()[..2], [-1.0, expected as f32]);
            assert!(shared.to_vec::<f32>().unwrap() == vec![(2 + round) as f32; COUNT]);
        };
        if round % 2 == 0 {
            std::thread::scope(|scope| (0..16).for_each(|worker| drop(scope.spawn(move || work(worker)))));
        } else {
            (0..64).into_par_iter().for_each(work);
        }
    }
}

#[test]
fn sixteen_threads_share_a_device_and_pending_tensors() {
    in_child(
        || Child::on_shim(&[("slow", 1)]).env("RAYON_NUM_THREADS", "16"),
        || [Device::open("opencl").unwrap(), Device::cpu()].iter().for_each(share),
    );
}

fn resident_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let kib =
        status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok());
    kib.unwrap() << 10
}

fn memory_stays_flat(steps: usize) {
    let device = Device::open("opencl").unwrap();
    let source = Tensor::from_slice(&[1.0f32; 4096], [4096], &device).unwrap();
    let mut total = Tensor::from_slice(&[0.0f32], [], &device).unwrap();
    let mut run = |range: std::ops::Range<usize>| {
        for step in range {
            let scaled = source.narrow(0, step % 5, 1 + step * 37 % 4000).unwrap() * (step % 2) as f32;
            scaled.eval().unwrap();
            total += scaled.max(..).unwrap();
        }
        device.synchronize().unwrap();
        (resident_bytes(), get("bytes"), get("programs"))
    };
    // Every shape has been seen by then.
    let early = run(0..8000);
    let late = run(8000..steps);
    println!("resident bytes, device bytes and programs: {early:?}, then {late:?}");
    assert!(late.0 < early.0 + (4 << 20) && late.1 <= early.1 + (64 << 10) && late.2 <= early.2 + 1);
    assert_eq!(total.item::<f32>().unwrap(), (steps / 2) as f32);
}

#[test]
fn memory_stays_flat_over_thirty_thousand_steps_of_changing_shapes() {
    on_shim(&[], || memory_stays_flat(30_000));
}

#[test]
#[ignore = "takes minutes; run by `.ci/drivers load`"]
fn memory_stays_flat_over_a_million_steps_of_changing_shapes() {
    on_shim(&[], || memory_stays_flat(1_000_000));
}

/// Each child leaves while the driver is still compiling its launch.
#[test]
fn leaving_with_a_launch_in_flight_on_a_cold_cache_does_not_crash() {
    let launch = |device: &Device| (Tensor::from_slice(&[1.0f32; 64], [64], device).unwrap() * 2.0).eval().unwrap();
    match role().as_deref() {
        Some("exit") => launch(&Device::best().unwrap()),
        // Only a pool's thread launches, and that never ends.
        Some(_) => {
            let device = Device::best().unwrap();
            rayon::scope(|scope| scope.spawn(|_| launch(&device)));
        }
        None if has_pocl() => {
            for role in ["exit", "pool"] {
                let ours = tempfile::tempdir().unwrap();
                let theirs = tempfile::tempdir().unwrap();
                let child = Child::on_shim(&[("must_drain", 1)]).role(role);
                child.env("CLTENSOR_CACHE_DIR", ours.path()).env("POCL_CACHE_DIR", theirs.path()).run();
            }
            return;
        }
        None => return,
    }
    std::process::exit(0);
}

#[test]
fn threads_share_a_user_kernel() {
    on_shim(&[("slow", 1)], || {
        let device = Device::open("opencl").unwrap();
        let kernel =
            Kernel::build("kernel void put(global int* out, int value) { *out = value; }", "put", &device).unwrap();
        let work = |value: i32| {
            let mut out = Tensor::from_slice(&[-1], [1], &device).unwrap();
            // SAFETY: the one work-item writes the one element.
            unsafe { kernel.args().output(&mut out).scalar(value).launch(&[1], None) }.unwrap();
            assert_eq!(out.to_vec::<i32>().unwrap(), [value]);
        };
        std::thread::scope(|scope| {
            (0..16).for_each(|worker| drop(scope.spawn(move || (0..20).for_each(|step| work(worker * 20 + step)))))
        });
    });
}

/// Marks elements on both sides of 2^32, where a 32-bit index would wrap onto the wrong one.
fn beyond_32_bits(device: &Device) {
    const ROW: usize = 1 << 16;
    const WRAP: usize = 1 << 32;
    const COUNT: usize = WRAP + ROW;
    let read = |tensor: Tensor| tensor.to_dtype(DType::I64).unwrap().to_vec::<i64>().unwrap();
    let places = Tensor::from_slice(&[5, WRAP as i64 + 5, COUNT as i64 - 1], [3], device).unwrap();

    let mut x = Tensor::ones([COUNT], DType::U8, device).unwrap();
    x.assign(s![WRAP + 5], 7).unwrap();
    x.index_add_(0, &places.slice(s![2..]).unwrap(), 2).unwrap();
    let y = &x + 1;
    y.eval().unwrap();
    drop(x);
    assert_eq!(read(y.slice(s![WRAP + 4..WRAP + 7]).unwrap()), [2, 8, 2]);
    assert_eq!(read(y.index_select(0, &places).unwrap()), [2, 8, 4]);
    assert_eq!(read(y.gather(0, &places).unwrap()), [2, 8, 4]);
    assert_eq!(read(y.sum(..).unwrap()), [2 * COUNT as i64 + 8]);
    assert_eq!(read(y.argmax(..).unwrap()), [WRAP as i64 + 5]);
    assert_eq!(read(y.gt(2).unwrap().nonzero().unwrap()), [WRAP as i64 + 5, COUNT as i64 - 1]);

    let rows = y.reshape([ROW + 1, ROW]).unwrap();
    assert_eq!(read(rows.sum(1).unwrap())[ROW - 1..], [2 * ROW as i64, 2 * ROW as i64 + 8]);
    assert_eq!(read(rows.max(0).unwrap())[4..7], [2, 8, 2]);
    let flipped = rows.flip(0).unwrap() + 1;
    flipped.eval().unwrap();
    assert_eq!([0, ROW].map(|row| read(flipped.slice(s![row, 5]).unwrap())[0]), [9, 3]);
}

#[test]
#[ignore = "needs 14 GiB of memory and minutes; run by `.ci/drivers load`"]
fn more_than_two_to_the_32_elements_are_mapped_reduced_and_indexed() {
    if let Some(selector) = role() {
        beyond_32_bits(&Device::open(&selector).unwrap());
    } else if has_pocl() {
        for selector in ["cpu", "opencl:0", "gpu"] {
            Child::on_shim(&[("gpu", 1)]).role(selector).run();
        }
    }
}
