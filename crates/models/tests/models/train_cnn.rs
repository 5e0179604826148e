use std::fs;
use std::io::Write;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::{assert_refused, run};

const TRAIN: &str = env!("CARGO_BIN_EXE_train-cnn");

fn idx(sizes: &[u32], data: impl Iterator<Item = u8>) -> Vec<u8> {
    [0x800 + sizes.len() as u32].iter().chain(sizes).flat_map(|word| word.to_be_bytes()).chain(data).collect()
}

/// Images of 8 x 8, whose bright quarter is their label. The test set is compressed, and the other is named as on Kaggle.
fn write_sets(folder: &Path) {
    let pixel = |at: u32| (if at % 64 / 32 * 2 + at % 8 / 4 == at / 64 % 4 { 150 } else { 0 } + at * 37 % 101) as u8;
    for (name, bytes) in [
        ("images-idx3", idx(&[64, 8, 8], (0..64 * 64).map(pixel))),
        ("labels-idx1", idx(&[64], (0..64).map(|at| at % 4))),
    ] {
        fs::write(folder.join(format!("train-{}-ubyte", name.replace('-', "."))), &bytes).unwrap();
        let file = fs::File::create(folder.join(format!("t10k-{name}-ubyte.gz"))).unwrap();
        GzEncoder::new(file, Compression::fast()).write_all(&bytes).unwrap();
    }
}

#[test]
fn it_learns_and_saves_its_weights() {
    let folder = tempfile::tempdir().unwrap();
    let saved = folder.path().join("weights.safetensors");
    write_sets(folder.path());
    let text = run(TRAIN, &[&folder.path(), &"--batch", &"16", &"--epochs", &"12", &"--save", &saved]).unwrap();
    assert!(text.lines().last().unwrap().contains("100.00% of the test set right"), "{text}");
    let state = cltensor::io::read_safetensors(&saved, &cltensor::Device::cpu()).unwrap();
    assert_eq!(state["stages.1.1.num_batches_tracked"].item::<i64>().unwrap(), 48);
}

#[test]
fn a_wrong_file_or_option_is_named() {
    let folder = tempfile::tempdir().unwrap();
    assert_refused(run(TRAIN, &[&folder.path()]), "has no train-images-idx3-ubyte");
    write_sets(folder.path());
    assert_refused(run(TRAIN, &[&folder.path()]), "a batch of 128 is more than the 64 images");
    assert_refused(run(TRAIN, &[&folder.path(), &"--epochs", &"0"]), "--help");
    for (bytes, words) in [
        (idx(&[64], 0..63), "cut short"),
        (idx(&[64], 0..65), "holds more"),
        (idx(&[63], 0..63), "64 images and 63 labels"),
        (idx(&[u32::MAX], 0..1), "limit"),
        (b"<html>".into(), "does not start as an IDX file"),
    ] {
        fs::write(folder.path().join("train-labels.idx1-ubyte"), bytes).unwrap();
        assert_refused(run(TRAIN, &[&folder.path()]), words);
    }
}
