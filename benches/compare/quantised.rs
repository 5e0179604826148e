//! Quantised weights of random blocks: rows against a large matrix, and language models of real layer sizes. They
//! have no peer here, and are held to the speed of a copy or of a dense product.

use cltensor::Quantization::{self, Q4_K, Q8_0};
use cltensor::{DType, Device, Result, Rng, Weight};

use crate::Comparison;
use crate::interleaved::timing::{median, median_time};
use crate::interleaved::{Outcome, check, check_within, verdict};
use crate::language_model::{MIXTURE, Model, QWEN_3_5, SEVEN_BILLION, Sizes};
use crate::measurement::Measurement;
use crate::workloads::{Work, is_gpu};

/// Matrices that take turns, so that no cache holds the one that is read.
const MATRICES: usize = 8;
/// On a GPU, one row against a matrix should move this share of a copy's bytes per second.
const GPU_TARGET: f64 = 0.7;
/// On a GPU, many rows should have this share of the speed of a dense f16 product.
const GPU_TARGET_OF_MANY_ROWS: f64 = 0.5;
/// The relative error that six products in a row may have when each rounds its input to 8 bits or to f16.
const ERROR_OF_ROUNDED_LAYER: f64 = 5e-2;

const TINY: Sizes =
    Sizes { layers: 1, width: 512, heads: 4, kv_heads: 1, hidden: 256, vocabulary: 48, prompt: 20, ..SEVEN_BILLION };

pub fn rows(comparison: &mut Comparison) {
    let small = comparison.options.small;
    let shape @ [rows, columns] = if small { [48, 256] } else { [14336, 4096] };
    for format in [Q4_K, Q8_0] {
        let name = format!("quantised: one row against {rows} x {columns} of {format}");
        comparison.row(&name, |comparison| measure_one_row(shape, format, comparison));
    }
    let count = if small { 20 } else { 512 };
    let name = format!("quantised: {count} rows of f16 against {rows} x {columns} of Q4_K");
    comparison.row(&name, |comparison| measure_many_rows(count, shape, comparison));
    let models = match (small, is_gpu(&comparison.device)) {
        (true, _) => [
            ("a tiny model", TINY),
            ("a tiny mixture", Sizes { experts: Some([8, 2]), ..TINY }),
            ("a tiny Qwen3.5", Sizes { delta_net_heads: Some(2), ..TINY }),
        ],
        (_, true) => [
            ("a model of 7B", SEVEN_BILLION),
            ("12 layers of a mixture of 30B", Sizes { layers: 12, ..MIXTURE }),
            ("a Qwen3.5 of 4B", QWEN_3_5),
        ],
        (_, false) => [
            ("two layers of a model of 7B", Sizes { layers: 2, ..SEVEN_BILLION }),
            ("two layers of a mixture of 30B", Sizes { layers: 2, ..MIXTURE }),
            ("four layers of a Qwen3.5 of 4B", Sizes { layers: 4, ..QWEN_3_5 }),
        ],
    };
    for (name, sizes) in models {
        let decoding = format!("quantised: {name} in Q4_K, decoding");
        comparison.row(&decoding, |comparison| measure_decoding(sizes, comparison));
        let prefill = format!("quantised: {name} in Q4_K, a prefill of {} in f16", sizes.prompt);
        comparison.row(&prefill, |comparison| measure_prefill(sizes, comparison));
    }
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

fn measure_many_rows(count: usize, shape: [usize; 2], comparison: &Comparison) -> Outcome<Measurement> {
    let device = &comparison.device;
    let rows = Rng::new(1).normal([count, shape[1]], DType::F16, device)?;
    let weight = random_weight(shape, Q4_K, device)?;
    let dense = weight.to_tensor(DType::F16)?;
    // A GPU with no matrix units may round the rows to 8 bits.
    let tolerance = if is_gpu(device) { DType::BF16 } else { DType::F16 };
    check(&rows.linear(&weight, None)?, &rows.linear(&dense, None)?, tolerance)?;

    let seconds = median_of_rounds(comparison, || rows.linear(&weight, None)?.eval())?;
    let ratio = median_of_rounds(comparison, || rows.linear(&dense, None)?.eval())? / seconds;
    let mut measurement = Measurement::of_work(Work::Flops(2 * count * shape[0] * shape[1]), seconds);
    measurement.details = format!("{ratio:.2} x dense f16");
    if is_gpu(device) {
        let target = format!("{GPU_TARGET_OF_MANY_ROWS} x dense f16");
        measurement.other_verdict = Some(verdict(target, ratio >= GPU_TARGET_OF_MANY_ROWS));
    }
    Ok(measurement)
}

/// Experts are copies of one matrix, so that a choice which rounding has changed does not fail the check.
fn random_model(sizes: Sizes, dtype: DType, device: &Device) -> Result<Model> {
    Model::new(sizes, dtype, &mut |shape| match *shape {
        [experts, rows, columns] => Weight::stack(&vec![&random_weight([rows, columns], Q4_K, device)?; experts]),
        _ => random_weight([shape[0], shape[1]], Q4_K, device),
    })
}

/// Layers of random weights magnify rounding, so a model of one layer is checked.
fn check_model(sizes: Sizes, dtype: DType, device: &Device) -> Outcome<()> {
    let sizes = Sizes { layers: 1, vocabulary: sizes.vocabulary.min(SEVEN_BILLION.vocabulary), ..sizes };
    let mut model = random_model(sizes, dtype, device)?;
    let mut reference = random_model(sizes, DType::F32, &Device::cpu())?;
    let allowed = if is_gpu(device) || dtype == DType::F16 { ERROR_OF_ROUNDED_LAYER } else { 2e-4 };
    check_within(&model.prefill(20)?, &reference.prefill(20)?, allowed)?;
    check_within(&model.decode(7, 20)?, &reference.decode(7, 20)?, allowed)
}

/// The time is that of one token after the prompt, with the wait to read it.
fn measure_decoding(sizes: Sizes, comparison: &Comparison) -> Outcome<Measurement> {
    let device = &comparison.device;
    check_model(sizes, DType::F32, device)?;
    let mut model = random_model(sizes, DType::F32, device)?;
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

fn measure_prefill(sizes: Sizes, comparison: &Comparison) -> Outcome<Measurement> {
    check_model(sizes, DType::F16, &comparison.device)?;
    let mut model = random_model(sizes, DType::F16, &comparison.device)?;
    let mut prefill = || model.prefill(sizes.prompt)?.eval();
    let seconds = median_of_rounds(comparison, &mut prefill)?;
    Ok(Measurement {
        seconds,
        throughput: format!("{:.0} tokens/s", sizes.prompt as f64 / seconds),
        details: format!("{} launches", comparison.launches(prefill)?),
        ..Measurement::default()
    })
}
