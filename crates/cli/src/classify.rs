//! `cltensor classify`

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cltensor::{DType, Device, Tensor};
use cltensor_models::vision::{self, Classifier};

use crate::output::{Failures, note};
use crate::{input, progress};

#[derive(clap::Args)]
pub struct Arguments {
    /// A PNG or JPEG file, or - for standard input
    #[arg(value_name = "PICTURE", required = true)]
    pictures: Vec<PathBuf>,

    /// A Hugging Face id or a folder: a ResNet of timm or of transformers, such as microsoft/resnet-50
    #[arg(long, default_value = "timm/resnet18.a1_in1k")]
    model: String,

    /// How many of the likeliest labels to show
    #[arg(long, value_name = "N", default_value_t = 5)]
    top: usize,

    /// f32, f16 or bf16
    #[arg(long, value_name = "TYPE", default_value = "f32", value_parser = input::parse_dtype)]
    dtype: DType,
}

/// A picture that fails is reported, and the others are still classified.
pub fn run(arguments: &Arguments, device: &Device) -> Result<()> {
    let mut failures = Failures::default();
    let mut loaded = None;
    for path in &arguments.pictures {
        let Some(picture) = failures.report(read(path))? else { continue };
        // The model is opened for the first picture that can be read, so that a wrong name does not wait for a download.
        let classifier = match &mut loaded {
            Some(classifier) => classifier,
            None => loaded.insert(open(arguments, device)?),
        };
        let outcome = progress::with_builds(device, || classifier.classify(&picture, arguments.top));
        let Some(predictions) = failures.report(outcome.with_context(|| path.display().to_string()))? else { continue };
        if arguments.pictures.len() > 1 {
            writeln!(io::stdout(), "{}", path.display())?;
        }
        for prediction in predictions {
            writeln!(io::stdout(), "{:5.1}%  {}", 100.0 * prediction.probability, prediction.label)?;
        }
    }
    ensure!(failures.count == 0, "{} of {} pictures failed", failures.count, arguments.pictures.len());
    Ok(())
}

fn read(path: &Path) -> Result<Tensor> {
    Ok(if input::is_stdin(path) { vision::decode_picture(&input::read_stdin()?)? } else { vision::read_picture(path)? })
}

fn open(arguments: &Arguments, device: &Device) -> Result<Classifier> {
    note!("{} in {} on {device}", arguments.model, arguments.dtype);
    Ok(Classifier::open_with(&arguments.model, device, arguments.dtype, progress::downloads())?)
}
