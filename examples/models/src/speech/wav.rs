//! WAV files, as one channel of floats.

use std::io::{Cursor, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use symphonia::core::codecs::audio::AudioDecoderOptions;
use symphonia::core::errors::Error;
use symphonia::core::formats::{FormatOptions, FormatReader, TrackType};
use symphonia::core::io::{MediaSourceStream, MediaSourceStreamOptions};
use symphonia::default::formats::WavReader;

use super::Sound;

const RATES: std::ops::RangeInclusive<u32> = 1000..=768_000;

/// The mean of the file's channels. It may be a pipe.
pub fn read(path: &Path) -> Result<Sound> {
    let read = || decode(std::fs::read(path)?);
    read().with_context(|| format!("cannot read {} as a WAV file", path.display()))
}

/// What a file is, if it is not what the reader takes.
fn other_format(bytes: &[u8]) -> Option<&'static str> {
    Some(match bytes {
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'A', b'V', b'E', ..] => return None,
        [b'I', b'D', b'3', ..] | [0xFF, 0xE2 | 0xE3 | 0xF2 | 0xF3 | 0xFA | 0xFB, ..] => "MP3",
        [b'f', b'L', b'a', b'C', ..] => "FLAC",
        [b'O', b'g', b'g', b'S', ..] => "Ogg",
        [b'F', b'O', b'R', b'M', ..] => "AIFF",
        [b'R', b'F', b'6', b'4', ..] => "RF64",
        [_, _, _, _, b'f', b't', b'y', b'p', ..] => "MP4 or M4A",
        [0x1A, 0x45, 0xDF, 0xA3, ..] => "WebM or Matroska",
        _ => "in another format",
    })
}

/// A writer that cannot seek, or was stopped, leaves its lengths too large, or zero. All ones means "to the end".
fn open_lengths(bytes: &mut [u8]) {
    let claimed = u32::from_le_bytes([4, 5, 6, 7].map(|at| bytes[at])) as usize;
    let empty_data = bytes.windows(8).take(4096).position(|header| header == b"data\0\0\0\0");
    if let Some(at) = empty_data.filter(|at| claimed <= *at || claimed > bytes.len()) {
        bytes[at + 4..at + 8].fill(0xFF);
    }
    bytes[4..8].fill(0xFF);
}

fn decode(mut bytes: Vec<u8>) -> Result<Sound> {
    const ADVICE: &str = "convert it with: ffmpeg -i INPUT OUTPUT.wav";
    ensure!(!bytes.is_empty(), "it has no bytes");
    if let Some(format) = other_format(&bytes) {
        bail!("it is {format}; {ADVICE}");
    }
    open_lengths(&mut bytes);
    let explain = |error: Error| match error {
        Error::IoError(_) => anyhow::anyhow!("it ends within its header"),
        other => anyhow::anyhow!("{other}; {ADVICE}"),
    };
    let stream = MediaSourceStream::new(Box::new(Cursor::new(bytes)), MediaSourceStreamOptions::default());
    let mut reader = WavReader::try_new(stream, FormatOptions::default()).map_err(explain)?;
    let track = reader.default_track(TrackType::Audio).and_then(|track| track.codec_params.as_ref()?.audio());
    let format = track.context("it has no sound")?;
    let rate = format.sample_rate.unwrap_or(0);
    ensure!(RATES.contains(&rate), "its rate of {rate} Hz is outside {} to {}", RATES.start(), RATES.end());
    let codecs = symphonia::default::get_codecs();
    let mut decoder = codecs.make_audio_decoder(format, &AudioDecoderOptions::default()).map_err(explain)?;

    let (mut samples, mut frames) = (Vec::new(), Vec::<f32>::new());
    loop {
        let packet = match reader.next_packet() {
            Ok(Some(packet)) => packet,
            Ok(None) => break,
            Err(Error::IoError(error)) if error.kind() == ErrorKind::UnexpectedEof => break,
            Err(error) => return Err(explain(error)),
        };
        let block = decoder.decode(&packet).map_err(explain)?;
        let channels = block.spec().channels().count();
        block.copy_to_vec_interleaved(&mut frames);
        samples.extend(frames.chunks_exact(channels).map(|frame| frame.iter().sum::<f32>() / channels as f32));
    }
    ensure!(samples.iter().all(|sample| sample.is_finite()), "some of its samples are not finite");
    Ok(Sound { samples, rate })
}
