//! A batch norm's running statistics reach the model, whichever copy of it ran.

use cltensor::{DType, Device, Frozen, Parameters, Result, Tensor, checkpoint, nn, value_and_grad, value_and_grad_mut};

use crate::common;
use crate::training::{assert_close, assert_refused, bits, numbers, vector};

/// One channel whose mean is `mean`, and whose unbiased variance is 8. Every float dtype holds it exactly.
fn batch(mean: f32, dtype: DType) -> Result<Tensor> {
    vector(&[mean - 2.0, mean + 2.0]).reshape([2, 1])?.to_dtype(dtype)
}

/// A loss from a norm and the mean of a batch.
type Recipe<'a> = &'a dyn Fn(&mut nn::BatchNorm, f32) -> Result<Tensor>;

fn in_halves(norm: &mut nn::BatchNorm, mean: f32) -> Result<Tensor> {
    norm.to_dtype(DType::BF16)?.forward_training(&batch(mean, DType::BF16)?)?.sum(..)
}

fn directly(norm: &mut nn::BatchNorm, mean: f32) -> Result<Tensor> {
    norm.forward_training(&batch(mean, DType::F32)?)?.sum(..)
}

fn recomputed(norm: &mut nn::BatchNorm, mean: f32) -> Result<Tensor> {
    checkpoint(&(norm.clone(), batch(mean, norm.weight.dtype())?), |(norm, x)| norm.clone().forward_training(x))?
        .sum(..)
}

/// Holds a norm to the definition, after batches with these means.
#[track_caller]
fn assert_has_seen(norm: &nn::BatchNorm, means: &[f32], tolerance: f64, what: &str) {
    let mean = means.iter().fold(0.0, |running, &mean| 0.9 * running + 0.1 * f64::from(mean));
    let variance = means.iter().fold(1.0, |running, _| 0.9 * running + 0.1 * 8.0);
    assert_eq!(norm.running_mean.dtype(), DType::F32, "{what}");
    assert_close(&norm.running_mean, &vector(&[mean as f32]), tolerance, what);
    assert_close(&norm.running_var, &vector(&[variance as f32]), tolerance, what);
    assert_eq!(numbers(&norm.num_batches_tracked), [means.len() as f64], "{what}");
}

#[test]
fn a_converted_moved_or_recomputed_norm_updates_the_model_in_its_own_dtype() -> Result<()> {
    let device = common::devices_that_build_quickly().remove(0);
    let moved: Recipe<'_> =
        &|norm, mean| norm.to_device(&device)?.forward_training(&batch(mean, DType::F32)?.to_device(&device)?)?.sum(..);
    let both: Recipe<'_> = &|norm, mean| recomputed(&mut norm.to_dtype(DType::F16)?, mean);
    let recipes: [(&str, Recipe<'_>); 4] =
        [("bf16", &in_halves), ("moved", moved), ("recomputed", &recomputed), ("recomputed in f16", both)];
    for (name, recipe) in recipes {
        let mut norm = nn::BatchNorm::new(1, &Device::cpu())?;
        (0..100).try_for_each(|_| value_and_grad_mut(&mut norm, |norm| recipe(norm, 10.0)).map(drop))?;
        assert_has_seen(&norm, &[10.0; 100], 1e-5, name);
    }
    Ok(())
}

#[test]
fn several_batches_in_one_call_count_once_each_and_in_order() -> Result<()> {
    let mut norm = nn::BatchNorm::new(1, &Device::cpu())?;
    value_and_grad_mut(&mut norm, |norm| {
        let first = in_halves(norm, 10.0)? + directly(norm, 20.0)?;
        let mut half = norm.to_dtype(DType::F16)?;
        let second =
            half.forward_training(&batch(40.0, DType::F16)?)? + half.forward_training(&batch(80.0, DType::F16)?)?;
        Ok(first + second.sum(..)? + recomputed(norm, 160.0)?)
    })
    .map(drop)?;
    assert_has_seen(&norm, &[10.0, 20.0, 40.0, 80.0, 160.0], 1e-6, "in order");
    Ok(())
}

#[test]
fn statistics_that_the_caller_copies_back_do_not_count_twice() -> Result<()> {
    let ways: [fn(&mut nn::BatchNorm, nn::BatchNorm) -> Result<()>; 2] = [
        |norm, wide| wide.to_dtype(DType::F32).map(|back| *norm = back),
        |norm, wide| norm.load_state_dict(wide.state_dict()?),
    ];
    for copy_back in ways {
        let mut norm = nn::BatchNorm::new(1, &Device::cpu())?;
        value_and_grad_mut(&mut norm, |norm| {
            let mut wide = norm.to_dtype(DType::F64)?;
            let loss = wide.forward_training(&batch(10.0, DType::F64)?)?.sum(..);
            copy_back(norm, wide).and(loss)
        })
        .map(drop)?;
        assert_has_seen(&norm, &[10.0], 1e-6, "copied back");
    }
    Ok(())
}

#[test]
fn a_clone_and_a_failed_call_leave_the_model_alone() -> Result<()> {
    let mut norm = nn::BatchNorm::new(1, &Device::cpu())?;
    let before = bits(&norm);
    value_and_grad_mut(&mut norm, |norm| directly(&mut norm.clone(), 10.0)).map(drop)?;
    assert_refused(value_and_grad_mut(&mut norm, |norm| in_halves(norm, 10.0)?.expand([2])), &["one element"]);
    in_halves(&mut norm, 10.0).map(drop)?;
    assert_eq!(bits(&norm), before);
    Ok(())
}

#[test]
fn an_update_that_cannot_reach_the_model_is_refused() -> Result<()> {
    let norm = nn::BatchNorm::new(1, &Device::cpu())?;
    for recipe in [in_halves, recomputed] {
        let outcome = value_and_grad(&norm, |norm| recipe(&mut norm.clone(), 10.0));
        assert_refused(outcome, &["\"num_batches_tracked\"", "call value_and_grad_mut"]);
    }
    let mut model = (vector(&[1.0]), Frozen(vector(&[0.0])));
    let outcome = value_and_grad_mut(&mut model, |model| {
        let (weight, mut count) = model.to_dtype(DType::BF16)?;
        *count += 1;
        Ok(weight)
    });
    assert_refused(outcome, &["wrote to \"1\"", "convert only the layers"]);
    Ok(())
}

#[test]
fn a_model_in_half_precision_keeps_its_statistics_in_f32() -> Result<()> {
    let mut norm = nn::BatchNorm::new(1, &Device::cpu())?.to_dtype(DType::BF16)?;
    // In bf16 the mean would stick at 9.7.
    let x = batch(10.0, DType::BF16)?;
    (0..100).try_for_each(|_| value_and_grad_mut(&mut norm, |norm| norm.forward_training(&x)?.sum(..)).map(drop))?;
    assert_has_seen(&norm, &[10.0; 100], 1e-5, "in bf16");
    assert_eq!((norm.weight.dtype(), norm.forward(&x)?.dtype()), (DType::BF16, DType::BF16));
    Ok(())
}

#[test]
fn nested_calls_update_the_model_that_they_were_given_once() -> Result<()> {
    let mut norm = nn::BatchNorm::new(1, &Device::cpu())?;
    value_and_grad_mut(&mut norm, |norm| {
        let mut own = norm.clone();
        value_and_grad_mut(&mut own, |own| in_halves(own, 20.0)).map(drop)?;
        assert_has_seen(&own, &[20.0], 1e-6, "the clone");
        let (_, slope) = value_and_grad(&vector(&[1.0]), |factor| {
            let inputs = (norm.to_dtype(DType::F64)?, (batch(10.0, DType::F64)? * factor));
            checkpoint(&inputs, |(norm, x)| norm.clone().forward_training(x))?.sum(..)
        })?;
        Ok(slope)
    })
    .map(drop)?;
    assert_has_seen(&norm, &[10.0], 1e-6, "the model");
    Ok(())
}
