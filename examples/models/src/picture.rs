//! PNG and JPEG files, as a viewer would show them.

use std::path::Path;

use anyhow::{Context, Result};
use cltensor::{Device, Tensor};
use image::{DynamicImage, ImageDecoder, ImageReader, Limits};

/// Bytes `[height, width, 3]` on the host. A photo is turned as its camera noted, and transparency is shown on white.
pub fn read(path: &Path) -> Result<Tensor> {
    decode(path).with_context(|| format!("cannot read {} as a PNG or JPEG", path.display()))
}

fn decode(path: &Path) -> Result<Tensor> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    let picture = picture.into_rgba8();
    let on_white = |colour: u8, alpha: u8| (255 - (u32::from(255 - colour) * u32::from(alpha) + 127) / 255) as u8;
    let bytes = picture.pixels().flat_map(|pixel| [0, 1, 2].map(|colour| on_white(pixel[colour], pixel[3])));
    Ok(Tensor::from_vec(bytes.collect(), [picture.height() as usize, picture.width() as usize, 3], &Device::cpu())?)
}
