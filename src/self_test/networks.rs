//! Convolutions, pools, attention and recurrent layers, with each kernel that they have.

use super::checker::{Checker, Tolerance};
use super::products::whole;
use crate::plan::Cell;
use crate::primitives::{Projection, RecurrentLayer};
use crate::{Attention, Conv, DType, Device, Pool, Result, Rng, Tensor, primitives};

/// Images or weights with their channels last, which the kernels read where they lie.
fn images([count, channels, height, width]: [usize; 4], dtype: DType, seed: u64, device: &Device) -> Result<Tensor> {
    whole(&[count, height, width, channels], dtype, seed, device)?.permute([0, 3, 1, 2])
}

/// The gradient of `at` in `work`, given whole numbers for that of its result. It builds no program for a loss.
fn gradient(at: &Tensor, work: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<[Tensor; 2]> {
    let mut at = at.clone();
    let tape = primitives::Tape::watching(&mut [&mut at]);
    let result = work(&at)?;
    let gradients = tape.backward(result.track(), images(result.dims()?, result.dtype(), 9, at.device())?)?;
    Ok([result, gradients.into_iter().flatten().next().expect("the result depends on it")])
}

pub(super) fn convolutions_and_pools(checker: &mut Checker) {
    let side = checker.size(19, 4);
    let outputs = checker.size(72, 8);
    for (name, dtype, inputs, groups) in
        [("odd", DType::F32, 3, 1), ("grouped", DType::F16, 16, 2), ("depthwise", DType::F32, outputs, outputs)]
    {
        let tolerance = checker.of_whole_product(dtype);
        checker.compare(&format!("{name} {dtype}:"), |device| {
            let x = images([2, inputs, side, side + 1], dtype, 1, device)?;
            let weight = images([outputs, inputs / groups, 3, 2], dtype, 2, device)?;
            let options = Conv::default().stride([2, 1]).padding(1).dilation([1, 2]).groups(groups);
            let [result, of_weight] = gradient(&weight, |weight| x.conv2d(weight, None, options))?;
            Ok(vec![("conv2d".into(), tolerance, result), ("its weight's gradient".into(), tolerance, of_weight)])
        });
    }
    // Large enough for Winograd's method on a CPU. A GPU takes it only for more, and checks it on first use.
    let winograd_side = checker.size(17, 2);
    checker.compare("3 x 3:", |device| {
        let x = images([2, 16, winograd_side, winograd_side], DType::F32, 1, device)?;
        let result = x.conv2d(&images([outputs, 16, 3, 3], DType::F32, 2, device)?, None, Conv::default().same())?;
        Ok(vec![("conv2d".into(), Tolerance::Exact, result)])
    });
    checker.compare("", |device| {
        let pool = |x: &Tensor| x.max_pool2d(Pool::new(3).stride(2).padding(1));
        let [result, spread] = gradient(&images([2, 8, side, side], DType::F32, 3, device)?, pool)?;
        let whole = |x: &Tensor| x.max_pool2d(Pool::new([9, 31]).padding([0, 9]));
        let [of_whole, winners] = gradient(&images([1, 4, 9, 14], DType::F32, 4, device)?, whole)?;
        let names = ["max_pool2d", "its gradient", "max_pool2d of a large window", "its winners"];
        Ok(names
            .into_iter()
            .zip([result, spread, of_whole, winners])
            .map(|(name, x)| (name.into(), Tolerance::Exact, x))
            .collect())
    });
}

pub(super) fn attention(checker: &mut Checker) {
    let many = checker.size(70, 6);
    let earlier = checker.size(300, 3);
    for (dtype, count, earlier, dropout) in [
        (DType::F32, many, earlier, 0.0),
        (DType::F16, many, earlier, 0.0),
        (DType::F32, 2, 257, 0.0),
        (DType::F32, many, earlier, 0.25),
    ] {
        let with_dropout = if dropout > 0.0 { ", with dropout" } else { "" };
        checker.compare(&format!("{count} queries in {dtype}{with_dropout}:"), |device| {
            let of = |heads: usize, count: usize, seed: u64| whole(&[1, heads, count, 8], dtype, seed, device);
            let options =
                Attention::default().causal(earlier).window(260).scale(0.0625).dropout(dropout, &mut Rng::new(1));
            let mixed = of(2, count, 1)?.scaled_dot_product_attention(
                &of(1, earlier + count, 2)?,
                &of(1, earlier + count, 3)?,
                options,
            )?;
            Ok(vec![("scaled_dot_product_attention".into(), Tolerance::Beside(1.0), mixed)])
        });
    }
    // Only the GPU style has kernels for it. Elsewhere it is composed of what has checks of its own.
    if checker.is_gpu_style() {
        checker.compare("the backward pass:", |device| {
            let of = |heads: usize, seed: u64| whole(&[1, heads, many, 8], DType::F32, seed, device);
            let [mut queries, mut keys, mut values] = [of(2, 1)?, of(1, 2)?, of(1, 3)?];
            let tape = primitives::Tape::watching(&mut [&mut queries, &mut keys, &mut values]);
            let options = Attention::default().causal(0).scale(0.0625);
            let mixed = queries.scaled_dot_product_attention(&keys, &values, options)?;
            let gradients = tape.backward(mixed.track(), of(2, 4)?)?.into_iter().flatten();
            let names = ["queries", "keys", "values"].map(|name| format!("the gradient of the {name}"));
            Ok(names.into_iter().zip(gradients).map(|(name, x)| (name, Tolerance::Beside(16.0), x)).collect())
        });
    }
}

/// The first size runs in the persistent kernel. The second has too many units for it, and so a GEMM in each step.
pub(super) fn recurrent_layers(checker: &mut Checker) {
    let sizes = [checker.size(67, 5), checker.size(260, 9)];
    for (cell, hidden) in [Cell::Lstm, Cell::Gru].into_iter().flat_map(|cell| sizes.map(|hidden| (cell, hidden))) {
        checker.compare(&format!("{} of {hidden} units:", cell.name()), |device| {
            let host = &Device::cpu();
            let scaled = |shape: &[usize], scale: f64, seed: u64| {
                (whole(shape, DType::F32, seed, host)? * scale).to_device(device)
            };
            let rows = cell.gates() * hidden;
            let input_projection = Projection { weight: scaled(&[rows, 3], 0.1, 1)?, bias: None };
            let weight = scaled(&[rows, hidden], 0.1 / (hidden as f64).sqrt(), 2)?;
            let hidden_projection = Projection { weight, bias: Some(scaled(&[rows], 0.1, 3)?) };
            let first_state = vec![scaled(&[2, hidden], 0.2, 4)?; cell.states()];
            let mut input = scaled(&[3, 2, 3], 0.5, 5)?;
            let tape = primitives::Tape::watching(&mut [&mut input]);
            let states = RecurrentLayer { cell, input, input_projection, hidden_projection, first_state }.run()?;
            let gradient = tape.backward(states.track(), scaled(states.shape(), 0.2, 6)?)?.remove(0);
            Ok(vec![
                ("the states".into(), Tolerance::Beside(4.0), states),
                ("the input's gradient".into(), Tolerance::Beside(16.0), gradient.expect("the states depend on it")),
            ])
        });
    }
}
