//! The graph's promises, on a backend that can be made to fail.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::backend::plain_rust::PlainRust;
use crate::backend::{Backend, Counters};
use crate::buffer::{Buffer, Pool};
use crate::optim::{Optimizer, Sgd};
use crate::plan::{Expression, Plan};
use crate::{DType, Device, DeviceInfo, Error, Result, Tensor, s};

/// The plain-Rust backend, with launches that fail on demand.
struct FailingBackend {
    inner: PlainRust,
    failing: Arc<AtomicBool>,
}

/// A new device, and the switch that makes its launches fail.
fn failing_device() -> (Device, Arc<AtomicBool>) {
    let failing = Arc::new(AtomicBool::new(false));
    (Device::new(FailingBackend { inner: PlainRust::new(&Default::default()), failing: failing.clone() }), failing)
}

impl Backend for FailingBackend {
    fn fuses(&self) -> bool {
        true
    }

    fn most_maps_in_a_launch(&self, expression: &Expression) -> Result<usize> {
        self.inner.most_maps_in_a_launch(expression)
    }

    fn info(&self) -> &DeviceInfo {
        self.inner.info()
    }

    fn pool(&self) -> &Arc<Pool> {
        self.inner.pool()
    }

    fn counters(&self) -> &Counters {
        self.inner.counters()
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        self.inner.allocate(bytes)
    }

    fn upload(&self, data: &[u8]) -> Result<Buffer> {
        self.inner.upload(data)
    }

    fn download(&self, buffer: &Buffer, offset: usize, into: &mut [u8]) -> Result<()> {
        self.inner.download(buffer, offset, into)
    }

    fn run(&self, plan: &Plan<'_>) -> Result<()> {
        if self.failing.load(Relaxed) {
            return Err(self.pool().out_of_memory(0, "told to fail".into()));
        }
        self.inner.run(plan)
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}

fn stored(device: &Device) -> Tensor {
    Tensor::from_vec(vec![1, 2, 3], [3], device).unwrap()
}

#[test]
fn an_input_that_nothing_else_needs_gives_its_buffer() {
    let (device, _) = failing_device();
    let mut x = stored(&device);
    x += 1;
    x *= 2;
    assert_eq!((x.to_vec::<i32>().unwrap(), device.stats().allocations), (vec![4, 6, 8], 1));
}

#[test]
fn an_input_that_a_held_pending_node_needs_is_left_alone() {
    let (device, _) = failing_device();
    let a = stored(&device) + 1;
    assert_eq!(a.square().to_vec::<i32>().unwrap(), [4, 9, 16]);
    assert_eq!(a.to_vec::<i32>().unwrap(), [2, 3, 4]);
}

#[test]
fn a_long_chain_survives_a_failure_and_is_dropped_without_recursion() {
    let (device, failing) = failing_device();
    failing.store(true, Relaxed);
    let chain = |length| (0..length).fold(stored(&device), |x, _| x + 1);
    let x = chain(3000);
    drop(chain(200_000));
    assert!(matches!(x.eval(), Err(Error::OutOfMemory { .. })));
    assert!(x.to_string().contains("told to fail"));
    failing.store(false, Relaxed);
    assert_eq!(x.to_vec::<i32>().unwrap(), [3001, 3002, 3003]);
}

#[test]
fn pending_graphs_keep_few_operations_and_few_buffers() {
    let (device, _) = failing_device();
    let x = (0..320).fold(stored(&device), |x, _| x + 1);
    assert_eq!((device.stats().launches, x.to_vec::<i32>().unwrap()), (9, vec![321, 322, 323]));
    let total = (0..100).fold(x, |total, _| total + stored(&device));
    assert!(device.stats().allocations <= 14, "{:?}", device.stats());
    assert_eq!(total.to_vec::<i32>().unwrap(), [421, 522, 623]);
}

#[test]
fn thousands_of_results_share_kernels_and_a_repeated_one_is_stored_once() {
    let (device, _) = failing_device();
    let x = stored(&device);
    let results: Vec<_> = (0..2000).map(|step| &x + step).collect();
    crate::eval(results.iter().chain(&results)).unwrap();
    assert!(device.stats().launches < 100 && device.stats().allocations == 2001, "{:?}", device.stats());
    assert!((1..).zip(&results).all(|(first, result)| result.to_vec::<i32>().unwrap()[0] == first));
}

#[test]
fn maps_that_failed_to_share_a_launch_stay_pending_and_keep_their_inputs() {
    let (device, failing) = failing_device();
    let results = Vec::from_iter((1..=8).map(|len| Tensor::from_vec(vec![1; len], [len], &device).unwrap() + 1));
    failing.store(true, Relaxed);
    assert!(crate::eval(&results).is_err());
    failing.store(false, Relaxed);
    crate::eval(&results).unwrap();
    assert_eq!((device.stats().launches, device.stats().allocations), (1, 8));
    assert!(results.iter().all(|result| result.to_vec::<i32>().unwrap() == vec![2; result.numel()]));
}

#[test]
fn only_an_expensive_producer_is_stored_before_it_is_broadcast() {
    let (device, _) = failing_device();
    let row = stored(&device);
    let matrix = Tensor::ones([4, 3], DType::F32, &device).unwrap();
    (&matrix + &row * 2).eval().unwrap();
    assert_eq!(device.stats().launches, 1);
    (&matrix + row.exp()).eval().unwrap();
    assert_eq!(device.stats().launches, 3);
}

#[test]
fn threads_that_race_to_evaluate_in_place_all_read_one_value() {
    let (device, _) = failing_device();
    for _ in 0..200 {
        let x = stored(&device) * 2;
        let start = std::sync::Barrier::new(4);
        std::thread::scope(|scope| {
            for thread in 0..4 {
                let x = &x;
                let start = &start;
                scope.spawn(move || {
                    start.wait();
                    let last = if thread % 2 == 0 {
                        x.to_vec::<i32>().unwrap()[2]
                    } else {
                        x.max(..).unwrap().item().unwrap()
                    };
                    assert_eq!(last, 6);
                });
            }
        });
    }
}

/// `[1, 2, 3]` with its last element squared, by a write that is still deferred.
fn with_deferred_write(device: &Device) -> Tensor {
    let mut x = stored(device);
    x.assign(s![2], x.select(0, 2).unwrap().square()).unwrap();
    x
}

#[test]
fn a_deferred_write_survives_a_failure() {
    let (device, failing) = failing_device();
    let x = with_deferred_write(&device);
    failing.store(true, Relaxed);
    assert!(matches!(x.eval(), Err(Error::OutOfMemory { .. })));
    failing.store(false, Relaxed);
    assert_eq!((x.to_vec::<i32>().unwrap(), device.stats().copies_on_write), (vec![1, 2, 9], 0));
}

#[test]
fn a_deferred_write_keeps_apart_from_later_writes_to_its_inputs() -> Result<()> {
    let (device, _) = failing_device();
    let mut x = stored(&device);
    let mut old = x.clone();
    let mut value = Tensor::from_vec(vec![7, 8], [2], &device)?;
    x.assign(s![1..], &value)?;
    let between = x.clone();
    x.assign(s![0], value.select(0, 1)?)?;
    value.assign(s![..], 0)?;
    old.assign(s![0], -1)?;
    assert_eq!(x.to_vec::<i32>()?, [8, 7, 8]);
    assert_eq!(between.to_vec::<i32>()?, [1, 7, 8]);
    assert_eq!(old.to_vec::<i32>()?, [-1, 2, 3]);
    Ok(())
}

#[test]
fn a_write_does_not_keep_a_larger_tensor_alive() -> Result<()> {
    let (device, _) = failing_device();
    let template = stored(&device);
    let mut x = template.clone();
    x.assign(s![1..], Tensor::from_vec(vec![7; 1 << 16], [1 << 16], &device)?.narrow(0, 0, 2)?)?;
    assert!(device.stats().bytes_in_use < 1 << 16);
    assert_eq!(x.to_vec::<i32>()?, [1, 7, 7]);
    Ok(())
}

#[test]
fn an_optimiser_applies_a_gradients_deferred_write_before_it_changes_anything() -> Result<()> {
    let (device, failing) = failing_device();
    let floats = |values: [f32; 2]| Tensor::from_slice(&values, [2], &device);
    let mut parameter = floats([10.0, 10.0])?;
    let mut gradient = floats([1.0, 2.0])?;
    let mut optimizer = Sgd::new(1.0);
    optimizer.step(&mut parameter, &gradient)?;
    gradient.assign(s![0], gradient.select(0, 1)?.square())?;
    failing.store(true, Relaxed);
    assert!(optimizer.step(&mut parameter, &gradient).is_err());
    failing.store(false, Relaxed);
    assert_eq!(parameter.to_vec::<f32>()?, [9.0, 8.0]);
    Ok(())
}

#[test]
fn a_deferred_write_widens_the_bounds_of_indices() -> Result<()> {
    let (device, _) = failing_device();
    let index = with_deferred_write(&device);
    let table = Tensor::zeros([4], DType::F32, &device)?;
    assert!(table.index_select(0, &index).is_err());
    Ok(())
}

#[test]
fn threads_that_race_for_a_deferred_write_all_read_one_value() {
    let (device, _) = failing_device();
    for _ in 0..200 {
        let x = with_deferred_write(&device);
        let start = std::sync::Barrier::new(4);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    start.wait();
                    assert_eq!((&x + 1).to_vec::<i32>().unwrap(), [2, 3, 10]);
                });
            }
        });
    }
}
