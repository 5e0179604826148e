//! Gradient accumulation, LoRA, beams and the other parts of fine-tuning.

use cltensor::optim::{AdamW, Optimizer, Schedule};
use cltensor::{
    DType, Device, Parameters, Quantization, Result, Rng, Tensor, Weight, accumulate_grad, accumulate_grad_mut, nn,
    value_and_grad,
};

use crate::common;
use crate::training::{assert_close, assert_refused, bits, devices, normal, numbers, vector};

#[test]
fn micro_batches_add_up_to_the_whole_batch() -> Result<()> {
    for device in &devices() {
        let model = [[6, 4], [4, 4], [3, 4], [2, 2]].map(|shape| normal(&shape, shape[0] as u64, device));
        let tokens = Tensor::from_vec(vec![0, 5, 2, 2, 1, 5], [6], device)?;
        // The first is indexed and tied, the second is used whole, the third is sliced, and the last is not used.
        let loss = |[table, weight, rows, _]: &[Tensor; 4], tokens: &Tensor| {
            (tokens.embedding(table)?.linear(weight, None)? * rows.select(0, 1)?).linear(table, None)?.sin().sum(..)
        };
        let (_, whole) = value_and_grad(&model, |model| loss(model, &tokens))?;
        let mut sums = model.zero_grad();
        let mut kept = Vec::new();
        for first in [0, 2, 4] {
            (_, sums) = accumulate_grad(&model, sums, |model| loss(model, &tokens.narrow(0, first, 2)?))?;
            kept.push((sums.clone(), bits(&sums)));
        }
        assert!(kept.iter().all(|(clone, earlier)| bits(clone) == *earlier), "a clone keeps its values");
        sums.iter().zip(&whole).for_each(|(sum, whole)| assert_close(sum, whole, 1e-4, "a sum"));

        // A batch that uses one parameter leaves the others' sums, and weight decay spares the one that none used.
        let (_, sums) = accumulate_grad(&model, sums, |model| model[1].sum(..))?;
        assert_close(&sums[0], &whole[0], 1e-4, "a sum that got nothing");
        assert_close(&sums[1], &(&whole[1] + 1), 1e-4, "a sum that got ones");
        let mut stepped = model.clone();
        AdamW::new(0.1).weight_decay(0.5).step(&mut stepped, &sums)?;
        assert_eq!([0, 1, 2, 3].map(|at| bits(&stepped[at]) == bits(&model[at])), [false, false, false, true]);
    }
    Ok(())
}

#[test]
fn accumulation_holds_one_set_of_gradients() -> Result<()> {
    const LAYER_BYTES: u64 = 256 * 256 * 4;
    for device in &Vec::from_iter(devices().iter().map(common::own)) {
        let model = [0; 16].map(|seed| normal(&[256, 256], seed, device));
        let x = normal(&[2, 256], 1, device);
        let loss = |model: &[Tensor; 16]| {
            model.iter().try_fold(x.clone(), |x, w| x.linear(w, None).map(|y| y.tanh()))?.sum(..)
        };
        device.reset_peak_bytes();
        let before = device.stats().bytes_in_use;
        let layers_at_peak = || (device.stats().peak_bytes - before) / LAYER_BYTES;

        let mut sums = model.zero_grad();
        for _ in 0..3 {
            (_, sums) = accumulate_grad(&model, sums, loss)?;
        }
        assert_eq!(layers_at_peak(), 16 + 1);
        drop(sums.zip_trained(&value_and_grad(&model, loss)?.1, |sum, term| Ok(sum + term))?);
        assert_eq!(layers_at_peak(), 3 * 16, "adding afterwards");
    }
    Ok(())
}

#[test]
fn accumulation_keeps_running_statistics_and_refuses_another_model_s_sums() -> Result<()> {
    let cpu = &Device::cpu();
    let x = normal(&[8, 3], 1, cpu);
    let mut norm = nn::BatchNorm::new(3, cpu)?;
    let mut sums = norm.zero_grad();
    for _ in 0..2 {
        (_, sums) = accumulate_grad_mut(&mut norm, sums, |norm| norm.forward_training(&x)?.sum(..))?;
    }
    assert_eq!(numbers(&sums.bias), [16.0; 3]);
    assert_eq!(numbers(&norm.num_batches_tracked), [2.0]);

    let add = |norm: &nn::BatchNorm, sums| accumulate_grad(norm, sums, |norm| norm.forward(&x)?.sum(..));
    assert_refused(add(&norm, nn::BatchNorm::new(4, cpu)?.zero_grad()), &["accumulate_grad", "[4], not [3]"]);
    assert_refused(add(&norm, sums.to_dtype(DType::BF16)?), &["\"weight\" is f32", "bf16"]);
    assert_refused(add(&norm, sums.to_device(&common::own(cpu))?), &["accumulate_grad", "device"]);
    norm.freeze_if(|name, _| name == "bias");
    assert_refused(add(&norm, sums), &["\"bias\" has been frozen"]);
    Ok(())
}

#[test]
fn lora_is_a_linear_layer_whose_weight_has_an_update_of_low_rank() -> Result<()> {
    for device in &devices() {
        let floats = normal(&[6, 32], 1, device);
        let bias = normal(&[6], 2, device);
        let x = normal(&[32, 5], 3, device).t();
        let halves = floats.to_dtype(DType::BF16)?;
        for weight in [Weight::from(&floats), halves.into(), Weight::quantize(&floats, Quantization::Q4_0)?] {
            let pretrained = weight.to_tensor(DType::F32)?;
            let mut layer = nn::Lora::new(&weight, Some(bias.clone()), 4, 6.0, &mut Rng::new(1))?;
            assert_close(&layer.forward(&x)?, &(x.matmul(&pretrained.t())? + &bias), 1e-5, "the start");
            assert_eq!(layer.parameter_count(), 4 * (32 + 6));
            layer.lora_b.weight = normal(&[6, 4], 4, device);

            let at = (layer.clone(), x.clone());
            let (loss, (of_layer, of_x)) = value_and_grad(&at, |(layer, x)| layer.forward(x)?.sin().sum(..))?;
            let updated = |a: &Tensor, b: &Tensor| b.matmul(a).map(|update| &pretrained + update * 1.5);
            let at = [layer.lora_a.weight.clone(), layer.lora_b.weight.clone(), x.clone()];
            let (expected_loss, expected) =
                value_and_grad(&at, |[a, b, x]| (x.matmul(&updated(a, b)?.t())? + &bias).sin().sum(..))?;
            assert_close(&loss, &expected_loss, 1e-4, "the loss");
            for (got, expected) in [of_layer.lora_a.weight, of_layer.lora_b.weight, of_x].iter().zip(&expected) {
                assert_close(got, expected, 1e-3, "a gradient");
            }

            let merged = layer.merged()?;
            let expected = updated(&at[0], &at[1])?;
            let tolerance = if merged.weight.dtype() == DType::BF16 { 1.0 / 256.0 } else { 1e-6 };
            assert_eq!(merged.weight.dtype() == DType::BF16, weight.bytes() == 2 * floats.numel());
            assert_close(&merged.weight, &expected, tolerance, "the merged weight");
            assert_eq!(bits(&merged.bias), bits(&bias));
        }
    }
    Ok(())
}

#[test]
fn lora_has_peft_s_names_and_drops_out_only_its_own_input() -> Result<()> {
    let cpu = &Device::cpu();
    let mut rng = Rng::new(1);
    let base = nn::Linear::new(4, 3, &mut rng, cpu)?;
    let mut layer = nn::Lora::new(&base.weight, base.bias.clone(), 2, 2.0, &mut rng)?;
    assert_eq!(Vec::from_iter(layer.state_dict()?.into_keys()), ["bias", "lora_A.weight", "lora_B.weight", "weight"]);
    layer.lora_b.weight = normal(&[3, 2], 1, cpu);
    let x = normal(&[9, 4], 2, cpu);
    let update = rng.clone().dropout(&x, 0.5)?.matmul(&layer.lora_b.weight.matmul(&layer.lora_a.weight)?.t())?;
    assert_close(&layer.forward_with_dropout(&x, 0.5, &mut rng)?, &(base.forward(&x)? + update), 1e-6, "dropout");
    assert_eq!(layer.forward(&x.to_dtype(DType::F16)?)?.dtype(), DType::F16);

    let before = rng.clone();
    assert_refused(layer.forward_with_dropout(&x.t(), 0.5, &mut rng), &["4 inputs"]);
    assert_refused(nn::Lora::new(&base.weight, None, 0, 1.0, &mut rng), &["rank", "not 0"]);
    assert_refused(nn::Lora::new(&base.weight, Some(vector(&[1.0])), 1, 1.0, &mut rng), &["[1]", "3 outputs"]);
    assert_refused(nn::Lora::new(vector(&[1.0]), None, 1, 1.0, &mut rng), &["matrix"]);
    assert_eq!(rng, before);
    Ok(())
}

#[test]
fn a_reordered_cache_continues_each_chosen_beam() -> Result<()> {
    for device in &devices() {
        let mut cache = nn::KvCache::default();
        cache.reorder(&Tensor::from_vec(vec![0], [1], device)?)?;
        // Each beam's keys, which are one number for each position. Its values are their negatives.
        let mut beams = vec![Vec::<f64>::new()];
        let mut held = Vec::new();
        for (step, parents) in [&[0, 0, 0][..], &[2, 0, 0], &[1, 2, 0], &[2, 1], &[1, 1]].into_iter().enumerate() {
            let new = Vec::from_iter((0..beams.len()).map(|beam| (10 * step + beam) as f32));
            beams.iter_mut().zip(&new).for_each(|(beam, &key)| beam.push(key.into()));
            let keys = Tensor::from_vec(new, [beams.len(), 1, 1, 1], device)?;
            let (keys, values) = cache.append(&keys, &-&keys)?;
            assert_eq!([numbers(&keys), numbers(&-values)], [beams.concat(), beams.concat()]);
            if step == 2 {
                held.push((keys, beams.concat()));
            }

            let past_the_end = Tensor::from_vec(vec![0, beams.len() as i64], [2], device)?;
            assert_refused(cache.reorder(&past_the_end), &["out of range"]);
            cache.reorder(&Tensor::from_slice::<i64>(parents, [parents.len()], device)?)?;
            beams = parents.iter().map(|&parent| beams[parent as usize].clone()).collect();
        }
        assert!(held.iter().all(|(view, keys)| numbers(view) == *keys), "an earlier view keeps its values");
    }
    Ok(())
}

#[test]
fn reordering_copies_only_the_cached_positions() -> Result<()> {
    let device = &common::own(&Device::cpu());
    let mut cache = nn::KvCache::with_capacity(4096);
    let new = normal(&[2, 4, 3, 16], 1, device);
    drop(cache.append(&new, &new)?);
    let parents = Tensor::from_vec(vec![1, 0], [2], device)?;
    device.reset_peak_bytes();
    cache.reorder(&parents)?;
    let stats = device.stats();
    assert!(stats.peak_bytes - stats.bytes_in_use <= 3 * 4 * new.numel() as u64, "{stats:?}");

    let mut unbatched = nn::KvCache::default();
    drop(unbatched.append(&new.reshape([6, 64])?, &new.reshape([6, 64])?)?);
    assert_refused(unbatched.reorder(&parents), &["[6, 64]", "no axis of sequences"]);
    Ok(())
}

#[test]
fn a_vector_of_zeros_has_a_finite_direction_and_gradient() -> Result<()> {
    for device in &devices() {
        let x = Tensor::from_vec(vec![0.0f32, 0.0, 3e30, 4e30], [2, 2], device)?;
        let (_, gradient) = value_and_grad(&x, |x| x.normalize(1, 2.0, 0.25)?.sum(..))?;
        assert_close(&gradient.flatten(), &vector(&[4.0, 4.0, 0.0, 0.0]), 1e-6, "the gradient");
        assert_close(&x.cosine_similarity(&x, 1, 1e-8)?, &vector(&[0.0, 1.0]), 1e-6, "the cosines");
        // PyTorch's default is zero in f16.
        assert_eq!(numbers(&x.select(0, 0)?.to_dtype(DType::F16)?.normalize(0, 2.0, 1e-12)?), [0.0; 2]);
        assert_refused(x.normalize(2, 2.0, 0.0), &["normalize", "axis 2"]);
        assert_refused(x.cosine_similarity(&x, 1, -1.0), &["cosine_similarity", "eps", "-1"]);
        assert_refused(x.cosine_similarity(&x.flatten(), 1, 0.0), &["[2, 2] and [4]"]);
    }
    Ok(())
}

#[test]
fn each_norm_takes_its_eps() -> Result<()> {
    let cpu = &Device::cpu();
    // The variance and the mean square are 1, as a new running variance is.
    let x = vector(&[1.0, -1.0]).unsqueeze(0)?;
    let results = [
        nn::LayerNorm::new(2, cpu)?.with_eps(3.0).forward(&x)?,
        nn::RmsNorm::new(2, cpu)?.with_eps(3.0).forward(&x)?,
        nn::GroupNorm::new(1, 2, cpu)?.with_eps(3.0).forward(&x)?,
        nn::BatchNorm::new(2, cpu)?.with_eps(3.0).forward(&x)?,
    ];
    results.iter().for_each(|result| assert_close(result, &(&x / 2), 1e-6, "a norm"));
    Ok(())
}

#[test]
fn a_linear_schedule_falls_evenly_to_its_floor() {
    let schedule = Schedule::linear(1.0, 0.5, 6).warm_up(2);
    assert_eq!([0, 1, 2, 3, 5, 6, 99].map(|step| schedule.at(step)), [0.5, 1.0, 1.0, 0.875, 0.625, 0.5, 0.5]);
}
