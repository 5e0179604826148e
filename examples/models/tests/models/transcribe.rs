use std::f64::consts::TAU;
use std::fs;
use std::process::Command;

use cltensor::{Activity, DType, Device, Tensor, s};
use models::speech::spectrogram::{RATE, log_mel};
use models::speech::{DEFAULT_MODEL, Sound, Transcriber, wav};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::{assert_refused, run};

const TRANSCRIBE: &str = env!("CARGO_BIN_EXE_transcribe");

fn file_of(bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).map(|()| file).unwrap()
}

/// A text of `speech.json` as espeak-ng streams it, and transformers' answers if they are for the very same sound.
fn spoken(name: &str) -> (NamedTempFile, Option<Value>) {
    let case = serde_json::from_str::<Value>(include_str!("speech.json")).unwrap()[name].take();
    let speaker = Command::new("espeak-ng").args(["-v", "en-us", "--stdout", case["text"].as_str().unwrap()]).output();
    let (wav, mut checksum) = (speaker.expect("these tests need espeak-ng").stdout, flate2::Crc::new());
    checksum.update(&wav);
    let is_same = case["crc32"] == checksum.sum();
    if !is_same {
        assert!(std::env::var_os("TEST_SAME_SPEECH").is_none(), "this espeak-ng sounds different; run speech.py");
        let note = "skipped: the comparison with transformers, as this espeak-ng sounds different; run speech.py\n";
        std::io::Write::write_all(&mut std::io::stderr(), note.as_bytes()).unwrap();
    }
    (file_of(&wav), is_same.then_some(case))
}

/// Also gives the text.
fn assert_tokens_are_those_of_transformers(transcriber: &Transcriber, name: &str) -> String {
    let (file, answers) = spoken(name);
    let samples = wav::read(file.path()).unwrap().resampled(RATE).unwrap();
    let (mut tokens, mut text) = (Vec::new(), String::new());
    let keep = |segment: models::speech::Segment| {
        tokens.extend(segment.tokens);
        text += &segment.text;
        Ok(())
    };
    transcriber.transcribe(&samples, false, keep).unwrap();
    assert!(answers.is_none_or(|answers| answers["tokens"] == Value::from(&tokens[..])), "{tokens:?}: {text}");
    text
}

#[test]
fn long_speech_has_the_tokens_of_transformers_and_no_step_compiles() {
    let device = Device::best().unwrap();
    let transcriber = Transcriber::load(DEFAULT_MODEL, "en", &device).unwrap();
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

    let mut samples = wav::read(file.path()).unwrap().resampled(RATE).unwrap();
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

/// A WAV file at 8 kHz. `code` is 1 for integers and 3 for floats.
fn wav_file(code: u16, bits: u16, channels: u16, is_extensible: bool, data: &[u8]) -> Vec<u8> {
    let (block, shorts) =
        (channels * bits / 8, |values: &[u16]| Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes())));
    let rates = [8000, 8000 * u32::from(block)].map(u32::to_le_bytes).concat();
    let mut format =
        [shorts(&[if is_extensible { 0xFFFE } else { code }, channels]), rates, shorts(&[block, bits])].concat();
    if is_extensible {
        format.extend(shorts(&[22, bits, 0, 0, code, 0, 0, 0x10, 0x80, 0xAA00, 0x3800, 0x719B]));
    }
    let chunk = |name: &[u8], body: &[u8]| [name, &(body.len() as u32).to_le_bytes(), body].concat();
    chunk(b"RIFF", &[&b"WAVE"[..], &chunk(b"fmt ", &format), &chunk(b"JUNK", &[9; 6]), &chunk(b"data", data)].concat())
}

#[test]
fn every_kind_of_sample_and_header_gives_the_mean_of_the_channels() {
    let read = |bytes: &[u8]| wav::read(file_of(bytes).path()).map(|sound| (sound.rate, sound.samples)).unwrap();
    for (code, bits) in [(1, 8), (1, 16), (1, 24), (1, 32), (3, 32), (3, 64)] {
        let encode = |value: f64| match (code, bits) {
            (3, 32) => (value as f32).to_le_bytes().to_vec(),
            (3, _) => value.to_le_bytes().to_vec(),
            (_, 8) => vec![(128.0 + 128.0 * value) as u8],
            _ => ((value * 2f64.powi(31)) as i32).to_le_bytes()[4 - bits as usize / 8..].to_vec(),
        };
        for (channels, is_extensible) in [(1, false), (2, false), (2, true), (6, true)] {
            // The channels lie evenly around their mean.
            let means = Vec::from_iter((0..3001).map(|at| f64::from(at % 7 - 3) / 8.0));
            let frame = |mean: f64| {
                (0..channels).map(move |channel| mean + (f64::from(2 * channel + 1) - f64::from(channels)) / 16.0)
            };
            let data = Vec::from_iter(means.iter().copied().flat_map(frame).flat_map(encode));
            let expected = (8000, Vec::from_iter(means.iter().map(|&mean| mean as f32)));
            let mut file = wav_file(code, bits, channels, is_extensible, &data);
            assert!(read(&file) == expected, "{code} {bits} {channels}");
            // The lengths that ffmpeg, espeak-ng and a recorder that was stopped leave behind.
            for lengths in [[u32::MAX; 2], [0x7FFF_F024, 0x7FFF_F000], [0, 0]] {
                for (at, length) in [4, file.len() - data.len() - 4].into_iter().zip(lengths) {
                    file[at..at + 4].copy_from_slice(&length.to_le_bytes());
                }
                assert!(read(&file) == expected, "{code} {bits} {channels} {lengths:?}");
            }
        }
    }
}

#[test]
fn resampling_keeps_what_the_new_rate_can_hold_and_nothing_else() {
    let tone = |hertz: f64, rate: u32| {
        Vec::from_iter((0..rate / 10).map(|at| (TAU * hertz * f64::from(at) / f64::from(rate)).sin() as f32))
    };
    for rate in [8000, 11_025, 22_050, 44_100, 48_000, 96_000] {
        let kept = 0.45 * f64::from(rate.min(RATE));
        let lost = (rate > RATE).then(|| (8020.0, vec![0.0; 1600]));
        for (hertz, expected) in [(440.0, tone(440.0, RATE)), (kept, tone(kept, RATE))].into_iter().chain(lost) {
            let samples = Sound { samples: tone(hertz, rate), rate }.resampled(RATE).unwrap();
            let error = (200..1400).map(|at| (samples[at] - expected[at]).abs()).fold(0.0, f32::max);
            assert!(samples.len() == 1600 && error < 2e-4, "{hertz} Hz at {rate}: {error}");
        }
    }
    assert!(Sound { samples: vec![0.0], rate: 767_999 }.resampled(RATE).is_err());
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
    assert_refused(run(TRANSCRIBE, &[&quiet.path(), &"--language", &"English"]), "no language \"English\"");
}
