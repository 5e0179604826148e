//! Sequential long-form transcription, as in transformers: each window starts where the last whole segment ended.

use std::collections::VecDeque;
use std::fmt;
use std::iter::FusedIterator;
use std::ops::Range;

use cltensor::Tensor;

use super::spectrogram::{HOP_LENGTH, SAMPLE_RATE, log_mel_spectrogram};
use super::{DetectedLanguage, SkipReason, Sound, Transcriber, vad};
use crate::{Error, Result};

/// A sentence or so.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Segment {
    /// It is empty if the tokens are all timestamps.
    pub text: String,
    /// With any timestamp tokens among them.
    pub tokens: Vec<u32>,
    /// Where it lies in the sound.
    pub seconds: Range<f64>,
}

/// What a transcription finds, in the order of the sound.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// The language was not given, and has been detected in the first window with speech.
    Language(DetectedLanguage),
    /// Some speech.
    Segment(Segment),
    /// A window has sound, but no speech. A window whose samples are all zero is skipped with no event.
    #[non_exhaustive]
    Skipped {
        /// Where the window lies in the sound.
        seconds: Range<f64>,
        /// The test that it failed.
        reason: SkipReason,
    },
    /// A window's text reached the most tokens that the model can write, so its end may be missing.
    #[non_exhaustive]
    CutOff {
        /// Where the window lies in the sound.
        seconds: Range<f64>,
    },
}

/// The events of a sound, which come as each window of 30 seconds is decoded. It ends after an error.
#[must_use = "the model runs only as the transcription is iterated"]
pub struct Transcription<'a> {
    transcriber: &'a Transcriber,
    /// At Whisper's rate.
    samples: Vec<f32>,
    /// `[mel_bins, total_frames]`, padded to at least one window.
    spectrogram: Tensor,
    total_frames: usize,
    window_frames: usize,
    with_timestamps: bool,
    /// The first frame of the next window.
    seek: usize,
    language: Option<DetectedLanguage>,
    /// What the last window gave, and the caller has not taken yet.
    events: VecDeque<Event>,
}

impl<'a> Transcription<'a> {
    pub(super) fn new(transcriber: &'a Transcriber, sound: Sound, wants_timestamps: bool) -> Result<Transcription<'a>> {
        let samples = sound.resample(SAMPLE_RATE).map_err(Error::invalid_input)?;
        let network = &transcriber.network;
        let window_frames = network.window_frames()?;
        let signal = Tensor::from_slice(&samples, [samples.len()], network.device())?;
        let padding = (window_frames * HOP_LENGTH).saturating_sub(samples.len());
        let spectrogram = log_mel_spectrogram(&signal.pad(0, 0, padding, 0)?, network.num_mel_bins()?)?;
        let total_frames = spectrogram.size(1)?;
        Ok(Transcription {
            transcriber,
            samples,
            spectrogram,
            total_frames,
            window_frames,
            // Timestamps tell where the next window must start.
            with_timestamps: wants_timestamps || total_frames > window_frames,
            seek: 0,
            language: None,
            events: VecDeque::new(),
        })
    }

    fn samples_in(&self, frames: Range<usize>) -> Range<usize> {
        let sample_at = |frame: usize| (frame * HOP_LENGTH).min(self.samples.len());
        sample_at(frames.start)..sample_at(frames.end)
    }

    fn seconds_in(&self, frames: Range<usize>) -> Range<f64> {
        let samples = self.samples_in(frames);
        let rate = f64::from(SAMPLE_RATE);
        samples.start as f64 / rate..samples.end as f64 / rate
    }

    /// Queues the events of the window at `seek`, and gives the frames that it has dealt with.
    fn transcribe_window(&mut self) -> Result<usize> {
        let transcriber = self.transcriber;
        let start = self.seek;
        let frames = self.window_frames.min(self.total_frames - start);
        let seconds = self.seconds_in(start..start + frames);
        let samples = &self.samples[self.samples_in(start..start + frames)];
        let features = self.spectrogram.narrow(1, start, frames)?;

        if let Some(reason) = vad::reason_to_skip(samples, &features)? {
            if samples.iter().any(|&sample| sample != 0.0) {
                self.events.push_back(Event::Skipped { seconds, reason });
            }
            return Ok(frames);
        }
        let padded = features.pad(1, 0, self.window_frames - frames, 0)?;
        let window = transcriber.decode_window(&padded, self.language.clone(), self.with_timestamps)?;
        if window.is_hallucination {
            let reason = SkipReason::NoSpeech(transcriber.decode_text(&window.tokens)?);
            self.events.push_back(Event::Skipped { seconds, reason });
            return Ok(frames);
        }

        if self.language.is_none() {
            self.language = window.language;
            self.events.extend(self.language.clone().map(Event::Language));
        }
        let (spans, finished_frames) = transcriber.processor.split_into_segments(&window.tokens, frames);
        for span in spans.into_iter().filter(|span| !span.tokens.is_empty()) {
            let text = transcriber.decode_text(&span.tokens)?;
            let seconds = self.seconds_in(start + span.frames.start..start + span.frames.end);
            self.events.push_back(Event::Segment(Segment { text, tokens: span.tokens, seconds }));
        }
        if window.is_cut_off && finished_frames == frames {
            self.events.push_back(Event::CutOff { seconds });
        }
        Ok(finished_frames)
    }
}

impl Iterator for Transcription<'_> {
    type Item = Result<Event>;

    fn next(&mut self) -> Option<Result<Event>> {
        while self.events.is_empty() && self.seek < self.total_frames {
            match self.transcribe_window() {
                Ok(frames) => self.seek += frames,
                Err(error) => {
                    self.seek = self.total_frames;
                    self.events.clear();
                    return Some(Err(error));
                }
            }
        }
        self.events.pop_front().map(Ok)
    }
}

impl FusedIterator for Transcription<'_> {}

impl fmt::Debug for Transcription<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds_left = self.seconds_in(self.seek..self.total_frames);
        formatter.debug_struct("Transcription").field("seconds_left", &seconds_left).finish_non_exhaustive()
    }
}
