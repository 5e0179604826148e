//! Trains a small convolutional network with batch norm on Fashion-MNIST. `train_cnn.py` is its twin in PyTorch.

use std::io::{self, Write};
use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Result, ensure};
use cltensor::nn::{BatchNorm, Conv2d, Linear};
use cltensor::optim::{AdamW, Optimizer, Schedule};
use cltensor::{Conv, DType, Device, INFER, Loss, Parameters, Pool, Rng, Tensor, parameters, value_and_grad_mut};
use indicatif::{ProgressBar, ProgressStyle};
use lexopt::prelude::*;
use models::{command, idx};

const USAGE: &str = "train-cnn FOLDER

Trains a network on the four files of Fashion-MNIST or MNIST in FOLDER, on the best device or the one that
CLTENSOR_DEVICE selects. Debian's dataset-fashion-mnist puts them in /usr/share/datasets/fashion-mnist.

  --epochs N    the passes over the training set (default: 2)
  --steps N     ends each pass after so many batches
  --batch N     the images in a step (default: 128)
  --seed N      the seed of the weights and of the order (default: 0)
  --save FILE   writes the trained weights there, as safetensors";

const RATE: f64 = 3e-3;

struct Options {
    folder: PathBuf,
    epochs: usize,
    steps: usize,
    batch: usize,
    seed: u64,
    save: Option<PathBuf>,
}

/// `None` asks for help.
fn parse_options() -> Result<Option<Options>, lexopt::Error> {
    let mut options = Options { folder: PathBuf::new(), epochs: 2, steps: usize::MAX, batch: 128, seed: 0, save: None };
    let mut parser = lexopt::Parser::from_env();
    let mut folder = None;
    while let Some(argument) = parser.next()? {
        match argument {
            Value(path) if folder.is_none() => folder = Some(path),
            Long("epochs") => options.epochs = parser.value()?.parse::<NonZero<u16>>()?.get().into(),
            Long("steps") => options.steps = parser.value()?.parse::<NonZero<usize>>()?.get(),
            Long("batch") => options.batch = parser.value()?.parse::<NonZero<usize>>()?.get(),
            Long("seed") => options.seed = parser.value()?.parse()?,
            Long("save") => options.save = Some(parser.value()?.into()),
            Short('h') | Long("help") => return Ok(None),
            _ => return Err(argument.unexpected()),
        }
    }
    Ok(Some(Options { folder: folder.ok_or("name the folder with the data")?.into(), ..options }))
}

#[derive(Clone)]
struct Network {
    stages: Vec<(Conv2d, BatchNorm)>,
    hidden: Linear,
    head: Linear,
}
parameters!(Network { stages, hidden, head });

impl Network {
    fn new([height, width]: [usize; 2], classes: usize, rng: &mut Rng, device: &Device) -> Result<Network> {
        let mut stage = |inputs, outputs| -> Result<_> {
            let conv = Conv2d::new(inputs, outputs, 3, Conv::default().same(), rng, device)?;
            Ok((conv.without_bias(), BatchNorm::new(outputs, device)?))
        };
        Ok(Network {
            stages: vec![stage(1, 32)?, stage(32, 64)?],
            hidden: Linear::new(64 * (height / 4) * (width / 4), 128, rng, device)?,
            head: Linear::new(128, classes, rng, device)?,
        })
    }

    /// From bytes `[batch, height, width]` to logits.
    fn forward(&mut self, images: &Tensor, is_training: bool) -> cltensor::Result<Tensor> {
        let mut x = images.to_dtype(DType::F32)?.unsqueeze(1)? / 255.0;
        for (conv, norm) in &mut self.stages {
            x = conv.forward(&x)?;
            x = if is_training { norm.forward_training(&x)? } else { norm.forward(&x)? }.relu();
            x = x.max_pool2d(Pool::new(2))?;
        }
        x = self.hidden.forward(&x.reshape([images.size(0)?, INFER])?)?.relu();
        self.head.forward(&x)
    }

    /// The share of the images whose label it finds.
    fn accuracy(&mut self, (images, labels): &(Tensor, Tensor)) -> Result<f64> {
        let mut right = 0;
        for (images, labels) in
            images.chunk(labels.numel().div_ceil(256), 0)?.iter().zip(labels.chunk(labels.numel().div_ceil(256), 0)?)
        {
            right += self.forward(images, false)?.argmax(1)?.eq(labels)?.sum(..)?.item::<i64>()?;
        }
        Ok(right as f64 / labels.numel() as f64)
    }
}

fn train(options: Options) -> Result<()> {
    let training = idx::read_set(&options.folder, "train")?;
    let test = idx::read_set(&options.folder, "t10k")?;
    let [count, height, width] = training.0.dims()?;
    let classes = usize::from(training.1.max(..)?.item::<u8>()?) + 1;
    ensure!(
        test.0.shape()[1..] == [height, width],
        "the test images are {:?}, and the others {height} x {width}",
        &test.0.shape()[1..]
    );
    ensure!(height.min(width) >= 4, "images of {height} x {width} are too small to pool twice");
    ensure!(options.batch <= count, "a batch of {} is more than the {count} images", options.batch);
    let device = Device::best()?;
    let mut rng = Rng::new(options.seed);
    let (images, labels) = training.to_device(&device)?;
    let test = test.to_device(&device)?;
    let mut network = Network::new([height, width], classes, &mut rng, &Device::cpu())?.to_device(&device)?;
    eprintln!("{} parameters and {count} images on {device}", network.parameter_count());

    let steps = options.steps.min(count / options.batch);
    let mut optimizer = AdamW::new(RATE);
    let schedule = Schedule::cosine(RATE, 0.0, options.epochs * steps).warm_up(options.epochs * steps / 10);
    let style = ProgressStyle::with_template("epoch {prefix} {wide_bar} {pos}/{len}  {msg}  {eta} left")?;
    let started = Instant::now();
    for epoch in 0..options.epochs {
        let order = rng.permutation(count, &Device::cpu())?.to_device(&device)?;
        let mut losses = Vec::new();
        let bar = ProgressBar::new(steps as u64).with_style(style.clone()).with_prefix(format!(
            "{}/{}",
            epoch + 1,
            options.epochs
        ));
        for step in 0..steps {
            let mut learn = || -> Result<f32> {
                let picked = order.narrow(0, step * options.batch, options.batch)?;
                let images = images.index_select(0, &picked)?;
                let labels = labels.index_select(0, &picked)?;
                let loss =
                    |network: &mut Network| network.forward(&images, true)?.cross_entropy(&labels, Loss::default());
                let (loss, gradients) = value_and_grad_mut(&mut network, loss)?;
                optimizer.set_learning_rate(schedule.at(epoch * steps + step));
                optimizer.step(&mut network, &gradients)?;
                Ok(loss.item()?)
            };
            losses.push(if epoch + step == 0 { command::warm_up(&device, learn)? } else { learn()? });
            bar.set_message(format!("loss {:.3}", recent(&losses)));
            bar.inc(1);
        }
        bar.finish_and_clear();
        let accuracy = 100.0 * network.accuracy(&test)?;
        let seconds = started.elapsed().as_secs_f64();
        writeln!(
            io::stdout(),
            "epoch {}: loss {:.3}, {accuracy:.2}% of the test set right, after {seconds:.1} s",
            epoch + 1,
            recent(&losses)
        )?;
    }
    options.save.map_or(Ok(()), |path| Ok(network.save_safetensors(path)?))
}

/// The mean of the last few losses.
fn recent(losses: &[f32]) -> f32 {
    let last = &losses[losses.len().saturating_sub(50)..];
    last.iter().sum::<f32>() / last.len() as f32
}

fn main() -> ExitCode {
    command::main("train-cnn", USAGE, parse_options(), train)
}
