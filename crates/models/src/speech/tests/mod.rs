#[cfg(feature = "download")]
mod transcription;
mod wav;
