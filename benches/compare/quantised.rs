//! Quantised weights of random blocks: one row against a large matrix, and a language model of Mistral 7B's sizes.
//! They have no peer here, and are held to the speed of a copy.

use cltensor::Quantization::{self, Q4_K, Q8_0};
use cltensor::nn::KvCache;
use cltensor::{Attention, DType, Device, Pairs, Result, Rng, Tensor, Weight};

use crate::workloads::timing::{median_time, spell};
use crate::workloads::{Options, Outcome, Table, Work, beside_target, check, is_gpu};

/// Matrices that take turns, so that no cache holds the one that is read.
const MATRICES: usize = 8;
const HEAD: usize = 128;
/// The error, beside the norm, that six products in a row may have when each rounds its input to 8 bits.
const ROUNDED_LAYER: f64 = 5e-2;

pub fn rows(device: &Device, copy_bandwidth: f64, options: &Options, table: &mut Table) {
    let shape @ [rows, columns] = if options.small { [48, 256] } else { [14336, 4096] };
    for format in [Q4_K, Q8_0] {
        let name = format!("quantised: one row against {rows} x {columns} of {format}");
        if options.wants(&name) {
            table.row(&name, one_row(shape, format, device, copy_bandwidth, options));
        }
    }
    let (name, sizes) = match (options.small, is_gpu(device)) {
        (true, _) => ("a tiny model", Sizes { layers: 1, width: 512, hidden: 256, vocabulary: 48, prompt: 20 }),
        (_, true) => ("a model of 7B", SEVEN_BILLION),
        (_, false) => ("two layers of a model of 7B", Sizes { layers: 2, ..SEVEN_BILLION }),
    };
    let name = format!("quantised: {name} in Q4_K, decoding");
    if options.wants(&name) {
        table.row(&name, decoding(sizes, device, copy_bandwidth, options));
    }
}

/// Weights of about 0.02, with a mean near zero.
fn random(shape: [usize; 2], format: Quantization, device: &Device) -> Result<Weight> {
    // The bits of a block's f16 scale, and of Q4_K's minimum.
    let floats: &[u8] = if format == Q4_K { &[0x00, 0x08, 0x80, 0x13] } else { &[0x00, 0x0C] };
    let mut state = 1u64;
    let bytes = shape[0] * shape[1] / format.block_len() * format.block_bytes();
    let mut next = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 56) as u8
    };
    let mut blocks = Vec::from_iter((0..bytes).map(|_| next()));
    blocks.chunks_mut(format.block_bytes()).for_each(|block| block[..floats.len()].copy_from_slice(floats));
    Weight::from_blocks(&blocks, shape, format, device)
}

/// A GPU may round a lone row to 8 bits, which are as many as bf16 has.
fn precision(device: &Device) -> DType {
    if is_gpu(device) { DType::BF16 } else { DType::F32 }
}

fn one_row(shape: [usize; 2], format: Quantization, device: &Device, copy: f64, options: &Options) -> Outcome<String> {
    let host = Rng::new(1).normal([1, shape[1]], DType::F32, &Device::cpu())?;
    let weights = (0..MATRICES).map(|_| random(shape, format, device)).collect::<Result<Vec<_>>>()?;
    let x = host.to_device(device)?;
    let floats = random(shape, format, host.device())?.to_tensor(DType::F32)?;
    check(&x.linear(&weights[0], None)?, &host.matmul(&floats.t())?, precision(device))?;
    let each = || weights.iter().try_for_each(|weight| x.linear(weight, None)?.eval());
    let seconds = options.median_of_rounds(|| median_time(device, each))? / MATRICES as f64;
    let bytes = weights[0].bytes();
    let share = weights[0].bytes() as f64 / seconds / copy;
    let verdict = if is_gpu(device) { beside_target(share, "a copy", 0.7) } else { String::new() };
    Ok(format!("{} | {} | {:.0}% | {verdict}", spell(seconds), Work::Bytes(bytes).rate(seconds), 100.0 * share))
}

#[derive(Clone, Copy)]
struct Sizes {
    layers: usize,
    width: usize,
    hidden: usize,
    vocabulary: usize,
    prompt: usize,
}

const SEVEN_BILLION: Sizes = Sizes { layers: 32, width: 4096, hidden: 14336, vocabulary: 32768, prompt: 512 };

/// Four heads of queries share one of keys and values.
struct Model {
    /// Of each layer: the queries, keys and values together, the mix of heads, the gate, up and down.
    layers: Vec<([Weight; 5], KvCache)>,
    /// The embeddings, which also give the logits.
    table: Weight,
    turns: [Tensor; 2],
}

impl Model {
    fn new(Sizes { layers, width, hidden, vocabulary, prompt }: Sizes, device: &Device) -> Result<Model> {
        let weight = |rows, columns| random([rows, columns], Q4_K, device);
        let layer = |_| {
            let [inputs, mix] = [weight(width * 3 / 2, width)?, weight(width, width)?];
            let weights = [inputs, mix, weight(hidden, width)?, weight(hidden, width)?, weight(width, hidden)?];
            Ok((weights, KvCache::with_capacity(prompt + 1)))
        };
        let angles = Rng::new(2).normal([prompt + 1, HEAD / 2], DType::F32, &Device::cpu())?;
        let turns = [angles.cos().to_device(device)?, angles.sin().to_device(device)?];
        Ok(Model { layers: (0..layers).map(layer).collect::<Result<_>>()?, table: weight(vocabulary, width)?, turns })
    }

    /// Reads the states `x` from position `start` on, and gives the logits after the last.
    fn read(&mut self, mut x: Tensor, start: usize) -> Result<Tensor> {
        let (count, width) = (x.shape()[0], x.shape()[1]);
        let heads = width / HEAD;
        let shared = width / HEAD / 4;
        let [cos, sin] = [self.turns[0].narrow(0, start, count)?, self.turns[1].narrow(0, start, count)?];
        for ([inputs, mix, gate, up, down], cache) in &mut self.layers {
            let all = x.rms_norm(None, 1e-5)?.linear(&*inputs, None)?;
            let all = all.reshape([count, heads + 2 * shared, HEAD])?.transpose(0, 1)?;
            let turned = all.narrow(0, 0, heads + shared)?.rope(&cos, &sin, Pairs::Halves)?;
            turned.eval()?;
            cache.truncate(start);
            let (keys, values) =
                cache.append(&turned.narrow(0, heads, shared)?, &all.narrow(0, heads + shared, shared)?)?;
            let queries = turned.narrow(0, 0, heads)?;
            let options = Attention::default().causal(start);
            let mixed = queries.scaled_dot_product_attention(&keys, &values, options)?.transpose(0, 1)?;
            x = mixed.reshape([count, width])?.linear(&*mix, None)? + x;
            x.eval()?;
            let normal = x.rms_norm(None, 1e-5)?;
            let hidden = normal.linear(&*gate, None)?.silu() * normal.linear(&*up, None)?;
            x = hidden.linear(&*down, None)? + x;
            x.eval()?;
        }
        x.narrow(0, count - 1, 1)?.rms_norm(None, 1e-5)?.linear(&self.table, None)
    }

    fn prefill(&mut self, tokens: usize) -> Result<Tensor> {
        self.read(Tensor::arange(0, tokens, 1, DType::I32, self.table.device())?.embedding(&self.table)?, 0)
    }

    fn decode(&mut self, token: usize, position: usize) -> Result<Tensor> {
        self.read(self.table.row(token)?.unsqueeze(0)?, position)
    }
}

/// The time is that of one token after the prompt, with the wait to read it.
fn decoding(sizes: Sizes, device: &Device, copy: f64, options: &Options) -> Outcome<String> {
    // Layers of random weights magnify rounding, so one is checked.
    let [mut ours, mut plain] =
        [Model::new(Sizes { layers: 1, ..sizes }, device)?, Model::new(Sizes { layers: 1, ..sizes }, &Device::cpu())?];
    check(&ours.prefill(20)?, &plain.prefill(20)?, DType::F32)?;
    let ours = ours.decode(7, 20)?.to_device(&Device::cpu())?;
    let plain = plain.decode(7, 20)?;
    let error = ((&ours - &plain).norm(.., 2.0)? / plain.norm(.., 2.0)?).item::<f64>()?;
    if error.is_nan() || error > if is_gpu(device) { ROUNDED_LAYER } else { 2e-4 } {
        return Err(format!("WRONG, by {error:.1e} of the norm").into());
    }

    let mut model = Model::new(sizes, device)?;
    let mut token = 0;
    let prefill = options.median_of_rounds(|| median_time(device, || model.prefill(sizes.prompt)?.eval()))?;
    let mut step = || model.decode(token, sizes.prompt)?.argmax(..)?.item().map(|next: u32| token = next as usize);
    let seconds = options.median_of_rounds(|| median_time(device, &mut step))?;
    let before = device.stats().launches;
    step()?;
    let launches = device.stats().launches - before;
    let bytes: usize = model.layers.iter().flat_map(|layer| &layer.0).chain([&model.table]).map(Weight::bytes).sum();
    let share = 100.0 * bytes as f64 / seconds / copy;
    let prefill = sizes.prompt as f64 / prefill;
    let more = format!("{launches} launches; a prefill of {} at {prefill:.0} tokens/s", sizes.prompt);
    Ok(format!("{} | {:.1} tokens/s | {share:.0}% | {more}", spell(seconds), seconds.recip()))
}
