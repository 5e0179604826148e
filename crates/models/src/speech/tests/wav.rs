use std::f64::consts::TAU;

use crate::fixtures::{assert_fails, temporary_file, wav_file};
use crate::speech::Sound;
use crate::speech::spectrogram::SAMPLE_RATE;

#[test]
fn every_kind_of_sample_and_header_gives_the_mean_of_the_channels() {
    let read = |bytes: &[u8]| Sound::read_wav(temporary_file(bytes)).map(|sound| (sound.rate, sound.samples)).unwrap();
    for (code, bits) in [(1, 8), (1, 16), (1, 24), (1, 32), (3, 32), (3, 64)] {
        let encode = |value: f64| match (code, bits) {
            (3, 32) => (value as f32).to_le_bytes().to_vec(),
            (3, _) => value.to_le_bytes().to_vec(),
            (_, 8) => vec![(128.0 + 128.0 * value) as u8],
            _ => ((value * 2f64.powi(31)) as i32).to_le_bytes()[4 - bits as usize / 8..].to_vec(),
        };
        for (channels, is_extensible) in [(1, false), (2, false), (2, true), (6, true)] {
            // The channels lie evenly around their mean.
            let means = Vec::from_iter((0..3001).map(|at| f64::from(at % 7 - 3) / 8.0));
            let frame = |mean: f64| {
                (0..channels).map(move |channel| mean + (f64::from(2 * channel + 1) - f64::from(channels)) / 16.0)
            };
            let data = Vec::from_iter(means.iter().copied().flat_map(frame).flat_map(encode));
            let expected = (8000, Vec::from_iter(means.iter().map(|&mean| mean as f32)));
            let mut file = wav_file(code, bits, channels, is_extensible, &data);
            assert!(read(&file) == expected, "{code} {bits} {channels}");
            // The lengths that ffmpeg, espeak-ng and a recorder that was stopped leave behind.
            for lengths in [[u32::MAX; 2], [0x7FFF_F024, 0x7FFF_F000], [0, 0]] {
                for (at, length) in [4, file.len() - data.len() - 4].into_iter().zip(lengths) {
                    file[at..at + 4].copy_from_slice(&length.to_le_bytes());
                }
                assert!(read(&file) == expected, "{code} {bits} {channels} {lengths:?}");
            }
        }
    }
}

#[test]
fn resampling_keeps_what_the_new_rate_can_hold_and_nothing_else() {
    let tone = |hertz: f64, rate: u32| {
        Vec::from_iter((0..rate / 10).map(|at| (TAU * hertz * f64::from(at) / f64::from(rate)).sin() as f32))
    };
    for rate in [8000, 11_025, 22_050, 44_100, 48_000, 96_000] {
        let kept = 0.45 * f64::from(rate.min(SAMPLE_RATE));
        let lost = (rate > SAMPLE_RATE).then(|| (8020.0, vec![0.0; 1600]));
        for (hertz, expected) in
            [(440.0, tone(440.0, SAMPLE_RATE)), (kept, tone(kept, SAMPLE_RATE))].into_iter().chain(lost)
        {
            let samples = Sound { samples: tone(hertz, rate), rate }.resample(SAMPLE_RATE).unwrap();
            let error = (200..1400).map(|at| (samples[at] - expected[at]).abs()).fold(0.0, f32::max);
            assert!(samples.len() == 1600 && error < 2e-4, "{hertz} Hz at {rate}: {error}");
        }
    }
    assert!(Sound { samples: vec![0.0], rate: 767_999 }.resample(SAMPLE_RATE).is_err());
}

fn samples_of(file: &[u8]) -> crate::Result<Vec<f32>> {
    Ok(Sound::decode_wav(file.into())?.samples)
}

/// 24-bit samples of a tone, with no offset.
fn tone() -> Vec<i32> {
    Vec::from_iter((0..800).map(|at| (6e6 * (TAU * f64::from(at) / 40.0).sin()) as i32))
}

fn at_full_scale(samples: &[i32]) -> Vec<f32> {
    Vec::from_iter(samples.iter().map(|&sample| sample as f32 / 2f32.powi(23)))
}

fn floats(channels: u16, samples: impl IntoIterator<Item = f32>) -> Vec<u8> {
    wav_file(3, 32, channels, false, &Vec::from_iter(samples.into_iter().flat_map(f32::to_le_bytes)))
}

#[test]
fn samples_of_24_bits_in_slots_of_4_bytes_may_be_padded_at_either_end() {
    const BITS_FIELD: usize = 34;
    const VALID_BITS_FIELD: usize = 38;
    let file = |channels: u16, is_extensible: bool, slot: fn(i32) -> i32| {
        let slots = tone().into_iter().flat_map(|sample| slot(sample).to_le_bytes().repeat(channels.into()));
        let mut file = wav_file(1, 32, channels, is_extensible, &Vec::from_iter(slots));
        file[BITS_FIELD] = 24;
        if is_extensible {
            file[VALID_BITS_FIELD] = 24;
        }
        file
    };
    let paddings: [fn(i32) -> i32; 3] = [|sample| sample << 8, |sample| sample, |sample| sample & 0xFF_FFFF];
    for (number, padding) in paddings.into_iter().enumerate() {
        for (channels, is_extensible) in [(1, false), (2, false), (2, true)] {
            let samples = samples_of(&file(channels, is_extensible, padding)).unwrap();
            assert!(samples == at_full_scale(&tone()), "padding {number}, {channels} channels");
        }
    }
    assert_fails(samples_of(&file(1, false, |sample| sample << 8 | 1)), "fill all 4 bytes");
    let mut sixteen_bits = file(1, false, |sample| sample);
    sixteen_bits[BITS_FIELD] = 16;
    assert_fails(samples_of(&sixteen_bits), "gives 4 bytes to a frame");
}

#[test]
fn an_inverted_channel_adds_to_the_others() {
    let tone = at_full_scale(&tone());
    for (gains, mean_gain) in [(&[1.0, -1.0][..], 1.0), (&[-0.5, 1.0], 0.75), (&[0.0, 1.0, -1.0, 1.0], 0.75)] {
        let frames = tone.iter().flat_map(|sample| gains.iter().map(move |gain| gain * sample));
        let samples = samples_of(&floats(gains.len() as u16, frames)).unwrap();
        assert!(samples == Vec::from_iter(tone.iter().map(|sample| mean_gain * sample)), "{gains:?}");
    }
}

#[test]
fn floats_on_an_integer_s_scale_and_a_large_offset_are_undone() {
    let tone = at_full_scale(&tone());
    let scaled = |gain: f32| Vec::from_iter(tone.iter().map(|sample| gain * sample));
    for bits in [7, 15, 23, 31] {
        assert!(samples_of(&floats(1, scaled(2f32.powi(bits)))).unwrap() == tone, "{bits} bits");
    }
    // One glitch is clipped, and does not turn the rest down.
    let mut glitched = tone.repeat(2000usize.div_ceil(tone.len()));
    glitched[7] = 1e4;
    let mixed = samples_of(&floats(1, glitched.clone())).unwrap();
    assert!(mixed[7] == 4.0 && mixed[8..] == glitched[8..]);
    // A loud recording only passes full scale.
    assert!(samples_of(&floats(1, scaled(2.0))).unwrap() == scaled(2.0));
    let centred = samples_of(&floats(1, tone.iter().map(|sample| sample + 0.25))).unwrap();
    assert!(centred.iter().zip(&tone).all(|(got, expected)| (got - expected).abs() < 1e-6));
}

#[test]
fn a_sound_that_cannot_be_used_is_named() {
    assert_fails(samples_of(b""), "it has no bytes");
    assert_fails(samples_of(b"ID3\x04\0\0\0\0\0\0"), "it is MP3; convert it with: ffmpeg");
    assert_fails(samples_of(&wav_file(0x55, 16, 1, false, &[0; 8])), "convert it with: ffmpeg");
    assert_fails(samples_of(&wav_file(1, 16, 1, false, &[])[..30]), "it ends within its header");
    assert_fails(samples_of(&floats(1, [f32::NAN])), "not finite");
    assert_fails(Sound::from_channels(&[vec![0.0]], 0), "its rate of 0 Hz");
    assert_fails(Sound::from_channels(&[vec![0.0], vec![]], 8000), "differ in length");
}
