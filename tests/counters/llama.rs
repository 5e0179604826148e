//! A Llama layer as PyTorch would have it: every value has a name, and nothing is evaluated by hand.

use cltensor::nn::KvCache;
use cltensor::{Attention, DType, Device, DeviceOptions, INFER, Pairs, Result, Tensor, Weight};

use super::{normal, numbers, on_each_device};
use crate::common::own_with;

const HEADS: usize = 4;
const KV_HEADS: usize = 2;
const HEAD_DIM: usize = 16;
const WIDTH: usize = HEADS * HEAD_DIM;
const HIDDEN: usize = 96;
const LAYERS: usize = 2;
const TOKENS: usize = 4;

struct Layer {
    norm: Tensor,
    qkv_proj: Weight,
    o_proj: Weight,
    gate_proj: Weight,
    up_proj: Weight,
    down_proj: Weight,
    pairs: Pairs,
}

impl Layer {
    fn new(pairs: Pairs, device: &Device) -> Result<Layer> {
        let weight = |outputs, inputs, seed| {
            let small = normal(&[outputs, inputs], seed, &Device::cpu())? / 8.0;
            small.to_device(device).map(Weight::from)
        };
        Ok(Layer {
            norm: normal(&[WIDTH], 1, device)?,
            qkv_proj: weight((HEADS + 2 * KV_HEADS) * HEAD_DIM, WIDTH, 2)?,
            o_proj: weight(WIDTH, WIDTH, 3)?,
            gate_proj: weight(HIDDEN, WIDTH, 4)?,
            up_proj: weight(HIDDEN, WIDTH, 5)?,
            down_proj: weight(WIDTH, HIDDEN, 6)?,
            pairs,
        })
    }

    fn forward(&self, x: &Tensor, cos: &Tensor, sin: &Tensor, cache: &mut KvCache) -> Result<Tensor> {
        let [batch, time, _] = x.dims()?;
        let normed = x.rms_norm(Some(&self.norm), 1e-5)?;
        let qkv = normed.linear(&self.qkv_proj, None)?;
        let qkv = qkv.reshape([batch, time, INFER, HEAD_DIM])?.transpose(1, 2)?;
        let q = qkv.narrow(1, 0, HEADS)?;
        let k = qkv.narrow(1, HEADS, KV_HEADS)?;
        let v = qkv.narrow(1, HEADS + KV_HEADS, KV_HEADS)?;
        let q = q.rope(cos, sin, self.pairs)?;
        let k = k.rope(cos, sin, self.pairs)?;
        let causal = Attention::default().causal(cache.len());
        let (k, v) = cache.append(&k, &v)?;
        let mixed = q.scaled_dot_product_attention(&k, &v, causal)?;
        let mixed = mixed.transpose(1, 2)?.reshape([batch, time, WIDTH])?;
        let attended = mixed.linear(&self.o_proj, None)?;
        let x = x + &attended;

        let normed = x.rms_norm(Some(&self.norm), 1e-5)?;
        let gate = normed.linear(&self.gate_proj, None)?;
        let up = normed.linear(&self.up_proj, None)?;
        let hidden = gate.silu() * &up;
        let down = hidden.linear(&self.down_proj, None)?;
        Ok(&x + &down)
    }
}

/// The last token's result, and the launches that it took.
fn decode(pairs: Pairs, device: &Device) -> Result<(Vec<f64>, u64)> {
    let layer = Layer::new(pairs, device)?;
    let angles = normal(&[TOKENS, HEAD_DIM / 2], 7, &Device::cpu())?.to_dtype(DType::F32)?;
    let cos = angles.cos().to_device(device)?;
    let sin = angles.sin().to_device(device)?;
    let mut caches = [(); LAYERS].map(|()| KvCache::default());
    let mut last = (Vec::new(), 0);
    for position in 0..TOKENS {
        let mut x = normal(&[1, 1, WIDTH], 8 + position as u64, device)?;
        let before = device.stats().launches;
        for cache in &mut caches {
            x = layer.forward(&x, &cos.narrow(0, position, 1)?, &sin.narrow(0, position, 1)?, cache)?;
        }
        last = (numbers(&x), device.stats().launches - before);
    }
    Ok(last)
}

#[test]
fn a_plain_llama_layer_decodes_a_token_in_ten_launches() {
    on_each_device(|device| {
        let unfused = own_with(&Device::cpu(), DeviceOptions::default().fusion(false));
        for pairs in [Pairs::Halves, Pairs::Neighbours] {
            let (got, launches) = decode(pairs, device)?;
            assert!(launches <= 10 * LAYERS as u64, "{launches} launches for {LAYERS} layers on {device}");
            let (expected, _) = decode(pairs, &unfused)?;
            assert!(got.iter().zip(&expected).all(|(got, expected)| (got - expected).abs() < 1e-4), "{got:?}");
        }
        Ok(())
    });
}
