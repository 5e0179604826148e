//! What a long sequence costs a recurrent layer: launches, memory on the device, and allocations on the host.

use cltensor::nn::{self, Recurrent};
use cltensor::{Device, Result, Rng, value_and_grad};

use super::{launches, normal, on_each_device};
use crate::common;

/// A forward and a backward pass of an LSTM and of a GRU.
fn training(hidden: usize, length: usize, device: &Device) -> Result<impl Fn() -> Result<()>> {
    let rng = &mut Rng::new(1);
    let lstm = nn::Lstm::new(2, hidden, Recurrent::default(), rng, device)?;
    let gru = nn::Gru::new(2, hidden, Recurrent::default(), rng, device)?;
    let x = normal(&[length, 1, 2], 2, device)?;
    Ok(move || {
        value_and_grad(&lstm, |lstm| lstm.forward(&x, None)?.0.sum(..)).map(drop)?;
        value_and_grad(&gru, |gru| gru.forward(&x, None)?.0.sum(..)).map(drop)
    })
}

#[test]
fn a_small_state_takes_a_launch_for_a_thousand_steps_and_a_large_one_a_few_for_each() {
    on_each_device(|device| {
        let count = |hidden, length| Ok::<_, cltensor::Error>(launches(device, training(hidden, length, device)?)?.1);
        // Two layers, each forwards and backwards.
        let passes = 4;
        assert_eq!(count(8, 5 * 1024)? - count(8, 3 * 1024)?, 2 * passes);
        // A GEMM, perhaps its split-K, and the gates.
        let for_each_step = (count(300, 40)? - count(300, 20)?) / 20 / passes;
        assert!(for_each_step <= 3, "{for_each_step} launches on {device}");
        Ok(())
    });
}

#[test]
fn the_host_keeps_nothing_for_each_step_and_the_device_a_dozen_states() -> Result<()> {
    const HIDDEN: usize = 8;
    const LENGTH: usize = 20_000;
    let device = &common::own(&Device::cpu());
    let train = training(HIDDEN, LENGTH, device)?;
    train()?;
    device.reset_peak_bytes();
    // The device's own buffers come from its pool by now.
    let host = crate::allocator::measure(|| train().unwrap()).peak;
    assert!(host < 1 << 20, "{host} bytes");
    let states = device.stats().peak_bytes as usize / (LENGTH * HIDDEN * size_of::<f32>());
    assert!(states <= 13, "{states}");
    Ok(())
}

#[test]
fn a_stream_of_single_steps_rearranges_its_weight_once() -> Result<()> {
    let device = &common::own(&Device::cpu());
    let weights = [&normal(&[4 * 5, 5], 0, device)?, &normal(&[4 * 5, 5], 1, device)?];
    let x = normal(&[1, 1, 5], 2, device)?;
    let state = &normal(&[1, 5], 3, device)?;
    let step = || x.lstm(weights, [None; 2], Some((state, state)));
    // The two parts of the state, the input's GEMM, and the step.
    assert_eq!(launches(device, step)?.1, 4);
    Ok(())
}
