//! `preprocessors.py` writes the answers of timm and transformers.

use std::fs;

use cltensor::{Device, Tensor};
use image::codecs::jpeg::JpegEncoder;
use image::{DynamicImage, ImageEncoder, RgbImage};
use serde_json::Value;

use crate::config::Config;
use crate::fixtures::{answers, assert_fails, rings};
use crate::vision::preprocessor::Preprocessor;
use crate::vision::{decode_picture, read_picture};

fn painted() -> RgbImage {
    RgbImage::from_raw(400, 300, rings()).unwrap()
}

#[test]
fn a_picture_is_read_as_a_viewer_shows_it() {
    let folder = tempfile::tempdir().unwrap();
    let plain = DynamicImage::from(painted());
    let read = |name: &str| read_picture(folder.path().join(name)).unwrap();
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
    let photo = read("photo.png");
    let bytes = photo.to_bytes().unwrap();
    assert_eq!(photo.shape(), [300, 400, 3]);
    let error: usize = bytes.iter().zip(plain.as_bytes()).map(|(got, exact)| usize::from(got.abs_diff(*exact))).sum();
    assert!(error < 20 * bytes.len(), "JPEG loses colour at the edges, but not {error} in all");
}

#[test]
fn a_jpeg_that_lacks_any_part_of_its_picture_is_refused() {
    let mut whole = Vec::new();
    let small = DynamicImage::from(painted()).crop_imm(0, 0, 96, 64);
    small.write_with_encoder(JpegEncoder::new(&mut whole)).unwrap();
    let read = |parts: &[&[u8]]| decode_picture(&parts.concat()).map(|picture| picture.to_bytes().unwrap());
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
fn a_picture_is_prepared_as_timm_and_transformers_do_for_each_configuration() {
    // `preprocessors.py` paints the same. Its edges are sharp, and yet bicubic overshoot stays within a byte's range.
    let softened = rings().into_iter().map(|byte| 64 + byte.wrapping_mul(9) / 2);
    let picture = Tensor::from_vec(softened.collect(), [300, 400, 3], &Device::cpu()).unwrap();
    for case in answers("preprocessors.json").as_array().unwrap() {
        let config = Config::new("the case", case["config"].clone());
        let read = if case["library"] == "timm" { Preprocessor::from_timm } else { Preprocessor::from_transformers };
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
