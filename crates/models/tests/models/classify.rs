use std::fs;
use std::process::Command;

use cltensor::{DType, Device, Tensor};
use hub::{Config, Repository};
use image::codecs::jpeg::JpegEncoder;
use image::{DynamicImage, ImageEncoder, Rgb, RgbImage};
use models::classifier::preprocessor::Preprocessor;
use models::classifier::{Classifier, DEFAULT_MODEL};
use models::picture;
use serde_json::{Value, json};

use crate::{Variant, assert_fails, assert_refused, run, run_with_input};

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
    let folder = tempfile::tempdir().unwrap();
    let plain = DynamicImage::from(painted());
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

#[test]
fn a_jpeg_that_lacks_any_part_of_its_picture_is_refused() {
    let mut whole = Vec::new();
    let small = DynamicImage::from(painted()).crop_imm(0, 0, 96, 64);
    small.write_with_encoder(JpegEncoder::new(&mut whole)).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    let read = |parts: &[&[u8]]| {
        fs::write(&file, parts.concat()).unwrap();
        picture::read(file.path()).map(|picture| picture.to_bytes().unwrap())
    };
    let (first_half, second_half) = whole.split_at(whole.len() / 2);
    let end_marker = &whole[whole.len() - 2..];
    for rest in [&[], end_marker, &vec![0; second_half.len()], &second_half[..second_half.len() - 30]] {
        assert_fails(read(&[first_half, rest]), "cut off or damaged");
    }

    // Phones add data after the picture, and some cameras leave bytes between its headers.
    let clean = read(&[&whole]).unwrap();
    let (before_tables, tables) = whole.split_at(whole.windows(2).position(|marker| marker == [0xFF, 0xDB]).unwrap());
    assert!(read(&[&whole, b"a motion photo's video"]).unwrap() == clean);
    assert!(read(&[before_tables, &[0; 8], tables]).unwrap() == clean);
}

#[test]
fn a_picture_that_fails_does_not_stop_the_others() {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["absent.png", "first.png", "narrow.png", "text.jpg", "last.png"].map(|name| folder.path().join(name));
    let [absent, first, narrow, text, last] = &paths;
    painted().save(first).unwrap();
    fs::copy(first, last).unwrap();
    RgbImage::new(9000, 1).save(narrow).unwrap();
    fs::write(text, "no picture").unwrap();
    let outcome = run_with_input(Command::new(CLASSIFY).args(&paths).args(["--top", "1"]), b"");
    let label = outcome.stdout.lines().nth(1).unwrap();
    assert_eq!(outcome.stdout, format!("{}\n{label}\n{}\n{label}\n", first.display(), last.display()));
    assert!([absent, narrow, text].iter().all(|path| outcome.stderr.contains(path.to_str().unwrap())), "{outcome:?}");
    assert!(!outcome.succeeded && outcome.stderr.ends_with("3 of 5 pictures failed\n"), "{outcome:?}");
}

#[test]
fn a_picture_is_prepared_as_timm_and_transformers_do_for_each_configuration() {
    // `preprocessors.py` paints the same. Its edges are sharp, and yet bicubic overshoot stays within a byte's range.
    let rings = painted().into_raw().into_iter().map(|byte| 64 + byte.wrapping_mul(9) / 2);
    let picture = Tensor::from_vec(rings.collect(), [300, 400, 3], &Device::cpu()).unwrap();
    for case in serde_json::from_str::<Vec<Value>>(include_str!("preprocessors.json")).unwrap() {
        let config = Config::new("the case", case["config"].clone());
        let read = if case["library"] == "timm" { Preprocessor::of_timm } else { Preprocessor::of_transformers };
        let input = read(&config).unwrap().apply(&picture).unwrap();
        assert_eq!(Value::from(input.shape()), case["shape"], "{config:?}");
        let values = input.to_vec::<f32>().unwrap();
        let expected = case["values"].as_array().unwrap();
        // Pillow rounds to bytes after resizing each axis.
        let tolerance = 1.2 * case["one_level"].as_f64().unwrap();
        for (&got, expected) in values.iter().step_by(values.len() / expected.len()).zip(expected) {
            assert!((f64::from(got) - expected.as_f64().unwrap()).abs() < tolerance, "{config:?}: {got} {expected}");
        }
    }
}

#[test]
fn a_variant_with_the_tensors_of_a_plain_resnet_is_honoured_or_refused() {
    let files = ["config.json", "model.safetensors"];
    let resnet = Variant::of(Repository::open(DEFAULT_MODEL).unwrap().folder_with(&files).unwrap());
    let device = Device::best().unwrap();
    let load = |model: &str| Classifier::load(model, DType::F32, &device);
    let of_timm = [
        (json!({"architecture": "resnetblur18"}), "resnetblur18"),
        (json!({"architecture": "resnetaa50"}), "resnetaa50"),
        (json!({"global_pool": "max"}), "global_pool"),
        (json!({"model_args": {"output_stride": 8}}), "output_stride"),
        (json!({"pretrained_cfg": {"crop_mode": "border"}}), "crop_mode"),
        (json!({"pretrained_cfg": {"crop_pct": 1.15}}), "crop_pct"),
        (json!({"pretrained_cfg": {"interpolation": "lanczos"}}), "interpolation"),
    ];
    for (keys, words) in of_timm {
        assert_fails(resnet.with("config.json", &keys, load), words);
    }

    resnet.set("config.json", &json!({"architecture": null, "model_type": "resnet"}));
    assert_fails(load(resnet.path()), "has no preprocessor_config.json");
    resnet.set("preprocessor_config.json", &json!({"size": 224}));
    let of_transformers = [
        ("config.json", json!({"downsample_in_first_stage": true}), "downsample_in_first_stage"),
        ("config.json", json!({"downsample_in_bottleneck": true}), "downsample_in_bottleneck"),
        ("config.json", json!({"architectures": ["ResNetBackbone"]}), "ResNetBackbone"),
        ("preprocessor_config.json", json!({"image_processor_type": "CLIPImageProcessor"}), "CLIPImageProcessor"),
        ("preprocessor_config.json", json!({"resample": 1}), "resample"),
        ("preprocessor_config.json", json!({"do_resize": false}), "do_resize"),
    ];
    for (file, keys, words) in of_transformers {
        assert_fails(resnet.with(file, &keys, load), words);
    }

    resnet.set("config.json", &json!({"problem_type": "multi_label_classification"}));
    let mut classifier = load(resnet.path()).unwrap();
    let picture = Tensor::from_vec(painted().into_raw(), [300, 400, 3], &Device::cpu()).unwrap();
    let logits = classifier.logits(&picture).unwrap().to_vec::<f32>().unwrap();
    let probabilities = classifier.probabilities(&picture).unwrap().to_vec::<f32>().unwrap();
    assert!(logits.iter().zip(probabilities).all(|(logit, got)| (got * (1.0 + (-logit).exp()) - 1.0).abs() < 1e-4));
}
