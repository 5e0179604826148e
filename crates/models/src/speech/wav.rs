//! WAV files, as one channel of floats.

use std::io::{Cursor, ErrorKind};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use symphonia::core::codecs::audio::AudioDecoderOptions;
use symphonia::core::errors::Error as DecodeError;
use symphonia::core::formats::{FormatOptions, FormatReader, TrackType};
use symphonia::core::io::{MediaSourceStream, MediaSourceStreamOptions};
use symphonia::default::formats::WavReader;

use super::Sound;
use crate::Error;

impl Sound {
    /// Reads a WAV file or a pipe, with samples of 8 to 32 bits or floats, and [mixes its channels](Sound::from_channels).
    pub fn read_wav(path: impl AsRef<Path>) -> crate::Result<Sound> {
        let path = path.as_ref();
        let read = || decode(std::fs::read(path)?);
        read().with_context(|| format!("cannot read {} as a WAV file", path.display())).map_err(Error::invalid_input)
    }

    /// As [`read_wav`](Sound::read_wav), from the bytes of a file.
    pub fn decode_wav(file: Vec<u8>) -> crate::Result<Sound> {
        decode(file).context("cannot read the sound as a WAV file").map_err(Error::invalid_input)
    }
}

/// The name of a file's format, unless that is WAV.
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

/// A writer that cannot seek, or was stopped, leaves the lengths in its header too large, or zero. This sets them to all
/// ones, which the decoder reads as "to the end of the file".
fn repair_lengths(bytes: &mut [u8]) {
    let claimed = u32::from_le_bytes([bytes[4], bytes[5], bytes[6], bytes[7]]) as usize;
    let empty_data = bytes.windows(8).take(4096).position(|header| header == b"data\0\0\0\0");
    if let Some(at) = empty_data.filter(|at| claimed <= *at || claimed > bytes.len()) {
        bytes[at + 4..at + 8].fill(0xFF);
    }
    bytes[4..8].fill(0xFF);
}

/// Where the body of a chunk lies, as far as the file goes.
fn chunk(bytes: &[u8], name: &[u8; 4]) -> Option<Range<usize>> {
    let mut start = 12usize;
    loop {
        let (found, length) = bytes.get(start..)?.first_chunk::<8>()?.split_at(4);
        let length = u32::from_le_bytes(length.try_into().ok()?) as usize;
        let end = (start + 8).saturating_add(length);
        if found == name {
            return Some(start + 8..end.min(bytes.len()));
        }
        start = end.checked_add(length % 2)?;
    }
}

/// Rewrites 24-bit samples in 4-byte slots as 32-bit samples. The decoder would take every 3 bytes for a sample.
///
/// The header does not say which byte of a slot is padding. The format has it first, but `arecord -f S24_LE` puts it
/// last, as zero or as the sign.
fn widen_padded_samples(bytes: &mut [u8]) -> Result<()> {
    const INTEGERS: u16 = 1;
    const FLOATS: u16 = 3;
    const EXTENSIBLE: u16 = 0xFFFE;
    let Some(format) = chunk(bytes, b"fmt ").filter(|format| format.len() >= 16) else { return Ok(()) };
    let Some(data) = chunk(bytes, b"data") else { return Ok(()) };
    let field = |offset: usize| u16::from_le_bytes([bytes[format.start + offset], bytes[format.start + offset + 1]]);
    let code = field(0);
    let channels = field(2);
    let frame_bytes = field(12);
    let bits = field(14);
    let packed_bytes = u32::from(channels) * u32::from(bits.div_ceil(8));
    if ![INTEGERS, FLOATS, EXTENSIBLE].contains(&code) || u32::from(frame_bytes) == packed_bytes {
        return Ok(());
    }
    ensure!(
        bits == 24 && u32::from(frame_bytes) == 4 * u32::from(channels),
        "its header gives {frame_bytes} bytes to a frame, but {channels} channels of {bits} bits take {packed_bytes}"
    );
    let slots = bytes[data].as_chunks_mut::<4>().0;
    let is_zero_padded = slots.iter().all(|slot| slot[3] == 0);
    let is_sign_extended = slots.iter().all(|slot| slot[3] == if slot[2] < 0x80 { 0 } else { 0xFF });
    // Padding in front looks like this only for sound that never passes -48 dB, which then merely becomes louder.
    if is_zero_padded || is_sign_extended {
        slots.iter_mut().for_each(|slot| *slot = [0, slot[0], slot[1], slot[2]]);
    } else {
        let is_padded_first = slots.iter().all(|slot| slot[0] == 0);
        ensure!(is_padded_first, "its header says 24 bits, but its samples fill all 4 bytes of their slots");
    }
    bytes[format.start + 14] = 32;
    Ok(())
}

fn decode(mut bytes: Vec<u8>) -> Result<Sound> {
    const ADVICE: &str = "convert it with: ffmpeg -i INPUT OUTPUT.wav";
    ensure!(!bytes.is_empty(), "it has no bytes");
    if let Some(format) = other_format(&bytes) {
        bail!("it is {format}; {ADVICE}");
    }
    repair_lengths(&mut bytes);
    widen_padded_samples(&mut bytes)?;
    let explain = |error: DecodeError| match error {
        DecodeError::IoError(_) => anyhow::anyhow!("it ends within its header"),
        other => anyhow::anyhow!("{other}; {ADVICE}"),
    };
    let stream = MediaSourceStream::new(Box::new(Cursor::new(bytes)), MediaSourceStreamOptions::default());
    let mut reader = WavReader::try_new(stream, FormatOptions::default()).map_err(explain)?;
    let track = reader.default_track(TrackType::Audio).and_then(|track| track.codec_params.as_ref()?.audio());
    let format = track.context("it has no sound")?;
    let rate = format.sample_rate.unwrap_or(0);
    Sound::check_rate(rate)?;
    let codecs = symphonia::default::get_codecs();
    let mut decoder = codecs.make_audio_decoder(format, &AudioDecoderOptions::default()).map_err(explain)?;

    let mut channels = Vec::<Vec<f32>>::new();
    let mut planes = Vec::<Vec<f32>>::new();
    loop {
        let packet = match reader.next_packet() {
            Ok(Some(packet)) => packet,
            Ok(None) => break,
            Err(DecodeError::IoError(error)) if error.kind() == ErrorKind::UnexpectedEof => break,
            Err(error) => return Err(explain(error)),
        };
        let block = decoder.decode(&packet).map_err(explain)?;
        block.copy_to_vecs_planar(&mut planes);
        channels.resize(planes.len(), Vec::new());
        channels.iter_mut().zip(&planes).for_each(|(channel, plane)| channel.extend_from_slice(plane));
    }
    Sound::downmix(&channels, rate)
}
