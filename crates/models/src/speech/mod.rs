//! Speech to text with Whisper.
//!
//! ```no_run
//! use cltensor::Device;
//! use cltensor_models::speech::{Event, Sound, Transcriber};
//!
//! let transcriber = Transcriber::open("openai/whisper-tiny", &Device::best()?)?;
//! for event in transcriber.transcribe(Sound::read_wav("speech.wav")?)? {
//!     if let Event::Segment(segment) = event? {
//!         println!("{}", segment.text);
//!     }
//! }
//! # Ok::<(), cltensor_models::Error>(())
//! ```

mod config;
mod logits_processor;
mod prompt;
mod sound;
mod spectrogram;
#[cfg(test)]
mod tests;
mod transcriber;
mod transcription;
mod vad;
mod wav;
mod whisper;

pub use prompt::DetectedLanguage;
pub use sound::Sound;
pub use transcriber::Transcriber;
pub use transcription::{Event, Segment, Transcription};
pub use vad::SkipReason;
