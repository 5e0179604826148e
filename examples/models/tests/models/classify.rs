use std::fs;

use cltensor::{DType, Device};
use image::codecs::jpeg::JpegEncoder;
use image::{DynamicImage, ImageEncoder, Rgb, RgbImage};
use models::classifier::{Classifier, DEFAULT_MODEL};
use models::picture;

use crate::{assert_refused, run};

const CLASSIFY: &str = env!("CARGO_BIN_EXE_classify");

/// Rings in three colours. `logits.py` paints the same.
fn painted() -> RgbImage {
    RgbImage::from_fn(400, 300, |x, y| {
        let distance = x.abs_diff(180).pow(2) + y.abs_diff(140).pow(2);
        Rgb([40, 70, 110].map(|scale| (distance / scale % 256) as u8))
    })
}

fn assert_logits_are_pytorch_s(model: &str) {
    let path = tempfile::tempdir().unwrap().keep().join("painted.png");
    painted().save(&path).unwrap();
    let mut classifier = Classifier::load(model, DType::F32, &Device::best().unwrap()).unwrap();
    let logits = classifier.logits(&picture::read(&path).unwrap()).unwrap().to_vec::<f32>().unwrap();
    let answers: serde_json::Value = serde_json::from_str(include_str!("logits.json")).unwrap();
    let expected: Vec<f32> = serde_json::from_value(answers[model].clone()).unwrap();
    let error = logits.iter().zip(&expected).map(|(got, expected)| (got - expected).abs());
    assert!(logits.len() == expected.len() && error.clone().all(|error| error < 1e-3), "{:?}", error.reduce(f32::max));

    let best = (0..expected.len()).max_by(|&a, &b| expected[a].total_cmp(&expected[b])).unwrap();
    let text = run(CLASSIFY, &[&path, &"--model", &model, &"--top", &"2"]).unwrap();
    assert_eq!(classifier.labels[1], "goldfish, Carassius auratus");
    assert!(text.lines().count() == 2 && text.lines().next().unwrap().ends_with(&classifier.labels[best]), "{text}");
    fs::remove_dir_all(path.parent().unwrap()).unwrap();
}

#[test]
fn the_logits_of_timm_s_resnet_18_are_pytorch_s() {
    assert_logits_are_pytorch_s(DEFAULT_MODEL);
}

#[test]
#[ignore = "downloads 100 MB more"]
fn the_logits_of_transformers_resnet_50_are_pytorch_s() {
    assert_logits_are_pytorch_s("microsoft/resnet-50");
}

#[test]
fn a_picture_is_read_as_a_viewer_shows_it() {
    let (folder, plain) = (tempfile::tempdir().unwrap(), DynamicImage::from(painted()));
    let read = |name: &str| picture::read(&folder.path().join(name)).unwrap();
    let saved = |picture: DynamicImage| {
        picture.save(folder.path().join("saved.png")).map(|()| read("saved.png").to_bytes().unwrap()).unwrap()
    };
    assert!(saved(plain.to_rgba16().into()) == plain.as_bytes());
    assert!(saved(plain.to_luma8().into()) == DynamicImage::from(plain.to_luma8()).to_rgb8().into_raw());
    assert_eq!(
        saved(image::RgbaImage::from_raw(2, 1, vec![0, 9, 0, 0, 55, 0, 255, 51]).unwrap().into()),
        [255, 255, 255, 215, 204, 255]
    );

    // A phone's photo, which lies on its side, says so, and has been given another format's name.
    let mut encoder = JpegEncoder::new_with_quality(fs::File::create(folder.path().join("photo.png")).unwrap(), 100);
    encoder.set_exif_metadata(b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0".into()).unwrap();
    plain.rotate270().write_with_encoder(encoder).unwrap();
    let (photo, bytes) = (read("photo.png"), read("photo.png").to_bytes().unwrap());
    assert_eq!(photo.shape(), [300, 400, 3]);
    let error: usize = bytes.iter().zip(plain.as_bytes()).map(|(got, exact)| usize::from(got.abs_diff(*exact))).sum();
    assert!(error < 20 * bytes.len(), "JPEG loses colour at the edges, but not {error} in all");
}

#[test]
fn a_mistake_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let [good, short, text, narrow] =
        ["good.png", "short.png", "text.jpg", "narrow.png"].map(|name| folder.path().join(name));
    painted().save(&good).unwrap();
    RgbImage::new(9000, 1).save(&narrow).unwrap();
    fs::write(&short, &fs::read(&good).unwrap()[..1000]).unwrap();
    fs::write(&text, "no picture").unwrap();
    for wrong in [&short, &text, &folder.path().join("absent.png")] {
        assert_refused(run(CLASSIFY, &[wrong]), &format!("cannot read {} as a PNG or JPEG", wrong.display()));
    }
    assert_refused(run(CLASSIFY, &[]), "name a picture");
    assert_refused(run(CLASSIFY, &[&narrow]), "9000 x 1");
    assert_refused(run(CLASSIFY, &[&good, &"--model", &folder.path()]), "config.json");
}
