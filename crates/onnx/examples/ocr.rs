//! Reads the text in a photo, with PP-OCR's two models: `ocr DETECTOR.onnx RECOGNISER.onnx PHOTO`
//!
//! The detector marks the pixels that are text. Each patch of those is cut out, and the recogniser spells it. The text
//! should be about level. `docs/onnx.md` says where the models are.

use anyhow::{Context, Result, bail};
use cltensor::{DType, Device, Interpolation, Resize, Tensor};
use cltensor_onnx::Model;
use image::{DynamicImage, ImageDecoder, ImageReader};

/// The longest side that the detector is given.
const MAX_SIDE: usize = 1280;
/// The height of a line, as the recogniser was trained on it.
const LINE_HEIGHT: usize = 48;

/// A rectangle, from its first pixel to just past its last.
struct Patch {
    rows: [usize; 2],
    columns: [usize; 2],
}

fn main() -> Result<()> {
    let [detector, recogniser, photo] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        bail!("usage: ocr DETECTOR.onnx RECOGNISER.onnx PHOTO");
    };
    let device = Device::best()?;
    let detector = Model::open(detector, &device)?;
    let recogniser = Model::open(recogniser, &device)?;
    let letters = recogniser.metadata().properties.get("character").context("the recogniser has no alphabet")?;
    // Class 0 is CTC's blank, and the last is a space.
    let alphabet: Vec<&str> = [""].into_iter().chain(letters.lines()).chain([" "]).collect();

    let picture = load(photo, &device).with_context(|| format!("cannot read {photo}"))?;
    let is_text = run(&detector, picture.clone())?.gt(0.3)?.to_vec::<bool>()?;
    for Patch { rows: [top, bottom], columns: [left, right] } in patches(is_text, picture.size(3)?) {
        let line = picture.narrow(2, top, bottom - top)?.narrow(3, left, right - left)?;
        let width = ((right - left) * LINE_HEIGHT / (bottom - top)).max(LINE_HEIGHT);
        let mut classes = run(&recogniser, resize(&line, [LINE_HEIGHT, width])?)?.argmax(-1)?.to_vec::<i64>()?;
        classes.dedup();
        let text: String = classes.iter().filter_map(|&class| alphabet.get(class as usize).copied()).collect();
        if !text.trim().is_empty() {
            println!("{}", text.trim());
        }
    }
    Ok(())
}

/// Each model has one input and one output.
fn run(model: &Model, input: Tensor) -> Result<Tensor> {
    model.run([("x", input)])?.into_values().next().context("the model has no output")
}

/// The photo as `[1, 3, height, width]`, in BGR from -1 to 1, with sides that are multiples of 32.
fn load(path: &str, device: &Device) -> Result<Tensor> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    let orientation = decoder.orientation()?;
    let mut photo = DynamicImage::from_decoder(decoder)?;
    photo.apply_orientation(orientation);
    let sides = [photo.height() as usize, photo.width() as usize];
    let pixels = Tensor::from_vec(photo.into_rgb8().into_raw(), [1, sides[0], sides[1], 3], device)?;
    let picture = pixels.flip(3)?.permute([0, 3, 1, 2])?.to_dtype(DType::F32)? / 127.5 - 1.0;
    let longest = sides[0].max(sides[1]).max(MAX_SIDE);
    resize(&picture, sides.map(|side| (side * MAX_SIDE / longest).max(1).next_multiple_of(32)))
}

fn resize(picture: &Tensor, size: [usize; 2]) -> Result<Tensor> {
    Ok(picture.interpolate(Resize::to(size).mode(Interpolation::Bilinear).antialias(true))?)
}

/// The bounds of each connected patch of the mask, from the top down.
fn patches(mut mask: Vec<bool>, width: usize) -> Vec<Patch> {
    let height = mask.len() / width;
    let mut patches = Vec::new();
    for start in 0..mask.len() {
        let [mut top, mut bottom, mut left, mut right] = [height, 0, width, 0];
        let mut frontier = vec![(start / width, start % width)];
        while let Some((row, column)) = frontier.pop() {
            if row < height && column < width && std::mem::take(&mut mask[row * width + column]) {
                [top, bottom] = [top.min(row), bottom.max(row + 1)];
                [left, right] = [left.min(column), right.max(column + 1)];
                frontier.extend([(row.wrapping_sub(1), column), (row + 1, column)]);
                frontier.extend([(row, column.wrapping_sub(1)), (row, column + 1)]);
            }
        }
        if bottom > top + 2 && right > left + 2 {
            // The detector marks only the core of a line.
            let margin = (bottom - top).min(right - left) * 3 / 4;
            let rows = [top.saturating_sub(margin), height.min(bottom + margin)];
            patches.push(Patch { rows, columns: [left.saturating_sub(margin), width.min(right + margin)] });
        }
    }
    patches
}
