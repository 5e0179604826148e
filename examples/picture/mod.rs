//! PNG files as `[height, width, 3]` tensors of u8, for the examples.

use std::error::Error;
use std::fs::File;
use std::io::BufReader;

use cltensor::{Device, INFER, Tensor};

/// Reads any PNG as 8-bit red, green and blue. Transparency is dropped.
#[allow(dead_code, reason = "some examples only write")]
pub fn read(path: &str, device: &Device) -> Result<Tensor, Box<dyn Error>> {
    let decode = || -> Result<_, png::DecodingError> {
        let mut decoder = png::Decoder::new(BufReader::new(File::open(path)?));
        decoder.set_transformations(png::Transformations::normalize_to_color8());
        let mut reader = decoder.read_info()?;
        let mut bytes = vec![0; reader.output_buffer_size().ok_or(png::DecodingError::LimitsExceeded)?];
        let frame = reader.next_frame(&mut bytes)?;
        bytes.truncate(frame.buffer_size());
        Ok((frame, bytes))
    };
    let (frame, bytes) = decode().map_err(|error| format!("cannot read {path}: {error}"))?;
    let channels = frame.color_type.samples();
    let stored = Tensor::from_vec(bytes, [frame.height as usize, frame.width as usize, channels], device)?;
    // Grey has one channel, which stands for all three. Alpha is the last.
    let colour_channels = if channels < 3 { 1 } else { 3 };
    Ok(stored.narrow(2, 0, colour_channels)?.expand([INFER, INFER, 3])?)
}

pub fn write(path: &str, picture: &Tensor) -> Result<(), Box<dyn Error>> {
    let [height, width, _] = picture.dims()?;
    let bytes = picture.to_vec::<u8>()?;
    let encode = || {
        let mut encoder = png::Encoder::new(File::create(path)?, width as u32, height as u32);
        encoder.set_color(png::ColorType::Rgb);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(&bytes)?;
        writer.finish()
    };
    encode().map_err(|error| format!("cannot write {path}: {error}"))?;
    println!("wrote {path}");
    Ok(())
}
