//! PNG and JPEG files, as a viewer would show them.

use std::fs;
use std::io::Cursor;
use std::path::Path;

use anyhow::{Context, Result};
use cltensor::{Device, Tensor};
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits};
use zune_core::options::DecoderOptions;
use zune_jpeg::JpegDecoder;

use crate::Error;

/// Reads a PNG or JPEG file as u8 `[height, width, 3]` on the host.
///
/// A photo is rotated as its EXIF orientation says, and transparency is shown on white. A JPEG that is cut off is an error.
pub fn read_picture(path: impl AsRef<Path>) -> crate::Result<Tensor> {
    let path = path.as_ref();
    let read = || decode(&fs::read(path)?);
    read().with_context(|| format!("cannot read {} as a PNG or JPEG", path.display())).map_err(Error::invalid_input)
}

/// As [`read_picture`], from the bytes of a file.
pub fn decode_picture(file: &[u8]) -> crate::Result<Tensor> {
    decode(file).context("cannot read the picture as a PNG or JPEG").map_err(Error::invalid_input)
}

fn decode(file: &[u8]) -> Result<Tensor> {
    let reader = ImageReader::new(Cursor::new(file)).with_guessed_format()?;
    let is_jpeg = reader.format() == Some(ImageFormat::Jpeg);
    let mut decoder = reader.into_decoder()?;
    Limits::default().reserve(decoder.total_bytes())?;
    if is_jpeg {
        check_jpeg(file).context("it is cut off or damaged")?;
    }
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    let picture = picture.into_rgba8();
    let on_white = |colour: u8, alpha: u8| (255 - (u32::from(255 - colour) * u32::from(alpha) + 127) / 255) as u8;
    let bytes = picture.pixels().flat_map(|pixel| [0, 1, 2].map(|colour| on_white(pixel[colour], pixel[3])));
    Ok(Tensor::from_vec(bytes.collect(), [picture.height() as usize, picture.width() as usize, 3], &Device::cpu())?)
}

/// `image` fills what a JPEG lacks with grey, and has no switch for its decoder's strict mode.
fn check_jpeg(file: &[u8]) -> Result<()> {
    let options = DecoderOptions::default().set_max_width(usize::MAX).set_max_height(usize::MAX);
    // Cameras leave stray bytes between headers, which do no harm.
    let mut decoder = JpegDecoder::new_with_options(Cursor::new(file), options.set_strict_mode(false));
    decoder.decode_headers()?;
    decoder.set_options(options.set_strict_mode(true));
    decoder.decode()?;
    Ok(())
}
