//! The tests of the model download distilgpt2, and run on the device that `CLTENSOR_DEVICE` selects.

mod command;
mod model;

use std::path::PathBuf;
use std::sync::LazyLock;

const PROMPT: &str = "The first thing to know about a graphics card is";

static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let files = [&gpt2::model::FILES[..], &[gpt2::TOKENIZER]].concat();
    gpt2::hub::Repository::open(gpt2::DEFAULT_MODEL).unwrap().folder_with(&files).unwrap().into()
});
