//! Whole jobs at their real sizes.

use std::collections::HashMap;

use cltensor::DType::{self, F16, F32};
use cltensor::optim::{Adam, Optimizer};
use cltensor::{Attention, Parameters, Result, Rng, Tensor, Weight, custom_grad, eval, value_and_grad};

use crate::encoder::{self, Encoder, Kind};
use crate::gpt::{self, Gpt};
use crate::language_model::{MIXTURE, Model, QWEN_3_5, SEVEN_BILLION, Sizes};
use crate::resnet::{self, Mode, ResNet};
use crate::weights::Weights;
use crate::{Meter, Work};

pub const ALL: &[Work] = &[
    ("7B prefill", |meter| prefill(meter, SEVEN_BILLION)),
    ("7B token", |meter| token(meter, SEVEN_BILLION)),
    ("7B tokens unread", tokens_unread),
    ("mixture prefill", |meter| prefill(meter, MIXTURE)),
    ("mixture token", |meter| token(meter, MIXTURE)),
    ("Qwen3.5 prefill", |meter| prefill(meter, QWEN_3_5)),
    ("Qwen3.5 token", |meter| token(meter, QWEN_3_5)),
    ("attention forwards", |meter| attention_forwards(meter, LONG_ATTENTION, causal)),
    ("attention backwards", |meter| attention_backwards(meter, LONG_ATTENTION, causal)),
    ("attention of one query", |meter| attention_of_one_query(meter, F16)),
    ("attention of one f32 query", |meter| attention_of_one_query(meter, F32)),
    ("ResNet-50", resnet_50),
    ("MiniLM", mini_lm),
    ("GPT-2 step", gpt_2_step),
    ("eigh 256", |meter| solver(meter, 256, eigh)),
    ("eigh 1024", |meter| solver(meter, 1024, eigh)),
    ("svd 256", |meter| solver(meter, 256, svd)),
    ("svd 1024", |meter| solver(meter, 1024, svd)),
    ("cholesky 1024", |meter| solver(meter, 1024, |matrix| matrix.cholesky()?.eval())),
    ("solve 1024", |meter| solver(meter, 1024, |matrix| matrix.solve(&matrix.narrow(1, 0, 16)?)?.eval())),
    ("qr 1024", |meter| solver(meter, 1024, |matrix| matrix.qr().and_then(|(q, r)| eval([&q, &r])))),
];

/// The batch, the heads, the positions and the size of a head.
const LONG_ATTENTION: [usize; 4] = [1, 16, 2048, 128];

/// All weights of one shape are one matrix, which changes no count and spares the host gigabytes.
fn language_model(meter: &Meter, sizes: Sizes) -> Result<Model> {
    let mut made = HashMap::<Vec<usize>, Weight>::new();
    Model::new(sizes, F16, &mut |shape| {
        let weight = made.get(shape).cloned().map_or_else(|| meter.q4_k(shape), Ok)?;
        made.insert(shape.into(), weight.clone());
        Ok(weight)
    })
}

fn prefill(meter: &Meter, sizes: Sizes) -> Result<()> {
    let mut model = language_model(meter, sizes)?;
    meter.count(|| model.prefill(sizes.prompt)?.eval())
}

/// The host uploads a token, and reads the next.
fn token(meter: &Meter, sizes: Sizes) -> Result<()> {
    let mut model = language_model(meter, sizes)?;
    model.prefill(sizes.prompt)?.eval()?;
    meter.count(|| model.decode(0, sizes.prompt)?.argmax(..)?.item::<u32>().map(drop))
}

/// Four tokens that stay on the device, so that the host runs ahead until the queue is full.
fn tokens_unread(meter: &Meter) -> Result<()> {
    let mut model = language_model(meter, SEVEN_BILLION)?;
    let mut logits = model.prefill(SEVEN_BILLION.prompt)?;
    meter.count(|| {
        for _ in 0..4 {
            logits = model.forward(&logits.argmax(1)?, SEVEN_BILLION.prompt)?;
        }
        logits.eval()
    })
}

fn causal() -> Attention {
    Attention::default().causal(0)
}

fn queries_keys_and_values(meter: &Meter, shape: [usize; 4]) -> Result<[Tensor; 3]> {
    Ok([meter.tensor(&shape, F16)?, meter.tensor(&shape, F16)?, meter.tensor(&shape, F16)?])
}

pub fn attention_forwards(meter: &Meter, shape: [usize; 4], options: fn() -> Attention) -> Result<()> {
    let [queries, keys, values] = queries_keys_and_values(meter, shape)?;
    meter.count(|| queries.scaled_dot_product_attention(&keys, &values, options())?.eval())
}

pub fn attention_backwards(meter: &Meter, shape: [usize; 4], options: fn() -> Attention) -> Result<()> {
    let inputs = queries_keys_and_values(meter, shape)?;
    let output_gradient = meter.tensor(&shape, F16)?;
    meter.count(|| {
        let (_, gradients) = value_and_grad(&inputs, |[queries, keys, values]| {
            let output = queries.scaled_dot_product_attention(keys, values, options())?;
            // The output's gradient is stored, as it would be by the next layer's backward pass.
            let gradient = output_gradient.clone();
            let loss = custom_grad(&output, |output| output.sum(..), move |_, _, _| Ok(gradient.clone()))?;
            loss.eval()?;
            meter.start()?;
            Ok(loss)
        })?;
        eval(&gradients)
    })
}

/// The keys and the values are in f16.
pub fn attention_of_one_query(meter: &Meter, dtype: DType) -> Result<()> {
    let query = meter.tensor(&[1, 32, 1, 128], dtype)?;
    let keys = meter.tensor(&[1, 8, 512, 128], F16)?;
    let values = meter.tensor(&[1, 8, 512, 128], F16)?;
    meter.count(|| query.scaled_dot_product_attention(&keys, &values, Attention::default())?.eval())
}

fn resnet_50(meter: &Meter) -> Result<()> {
    let mut model = ResNet::new(resnet::Sizes::RESNET_50, &mut Rng::new(1), &meter.device)?.to_dtype(F16)?;
    let images = meter.tensor(&[32, 3, 224, 224], F16)?;
    meter.count(|| model.forward(&images, Mode::Inference)?.eval())
}

fn mini_lm(meter: &Meter) -> Result<()> {
    let sizes = encoder::Sizes { width: 384, heads: 12, layers: 6 };
    let mut weights = Weights::on(&meter.device);
    let model = Encoder::new(Kind::Bert, sizes, &mut weights)?;
    meter.count(|| model.forward(&weights.indices(&[32, 128], encoder::VOCABULARY)?, None)?.eval())
}

fn gpt_2_step(meter: &Meter) -> Result<()> {
    let sizes = gpt::Sizes { vocabulary: 50257, context: 1024, width: 768, heads: 12, layers: 12 };
    let mut rng = Rng::new(1);
    let mut model = Gpt::new(sizes, &mut rng, &meter.device)?.to_dtype(DType::BF16)?;
    let text = rng.randint([2, sizes.context + 1], 0..sizes.vocabulary as i64, &meter.device)?;
    let mut optimizer = Adam::new(1e-3);
    meter.count(|| {
        let (loss, gradients) = value_and_grad(&model, |model| model.loss(&text))?;
        optimizer.step(&mut model, &gradients)?;
        loss.eval()
    })
}

fn solver(meter: &Meter, size: usize, solve: fn(&Tensor) -> Result<()>) -> Result<()> {
    let matrix = meter.tensor(&[size, size], F32)?;
    meter.count(|| solve(&matrix))
}

fn eigh(matrix: &Tensor) -> Result<()> {
    let (values, vectors) = matrix.eigh()?;
    eval([&values, &vectors])
}

fn svd(matrix: &Tensor) -> Result<()> {
    let (u, s, vt) = matrix.svd()?;
    eval([&u, &s, &vt])
}
