//! `linear`, and the work that joins its launch.

use cltensor::{DType, Device, Result, Tensor};

use super::{assert_near, evaluated, launches, memory_needed, normal, numbers, on_each_device};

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
