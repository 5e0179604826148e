//! Quantised weights of random blocks: one row against a large matrix, and a language model of Mistral 7B's sizes.
//! They have no peer here, and are held to the speed of a copy.

use cltensor::Quantization::{self, Q4_K, Q8_0};
use cltensor::nn::KvCache;
use cltensor::{Attention, DType, Device, Pairs, Result, Rng, Tensor, Weight};

use crate::Comparison;
use crate::interleaved::timing::{median, median_time};
use crate::interleaved::{Outcome, check, check_within, verdict};
use crate::measurement::Measurement;
use crate::workloads::{Work, is_gpu};

/// Matrices that take turns, so that no cache holds the one that is read.
const MATRICES: usize = 8;
/// On a GPU, one row against a matrix should move this share of a copy's bytes per second.
const GPU_TARGET: f64 = 0.7;
const HEAD_DIM: usize = 128;
/// The query heads that share one head of keys and values.
const GQA_FACTOR: usize = 4;
/// The relative error that six products in a row may have when each rounds its input to 8 bits.
const ERROR_OF_ROUNDED_LAYER: f64 = 5e-2;

#[derive(Clone, Copy)]
struct Sizes {
    layers: usize,
    width: usize,
    hidden: usize,
    vocabulary: usize,
    prompt: usize,
}

const TINY: Sizes = Sizes { layers: 1, width: 512, hidden: 256, vocabulary: 48, prompt: 20 };
const SEVEN_BILLION: Sizes = Sizes { layers: 32, width: 4096, hidden: 14336, vocabulary: 32768, prompt: 512 };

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

struct Layer {
    /// The projections to queries, keys and values, as one matrix.
    qkv: Weight,
    attention_out: Weight,
    gate: Weight,
    up: Weight,
    down: Weight,
    cache: KvCache,
}

impl Layer {
    fn new(Sizes { width, hidden, prompt, .. }: Sizes, device: &Device) -> Result<Layer> {
        let weight = |rows, columns| random_weight([rows, columns], Q4_K, device);
        Ok(Layer {
            qkv: weight(width + 2 * width / GQA_FACTOR, width)?,
            attention_out: weight(width, width)?,
            gate: weight(hidden, width)?,
            up: weight(hidden, width)?,
            down: weight(width, hidden)?,
            cache: KvCache::with_capacity(prompt + 1),
        })
    }

    fn bytes(&self) -> usize {
        [&self.qkv, &self.attention_out, &self.gate, &self.up, &self.down].into_iter().map(Weight::bytes).sum()
    }

    /// `x` holds the hidden states from position `start` on, and `cos` and `sin` their RoPE angles.
    fn forward(&mut self, mut x: Tensor, start: usize, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
        let [tokens, width] = x.dims()?;
        let heads = width / HEAD_DIM;
        let kv_heads = heads / GQA_FACTOR;

        let qkv = x.rms_norm(None, 1e-5)?.linear(&self.qkv, None)?;
        let qkv = qkv.reshape([tokens, heads + 2 * kv_heads, HEAD_DIM])?.transpose(0, 1)?;
        let queries = qkv.narrow(0, 0, heads)?.rope(cos, sin, Pairs::Halves)?;
        let new_keys = qkv.narrow(0, heads, kv_heads)?.rope(cos, sin, Pairs::Halves)?;
        let new_values = qkv.narrow(0, heads + kv_heads, kv_heads)?;
        self.cache.truncate(start);
        let (keys, values) = self.cache.append(&new_keys, &new_values)?;
        let options = Attention::default().causal(start);
        let attended = queries.scaled_dot_product_attention(&keys, &values, options)?.transpose(0, 1)?;
        x = attended.reshape([tokens, width])?.linear(&self.attention_out, None)? + x;

        let normalised = x.rms_norm(None, 1e-5)?;
        let hidden = normalised.linear(&self.gate, None)?.silu() * normalised.linear(&self.up, None)?;
        Ok(hidden.linear(&self.down, None)? + x)
    }
}

struct Model {
    layers: Vec<Layer>,
    /// Tied: they also give the logits.
    embeddings: Weight,
    /// Of RoPE's angles, which are random here.
    cos: Tensor,
    sin: Tensor,
}

impl Model {
    fn new(sizes: Sizes, device: &Device) -> Result<Model> {
        let angles = Rng::new(2).normal([sizes.prompt + 1, HEAD_DIM / 2], DType::F32, &Device::cpu())?;
        Ok(Model {
            layers: (0..sizes.layers).map(|_| Layer::new(sizes, device)).collect::<Result<_>>()?,
            embeddings: random_weight([sizes.vocabulary, sizes.width], Q4_K, device)?,
            cos: angles.cos().to_device(device)?,
            sin: angles.sin().to_device(device)?,
        })
    }

    fn bytes(&self) -> usize {
        self.layers.iter().map(Layer::bytes).sum::<usize>() + self.embeddings.bytes()
    }

    /// Takes the hidden states from position `start` on, and gives the logits after the last.
    fn forward(&mut self, mut x: Tensor, start: usize) -> Result<Tensor> {
        let tokens = x.size(0)?;
        let cos = self.cos.narrow(0, start, tokens)?;
        let sin = self.sin.narrow(0, start, tokens)?;
        for layer in &mut self.layers {
            x = layer.forward(x, start, &cos, &sin)?;
        }
        x.narrow(0, tokens - 1, 1)?.rms_norm(None, 1e-5)?.linear(&self.embeddings, None)
    }

    fn prefill(&mut self, tokens: usize) -> Result<Tensor> {
        let x = Tensor::arange(0, tokens, 1, DType::I32, self.embeddings.device())?.embedding(&self.embeddings)?;
        self.forward(x, 0)
    }

    fn decode(&mut self, token: usize, position: usize) -> Result<Tensor> {
        let tokens = Tensor::from_slice(&[token as u32], [1], self.embeddings.device())?;
        self.forward(tokens.embedding(&self.embeddings)?, position)
    }
}

/// Layers of random weights magnify rounding, so a model of one layer is checked.
fn check_model(sizes: Sizes, device: &Device) -> Outcome<()> {
    let sizes = Sizes { layers: 1, ..sizes };
    let mut model = Model::new(sizes, device)?;
    let mut reference = Model::new(sizes, &Device::cpu())?;
    check(&model.prefill(20)?, &reference.prefill(20)?, DType::F32)?;
    let allowed = if is_gpu(device) { ERROR_OF_ROUNDED_LAYER } else { 2e-4 };
    check_within(&model.decode(7, 20)?, &reference.decode(7, 20)?, allowed)
}

/// The time is that of one token after the prompt, with the wait to read it.
fn measure_decoding(sizes: Sizes, comparison: &Comparison) -> Outcome<Measurement> {
    let device = &comparison.device;
    check_model(sizes, device)?;
    let mut model = Model::new(sizes, device)?;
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
