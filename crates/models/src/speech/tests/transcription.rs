//! whisper-tiny hears espeak-ng. `speech.py` writes transformers' answers.

use std::ops::Range;

use cltensor::{Activity, DType, Device, Rng, Tensor, s};
use serde_json::{Value, json};

use crate::fixtures::{Variant, WHISPER, assert_fails, device_with_own_counters, spoken};
use crate::hub::downloaded_copy;
use crate::speech::spectrogram::{SAMPLE_RATE, log_mel_spectrogram};
use crate::speech::{Event, SkipReason, Sound, Transcriber};

fn samples_of(wav: Vec<u8>) -> Vec<f32> {
    Sound::decode_wav(wav).unwrap().resample(SAMPLE_RATE).unwrap()
}

#[derive(Debug, Default)]
struct Transcript {
    tokens: Vec<u32>,
    text: String,
    detected: Vec<String>,
    skipped: Vec<(Range<f64>, SkipReason)>,
}

fn transcript(transcriber: &Transcriber, samples: &[f32]) -> Transcript {
    let mut found = Transcript::default();
    for event in transcriber.transcribe(Sound { samples: samples.into(), rate: SAMPLE_RATE }).unwrap() {
        match event.unwrap() {
            Event::Segment(segment) => {
                found.tokens.extend(segment.tokens);
                found.text += &segment.text;
            }
            Event::Language(detected) => found.detected.push(detected.code),
            Event::Skipped { seconds, reason } => found.skipped.push((seconds, reason)),
            Event::CutOff { seconds } => panic!("{seconds:?} was cut off"),
        }
    }
    found
}

fn copy_of_whisper() -> Variant {
    downloaded_copy(WHISPER, &["config.json", "generation_config.json", "tokenizer.json", "model.safetensors"])
}

#[test]
fn long_speech_has_the_tokens_of_transformers_and_no_step_compiles() {
    let device = device_with_own_counters();
    let transcriber = Transcriber::open(WHISPER, &device).unwrap();
    let (wav, answers) = spoken("long");
    let found = transcript(&transcriber, &samples_of(wav));
    assert!(answers.is_none_or(|answers| answers["tokens"] == Value::from(&found.tokens[..])), "{found:?}");
    for words in ["weather", "went to bed", "whole family"] {
        assert_eq!(found.text.matches(words).count(), 1, "{found:?}");
    }

    let network = &transcriber.network;
    let mut cache = network.encode(&Tensor::zeros([80, 3000], DType::F32, &device).unwrap()).unwrap();
    let mut steps = |count| (0..count).for_each(|token| drop(network.decode(token, &mut cache).unwrap()));
    steps(2);
    let copies = device.stats().copies_on_write;
    let ((), profile) = device.profile(|| steps(140)).unwrap();
    assert!(profile.rows().iter().all(|row| row.activity != Activity::Build), "{profile}");
    assert_eq!(device.stats().copies_on_write, copies);

    // A layer has three norms, eight products, two attentions and one write to its cache. Cross-attention may split its
    // 1,500 keys, which takes one more launch, and a GPU may split others.
    if device.info().kind != cltensor::DeviceKind::Gpu {
        let before = device.stats().launches;
        network.logits(&network.decode(0, &mut cache).unwrap()).unwrap();
        let launches = device.stats().launches - before;
        assert!(launches <= 4 * 15 + 4, "a step took {launches} launches");
    }
}

#[test]
fn short_speech_has_the_spectrogram_of_transformers() {
    let (wav, Some(answers)) = spoken("short") else { return };
    let mut samples = samples_of(wav);
    samples.resize(480_000, 0.0);
    let spectrogram = log_mel_spectrogram(&Tensor::from_vec(samples, [480_000], &Device::cpu()).unwrap(), 80).unwrap();
    let levels = spectrogram.slice(s![3..;19, ..330;7]).unwrap().to_vec::<f32>().unwrap();
    let expected: Vec<f32> = serde_json::from_value(answers["levels"].clone()).unwrap();
    let errors = levels.iter().zip(&expected).map(|(got, expected)| (got - expected).abs());
    assert!(
        levels.len() == expected.len() && errors.clone().all(|error| error < 1e-3),
        "{:?}",
        errors.reduce(f32::max)
    );
}

#[test]
fn the_language_is_the_user_s_or_else_the_model_s_or_else_detected() {
    let (wav, answers) = spoken("german");
    let samples = samples_of(wav);
    let device = Device::best().unwrap();
    let whisper = copy_of_whisper();
    let hear = |settings: &Value, language: Option<&str>| {
        let load = |model: &str| Transcriber::open_with(model, &device, language, |_| {}).unwrap();
        transcript(&whisper.with("generation_config.json", settings, load), &samples)
    };
    let plain = hear(&json!({}), None);
    assert!(plain.detected == ["de"] && plain.text.starts_with("Guten Morgen"), "{plain:?}");
    let chosen = hear(&json!({"language": "french"}), Some("de"));
    assert!(chosen.detected.is_empty() && chosen.tokens == plain.tokens, "{chosen:?}");

    let Some(answers) = answers else { return };
    assert_eq!(answers["tokens"], Value::from(plain.tokens));
    for variant in answers["variants"].as_array().unwrap() {
        let found = hear(&variant["settings"], None);
        assert_eq!(variant["tokens"], Value::from(&found.tokens[..]), "{variant}: {found:?}");
    }
}

/// Gaussian, with so many decibels below full scale.
fn hiss(decibels: f32, seconds: usize) -> Vec<f32> {
    let noise = Rng::new(1).normal([seconds * SAMPLE_RATE as usize], DType::F32, &Device::cpu()).unwrap();
    (noise * 10f32.powf(decibels / 20.0)).to_vec().unwrap()
}

#[test]
fn sound_with_no_speech_is_skipped_with_its_reason() {
    let transcriber = Transcriber::open(WHISPER, &Device::best().unwrap()).unwrap();
    let hum = Vec::from_iter((0..48_000).map(|at| 0.1 * (at as f32 * 0.0236).sin()));
    let mut click = vec![0.0; 48_000];
    click[20_000] = 0.5;
    let cases = [
        (vec![40.0 / 32768.0; 48_000], SkipReason::Steady),
        (hiss(-61.0, 3), SkipReason::Steady),
        (hiss(-20.0, 3), SkipReason::Steady),
        (hum, SkipReason::Steady),
        (hiss(-90.0, 3), SkipReason::Quiet),
        (click, SkipReason::NoSpeech("you".into())),
    ];
    for (samples, reason) in cases {
        let found = transcript(&transcriber, &samples);
        assert!(found.tokens.is_empty() && found.skipped == [(0.0..3.0, reason)], "{found:?}");
    }

    // Speech in noise is kept, and a window of noise before it does not decide its language.
    let mut samples = hiss(-45.0, 36);
    let speech = samples_of(spoken("german").0);
    samples[30 * SAMPLE_RATE as usize..].iter_mut().zip(speech).for_each(|(noise, speech)| *noise += speech);
    let found = transcript(&transcriber, &samples);
    assert_eq!(found.skipped[0], (0.0..30.0, SkipReason::Steady));
    assert!(found.detected == ["de"] && found.text.starts_with("Guten Morgen"), "{found:?}");
}

#[test]
fn a_whisper_that_would_compute_something_else_is_refused() {
    let whisper = copy_of_whisper();
    let cases = [
        ("config.json", json!({"architectures": ["WhisperForAudioClassification"]}), "WhisperForAudioClassification"),
        ("config.json", json!({"activation_function": "relu"}), "activation_function"),
        ("config.json", json!({"decoder_layers": 3}), "does not use, such as \"model.decoder.layers.3."),
        ("config.json", json!({"tie_word_embeddings": false}), "proj_out.weight"),
        ("generation_config.json", json!({"num_beams": 5}), "num_beams"),
        ("generation_config.json", json!({"condition_on_prev_tokens": true}), "condition_on_prev_tokens"),
        ("generation_config.json", json!({"is_multilingual": null, "lang_to_id": null}), "too old"),
        ("preprocessor_config.json", json!({"sampling_rate": 8000}), "sampling_rate"),
    ];
    for (file, keys, words) in cases {
        assert_fails(whisper.with(file, &keys, |model| Transcriber::open(model, &Device::cpu())), words);
    }
}
