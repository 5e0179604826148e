//! Trains a small network to tell three spirals apart. After its first steps the loop compiles nothing, however the
//! learning rate changes.
//!
//! `cargo run --release --example train` also draws what the network has learnt, in `train.png`.

mod picture;

use std::error::Error;
use std::f64::consts::TAU;

use cltensor::nn::Linear;
use cltensor::optim::{Adam, Optimizer, Schedule};
use cltensor::{DType, Device, INFER, Loss, Result, Rng, Tensor, parameters, value_and_grad};

const CLASSES: usize = 3;
const HIDDEN: usize = 64;
const BATCH: usize = 256;
const STEPS: usize = 600;

#[derive(Clone)]
struct Network {
    first: Linear,
    second: Linear,
}
parameters!(Network { first, second });

impl Network {
    fn forward(&self, points: &Tensor) -> Result<Tensor> {
        self.second.forward(&self.first.forward(points)?.relu())
    }
}

/// Fresh points `[count, 2]`, and the spiral of each `[count]`.
fn spirals(count: usize, rng: &mut Rng, device: &Device) -> Result<(Tensor, Tensor)> {
    let classes = rng.randint([count], 0..CLASSES as i64, device)?;
    let radius = rng.uniform([count], DType::F32, device)? * 0.9 + 0.1;
    let angle = &classes * (TAU / CLASSES as f64) + &radius * 6.0 + rng.normal([count], DType::F32, device)? * 0.25;
    Ok((Tensor::stack(&[angle.cos() * &radius, angle.sin() * &radius], 1)?, classes))
}

fn main() -> Result<(), Box<dyn Error>> {
    let device = Device::best()?;
    println!("training on {device}");
    let mut rng = Rng::new(1);
    let first = Linear::new(2, HIDDEN, &mut rng, &device)?;
    let second = Linear::new(HIDDEN, CLASSES, &mut rng, &device)?;
    let mut network = Network { first, second };
    let mut optimizer = Adam::new(0.05);
    let schedule = Schedule::cosine(0.05, 0.0, STEPS);

    let mut compiles = Vec::new();
    for step in 0..STEPS {
        let (points, classes) = spirals(BATCH, &mut rng, &device)?;
        let (loss, gradients) =
            value_and_grad(&network, |network| network.forward(&points)?.cross_entropy(&classes, Loss::default()))?;
        optimizer.set_learning_rate(schedule.at(step));
        optimizer.step(&mut network, &gradients)?;
        if step % 100 == 0 {
            println!("step {step:3}: loss {:.3}", loss.item::<f32>()?);
            compiles.push(device.stats().compiles);
        }
    }
    assert_eq!(compiles[1], device.stats().compiles, "later steps compile nothing");

    let (points, classes) = spirals(4 * BATCH, &mut rng, &device)?;
    let accuracy: f32 = network.forward(&points)?.argmax(1)?.eq(classes)?.mean(..)?.item()?;
    println!("{:.1}% of new points are put on the right spiral", 100.0 * accuracy);
    assert!(accuracy > 0.97);

    // The probabilities of the three classes, as red, green and blue.
    let side = 256;
    let x = Tensor::linspace(-1, 1, side, DType::F32, &device)?.expand([side, side])?;
    let grid = Tensor::stack(&[&x, &x.t()], -1)?.reshape([INFER, 2])?;
    let probabilities = network.forward(&grid)?.softmax(1)?;
    picture::write("train.png", &(probabilities * 180 + 50).to_dtype(DType::U8)?.reshape([side, side, 3])?)
}
