//! Trains a small convolutional network with batch norm on Fashion-MNIST. `train_cnn.py` is its twin in PyTorch.
//!
//! `cargo run --release --example train_cnn -- /usr/share/datasets/fashion-mnist`

mod idx;
mod options;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Instant;

use cltensor::nn::{BatchNorm, Conv2d, Linear};
use cltensor::optim::{AdamW, Optimizer, Schedule};
use cltensor::{Conv, DType, Device, INFER, Loss, Parameters, Pool, Result, Rng, Tensor};
use cltensor::{parameters, value_and_grad_mut};
use idx::Dataset;
use options::Options;

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

const LEARNING_RATE: f64 = 3e-3;
const TEST_BATCH: usize = 256;
/// Returns to the start of the line and clears it.
const CLEAR_LINE: &str = "\r\x1b[K";

#[derive(Clone)]
struct Network {
    stages: Vec<(Conv2d, BatchNorm)>,
    hidden: Linear,
    head: Linear,
}
parameters!(Network { stages, hidden, head });

impl Network {
    fn new(height: usize, width: usize, classes: usize, rng: &mut Rng, device: &Device) -> Result<Network> {
        let mut stage = |in_channels, out_channels| -> Result<_> {
            let conv = Conv2d::new(in_channels, out_channels, 3, Conv::default().same(), rng, device)?;
            Ok((conv.without_bias(), BatchNorm::new(out_channels, device)?))
        };
        Ok(Network {
            stages: vec![stage(1, 32)?, stage(32, 64)?],
            hidden: Linear::new(64 * (height / 4) * (width / 4), 128, rng, device)?,
            head: Linear::new(128, classes, rng, device)?,
        })
    }

    /// From bytes `[batch, height, width]` to logits.
    fn forward(&mut self, images: &Tensor, is_training: bool) -> Result<Tensor> {
        let mut x = images.to_dtype(DType::F32)?.unsqueeze(1)? / 255.0;
        for (conv, norm) in &mut self.stages {
            x = conv.forward(&x)?;
            x = if is_training { norm.forward_training(&x)? } else { norm.forward(&x)? }.relu();
            x = x.max_pool2d(Pool::new(2))?;
        }
        x = self.hidden.forward(&x.reshape([images.size(0)?, INFER])?)?.relu();
        self.head.forward(&x)
    }

    fn accuracy(&mut self, test: &Dataset) -> Result<f64> {
        let count = test.labels.numel();
        let batches = count.div_ceil(TEST_BATCH);
        let mut correct = 0;
        for (images, labels) in test.images.chunk(batches, 0)?.iter().zip(test.labels.chunk(batches, 0)?) {
            correct += self.forward(images, false)?.argmax(1)?.eq(labels)?.sum(..)?.item::<i64>()?;
        }
        Ok(correct as f64 / count as f64)
    }
}

/// One step of the optimiser on the examples at `indices`. It gives their loss.
fn train_step(network: &mut Network, optimizer: &mut AdamW, training: &Dataset, indices: &Tensor) -> Result<f32> {
    let images = training.images.index_select(0, indices)?;
    let labels = training.labels.index_select(0, indices)?;
    let (loss, gradients) =
        value_and_grad_mut(network, |network| network.forward(&images, true)?.cross_entropy(&labels, Loss::default()))?;
    optimizer.step(network, &gradients)?;
    loss.item()
}

fn check_sizes(training: &Dataset, test: &Dataset, batch: usize) -> Outcome<()> {
    let [count, height, width] = training.images.dims()?;
    let test_sizes = &test.images.shape()[1..];
    if test_sizes != [height, width] {
        return Err(format!("the test images are {test_sizes:?}, and the others {height} x {width}").into());
    }
    if height.min(width) < 4 {
        return Err(format!("images of {height} x {width} are too small to pool twice").into());
    }
    if batch > count {
        return Err(format!("a batch of {batch} is more than the {count} images").into());
    }
    Ok(())
}

fn train() -> Outcome<()> {
    let Some(Options { folder, epochs, max_steps, batch, seed, save }) = Options::parse()? else {
        return Ok(writeln!(io::stdout(), "{}", options::USAGE)?);
    };
    let training = Dataset::read(&folder, "train")?;
    let test = Dataset::read(&folder, "t10k")?;
    check_sizes(&training, &test, batch)?;
    let [count, height, width] = training.images.dims()?;
    let classes = usize::from(training.labels.max(..)?.item::<u8>()?) + 1;

    let device = Device::best()?;
    let training = training.to_device(&device)?;
    let test = test.to_device(&device)?;
    let mut rng = Rng::new(seed);
    // On the host, the random initialisation costs no program.
    let mut network = Network::new(height, width, classes, &mut rng, &Device::cpu())?.to_device(&device)?;
    eprintln!("{} parameters and {count} images on {device}", network.parameter_count());
    eprintln!("the first step on a device builds its kernels, which takes a while");

    let steps = max_steps.min(count / batch);
    let mut optimizer = AdamW::new(LEARNING_RATE);
    let schedule = Schedule::cosine(LEARNING_RATE, 0.0, epochs * steps).warm_up(epochs * steps / 10);
    let started = Instant::now();
    for epoch in 1..=epochs {
        let order = rng.permutation(count, &Device::cpu())?.to_device(&device)?;
        let mut losses = Vec::new();
        for step in 0..steps {
            optimizer.set_learning_rate(schedule.at((epoch - 1) * steps + step));
            losses.push(train_step(&mut network, &mut optimizer, &training, &order.narrow(0, step * batch, batch)?)?);
            let bar = "#".repeat(24 * (step + 1) / steps);
            show_status(&format!(
                "epoch {epoch}/{epochs} [{bar:24}] {}/{steps}  loss {:.3}",
                step + 1,
                recent(&losses)
            ));
        }
        show_status("");
        let loss = recent(&losses);
        let percent = 100.0 * network.accuracy(&test)?;
        let seconds = started.elapsed().as_secs_f64();
        let report =
            format!("epoch {epoch}: loss {loss:.3}, {percent:.2}% of the test set right, after {seconds:.1} s");
        writeln!(io::stdout(), "{report}")?;
    }
    if let Some(path) = save {
        network.save_safetensors(path)?;
    }
    Ok(())
}

/// The mean of the last few losses.
fn recent(losses: &[f32]) -> f32 {
    let last = &losses[losses.len().saturating_sub(50)..];
    last.iter().sum::<f32>() / last.len() as f32
}

/// Redraws one line, on a terminal only.
fn show_status(status: &str) {
    if io::stderr().is_terminal() {
        eprint!("{CLEAR_LINE}{status}");
    }
}

fn main() -> ExitCode {
    let Err(error) = train() else { return ExitCode::SUCCESS };
    // A closed pipe only means that the reader has had enough.
    if error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    eprintln!("train_cnn: {error}");
    ExitCode::FAILURE
}
