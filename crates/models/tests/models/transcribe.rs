use std::process::Command;

use cltensor::{Activity, DType, Device, Rng, Tensor, s};
use hub::Repository;
use models::speech::spectrogram::{RATE, log_mel};
use models::speech::{DEFAULT_MODEL, Event, Reason, Transcriber, wav};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::wav::{file_of, wav_file};
use crate::{Variant, assert_fails, assert_refused, run, run_with_input};

const TRANSCRIBE: &str = env!("CARGO_BIN_EXE_transcribe");

/// A text of `speech.json` as espeak-ng streams it, and transformers' answers if they are for the very same sound.
fn spoken(name: &str) -> (NamedTempFile, Option<Value>) {
    let case = serde_json::from_str::<Value>(include_str!("speech.json")).unwrap()[name].take();
    let voice = case["voice"].as_str().unwrap();
    let speaker = Command::new("espeak-ng").args(["-v", voice, "--stdout", case["text"].as_str().unwrap()]).output();
    let wav = speaker.expect("these tests need espeak-ng").stdout;
    let mut checksum = flate2::Crc::new();
    checksum.update(&wav);
    let is_same = case["crc32"] == checksum.sum();
    if !is_same {
        assert!(std::env::var_os("TEST_SAME_SPEECH").is_none(), "this espeak-ng sounds different; run speech.py");
        let note = "skipped: the comparison with transformers, as this espeak-ng sounds different; run speech.py\n";
        std::io::Write::write_all(&mut std::io::stderr(), note.as_bytes()).unwrap();
    }
    (file_of(&wav), is_same.then_some(case))
}

fn samples_of(file: &NamedTempFile) -> Vec<f32> {
    wav::read(file.path()).unwrap().resampled(RATE).unwrap()
}

#[derive(Debug, Default)]
struct Transcript {
    tokens: Vec<u32>,
    text: String,
    detected: Vec<String>,
    passed_over: Vec<([f64; 2], Reason)>,
}

fn transcript(transcriber: &Transcriber, samples: &[f32]) -> Transcript {
    let mut found = Transcript::default();
    let keep = |event| {
        match event {
            Event::Segment(segment) => {
                found.tokens.extend(segment.tokens);
                found.text += &segment.text;
            }
            Event::Language(detected) => found.detected.push(detected.code),
            Event::PassedOver { seconds, reason } => found.passed_over.push((seconds, reason)),
            Event::CutOff { .. } => panic!("{event:?}"),
        }
        Ok(())
    };
    transcriber.transcribe(samples, false, keep).unwrap();
    found
}

/// Also gives the text.
fn assert_tokens_are_those_of_transformers(transcriber: &Transcriber, name: &str) -> String {
    let (file, answers) = spoken(name);
    let found = transcript(transcriber, &samples_of(&file));
    assert!(answers.is_none_or(|answers| answers["tokens"] == Value::from(&found.tokens[..])), "{found:?}");
    found.text
}

fn copy_of_whisper() -> Variant {
    let files = ["config.json", "generation_config.json", "tokenizer.json", "model.safetensors"];
    Variant::of(Repository::open(DEFAULT_MODEL).unwrap().folder_with(&files).unwrap())
}

#[test]
fn long_speech_has_the_tokens_of_transformers_and_no_step_compiles() {
    let device = Device::best().unwrap();
    let transcriber = Transcriber::load(DEFAULT_MODEL, None, &device).unwrap();
    let text = assert_tokens_are_those_of_transformers(&transcriber, "long");
    assert!(["weather", "went to bed", "whole family"].iter().all(|words| text.matches(words).count() == 1), "{text}");

    let network = &transcriber.network;
    let mut memory = network.listen(&Tensor::zeros([80, 3000], DType::F32, &device).unwrap()).unwrap();
    let mut steps = |count| (0..count).for_each(|token| drop(network.read(token, &mut memory).unwrap()));
    steps(2);
    let copies = device.stats().copies_on_write;
    let ((), profile) = device.profile(|| steps(140)).unwrap();
    assert!(profile.rows().iter().all(|row| row.activity != Activity::Build), "{profile}");
    assert_eq!(device.stats().copies_on_write, copies);
}

#[test]
fn short_speech_has_the_spectrogram_and_the_tokens_of_transformers() {
    let (file, answers) = spoken("short");
    assert!(run(TRANSCRIBE, &[&file.path()]).unwrap().starts_with("Hello world"));
    let Some(answers) = answers else { return };
    let tokens = run(TRANSCRIBE, &[&file.path(), &"--tokens"]).unwrap();
    assert_eq!(
        Value::from_iter(tokens.split_whitespace().map(|token| token.parse::<u32>().unwrap())),
        answers["tokens"]
    );

    let mut samples = samples_of(&file);
    samples.resize(480_000, 0.0);
    let spectrogram = log_mel(&Tensor::from_vec(samples, [480_000], &Device::cpu()).unwrap(), 80).unwrap();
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
    let (file, answers) = spoken("german");
    let samples = samples_of(&file);
    let device = Device::best().unwrap();
    let whisper = copy_of_whisper();
    let hear = |settings: &Value, language: Option<&str>| {
        let load = |model: &str| Transcriber::load(model, language, &device).unwrap();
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
    let noise = Rng::new(1).normal([seconds * RATE as usize], DType::F32, &Device::cpu()).unwrap();
    (noise * 10f32.powf(decibels / 20.0)).to_vec().unwrap()
}

#[test]
fn sound_with_no_speech_is_passed_over_with_its_reason() {
    let transcriber = Transcriber::load(DEFAULT_MODEL, None, &Device::best().unwrap()).unwrap();
    let hum = Vec::from_iter((0..48_000).map(|at| 0.1 * (at as f32 * 0.0236).sin()));
    let mut click = vec![0.0; 48_000];
    click[20_000] = 0.5;
    let cases = [
        (vec![40.0 / 32768.0; 48_000], Reason::Steady),
        (hiss(-61.0, 3), Reason::Steady),
        (hiss(-20.0, 3), Reason::Steady),
        (hum, Reason::Steady),
        (hiss(-90.0, 3), Reason::Quiet),
        (click, Reason::NoSpeech("you".into())),
    ];
    for (samples, reason) in cases {
        let found = transcript(&transcriber, &samples);
        assert!(found.tokens.is_empty() && found.passed_over == [([0.0, 3.0], reason)], "{found:?}");
    }

    // Speech in noise is kept, and a window of noise before it does not decide its language.
    let mut samples = hiss(-45.0, 36);
    let speech = samples_of(&spoken("german").0);
    samples[30 * RATE as usize..].iter_mut().zip(speech).for_each(|(noise, speech)| *noise += speech);
    let found = transcript(&transcriber, &samples);
    assert_eq!(found.passed_over[0], ([0.0, 30.0], Reason::Steady));
    assert!(found.detected == ["de"] && found.text.starts_with("Guten Morgen"), "{found:?}");

    let offset = file_of(&wav_file(1, 16, 1, false, &40i16.to_le_bytes().repeat(16_000)));
    let outcome = run_with_input(Command::new(TRANSCRIBE).arg(offset.path()), b"");
    assert!(outcome.stdout.is_empty() && outcome.stderr.contains("passed over 0.0 to 2.0 s"), "{outcome:?}");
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
        assert_fails(whisper.with(file, &keys, |model| Transcriber::load(model, None, &Device::cpu())), words);
    }
}

#[test]
fn silence_has_no_text_and_a_mistake_is_named() {
    let transcribe = |bytes: &[u8]| run(TRANSCRIBE, &[&file_of(bytes).path()]);
    for samples in [0, 8000] {
        assert_eq!(transcribe(&wav_file(1, 16, 1, false, &vec![0; 2 * samples])).unwrap(), "");
    }
    assert_refused(transcribe(b""), "it has no bytes");
    assert_refused(transcribe(b"ID3\x04\0\0\0\0\0\0"), "it is MP3; convert it with: ffmpeg");
    assert_refused(transcribe(&wav_file(0x55, 16, 1, false, &[0; 8])), "convert it with: ffmpeg");
    assert_refused(transcribe(&wav_file(1, 16, 1, false, &[])[..30]), "it ends within its header");
    assert_refused(transcribe(&wav_file(3, 32, 1, false, &f32::NAN.to_le_bytes())), "not finite");
    assert_refused(run(TRANSCRIBE, &[&"absent.wav"]), "cannot read absent.wav as a WAV file");
    assert_refused(run(TRANSCRIBE, &[]), "name a WAV file");
    let quiet = file_of(&wav_file(1, 16, 1, false, &[]));
    assert_refused(run(TRANSCRIBE, &[&quiet.path(), &"--language", &"Elvish"]), "no language \"Elvish\"");
}
