//! The command line.

use std::ffi::OsString;
use std::num::NonZero;
use std::path::PathBuf;
use std::str::FromStr;

use crate::Outcome;

pub const USAGE: &str = "usage: train_cnn FOLDER [OPTIONS]

Trains a network on the four files of Fashion-MNIST or MNIST in FOLDER, on the best device or the one that
CLTENSOR_DEVICE selects. Debian's dataset-fashion-mnist puts them in /usr/share/datasets/fashion-mnist.

  --epochs N    the passes over the training set (default: 2)
  --steps N     ends each pass after so many batches
  --batch N     the images in a step (default: 128)
  --seed N      the seed of the weights and of the order (default: 0)
  --save FILE   writes the trained weights there, as safetensors";

pub struct Options {
    pub folder: PathBuf,
    pub epochs: usize,
    /// In each epoch.
    pub max_steps: usize,
    pub batch: usize,
    pub seed: u64,
    pub save: Option<PathBuf>,
}

impl Options {
    /// `None` asks for help.
    pub fn parse() -> Outcome<Option<Options>> {
        let mut options =
            Options { folder: PathBuf::new(), epochs: 2, max_steps: usize::MAX, batch: 128, seed: 0, save: None };
        let mut folder = None;
        let mut words = std::env::args_os().skip(1);
        while let Some(word) = words.next() {
            let flag = word.to_string_lossy();
            let mut value = || words.next().ok_or_else(|| format!("{flag} needs a value; see --help"));
            match &*flag {
                "--epochs" => options.epochs = number::<NonZero<u16>>(&flag, value()?)?.get().into(),
                "--steps" => options.max_steps = number::<NonZero<usize>>(&flag, value()?)?.get(),
                "--batch" => options.batch = number::<NonZero<usize>>(&flag, value()?)?.get(),
                "--seed" => options.seed = number(&flag, value()?)?,
                "--save" => options.save = Some(value()?.into()),
                "--help" | "-h" => return Ok(None),
                _ if folder.is_none() && !flag.starts_with('-') => folder = Some(PathBuf::from(&word)),
                _ => return Err(format!("{flag} is not expected; see --help").into()),
            }
        }
        options.folder = folder.ok_or("name the folder with the data; see --help")?;
        Ok(Some(options))
    }
}

fn number<T: FromStr>(flag: &str, value: OsString) -> Outcome<T> {
    let parsed = value.to_str().and_then(|text| text.parse().ok());
    Ok(parsed.ok_or_else(|| format!("{flag} cannot be {value:?}; see --help"))?)
}
