//! Many small tensors share launches, in an optimiser's step, in clipping and in `cat`.

use cltensor::optim::{AdamW, GradScaler, Optimizer, RmsProp, Sgd, clip_grad_norm, clip_grad_value};
use cltensor::{DType, Device, Parameters, Result, Rng, Tensor, nn, value_and_grad};

use super::{assert_near, launches, normal, numbers, on_each_device};
use crate::common::{self, programs_built};

const COUNT: usize = 96;
const MOST_LAUNCHES: u64 = 24;

/// Some shapes repeat. Some end inside a vector, and one has several tiles.
fn tensors(seed: u64, dtype: DType, device: &Device) -> Result<Vec<Tensor>> {
    let draw = |index: usize| {
        let shape = match index % 6 {
            _ if index == 40 => vec![130, 131],
            0 => vec![],
            1 => vec![32],
            2 => vec![16, 8],
            3 => vec![3, index, 2],
            _ => vec![index],
        };
        normal(&shape, 1000 * seed + index as u64, &Device::cpu())?.to_dtype(dtype)?.to_device(device)
    };
    (0..COUNT).map(draw).collect()
}

/// Each step takes few launches, and gives each tensor the bits that an optimiser of its own would.
fn check_steps(optimizer: impl Optimizer + Clone, dtype: DType, device: &Device) -> Result<()> {
    let mut together = tensors(0, dtype, device)?;
    let mut alone = Vec::from_iter(tensors(0, dtype, device)?.into_iter().map(|tensor| (tensor, optimizer.clone())));
    let mut optimizer = optimizer;
    for step in 1..=2 {
        let mut gradients = tensors(step, dtype, device)?;
        clip_grad_norm(&mut gradients, 1.0).map(drop)?;
        let before = device.stats();
        optimizer.step(&mut together, &gradients)?;
        let after = device.stats();
        // The first step also fills the state.
        let most = if step == 1 { 2 * MOST_LAUNCHES } else { MOST_LAUNCHES };
        assert!(after.launches - before.launches <= most, "{before:?} and {after:?} in {dtype} on {device}");
        assert!(step == 1 || after.allocations == before.allocations);
        for ((tensor, optimizer), gradient) in alone.iter_mut().zip(&gradients) {
            optimizer.step(tensor, gradient)?;
        }
    }
    for (index, (got, (expected, _))) in together.iter().zip(&alone).enumerate() {
        assert_eq!(got.to_bytes()?, expected.to_bytes()?, "tensor {index} in {dtype} on {device}");
    }
    Ok(())
}

#[test]
fn an_optimiser_steps_them_in_few_launches_with_the_bits_of_single_steps() {
    on_each_device(|device| {
        check_steps(AdamW::new(0.1), DType::F32, device)?;
        check_steps(Sgd::new(0.1).momentum(0.9), DType::F32, device)?;
        // This has the most operands.
        check_steps(RmsProp::new(0.1).momentum(0.9).centered(true).weight_decay(0.1), DType::BF16, device)
    });
}

/// The gradient of a convolution's weight comes with its axes permuted.
#[test]
fn so_are_the_parameters_of_convolutions_clipped_and_stepped() {
    on_each_device(|device| {
        let mut rng = Rng::new(1);
        let layer = |_| nn::Conv2d::new(8, 8, [3, 2], cltensor::Conv::default(), &mut rng, device);
        let mut layers = (0..COUNT / 2).map(layer).collect::<Result<Vec<_>>>()?;
        let images = normal(&[1, 8, 5, 5], 1, device)?;
        let loss = |layers: &Vec<nn::Conv2d>| {
            let losses = layers.iter().map(|layer| layer.forward(&images)?.square().sum(..));
            Tensor::stack(&losses.collect::<Result<Vec<_>>>()?, 0)?.sum(..)
        };
        let (_, mut gradients) = value_and_grad(&layers, loss)?;
        cltensor::eval(gradients.state_dict()?.values())?;
        let weights = numbers(&layers[7].weight);
        let gradient = numbers(&gradients[7].weight);
        let exact = gradients.state_dict()?.values().flat_map(numbers).map(|x| x * x).sum::<f64>().sqrt();

        let before = device.stats().launches;
        let norm = clip_grad_norm(&mut gradients, 1.0)?;
        let clipped = device.stats().launches;
        Sgd::new(100.0).step(&mut layers, &gradients)?;
        let counts = [clipped - before, device.stats().launches - clipped];
        assert!(counts.iter().all(|&count| count <= MOST_LAUNCHES), "{counts:?} launches on {device}");
        assert_near(&norm, 1e-6, |_| exact);
        assert_near(&layers[7].weight, 1e-5, |at| weights[at] - 100.0 * gradient[at] / exact);
        Ok(())
    });
}

#[test]
fn clipping_by_norm_takes_few_launches() {
    on_each_device(|device| {
        let gradients = tensors(1, DType::F32, device)?;
        let ((norm, clipped), count) = launches(device, || {
            let mut clipped = gradients.clone();
            clip_grad_norm(&mut clipped, 1.0).map(|norm| (norm, clipped))
        })?;
        assert!(count <= MOST_LAUNCHES, "{count} launches on {device}");
        let exact = gradients.iter().flat_map(numbers).map(|element| element * element).sum::<f64>().sqrt();
        assert_near(&norm, 1e-6, |_| exact);
        let last = numbers(&gradients[COUNT - 1]);
        assert_near(&clipped[COUNT - 1], 1e-6, |at| last[at] / exact);
        Ok(())
    });
}

#[test]
fn clipping_by_value_joins_the_launches_of_the_step() -> Result<()> {
    let device = &common::own(&Device::cpu());
    for dtype in [DType::F32, DType::F16] {
        let mut model = tensors(0, dtype, device)?;
        let mut gradients = tensors(1, dtype, device)?;
        gradients[1] = Tensor::full([32], f32::NAN, dtype, device)?.copy();
        let start = Vec::from_iter(model.iter().map(numbers));
        let unclipped = Vec::from_iter(gradients.iter().map(numbers));
        assert!(clip_grad_value(&mut gradients, -1.0).is_err() && clip_grad_value(&mut gradients, f64::NAN).is_err());
        clip_grad_value(&mut gradients.clone(), 1e9)?;
        let before = device.stats().launches;
        clip_grad_value(&mut gradients, 0.5)?;
        Sgd::new(1.0).step(&mut model, &gradients)?;
        assert!(device.stats().launches - before <= MOST_LAUNCHES);
        assert!(numbers(&model[1]).iter().all(|weight| weight.is_nan()));
        for index in 2..COUNT {
            assert_near(&model[index], 1e-3, |at| start[index][at] - unclipped[index][at].clamp(-0.5, 0.5));
        }
    }
    Ok(())
}

#[test]
fn the_loss_scaler_finds_one_infinity_in_few_launches() -> Result<()> {
    let device = &common::own(&Device::cpu());
    let mut gradients = tensors(1, DType::F16, device)?;
    let unscale = |gradients: &Vec<Tensor>| launches(device, || GradScaler::default().unscale(gradients.clone()));
    let (unscaled, count) = unscale(&gradients)?;
    assert!(unscaled.is_some() && count <= MOST_LAUNCHES, "{count} launches");
    gradients[COUNT - 1].assign(cltensor::s![-1], f32::INFINITY)?;
    assert!(unscale(&gradients)?.0.is_none());
    Ok(())
}

#[test]
fn cat_keeps_every_bit_and_builds_nothing_for_other_lengths_or_counts() {
    super::on_each_device_however_slow(|device| {
        // Among these are NaNs that a trip through f32 would change.
        let bytes = Vec::from_iter((0..4000u16).flat_map(|index| (0x7400 + index).to_le_bytes()));
        let whole = Tensor::from_bytes(&bytes, [4000], DType::F16, device)?;
        let mut built = Vec::new();
        for (chunks, expected) in [(4, 1), (32, 2), (19, 2)] {
            let parts = whole.chunk(chunks, 0)?;
            let (joined, count) = launches(device, || Tensor::cat(&parts, 0))?;
            assert!(
                joined.to_bytes()? == bytes && count == expected,
                "{count} launches for {chunks} parts on {device}"
            );
            built.push(programs_built(device));
        }
        assert_eq!(built.first(), built.last());
        Ok(())
    });
}
