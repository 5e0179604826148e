//! A model's layers on several devices.

use cltensor::{DType, Device};

use super::open_exact;
use crate::Error;
use crate::fixtures::{assert_fails, device_with_own_counters, family};
use crate::language::{LanguageModel, LoadOptions};

fn own_host() -> Device {
    Device::open_with("cpu", &Default::default()).unwrap()
}

#[test]
fn a_model_gives_the_same_logits_wherever_its_layers_are_cut() {
    let logits = |model: &LanguageModel| {
        let mut sequence = model.sequence();
        drop(sequence.read(&Vec::from_iter(3..30)).unwrap());
        let logits = sequence.read(&[7]).unwrap();
        assert_eq!(logits.device(), model.device());
        logits.to_device(&Device::cpu()).unwrap()
    };
    // Gemma 4's last two layers read the caches of the two before them, so those four stay together.
    for (name, layers, cuts) in [("qwen3_5.gguf", 3, &[0, 1, 2, 3][..]), ("gemma4", 5, &[0, 1, 5])] {
        let expected = logits(&open_exact(&family(name), &Device::cpu()));
        let first_devices = [own_host(), device_with_own_counters()];
        let mut seen = Vec::new();
        for limit in (0..250).map(|step| 80_000 + 2_000 * step) {
            let options = LoadOptions::default().dtype(DType::F32).context(32).max_memory(limit);
            let open = |first: &Device| {
                LanguageModel::open_on(&family(name), &[first.clone(), own_host()], options, |_| {}).unwrap()
            };
            let placement = open(&first_devices[0]).placement();
            let cut =
                placement.iter().find(|(device, _)| *device == first_devices[0]).map_or(0, |(_, layers)| layers.end);
            assert_eq!(placement.last().unwrap().1.end, layers);
            if !seen.contains(&cut) {
                seen.push(cut);
                for first in &first_devices {
                    assert!(logits(&open(first)).allclose(&expected, 0.0, 2e-4).unwrap(), "{name} cut at {cut}");
                }
            }
            if seen.len() == cuts.len() {
                break;
            }
        }
        seen.sort();
        assert_eq!(seen, cuts, "{name}");
    }
}

#[test]
fn a_model_that_cannot_fit_is_refused_with_its_sizes_before_any_weight_is_read() {
    let device = own_host();
    let open = |options| LanguageModel::open_with(&family("llama2"), &device, options, |_| {});
    let Err(error @ Error::TooLarge { weights, cache: 0, .. }) = open(LoadOptions::default().max_memory(20_000)) else {
        panic!("it must be too large")
    };
    let tensors = cltensor::io::read_safetensors(family("llama2/model.safetensors"), &Device::cpu()).unwrap();
    assert_eq!(weights as usize, tensors.values().map(|tensor| 2 * tensor.numel()).sum::<usize>());
    assert_fails(Err::<(), _>(error), &format!("its weights take 26.5 KiB, and {device} has 19.5 KiB free"));
    assert_fails(open(LoadOptions::default().max_memory(40_000).context(4096)), "and its cache 256.0 KiB");
    assert_fails(open(LoadOptions::default().max_memory(40_000).context(2049)), "and its cache 256.0 KiB");
    assert_eq!(device.stats().peak_bytes, 0);
    // No context was asked for, so the cache does not count.
    assert!(open(LoadOptions::default().max_memory(40_000)).is_ok());

    let open_on = |devices: &[Device]| LanguageModel::open_on(&family("llama2"), devices, Default::default(), |_| {});
    assert_fails(open_on(&[]), "at least one device");
    assert_fails(open_on(&[device.clone(), device.clone()]), "twice");
}
