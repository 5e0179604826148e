//! The plain-Rust backend where memory is short, and under its caller's locks.

use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use cltensor::DType::{F16, F32};
use cltensor::{Device, Error, Order, Result, Rng, Tensor};
use rayon::prelude::*;

use crate::common::child::{Child, role};

/// Runs `body` in a process with sixteen threads, which fails if it takes a minute.
fn without_hanging(body: impl FnOnce() + Send + 'static) {
    if role().is_none() {
        Child::this_test().env("RAYON_NUM_THREADS", "16").run();
        return;
    }
    let (done, wait) = mpsc::channel();
    std::thread::spawn(move || {
        body();
        done.send(())
    });
    wait.recv_timeout(Duration::from_secs(60)).expect("it hung or failed");
}

/// Each kind of work that is spread over threads.
fn busy() -> Result<Tensor> {
    let x = Rng::new(1).normal([256, 512], F32, &Device::cpu())?;
    let (sorted, order) = x.flatten().sort(0, Order::Ascending)?;
    let mut bins = Tensor::zeros([4], F32, x.device())?;
    bins.index_add_(0, &(&order & 3), sorted.cumsum(0)?.gather(0, &order)?)?;
    x.matmul(&x.t())?.softmax(1)?.sum(..)?.try_add(bins.sum(..)? * 0.0)
}

#[test]
fn workers_that_wait_for_a_caller_s_lock_do_not_deadlock_on_plain_rust() {
    without_hanging(|| {
        for main_holds_the_lock in [false, false, false, true] {
            let once = OnceLock::new();
            let (locked, is_locked) = mpsc::channel();
            let total = || {
                let fill = || {
                    let _ = locked.send(());
                    busy().unwrap()
                };
                once.get_or_init(fill).item::<f32>().unwrap().round() as u32
            };
            let in_parallel = || assert_eq!((0..256).into_par_iter().map(|_| total()).sum::<u32>(), 256 * 256);
            if !main_holds_the_lock {
                in_parallel();
                continue;
            }
            std::thread::scope(|scope| {
                scope.spawn(move || is_locked.recv().map(|()| in_parallel()));
                assert_eq!(total(), 256);
            });
        }
    });
}

#[test]
fn a_result_that_cannot_fit_is_refused_at_once_on_plain_rust() {
    without_hanging(|| {
        for shape in [[1, (1 << 60) - 1], [1 << 30, 1 << 29], [1 << 58, 2]] {
            let x = Tensor::ones(shape, F32, &Device::cpu()).unwrap();
            for axis in 0..2 {
                let sorted = x.sort(axis, Order::Ascending).map(|pair| pair.0);
                let norms = [x.layer_norm(None, None, 0.0), x.rms_norm(None, 0.0)];
                for result in [x.softmax(axis), x.log_softmax(axis), x.cumsum(axis), sorted].into_iter().chain(norms) {
                    let outcome = result.and_then(|result| result.eval());
                    assert!(matches!(outcome, Err(Error::OutOfMemory { .. })), "{shape:?}, {axis}: {outcome:?}");
                }
            }
        }
    });
}

/// Lets this process map `room` more bytes than it has, or any number.
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
#[allow(unsafe_code)]
fn limit_memory(room: Option<u64>) {
    unsafe extern "C" {
        fn setrlimit(resource: i32, soft_and_hard: &[u64; 2]) -> i32;
    }
    const ADDRESS_SPACE: i32 = 9;
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let mapped = status.lines().find_map(|line| line.strip_prefix("VmSize:")?.trim().strip_suffix(" kB"));
    let limit = room.map_or(u64::MAX, |room| 1024 * mapped.unwrap().parse::<u64>().unwrap() + room);
    // SAFETY: the signature is the C library's, whose `struct rlimit` is two 64-bit numbers.
    assert_eq!(unsafe { setrlimit(ADDRESS_SPACE, &[limit, u64::MAX]) }, 0);
}

#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
#[test]
fn short_memory_is_an_error_and_never_an_abort_on_plain_rust() -> Result<()> {
    if role().is_none() {
        // With one arena and no kept blocks, what is mapped is what is in use.
        Child::this_test().env("MALLOC_ARENA_MAX", "1").env("MALLOC_MMAP_THRESHOLD_", "65536").run();
        return Ok(());
    }
    const COUNT: usize = 1 << 19;
    let device = Device::cpu();
    let x = Rng::new(1).uniform([COUNT], F32, &device)?;
    let wide = x.reshape([2, COUNT / 2])?;
    let halves = x.to_dtype(F16)?.reshape([1, COUNT])?.copy();
    let zero = Tensor::from_vec(vec![0u8], [1], &device)?;
    let add = |source: &Tensor| {
        let mut table = Tensor::zeros(source.shape(), source.dtype(), &device)?;
        table.index_add_(0, &zero, source).map(|()| table)
    };
    let jobs: [(&str, &dyn Fn() -> Result<Tensor>); 6] = [
        ("sort", &|| Ok(x.sort(0, Order::Ascending)?.0)),
        ("topk", &|| Ok(x.topk(COUNT / 2, 0, Order::Ascending)?.0)),
        ("softmax", &|| wide.softmax(1)),
        ("cumsum", &|| wide.cumsum(0)),
        ("cumprod", &|| wide.cumprod(0)),
        ("index_add_", &|| add(&halves)),
    ];
    for (name, job) in jobs {
        let refused = |mebibytes: &u64| {
            device.empty_cache();
            limit_memory(Some((mebibytes << 20) + (1 << 19)));
            let outcome = job().and_then(|result| result.eval());
            limit_memory(None);
            assert!(matches!(outcome, Ok(()) | Err(Error::OutOfMemory { .. })), "{name}: {outcome:?}");
            outcome.is_err()
        };
        let refusals = (0..64).take_while(refused).count();
        assert!((1..64).contains(&refusals), "{name} was refused {refusals} times");
    }
    Ok(())
}
