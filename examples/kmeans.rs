//! Reduces a picture to a few colours with k-means. It shows broadcasting, and a reduction that fuses its input.
//!
//! `cargo run --release --example kmeans -- [INPUT.png [COLOURS [OUTPUT.png]]]`
//!
//! Given no picture, it paints one, and saves it as `kmeans-input.png`.

mod picture;

use std::error::Error;

use cltensor::{DType, Device, INFER, Result, Tensor, s};

const ROUNDS: usize = 20;

/// `[pixels, 3]` and `[colours, 3]` give `[pixels, colours]`. The `[pixels, colours, 3]` differences are never stored.
fn squared_distances(pixels: &Tensor, palette: &Tensor) -> Result<Tensor> {
    (pixels.unsqueeze(1)? - palette).square().sum(-1)
}

/// Farthest-first initialisation: starts from the mean colour, and keeps adding the pixel that is farthest from
/// every colour so far.
fn initial_palette(pixels: &Tensor, colours: usize) -> Result<Tensor> {
    let mut palette = pixels.mean(0)?.expand([colours, 3])?;
    for next in 1..colours {
        let farthest: i64 = squared_distances(pixels, &palette)?.min(1)?.argmax(0)?.item()?;
        palette.assign(s![next], pixels.select(0, farthest as usize)?)?;
    }
    Ok(palette)
}

/// Lloyd's step: moves each colour to the mean of the pixels nearest to it. A colour that has none stays.
fn lloyd_step(pixels: &Tensor, palette: &Tensor) -> Result<Tensor> {
    let nearest = squared_distances(pixels, palette)?.argmin(1)?;
    let clusters = Tensor::arange(0, palette.size(0)?, 1, DType::I64, pixels.device())?;
    let one_hot = clusters.unsqueeze(1)?.eq(nearest)?.to_dtype(DType::F32)?;
    let counts = one_hot.sum(cltensor::keep(1))?;
    counts.gt(0)?.where_cond(one_hot.matmul(pixels)? / &counts, palette)
}

/// The root-mean-square distance of a pixel from its nearest colour.
fn rms_error(pixels: &Tensor, palette: &Tensor) -> Result<f32> {
    squared_distances(pixels, palette)?.min(1)?.mean(..)?.sqrt().item()
}

/// A sunset over hills.
fn paint(device: &Device) -> Result<Tensor> {
    let colour = |rgb: [f32; 3]| Tensor::from_slice(&rgb, [3], device);
    let x = Tensor::linspace(0, 1.5, 384, DType::F32, device)?.reshape([1, INFER, 1])?;
    let y = Tensor::linspace(0, 1, 256, DType::F32, device)?.reshape([INFER, 1, 1])?;
    let glow = (((&x - 1.0).square() + (&y - 0.5).square()) * -40.0).exp();
    let sky = colour([30., 50., 140.])? + &y * colour([330., 90., -120.])? + glow * colour([160., 190., 90.])?;
    let land = colour([70., 150., 60.])? * (1.7 - &y * 1.4);
    y.gt((x * 6.0).sin() * 0.06 + 0.68)?.where_cond(land, sky)?.to_dtype(DType::U8)
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let input = arguments.next();
    let colours = arguments.next().map_or(Some(12), |text| text.parse().ok());
    let colours = colours.filter(|count| (1..=256).contains(count)).ok_or("COLOURS is a number from 1 to 256")?;
    let output = arguments.next().unwrap_or("kmeans.png".into());

    let device = Device::best()?;
    let original = match input {
        Some(path) => picture::read(&path, &device)?,
        None => {
            let painted = paint(&device)?;
            picture::write("kmeans-input.png", &painted)?;
            painted
        }
    };
    let pixels = original.reshape([INFER, 3])?.to_dtype(DType::F32)?;
    pixels.eval()?;

    let mut palette = initial_palette(&pixels, colours)?;
    let before = rms_error(&pixels, &palette)?;
    for _ in 0..ROUNDS {
        palette = lloyd_step(&pixels, &palette)?;
    }
    let after = rms_error(&pixels, &palette)?;
    println!("{colours} colours on {device}: in {ROUNDS} rounds the error went from {before:.1} to {after:.1}");
    assert!(after <= before + 0.01, "a round of k-means never makes the fit worse");

    let nearest = squared_distances(&pixels, &palette)?.argmin(1)?;
    let reduced = palette.round().to_dtype(DType::U8)?.index_select(0, &nearest)?;
    let written: f32 = (&pixels - &reduced).square().sum(1)?.mean(..)?.sqrt().item()?;
    assert!((written - after).abs() < 1.0, "rounding moves a colour by less than 1, but the error is now {written}");
    picture::write(&output, &reduced.reshape(original.shape())?)
}
