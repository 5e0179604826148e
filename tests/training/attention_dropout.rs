//! Dropout inside attention, beside the written-out formula with a mask from a Philox of this file's own.

use cltensor::{
    Attention, DType, Device, DeviceKind, DeviceOptions, KernelStyle, Result, Rng, Tensor, nn, s, value_and_grad,
};

use crate::common;
use crate::training::{assert_close, assert_refused, bits, devices, normal, numbers};

const SEED: u64 = 0x1234_5678_9abc_def0;
const P: f64 = 0.25;

/// Philox4x32-10, as in Random123.
fn philox(position: u64, call: u32) -> [u32; 4] {
    let mut words = [position as u32, (position >> 32) as u32, call, 0];
    let mut key = [SEED as u32, (SEED >> 32) as u32];
    for _ in 0..10 {
        let [low, high] = [u64::from(words[0]) * 0xD251_1F53, u64::from(words[2]) * 0xCD9E_8D57];
        words =
            [(high >> 32) as u32 ^ words[1] ^ key[0], high as u32, (low >> 32) as u32 ^ words[3] ^ key[1], low as u32];
        key = [key[0].wrapping_add(0x9E37_79B9), key[1].wrapping_add(0xBB67_AE85)];
    }
    words
}

/// What dropout multiplies the weights by, in a generator's second call. `docs/attention.md` promises this mask.
fn factors(shape @ [.., keys]: [usize; 4]) -> Result<Tensor> {
    let factor = |index: usize| {
        let key = index % keys;
        let word = philox((index / keys * keys.div_ceil(4) + key / 4) as u64, 1)[key % 4];
        if f64::from(word) < P * 2f64.powi(32) { 0.0 } else { 1.0 / (1.0 - P) }
    };
    Tensor::from_vec((0..shape.iter().product()).map(factor).collect(), shape, &Device::cpu())
}

fn with_dropout(options: Attention) -> Attention {
    let mut rng = Rng::new(SEED);
    rng.fork();
    options.dropout(P, &mut rng)
}

#[derive(Debug, Clone, Copy)]
enum Seen {
    All,
    /// With an offset of 9.
    CausalWindow(i64),
    /// A bool mask, which hides a key whose value is NaN.
    Bools,
    /// A float mask, which is trained.
    Floats,
}

/// There are two sequences, and two KV heads for four heads of queries.
fn check(device: &Device, [queries, keys, head_dim]: [usize; 3], seen: Seen) -> Result<()> {
    let cpu = &Device::cpu();
    // The queries are a view, with a position's heads together.
    let shapes: [&[usize]; 4] =
        [&[2, queries, 4, head_dim], &[2, 2, keys, head_dim], &[2, 2, keys, 3], &[queries, keys]];
    let at = [0, 1, 2, 3].map(|input| normal(shapes[input], input as u64, cpu));
    let positions = |count: usize| Tensor::arange(0, count, 1, DType::I64, cpu);
    let ahead = positions(keys)? - positions(queries)?.unsqueeze(1)?;
    let hidden = match seen {
        Seen::CausalWindow(size) => ahead.gt(9)? | ahead.le(9 - size)?,
        Seen::Bools => at[3].gt(0.5)? | positions(keys)?.eq(2)?,
        Seen::All | Seen::Floats => ahead.isnan(),
    };

    let mut result = None;
    let wide = at.each_ref().map(|x| x.to_dtype(DType::F64).unwrap());
    let (_, expected) = value_and_grad(&wide, |[q, k, v, bias]| {
        let [k, v] = [k, v].map(|x| x.index_select(1, &Tensor::from_vec(vec![0, 0, 1, 1], [4], cpu)?));
        let scores = q.transpose(1, 2)?.matmul(&k?.t())? / (head_dim as f64).sqrt();
        let scores = if let Seen::Floats = seen { scores + bias } else { scores };
        let weights = scores.masked_fill(&hidden, -1e300)?.softmax(-1)?.masked_fill(&hidden, 0)?;
        result.insert((weights * factors([2, 4, queries, keys])?).matmul(&v?)?).sin().sum(..)
    })?;

    let what = format!("{queries} queries and {keys} keys of {head_dim}, {seen:?}, on {device}");
    let mut at = at;
    if let Seen::Bools = seen {
        at[2].assign(s![.., .., 2, 1], f64::NAN)?;
    }
    let (_, found) = value_and_grad(&at.map(|x| x.to_device(device).unwrap()), |[q, k, v, bias]| {
        let options = match seen {
            Seen::All => Attention::default(),
            Seen::CausalWindow(size) => Attention::default().causal(9).window(size as usize),
            Seen::Bools => Attention::default().mask(&(!&hidden).to_device(device)?),
            Seen::Floats => Attention::default().mask(bias),
        };
        let attended = q.transpose(1, 2)?.scaled_dot_product_attention(k, v, with_dropout(options))?;
        assert_close(&attended, result.as_ref().unwrap(), 1e-5, &what);
        attended.sin().sum(..)
    })?;
    found.iter().zip(&expected).for_each(|(found, expected)| assert_close(found, expected, 2e-5, &what));
    Ok(())
}

#[test]
fn every_path_draws_the_documented_mask_forwards_and_backwards() -> Result<()> {
    for device in &devices() {
        check(device, [70, 133, 4], Seen::Floats)?;
        check(device, [9, 13, 4], Seen::Bools)?;
        check(device, [1, 6, 4], Seen::All)?;
        // Several tiles and chunks, whose first keys are no multiples of four.
        check(device, [300, 301, 4], Seen::CausalWindow(79))?;
        // No kernel takes so long a head, so this is the fallback.
        check(device, [7, 15, 260], Seen::CausalWindow(5))?;

        if device.info().kind == DeviceKind::OpenClCpu {
            let gpu_style = &common::own_with(device, DeviceOptions::default().kernels(KernelStyle::Gpu));
            let (outcome, profile) = gpu_style.profile(|| check(gpu_style, [9, 13, 4], Seen::Bools))?;
            outcome?;
            assert!(profile.rows().iter().any(|row| row.name.contains("with dropout")), "{profile}");
        }
    }
    Ok(())
}

#[test]
fn each_call_has_a_new_mask_and_a_probability_of_zero_draws_nothing() -> Result<()> {
    let cpu = &Device::cpu();
    let mut rng = Rng::new(1);
    let layer = nn::MultiheadAttention::new(8, 2, &mut rng, cpu)?;
    let x = normal(&[2, 6, 8], 1, cpu);
    let attend = |p: f64, rng: &mut Rng| layer.forward(&x, &x, &x, Attention::default().dropout(p, rng));

    let before = rng.clone();
    assert_eq!(bits(&attend(0.0, &mut rng)?), bits(&layer.forward(&x, &x, &x, Attention::default())?));
    for wrong in [-0.1, 1.5, f64::NAN] {
        assert_refused(attend(wrong, &mut rng), &["dropout probability", &wrong.to_string()]);
    }
    assert_eq!(rng, before);

    let first = bits(&attend(0.5, &mut rng)?);
    assert_ne!(bits(&attend(0.5, &mut rng)?), first);
    assert_eq!(bits(&attend(0.5, &mut before.clone())?), first);

    let (loss, gradient) = value_and_grad(&x, |x| {
        x.scaled_dot_product_attention(x, x, Attention::default().dropout(1.0, &mut rng))?.exp().sum(..)
    })?;
    assert_eq!([numbers(&loss), numbers(&gradient)], [vec![96.0], vec![0.0; 96]]);
    Ok(())
}

#[test]
fn neither_pass_stores_the_scores_or_the_mask() -> Result<()> {
    const POSITIONS: usize = 4096;
    for device in &Vec::from_iter(devices().iter().map(common::own)) {
        let x = normal(&[POSITIONS, 4], 1, device);
        let attend = |x: &Tensor| x.scaled_dot_product_attention(x, x, with_dropout(Attention::default().window(300)));
        let before = device.stats();
        drop(attend(&x)?);
        let after = device.stats();
        // A device that has no kernel for it takes a chunk at a time, as the backward pass does.
        if after.launches == before.launches + 1 {
            assert_eq!(after.peak_bytes, 2 * before.bytes_in_use);
        } else {
            assert_ne!(device.info().kind, DeviceKind::Cpu);
        }
        // A GPU's chunk is large enough to hold all of these scores.
        if device.info().kind == DeviceKind::Cpu {
            drop(value_and_grad(&x, |x| attend(x)?.sum(..))?);
            let peak = device.stats().peak_bytes;
            assert!(peak < (POSITIONS * POSITIONS / 8) as u64, "{peak} bytes is more than a bit for each score");
        }
    }
    Ok(())
}
