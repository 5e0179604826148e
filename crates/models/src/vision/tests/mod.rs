#[cfg(feature = "download")]
mod classifier;
mod pictures;
