//! Names, files and conversions of structures of tensors.

use std::collections::BTreeMap;

use cltensor::{DType, Device, Frozen, Parameters, Result, Rng, Tensor, Weight, io, nn, parameters};

use crate::common;
use crate::training::{assert_refused, bits, numbers, vector};

#[derive(Clone)]
struct Model {
    layers: Vec<nn::Linear>,
    norm: Option<Box<nn::LayerNorm>>,
    r#type: Frozen<(Weight, Tensor)>,
    heads: BTreeMap<String, [Tensor; 1]>,
    width: usize,
}
parameters!(Model { layers, norm as "ln_f", r#type, heads; width });

fn model(seed: u64) -> Result<Model> {
    let mut rng = Rng::new(seed);
    let cpu = Device::cpu();
    Ok(Model {
        layers: vec![nn::Linear::new(2, 3, &mut rng, &cpu)?, nn::Linear::new(3, 3, &mut rng, &cpu)?.without_bias()],
        norm: Some(Box::new(nn::LayerNorm::new(3, &cpu)?)),
        r#type: Frozen((rng.normal([1, 1], DType::F16, &cpu)?.into(), rng.randint([], 0..1000, &cpu)?)),
        heads: [("left".into(), [rng.normal([2], DType::F32, &cpu)?])].into(),
        width: 3,
    })
}

#[test]
fn names_are_pytorch_s() -> Result<()> {
    let model = model(1)?;
    let names = "heads.left.0 layers.0.bias layers.0.weight layers.1.weight ln_f.bias ln_f.weight type.0 type.1";
    assert_eq!(Vec::from_iter(model.state_dict()?.into_keys()).join(" "), names);
    assert_eq!(model.parameter_count(), 9 + 9 + 2 * model.width + 2);

    let inner = |name: &str| BTreeMap::from([(name.to_owned(), vector(&[1.0]))]);
    let twice = BTreeMap::from([("a".to_owned(), inner("b.c")), ("a.b".to_owned(), inner("c"))]);
    assert_refused(twice.state_dict(), &["two tensors have the name \"a.b.c\""]);
    Ok(())
}

#[test]
fn a_file_loads_into_a_model_of_any_dtype_and_device() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let saved = model(1)?;
    let path = folder.path().join("model.safetensors");
    saved.save_safetensors(&path)?;
    assert_eq!(io::Safetensors::open(&path)?.metadata()["format"], "pt");
    for device in common::devices() {
        let mut loaded = model(2)?.to_device(&device)?;
        loaded.load_safetensors(&path)?;
        assert_eq!((bits(&loaded), loaded.layers[0].weight.device()), (bits(&saved), &device));
    }
    let mut narrow = model(2)?.to_dtype(DType::BF16)?;
    narrow.load_safetensors(&path)?;
    assert_eq!(bits(&narrow), bits(&saved.to_dtype(DType::BF16)?));
    assert_eq!((narrow.r#type.1.dtype(), narrow.heads["left"][0].dtype()), (DType::I64, DType::BF16));
    assert_refused(saved.to_dtype(DType::I32), &["float dtype"]);
    Ok(())
}

#[test]
fn a_state_that_does_not_fit_is_listed_and_changes_nothing() -> Result<()> {
    let mut own = model(1)?;
    let mut state = model(2)?.state_dict()?;
    let before = bits(&own);
    let folder = tempfile::tempdir().unwrap();
    state.retain(|name, _| !name.starts_with("ln_f"));
    state.insert("stray\n".into(), vector(&[1.0]));
    state.insert("layers.0.weight".into(), state["layers.0.weight"].t());
    let faults =
        [r#"missing: "ln_f.bias", "ln_f.weight""#, r#"extra: "stray\n""#, r#""layers.0.weight" is [2, 3], not [3, 2]"#];
    io::write_safetensors(folder.path().join("other"), &state)?;
    assert_refused(own.load_safetensors(folder.path().join("other")), &faults);
    assert_refused(own.load_state_dict(state), &faults);

    let many = (0..5000).map(|index| (format!("{index:04}"), vector(&[1.0]))).collect();
    assert_refused(own.load_state_dict(many), &["\"0039\" and 4960 more"]);
    assert_eq!(bits(&own), before);

    // The first tensor would load, and there is no room for the second.
    let vast = Tensor::zeros([1 << 50], DType::F32, &Device::cpu())?;
    let mut pair = (vector(&[1.0]), vast.clone());
    assert_refused(pair.load_state_dict((vector(&[2.0]), vast).state_dict()?), &["out of memory"]);
    assert_eq!(numbers(&pair.0), [1.0]);
    Ok(())
}

#[test]
fn structures_combine_where_they_are_trained() -> Result<()> {
    let pair = |value: f32| (vec![vector(&[value])], Frozen(vector(&[value])));
    let sum = pair(1.0).zip_trained(&pair(2.0), |a, b| Ok(a + b))?.map_trained(|x| Ok(x * 10))?;
    assert_eq!([&sum.0[0], &sum.1].map(numbers), [[30.0], [1.0]]);
    assert_refused(pair(1.0).zip_trained(&(vec![], pair(2.0).1), |a, b| Ok(a + b)), &["missing: \"0.0\""]);
    Ok(())
}
