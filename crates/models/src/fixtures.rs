//! What the tests of this crate and those of the command share. The scripts in `tests/data` write the files there.
//!
//! The tests download ResNet-18, SmolLM2, distilgpt2 and Whisper, and need espeak-ng. They run on the device that
//! `CLTENSOR_DEVICE` selects.

#![allow(dead_code, reason = "each test program, and each feature, uses only some of these")]

use std::fmt::Display;
use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use cltensor::{Device, DeviceOptions, Specialize};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

pub const GPT2: &str = "distilbert/distilgpt2";
pub const GPT2_PROMPT: &str = "The first thing to know about a graphics card is";
pub const RESNET: &str = "timm/resnet18.a1_in1k";
pub const WHISPER: &str = "openai/whisper-tiny";

/// Tests run in their crate's folder, and this leads to the data from either crate.
const DATA: &str = "../models/tests/data";

/// One of the tiny language models that `language.py` writes.
pub fn tiny(name: &str) -> String {
    format!("{DATA}/language/{name}")
}

/// One of those that `families.py` writes.
pub fn family(name: &str) -> String {
    format!("{DATA}/families/{name}")
}

/// A JSON file of the answers that PyTorch or transformers gave.
pub fn answers(name: &str) -> Value {
    serde_json::from_slice(&fs::read(format!("{DATA}/{name}")).unwrap()).unwrap()
}

#[track_caller]
pub fn assert_fails<T>(outcome: Result<T, impl Display>, words: &str) {
    let Err(error) = outcome else { panic!("it succeeded, and should have said {words:?}") };
    assert!(error.to_string().contains(words), "\"{error}\" does not say {words:?}");
}

/// The best device once more, so that its counters see no other test. Each expression gets its own program at once, so
/// that the counts are those of the settled state.
pub fn device_with_own_counters() -> Device {
    let options = DeviceOptions::default().specialize(Specialize::Always);
    Device::open_with(&Device::best().unwrap().info().selector, &options).unwrap()
}

pub fn temporary_file(bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    file
}

/// A copy of a model's folder, for a test to change.
pub struct Variant(TempDir);

impl Variant {
    pub fn copy_of(folder: impl AsRef<Path>) -> Variant {
        let copy = tempfile::tempdir().unwrap();
        for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
            fs::copy(entry.path(), copy.path().join(entry.file_name())).unwrap();
        }
        Variant(copy)
    }

    pub fn path(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    pub fn file(&self, name: &str) -> std::path::PathBuf {
        self.0.path().join(name)
    }

    /// Sets some keys of a JSON file, which need not exist.
    pub fn set(&self, name: &str, keys: &Value) {
        let mut all = fs::read(self.file(name)).map_or(json!({}), |bytes| serde_json::from_slice(&bytes).unwrap());
        all.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        fs::write(self.file(name), all.to_string()).unwrap();
    }

    /// Sets them only while `work` runs.
    pub fn with<T>(&self, name: &str, keys: &Value, work: impl FnOnce(&str) -> T) -> T {
        let original = fs::read(self.file(name));
        self.set(name, keys);
        let outcome = work(self.path());
        match original {
            Ok(bytes) => fs::write(self.file(name), bytes).unwrap(),
            Err(_) => fs::remove_file(self.file(name)).unwrap(),
        }
        outcome
    }
}

/// The RGB bytes of 400 x 300 pixels: rings in three colours. `logits.py` paints the same.
pub fn rings() -> Vec<u8> {
    let pixel = |x: u32, y: u32| {
        let distance = x.abs_diff(180).pow(2) + y.abs_diff(140).pow(2);
        [40, 70, 110].map(|scale| (distance / scale % 256) as u8)
    };
    (0..300).flat_map(|y| (0..400).flat_map(move |x| pixel(x, y))).collect()
}

/// A WAV file at 8 kHz. `code` is 1 for integers and 3 for floats.
pub fn wav_file(code: u16, bits: u16, channels: u16, is_extensible: bool, data: &[u8]) -> Vec<u8> {
    let block = channels * bits / 8;
    let shorts = |values: &[u16]| Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()));
    let rates = [8000, 8000 * u32::from(block)].map(u32::to_le_bytes).concat();
    let mut format =
        [shorts(&[if is_extensible { 0xFFFE } else { code }, channels]), rates, shorts(&[block, bits])].concat();
    if is_extensible {
        format.extend(shorts(&[22, bits, 0, 0, code, 0, 0, 0x10, 0x80, 0xAA00, 0x3800, 0x719B]));
    }
    let chunk = |name: &[u8], body: &[u8]| [name, &(body.len() as u32).to_le_bytes(), body].concat();
    chunk(b"RIFF", &[&b"WAVE"[..], &chunk(b"fmt ", &format), &chunk(b"JUNK", &[9; 6]), &chunk(b"data", data)].concat())
}

/// A text of `speech.json` as the WAV file that espeak-ng streams, and transformers' answers if they are for the very
/// same sound.
pub fn spoken(name: &str) -> (Vec<u8>, Option<Value>) {
    let case = answers("speech.json")[name].take();
    let voice = case["voice"].as_str().unwrap();
    let speaker = Command::new("espeak-ng").args(["-v", voice, "--stdout", case["text"].as_str().unwrap()]).output();
    let wav = speaker.expect("these tests need espeak-ng").stdout;
    let mut checksum = flate2::Crc::new();
    checksum.update(&wav);
    let is_same = case["crc32"] == checksum.sum();
    if !is_same {
        assert!(std::env::var_os("TEST_SAME_SPEECH").is_none(), "this espeak-ng sounds different; run speech.py");
        let note = "skipped: the comparison with transformers, as this espeak-ng sounds different; run speech.py\n";
        std::io::stderr().write_all(note.as_bytes()).unwrap();
    }
    (wav, is_same.then_some(case))
}
