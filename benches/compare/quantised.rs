//! Quantised weights of random blocks: one row against a large matrix, and a language model of Mistral 7B's sizes.
//! They have no peer here, and are held to the speed of a copy.

use cltensor::Quantization::{self, Q4_K, Q8_0};
use cltensor::{DType, Device, Result, Rng, Weight};

use crate::Comparison;
use crate::interleaved::timing::{median, median_time};
use crate::interleaved::{Outcome, check, check_within, verdict};
use crate::language_model::{Model, SEVEN_BILLION, Sizes};
use crate::measurement::Measurement;
use crate::workloads::{Work, is_gpu};

/// Matrices that take turns, so that no cache holds the one that is read.
const MATRICES: usize = 8;
/// On a GPU, one row against a matrix should move this share of a copy's bytes per second.
const GPU_TARGET: f64 = 0.7;
/// The relative error that six products in a row may have when each rounds its input to 8 bits.
const ERROR_OF_ROUNDED_LAYER: f64 = 5e-2;

const TINY: Sizes = Sizes { layers: 1, width: 512, hidden: 256, vocabulary: 48, prompt: 20 };

pub fn rows(comparison: &mut Comparison) {
    let small = comparison.options.small;
    let shape @ [rows, columns] = if small { [48, 256] } else { [14336, 4096] };
    for format in [Q4_K, Q8_0] {
        let name = format!("quantised: one row against {rows} x {columns} of {format}");
        comparison.row(&name, |comparison| measure_one_row(shape, format, comparison));
    }
    let (name, sizes) = match (small, is_gpu(&comparison.device)) {
        (true, _) => ("a tiny model", TINY),
        (_, true) => ("a model of 7B", SEVEN_BILLION),
        (_, false) => ("two layers of a model of 7B", Sizes { layers: 2, ..SEVEN_BILLION }),
    };
    comparison.row(&format!("quantised: {name} in Q4_K, decoding"), |comparison| measure_decoding(sizes, comparison));
}

fn median_of_rounds(comparison: &Comparison, mut call: impl FnMut() -> Result<()>) -> Result<f64> {
    let rounds = (0..comparison.options.rounds).map(|_| median_time(&comparison.device, &mut call));
    Ok(median(rounds.collect::<Result<_>>()?))
}

/// Weights of about 0.02, with a mean near zero.
fn random_weight(shape: [usize; 2], format: Quantization, device: &Device) -> Result<Weight> {
    // A linear congruential generator fills gigabytes quickly, and gives the same bytes for every device.
    let mut state = 1u64;
    let random_byte = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 56) as u8
    };
    let bytes = shape[0] * shape[1] / format.block_len() * format.block_bytes();
    let mut blocks: Vec<u8> = std::iter::repeat_with(random_byte).take(bytes).collect();
    // A block starts with its f16 scale, and in Q4_K its f16 minimum. Random bits there could be huge or NaN.
    let scales: &[u8] = if format == Q4_K { &[0x00, 0x08, 0x80, 0x13] } else { &[0x00, 0x0C] };
    for block in blocks.chunks_mut(format.block_bytes()) {
        block[..scales.len()].copy_from_slice(scales);
    }
    Weight::from_blocks(&blocks, shape, format, device)
}

fn measure_one_row(shape: [usize; 2], format: Quantization, comparison: &Comparison) -> Outcome<Measurement> {
    let device = &comparison.device;
    let host = Device::cpu();
    let host_row = Rng::new(1).normal([1, shape[1]], DType::F32, &host)?;
    let row = host_row.to_device(device)?;
    let weights = (0..MATRICES).map(|_| random_weight(shape, format, device)).collect::<Result<Vec<_>>>()?;
    let dequantised = random_weight(shape, format, &host)?.to_tensor(DType::F32)?;
    // A GPU may round a lone row to 8 bits, which are as many as bf16 has.
    let tolerance = if is_gpu(device) { DType::BF16 } else { DType::F32 };
    check(&row.linear(&weights[0], None)?, &host_row.matmul(&dequantised.t())?, tolerance)?;

    let multiply_each = || weights.iter().try_for_each(|weight| row.linear(weight, None)?.eval());
    let seconds = median_of_rounds(comparison, multiply_each)? / MATRICES as f64;
    let mut measurement = Measurement::of_work(Work::Bytes(weights[0].bytes()), seconds);
    if is_gpu(device) {
        let is_met = measurement.share_of_copy(comparison.copy_bandwidth) >= Some(GPU_TARGET);
        measurement.other_verdict = Some(verdict(format!("{GPU_TARGET} x a copy"), is_met));
    }
    Ok(measurement)
}

fn random_model(sizes: Sizes, device: &Device) -> Result<Model> {
    Model::new(sizes, DType::F32, |shape| random_weight(shape, Q4_K, device))
}

/// Layers of random weights magnify rounding, so a model of one layer is checked.
fn check_model(sizes: Sizes, device: &Device) -> Outcome<()> {
    let sizes = Sizes { layers: 1, ..sizes };
    let mut model = random_model(sizes, device)?;
    let mut reference = random_model(sizes, &Device::cpu())?;
    check(&model.prefill(20)?, &reference.prefill(20)?, DType::F32)?;
    let allowed = if is_gpu(device) { ERROR_OF_ROUNDED_LAYER } else { 2e-4 };
    check_within(&model.decode(7, 20)?, &reference.decode(7, 20)?, allowed)
}

/// The time is that of one token after the prompt, with the wait to read it.
fn measure_decoding(sizes: Sizes, comparison: &Comparison) -> Outcome<Measurement> {
    let device = &comparison.device;
    check_model(sizes, device)?;
    let mut model = random_model(sizes, device)?;
    let prefill_seconds = median_of_rounds(comparison, || model.prefill(sizes.prompt)?.eval())?;
    let mut token = 0;
    let mut step = || -> Result<()> {
        token = model.decode(token, sizes.prompt)?.argmax(..)?.item::<u32>()? as usize;
        Ok(())
    };
    let seconds = median_of_rounds(comparison, &mut step)?;
    let launches = comparison.launches(step)?;
    let prefill_speed = sizes.prompt as f64 / prefill_seconds;
    Ok(Measurement {
        seconds,
        throughput: format!("{:.1} tokens/s", seconds.recip()),
        bytes: Some(model.bytes()),
        details: format!("{launches} launches; a prefill of {} at {prefill_speed:.0} tokens/s", sizes.prompt),
        ..Measurement::default()
    })
}
