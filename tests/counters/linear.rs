//! `linear`, and the work that joins its launch.

use cltensor::{DType, Device, Quantization, Result, Tensor, Weight, value_and_grad};

use super::{assert_near, evaluated, launches, memory_needed, normal, numbers, on_each_device};
use crate::common;

const ROWS: usize = 34;
const WIDTH: usize = 40;

/// An input, a weight, a bias, and each element of their exact product.
fn layer(dtype: DType, device: &Device) -> Result<([Tensor; 3], Vec<f64>)> {
    let weight = normal(&[WIDTH, WIDTH], 2, &Device::cpu())?.to_dtype(dtype)?.to_device(device)?;
    let operands = [normal(&[2, ROWS / 2, WIDTH], 1, device)?, weight, normal(&[WIDTH], 3, device)?];
    let [x, weight, bias] = operands.each_ref().map(numbers);
    let sum =
        |row: usize, output: usize| (0..WIDTH).map(|at| x[row * WIDTH + at] * weight[output * WIDTH + at]).sum::<f64>();
    Ok((operands, (0..ROWS * WIDTH).map(|at| sum(at / WIDTH, at % WIDTH) + bias[at % WIDTH]).collect()))
}

#[test]
fn a_layer_with_its_bias_activation_and_residual_is_one_launch() {
    on_each_device(|device| {
        let ([x, weight, bias], exact) = layer(DType::BF16, device)?;
        let block = || {
            let y = x.linear(&weight, Some(&bias))?.tanh() + &x;
            evaluated(y)
        };
        let (y, count) = launches(device, block)?;
        let (_, bytes) = memory_needed(device, block)?;
        let x = numbers(&x);
        assert_near(&y, 1e-5, |at| exact[at].tanh() + x[at]);
        assert_eq!((y.dtype(), count), (DType::F32, 1));
        assert!(bytes < (ROWS * WIDTH * 4 * 9 / 8) as u64, "{bytes} bytes");
        Ok(())
    });
}

#[test]
fn a_product_is_never_computed_twice() {
    on_each_device(|device| {
        let ([x, weight, bias], exact) = layer(DType::BF16, device)?;
        let products = |work: &dyn Fn() -> Result<Tensor>| -> Result<(Tensor, u64)> {
            let _first_use = work()?;
            let (result, profile) = device.profile(work)?;
            Ok((
                result?,
                profile
                    .rows()
                    .iter()
                    .filter(|row| row.name.starts_with("gemm") || row.name.starts_with("matmul"))
                    .map(|row| row.calls)
                    .sum(),
            ))
        };
        let (held, count) = products(&|| {
            let y = x.linear(&weight, Some(&bias))?;
            (y.tanh() + &x).eval()?;
            evaluated(y)
        })?;
        assert_near(&held, 1e-5, |at| exact[at]);
        assert_eq!(count, 1);

        let (halves, count) = products(&|| {
            let parts = x.linear(&weight, Some(&bias))?.chunk(2, -1)?;
            evaluated(&parts[0] * &parts[1])
        })?;
        let first = |at: usize| at / (WIDTH / 2) * WIDTH + at % (WIDTH / 2);
        assert_near(&halves, 1e-4, |at| exact[first(at)] * exact[first(at) + WIDTH / 2]);
        assert_eq!(count, 1);
        Ok(())
    });
}

#[test]
fn a_stack_of_residual_layers_is_a_launch_for_each() {
    on_each_device(|device| {
        let ([x, weight, bias], _) = layer(DType::BF16, device)?;
        let stack = || {
            let mut state = x.clone();
            for _ in 0..11 {
                state = state.linear(&weight, Some(&bias))?.tanh() + &state;
            }
            evaluated(state)
        };
        assert_eq!(launches(device, stack)?.1, 11);
        Ok(())
    });
}

#[test]
fn a_named_product_is_stored_by_the_launch_of_its_activation() {
    on_each_device(|device| {
        let ([x, weight, bias], exact) = layer(DType::BF16, device)?;
        let ([product, y], count) = launches(device, || {
            let product = x.linear(&weight, Some(&bias))?;
            let y = evaluated(product.tanh())?;
            Ok([evaluated(product)?, y])
        })?;
        assert_eq!(count, 1);
        assert_near(&product, 1e-5, |at| exact[at]);
        assert_near(&y, 1e-5, |at| exact[at].tanh());

        let shadowed = || {
            let y = x.linear(&weight, Some(&bias))?;
            let y = y.tanh();
            let y = y + &x;
            y.eval()
        };
        assert_eq!(launches(device, shadowed)?.1, 1);
        assert_eq!(launches(device, || (x.linear(&weight, Some(&bias))?.tanh() + &x).eval())?.1, 1);
        Ok(())
    });
}

#[test]
fn a_named_product_of_quantised_weights_is_a_second_output_too() {
    on_each_device(|device| {
        let weight = Weight::quantize(&normal(&[WIDTH, 64], 1, device)?, Quantization::Q8_0)?;
        // One row takes the GEMV, and many take the GEMM.
        for rows in [1, ROWS] {
            let x = normal(&[rows, 64], 2, device)?;
            let (bare, bare_count) = launches(device, || evaluated(x.linear(&weight, None)?))?;
            let ([product, y], count) = launches(device, || {
                let product = x.linear(&weight, None)?;
                let y = evaluated(product.relu())?;
                Ok([evaluated(product)?, y])
            })?;
            let bare = numbers(&bare);
            assert_eq!(count, bare_count);
            assert_eq!(numbers(&product), bare);
            assert_near(&y, 0.0, |at| bare[at].max(0.0));
        }
        Ok(())
    });
}

#[test]
fn a_held_value_in_the_middle_of_an_epilogue_is_its_second_output() {
    on_each_device(|device| {
        let ([x, weight, bias], exact) = layer(DType::BF16, device)?;
        let ([activated, sum], count) = launches(device, || {
            let activated = x.linear(&weight, Some(&bias))?.tanh();
            let sum = evaluated(&activated + &x)?;
            Ok([evaluated(activated)?, sum])
        })?;
        let x = numbers(&x);
        assert_eq!(count, 1);
        assert_near(&activated, 1e-5, |at| exact[at].tanh());
        assert_near(&sum, 1e-5, |at| exact[at].tanh() + x[at]);
        Ok(())
    });
}

#[test]
fn held_values_on_two_branches_or_of_another_dtype_cost_no_second_product() -> Result<()> {
    let device = &common::own(&Device::cpu());
    let ([x, weight, bias], exact) = layer(DType::F32, device)?;
    type Branch = fn(&Tensor) -> Result<Tensor>;
    let rectified: Branch = |y| Ok(y.relu());
    let narrowed: Branch = |y| y.to_dtype(DType::F16);
    for (branch, floor) in [(rectified, 0.0), (narrowed, f64::NEG_INFINITY)] {
        let (held, profile) = device.profile(|| {
            let y = x.linear(&weight, Some(&bias))?;
            let held = [branch(&y)?, y.tanh()];
            drop(y);
            (&held[0] + &held[1]).eval()?;
            held.iter().try_for_each(Tensor::eval).map(|()| held)
        })?;
        let held = held?;
        assert_near(&held[0], 1e-3, |at| exact[at].max(floor));
        assert_near(&held[1], 1e-5, |at| exact[at].tanh());
        let products = profile.rows().into_iter().filter(|row| row.name.starts_with("gemm"));
        assert_eq!(products.map(|row| row.calls).sum::<u64>(), 1, "{profile}");
    }
    Ok(())
}

#[test]
fn the_tape_costs_a_layer_no_launch_on_the_way_forwards() -> Result<()> {
    let device = &common::own(&Device::cpu());
    let ([x, weight, bias], _) = layer(DType::F32, device)?;
    let forwards = |weight: &Tensor| {
        let before = device.stats().launches;
        let y = evaluated(x.linear(weight, Some(&bias))?.gelu())?;
        assert_eq!(device.stats().launches - before, 1);
        y.sum(..)
    };
    value_and_grad(&weight, forwards).map(drop)
}
