//! Names what is in a picture, with a ResNet.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use cltensor::{DType, Device, Order};
use lexopt::prelude::*;
use models::classifier::{Classifier, DEFAULT_MODEL};
use models::command::{self, Failures};
use models::picture;

const USAGE: &str = "classify PICTURE...

Names what is in each PNG or JPEG, on the best device or the one that CLTENSOR_DEVICE selects.

  --model MODEL   a Hugging Face id or a folder: a ResNet of timm or of transformers, such as microsoft/resnet-50
                  (default: timm/resnet18.a1_in1k)
  --top N         how many of the likeliest labels to show (default: 5)
  --dtype TYPE    f32, f16 or bf16 (default: f32)";

struct Options {
    pictures: Vec<PathBuf>,
    model: String,
    top: usize,
    dtype: DType,
}

/// `None` asks for help.
fn parse_options() -> Result<Option<Options>, lexopt::Error> {
    let mut options = Options { pictures: Vec::new(), model: DEFAULT_MODEL.into(), top: 5, dtype: DType::F32 };
    let mut parser = lexopt::Parser::from_env();
    let dtype = |name: &str| {
        [DType::F32, DType::F16, DType::BF16]
            .into_iter()
            .find(|dtype| dtype.name() == name)
            .ok_or("--dtype is f32, f16 or bf16")
    };
    while let Some(argument) = parser.next()? {
        match argument {
            Value(path) => options.pictures.push(path.into()),
            Long("model") => options.model = parser.value()?.string()?,
            Long("top") => options.top = parser.value()?.parse()?,
            Long("dtype") => options.dtype = parser.value()?.parse_with(dtype)?,
            Short('h') | Long("help") => return Ok(None),
            _ => return Err(argument.unexpected()),
        }
    }
    if options.pictures.is_empty() { Err("name a picture".into()) } else { Ok(Some(options)) }
}

/// A picture that fails is reported, and the others are still classified.
fn classify(options: Options) -> Result<()> {
    let device = Device::best()?;
    let mut failures = Failures::new("classify");
    let mut loaded = None;
    for path in &options.pictures {
        let Some(picture) = failures.go_on(picture::read(path))? else { continue };
        // A wrong name should not wait for a download.
        let classifier = match &mut loaded {
            Some(classifier) => classifier,
            None => {
                eprintln!("{} in {} on {device}", options.model, options.dtype);
                loaded.insert(Classifier::load(&options.model, options.dtype, &device)?)
            }
        };
        let outcome = command::warm_up(&device, || classifier.probabilities(&picture));
        let Some(probabilities) = failures.go_on(outcome.with_context(|| path.display().to_string()))? else {
            continue;
        };
        let (shares, classes) = probabilities.topk(options.top.min(probabilities.numel()), 0, Order::Descending)?;
        if options.pictures.len() > 1 {
            writeln!(io::stdout(), "{}", path.display())?;
        }
        for (share, class) in shares.to_vec::<f32>()?.into_iter().zip(classes.to_vec::<i64>()?) {
            writeln!(io::stdout(), "{:5.1}%  {}", 100.0 * share, classifier.labels[class as usize])?;
        }
    }
    ensure!(failures.count == 0, "{} of {} pictures failed", failures.count, options.pictures.len());
    Ok(())
}

fn main() -> ExitCode {
    command::main("classify", USAGE, parse_options(), classify)
}
