//! Fusion, pooling and in-place writes, shown by counting: a broken optimisation still gives right answers.

mod bounds;
mod first_seconds;
mod host_memory;
mod linear;
mod llama;
mod networks;
mod recurrent;
mod small_tensors;
mod training;
mod views;
mod vision;
mod waits;
mod weights;

use std::f64::consts::PI;

use crate::common::{self, programs_built};
use cltensor::{Activity, DType, Device, Result, Rng, Tensor, s};

fn on_each_device(test: impl Fn(&Device) -> Result<()>) {
    common::devices_that_build_quickly().iter().for_each(|device| test(&common::own(device)).unwrap());
}

/// For the tests that count programs, which only an OpenCL device builds.
fn on_each_device_however_slow(test: impl Fn(&Device) -> Result<()>) {
    common::devices().iter().for_each(|device| test(&common::own(device)).unwrap());
}

fn normal(shape: &[usize], seed: u64, device: &Device) -> Result<Tensor> {
    Rng::new(seed).normal(shape, DType::F32, &Device::cpu())?.to_device(device)
}

#[test]
fn a_written_out_gelu_is_one_launch_and_a_new_size_compiles_nothing() {
    on_each_device_however_slow(|device| {
        let mut built = Vec::new();
        for size in [1000, 7, 100_001] {
            let x = normal(&[size], 1, device)?;
            let before = device.stats();
            let gelu = 0.5 * &x * (1.0 + ((2.0 / PI).sqrt() * (&x + 0.044715 * &x * &x * &x)).tanh());
            gelu.eval()?;
            assert_eq!(device.stats().launches - before.launches, 1);
            built.push(programs_built(device));
            assert_eq!(built.last(), built.first());
            let host = Device::cpu();
            assert!(gelu.to_device(&host)?.allclose(&x.to_device(&host)?.gelu_tanh(), 1e-5, 1e-6)?);
        }
        Ok(())
    });
}

/// The memory that `work` needs at its peak, beyond what was held: with the pool emptied, all of it ends up cached.
fn memory_needed<T>(device: &Device, work: impl FnOnce() -> Result<T>) -> Result<(T, u64)> {
    device.empty_cache();
    let before = device.stats().bytes_in_use;
    let result = work()?;
    Ok((result, device.stats().bytes_in_use + device.stats().bytes_cached - before))
}

#[test]
fn a_reduction_stores_nothing_of_its_input_s_size() {
    on_each_device(|device| {
        let x = normal(&[1 << 18], 1, device)?;
        let y = normal(&[1 << 18], 2, device)?;
        let (error, bytes) = memory_needed(device, || (&x - &y).square().mean(..)?.item::<f32>())?;
        assert!((error - 2.0).abs() < 0.05 && bytes < 1 << 14, "{error} in {bytes} bytes");

        let points = x.reshape([4096, 1, 64])?;
        let centres = y.narrow(0, 0, 32 * 64)?.reshape([32, 64])?;
        let squares = (points - centres).square();
        let (_, bytes) = memory_needed(device, || Ok([squares.sum(-1)?, squares.sum(-1)?]))?;
        assert_eq!(bytes, 2 * 4096 * 32 * 4);
        Ok(())
    });
}

#[test]
fn a_training_loop_with_changing_scalars_stops_compiling_and_allocating() {
    on_each_device_however_slow(|device| {
        let target = normal(&[256], 1, device)?;
        let mut weights = normal(&[256], 2, device)?;
        let mut mean = target.zeros_like();
        let mut spread = target.zeros_like();
        let mut settled = device.stats();
        let mut built = None;
        for step in 1..=80 {
            // Adam. Its two states are read only through the weights.
            let gradient = &weights - &target;
            mean = mean * 0.9 + &gradient * 0.1;
            spread = spread * 0.99 + gradient.square() * 0.01;
            let rate = 0.2 * (1.0 - 0.99f64.powi(step)).sqrt() / (1.0 - 0.9f64.powi(step));
            weights -= rate * &mean / (spread.sqrt() + 1e-8);
            weights.eval()?;
            if step == 6 {
                built = programs_built(device);
                settled = device.stats();
            }
        }
        let now = device.stats();
        assert_eq!(
            (programs_built(device), now.allocations, now.launches),
            (built, settled.allocations, settled.launches + 74)
        );
        assert!(weights.to_device(&Device::cpu())?.allclose(&target.to_device(&Device::cpu())?, 0.0, 0.2)?);
        Ok(())
    });
}

#[test]
fn a_state_that_is_only_ever_reduced_stops_compiling() {
    on_each_device_however_slow(|device| {
        let mut state = Tensor::from_vec(vec![0.0f32; 64], [64], device)?;
        let mut settled = None;
        for step in 1..=40 {
            state += 1.0;
            assert_eq!(state.sum(..)?.item::<i32>()?, 64 * step);
            if step == 3 {
                settled = programs_built(device);
            }
        }
        assert_eq!(programs_built(device), settled);
        Ok(())
    });
}

#[test]
fn writing_rows_one_at_a_time_copies_no_matrix() {
    on_each_device(|device| {
        let mut matrix = Tensor::zeros([64, 1024], DType::F32, device)?;
        let before = device.stats();
        let ((), bytes) = memory_needed(device, || {
            (1..64).try_for_each(|row| match row % 2 {
                0 => matrix.assign(s![row], matrix.select(0, row - 1)?),
                _ => matrix.assign(s![row], matrix.select(0, row - 1)? + 1.0),
            })
        })?;
        assert_eq!((device.stats().copies_on_write, bytes), (before.copies_on_write, 65 * 1024 * 4));

        let snapshot = matrix.clone();
        matrix.assign(s![-1], matrix.select(0, 0)?)?;
        assert_eq!((matrix.slice(s![-1, -1])?.item::<f32>()?, snapshot.slice(s![-1, -1])?.item::<f32>()?), (0.0, 32.0));
        assert_eq!(device.stats().copies_on_write, before.copies_on_write + 1);
        Ok(())
    });
}

#[test]
fn a_temporary_view_in_a_write_costs_no_copy_and_no_launch() {
    on_each_device(|device| {
        for is_transposed in [false, true] {
            let start = || {
                let ones = Tensor::from_vec(vec![1f32; 32 * 32], [32, 32], device)?;
                Ok::<_, cltensor::Error>(if is_transposed { ones.t() } else { ones })
            };
            let mut with_lets = start()?;
            let mut matrix = start()?;
            let before = device.stats();
            for row in 1..31 {
                let value = match row % 3 {
                    0 => with_lets.select(0, row - 1)?.abs() * -0.5,
                    1 => with_lets.select(0, row - 1)?.sum(..)?,
                    _ => with_lets.select(0, row - 1)?.copy(),
                };
                with_lets.assign(s![row], value)?;
            }
            let between = device.stats();
            for row in 1..31 {
                match row % 3 {
                    0 => matrix.assign(s![row], matrix.select(0, row - 1)?.abs() * -0.5)?,
                    1 => matrix.assign(s![row], matrix.select(0, row - 1)?.sum(..)?)?,
                    _ => matrix.assign(s![row], &matrix.select(0, row - 1)?)?,
                }
            }
            matrix.eval()?;
            let after = device.stats();
            assert_eq!(after.copies_on_write, before.copies_on_write);
            assert_eq!(after.launches - between.launches, between.launches - before.launches);

            let mut rows = [1f32; 32];
            for row in 1..31 {
                let last = rows[row - 1];
                rows[row] = [last.abs() * -0.5, last * 32.0, last][row % 3];
            }
            assert_eq!(matrix.to_vec::<f32>()?, rows.map(|value| [value; 32]).concat());
        }
        Ok(())
    });
}

#[test]
fn printing_reads_only_the_edges() {
    on_each_device(|device| {
        let x = Tensor::from_vec((0..1_000_000).collect::<Vec<i32>>(), [1000, 1000], device)?;
        let (text, bytes) = memory_needed(device, || Ok(x.to_string()))?;
        assert!(
            text.ends_with("[999000 999001 999002 ... 999997 999998 999999]]") && bytes <= 256,
            "{bytes} bytes for {text}"
        );
        Ok(())
    });
}

/// What `work` gives, and the kernels that it launches. It runs twice, since a GPU checks some kernels on first use.
fn launches<T>(device: &Device, work: impl Fn() -> Result<T>) -> Result<(T, u64)> {
    work()?;
    let before = device.stats().launches;
    let result = work()?;
    Ok((result, device.stats().launches - before))
}

fn numbers(tensor: &Tensor) -> Vec<f64> {
    tensor.to_device(&Device::cpu()).and_then(|host| host.to_dtype(DType::F64)?.to_vec()).unwrap()
}

/// Compares with what `exact` gives for each row-major position.
#[track_caller]
fn assert_near(got: &Tensor, tolerance: f64, exact: impl Fn(usize) -> f64) {
    assert!(got.numel() > 0);
    for (position, value) in numbers(got).into_iter().enumerate() {
        let exact = exact(position);
        assert!(
            (value - exact).abs() <= tolerance * (1.0 + exact.abs()),
            "[{position}] of {got:?} is {value}, not {exact}"
        );
    }
}

fn evaluated(tensor: Tensor) -> Result<Tensor> {
    tensor.eval().map(|()| tensor)
}

#[test]
fn conjugate_gradients_settle_without_eval() {
    const N: usize = 48;
    on_each_device_however_slow(|device| {
        let root = normal(&[N, N], 1, &Device::cpu())?;
        let matrix =
            (root.matmul(&root.t())? / N as f64 + Tensor::eye(N, DType::F32, root.device())?).to_device(device)?;
        let b = normal(&[N], 2, device)?;
        let mut x = b.zeros_like();
        let mut r = b.clone();
        let mut p = b.clone();
        let mut squares = b.dot(&b)?;
        let (outcome, profile) =
            device.profile(|| (0..4).try_for_each(|_| step(&matrix, [&mut x, &mut r, &mut p, &mut squares])))?;
        let mut settled = outcome.map(|()| device.stats())?;
        let built = programs_built(device);
        let kernels = profile.rows().iter().filter(|row| row.activity == Activity::Kernel).count();
        assert!(kernels <= 9, "{profile}");
        for _ in 0..16 {
            step(&matrix, [&mut x, &mut r, &mut p, &mut squares])?;
            let now = device.stats();
            // With `eval` a step is a product, two dot products, two quotients and two updates.
            assert_eq!((programs_built(device), now.launches), (built, settled.launches + 7));
            assert!(now.bytes_in_use <= settled.bytes_in_use + 256);
            settled = now;
        }
        x.eval()?;
        assert_eq!(programs_built(device), built);
        let b = numbers(&b);
        assert_near(&matrix.matmul(&x)?, 1e-3, |row| b[row]);
        Ok(())
    });

    fn step(matrix: &Tensor, [x, r, p, squares]: [&mut Tensor; 4]) -> Result<()> {
        let product = matrix.matmul(p)?;
        let length = &*squares / p.dot(&product)?;
        *x += &length * &*p;
        *r -= &length * &product;
        let next = r.dot(r)?;
        *p = &*r + &next / &*squares * &*p;
        *squares = next;
        Ok(())
    }
}

#[test]
fn small_whole_and_half_powers_are_multiplications() -> Result<()> {
    let device = common::own(&Device::cpu());
    let x = Tensor::from_vec(vec![0.3f32, 1.7, 40.0], [3], &device)?;
    for exponent in [-8.0, -2.0, -1.5, -1.0, 1.5, 3.0, 4.0, 7.5, 12.0] {
        let (power, profile) = device.profile(|| evaluated(x.pow(exponent)?))?;
        assert!(profile.rows().iter().all(|row| !row.name.contains("pow")), "{exponent}: {profile}");
        assert_near(&(power? / x.to_dtype(DType::F64)?.log().try_mul(exponent)?.exp()), 1e-6, |_| 1.0);
    }
    Ok(())
}
