//! Loading with prefixes, leniently and in parts, and what a model costs that is built only to be loaded.

use std::collections::BTreeMap;

use cltensor::{Conv, DType, Device, Load, Parameters, Result, Rng, Tensor, io, nn, value_and_grad};

use crate::common;
use crate::training::{assert_refused, bits, normal, numbers, vector};

type State = BTreeMap<String, Tensor>;

/// Each tensor holds `value`.
fn named(names: &str, value: f32) -> State {
    names.split(' ').map(|name| (name.to_owned(), vector(&[value]))).collect()
}

fn values(model: &State) -> Vec<f64> {
    model.values().flat_map(numbers).collect()
}

#[test]
fn a_lenient_load_reports_what_it_left_out() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.safetensors");
    io::write_safetensors(&path, &named("body.bias body.weight position_ids", 2.0))?;
    let mut model = named("body.bias body.weight head", 1.0);
    assert_refused(model.load_safetensors(&path), &["missing: \"head\"; extra: \"position_ids\"", "Load::lenient"]);
    assert_refused(model.load_safetensors_with(&path, Load::default().allow_extra()), &["\"head\"", "allow_missing"]);
    assert_refused(model.load_safetensors_with(&path, Load::default().allow_missing()), &["_ids\"", "allow_extra"]);

    let mut misshapen = named("body.bias", 2.0);
    misshapen.insert("head".into(), vector(&[2.0, 2.0]));
    assert_refused(model.load_state_dict_with(misshapen, Load::default().lenient()), &["\"head\" is [2], not [1]"]);
    assert_refused(model.load_state_dict_with(named("other", 2.0), Load::default().lenient()), &["no name matches"]);
    assert_eq!(values(&model), [1.0; 3]);

    let report = model.load_safetensors_with(&path, Load::default().lenient())?;
    assert_eq!(report.missing, ["head"]);
    assert_eq!(report.extra, ["position_ids"]);
    assert_eq!(values(&model), [2.0, 2.0, 1.0]);
    Ok(())
}

#[test]
fn an_error_starts_with_the_prefix_that_would_fit() -> Result<()> {
    let load = Load::default;
    let cases = [
        ("a.w b.w", "bert.a.w bert.b.w bertha.w cls.w", ".strip_prefix(\"bert.\");", load().strip_prefix("bert")),
        ("net.0.a.w net.0.b.w", "a.w b.w", ".add_prefix(\"net.0.\");", load().add_prefix("net.0.")),
        (
            "new.a.w new.b.w",
            "old.a.w old.b.w",
            ".strip_prefix(\"old.\").add_prefix(\"new.\");",
            load().strip_prefix("old.").add_prefix("new"),
        ),
    ];
    for (own, saved, calls, options) in cases {
        let mut model = named(own, 1.0);
        for wrong in [load(), load().lenient(), load().strip_prefix("wrong.")] {
            let words = ["parameters; the names differ by a prefix", &format!("Load::default(){calls}")];
            assert_refused(model.load_state_dict_with(named(saved, 2.0), wrong), &words);
        }
        let report = model.load_state_dict_with(named(saved, 2.0), options)?;
        assert_eq!(values(&model), [2.0; 2]);
        assert_eq!(report.extra, Vec::from_iter(saved.split(' ').skip(2)));
    }

    // Within the prefix it is still strict. And a name that matches by chance is no reason to suspect one.
    let mut model = named("a b c", 1.0);
    let stray = model.load_state_dict_with(named("x.a x.b x.c x.d", 2.0), load().strip_prefix("x."));
    assert_refused(stray, &["parameters; extra: \"x.d\""]);
    assert_refused(model.load_state_dict(named("x.a y z", 2.0)), &["parameters; missing"]);
    Ok(())
}

#[test]
fn what_is_trained_is_saved_and_loaded_alone() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("head.safetensors");
    let partly_frozen = |value| {
        let mut model = named("body head", value);
        model.freeze_if(|name, _| name == "body");
        model
    };
    partly_frozen(2.0).save_trained_safetensors(&path)?;
    assert_eq!(Vec::from_iter(io::read_safetensors(&path, &Device::cpu())?.into_keys()), ["head"]);

    let mut model = partly_frozen(1.0);
    assert_refused(model.load_safetensors_with(&path, Load::default().only_frozen()), &["missing: \"body\""]);
    assert_eq!(model.load_safetensors_with(&path, Load::default().only_trained())?, Default::default());
    assert_eq!(values(&model), [1.0, 2.0]);
    model.load_state_dict_with(named("body", 3.0), Load::default().only_frozen())?;
    assert_eq!(values(&model), [3.0, 2.0]);

    model.freeze_if(|_, _| true);
    assert_refused(model.save_trained_safetensors(&path), &["no tensor is trained"]);
    Ok(())
}

fn every_layer(rng: &mut Rng, device: &Device) -> Result<impl Parameters + Clone + use<>> {
    Ok((
        nn::Linear::new(256, 256, rng, device)?,
        nn::Embedding::new(256, 256, rng, device)?.with_padding(3)?,
        nn::MultiheadAttention::new(16, 2, rng, device)?,
        nn::Conv2d::new(4, 4, 3, Conv::default(), rng, device)?,
        nn::Lstm::new(4, 4, nn::Recurrent::default(), rng, device)?,
        nn::LayerNorm::new(8, device)?,
        nn::RmsNorm::new(8, device)?,
        nn::GroupNorm::new(2, 8, device)?,
        nn::BatchNorm::new(8, device)?,
    ))
}

#[test]
fn a_model_that_is_built_to_be_loaded_launches_nothing_and_is_held_once() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.safetensors");
    for dtype in [DType::F32, DType::BF16] {
        let saved = every_layer(&mut Rng::new(1), &Device::cpu())?.to_dtype(dtype)?;
        saved.save_safetensors(&path)?;
        for device in common::devices().iter().map(common::own) {
            let mut model = every_layer(&mut Rng::new(2), &device)?.to_dtype(dtype)?;
            model.load_safetensors(&path)?;
            let stats = device.stats();
            assert_eq!([stats.launches, stats.compiles], [0, 0], "{dtype} on {device}");
            // The one buffer that is replaced is the batch norm's counter.
            assert!(stats.peak_bytes <= stats.bytes_in_use + 256, "{stats:?}");
            assert_eq!(bits(&model), bits(&saved));
        }
    }
    Ok(())
}

#[test]
fn initial_values_are_the_seed_s_draws_whenever_they_are_read() -> Result<()> {
    let cpu = &Device::cpu();
    let mut rng = Rng::new(7);
    let linear = nn::Linear::new(16, 3, &mut rng, cpu)?;
    let embedding = nn::Embedding::new(5, 4, &mut rng, cpu)?;
    let mut twin = Rng::new(7);
    let weight = twin.uniform([3, 16], DType::F32, cpu)? * 0.5 - 0.25;
    let bias = twin.uniform([3], DType::F32, cpu)? * 0.5 - 0.25;
    let vectors = twin.normal([5, 4], DType::F32, cpu)?;
    assert_eq!(rng, twin);
    assert_eq!(bits(&embedding.weight), bits(&vectors));
    assert_eq!(bits(&[linear.bias.unwrap(), linear.weight]), bits(&[bias, weight]));
    Ok(())
}

#[test]
fn the_first_pass_stores_the_initial_values_and_fuses_none() -> Result<()> {
    let device = &common::own(&Device::cpu());
    let x = normal(&[8], 1, device);
    let model = (nn::Linear::new(8, 8, &mut Rng::new(1), device)?, nn::RmsNorm::new(8, device)?);
    let launches = || {
        let before = device.stats().launches;
        drop(value_and_grad(&model, |(linear, norm)| (linear.forward(&x)? * &norm.weight).sum(..))?);
        Ok(device.stats().launches - before)
    };
    let [first, second, third]: [Result<u64>; 3] = [launches(), launches(), launches()];
    assert_eq!([first? - 3, second?], [third?; 2]);
    Ok(())
}
