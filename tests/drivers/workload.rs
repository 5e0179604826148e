//! A little of everything, written so that any step may fail and be tried again.

use cltensor::{DType, Device, Error, Order, Result, Rng, Tensor, keep, s};

/// Tries each step until it works, and keeps what was read.
struct Steps<'a> {
    on_error: &'a mut dyn FnMut(Error),
    read: Vec<Vec<f32>>,
}

impl Steps<'_> {
    fn run<T>(&mut self, mut step: impl FnMut() -> Result<T>) -> T {
        loop {
            match step() {
                Ok(value) => return value,
                Err(error) => (self.on_error)(error),
            }
        }
    }

    fn read(&mut self, step: impl FnMut() -> Result<Tensor>) {
        let tensor = self.run(step);
        let values = self.run(|| tensor.to_dtype(DType::F32)?.to_vec());
        self.read.push(values);
    }

    fn write(&mut self, tensor: &mut Tensor, mut step: impl FnMut(&mut Tensor) -> Result<()>) {
        let before: Vec<f32> = self.run(|| tensor.to_vec());
        while let Err(error) = step(tensor) {
            (self.on_error)(error);
            assert_eq!(self.run(|| tensor.to_vec::<f32>()), before, "a failed write changed its destination");
        }
        self.read(|| Ok(tensor.clone()));
    }
}

/// Returns everything that was read. `on_error` must panic, or see to it that the step can work next time.
pub fn run(device: &Device, mut on_error: impl FnMut(Error)) -> Vec<Vec<f32>> {
    let mut steps = Steps { on_error: &mut on_error, read: Vec::new() };
    let values: Vec<f32> = (0..37 * 70).map(|index| (index * 7 % 23 - 11) as f32).collect();
    let x = steps.run(|| Tensor::from_slice(&values, [37, 70], device));
    let index = steps.run(|| Tensor::from_slice(&[36i64, 0, 5, 5], [4], device));

    // The second map may reuse the first one's buffer, so running it twice would show.
    let mut y = &x * 2.0 + 1.0;
    steps.run(|| y.eval());
    y = y * 2.0 + 1.0;
    steps.read(|| Ok(y.clone()));
    // Odd offsets, where a vector pointer cast would go wrong.
    steps.read(|| x.flatten().slice(s![1..])?.try_add(x.flatten().slice(s![..-1])?));
    steps.read(|| x.t().to_dtype(DType::F16));
    steps.read(|| x.square().sum(..));
    steps.read(|| x.max(keep(0)));
    steps.read(|| x.matmul(&x.t()));
    steps.read(|| x.softmax(-1));
    steps.read(|| x.cumsum(-1));
    steps.read(|| Ok(x.sort(-1, Order::Ascending)?.0));
    steps.read(|| x.index_select(0, &index));
    steps.read(|| Rng::new(5).uniform([100], DType::F32, device));
    steps.read(|| Tensor::zeros([0, 3], DType::F32, device)?.sum(0));

    steps.write(&mut y, |y| y.try_add_assign(&x));
    steps.write(&mut y, |y| y.assign(s![3..9, 1..], 4.0));
    let rows = x.narrow(0, 0, 4).unwrap();
    steps.write(&mut y, |y| y.index_add_(0, &index, &rows));

    // Large enough to be staged.
    let large = vec![3u8; 1 << 20];
    let uploaded = steps.run(|| Tensor::from_slice(&large, [large.len()], device));
    assert!(steps.run(|| uploaded.to_vec::<u8>()) == large);
    steps.run(|| device.synchronize());
    steps.read
}

pub fn without_errors(device: &Device) -> Vec<Vec<f32>> {
    run(device, |error| panic!("{error}"))
}

/// Runs it on `device`, and checks it against the plain-Rust backend.
pub fn check(device: &Device) -> Vec<Vec<f32>> {
    let found = without_errors(device);
    let expected = without_errors(&Device::cpu());
    for (step, (found, expected)) in found.iter().zip(&expected).enumerate() {
        let close = found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= 1e-5 * b.abs());
        assert!(close && found.len() == expected.len(), "read {step} on {device}: {found:?}, not {expected:?}");
    }
    found
}

/// One small fused kernel, for tests that need a program and no more.
pub fn one_kernel(device: &Device) -> Result<()> {
    let y = Tensor::from_slice(&[1.0f32, 2.0, 3.0], [3], device)? * 2.0 + 1.0;
    y.to_vec::<f32>().map(|values| assert_eq!(values, [3.0, 5.0, 7.0]))
}
