//! Trains a small network to tell three spirals apart, with written-out gradients and Adam. It shows that plain
//! arithmetic on tensors becomes a few fused kernels, which are compiled once however the numbers in them change.
//!
//! `cargo run --release --example train` also draws what the network has learnt, in `train.png`.

mod picture;

use std::error::Error;
use std::f64::consts::TAU;

use cltensor::{DType, Device, INFER, Result, Rng, Tensor};

const CLASSES: usize = 3;
const HIDDEN: usize = 64;
const BATCH: usize = 256;
const STEPS: i32 = 600;

/// A weight or a bias, with Adam's running means of its gradient and of its squared gradient.
struct Parameter {
    value: Tensor,
    mean: Tensor,
    square: Tensor,
}

impl Parameter {
    fn new(value: Tensor) -> Parameter {
        Parameter { mean: value.zeros_like(), square: value.zeros_like(), value }
    }

    /// One kernel does all of this, in place. The scalars are its arguments, so new ones compile nothing.
    fn update(&mut self, gradient: Tensor, step: i32) -> Result<()> {
        let rate = 0.03 * f64::from(STEPS - step + 1) / f64::from(STEPS);
        self.mean = 0.9 * &self.mean + 0.1 * &gradient;
        self.square = 0.999 * &self.square + 0.001 * gradient.square();
        let spread = (&self.square / (1.0 - 0.999f64.powi(step))).sqrt() + 1e-8;
        self.value -= rate / (1.0 - 0.9f64.powi(step)) * &self.mean / spread;
        cltensor::eval([&self.value, &self.mean, &self.square])
    }
}

struct Layer {
    weight: Parameter,
    bias: Parameter,
}

impl Layer {
    fn new(inputs: usize, outputs: usize, rng: &mut Rng, device: &Device) -> Result<Layer> {
        let weight = rng.normal([inputs, outputs], DType::F32, device)? * (2.0 / inputs as f64).sqrt();
        Ok(Layer {
            weight: Parameter::new(weight),
            bias: Parameter::new(Tensor::zeros([outputs], DType::F32, device)?),
        })
    }

    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.bias.value.addmm(input, &self.weight.value, 1.0, 1.0)
    }

    /// Learns from the gradient of the loss at its output.
    fn learn(&mut self, input: &Tensor, gradient: &Tensor, step: i32) -> Result<()> {
        self.weight.update(input.t().matmul(gradient)?, step)?;
        self.bias.update(gradient.sum(0)?, step)
    }
}

/// Fresh points `[count, 2]`, and the spiral of each `[count, 1]`.
fn spirals(count: usize, rng: &mut Rng, device: &Device) -> Result<(Tensor, Tensor)> {
    let classes = rng.randint([count, 1], 0..CLASSES as i64, device)?;
    let radius = rng.uniform([count, 1], DType::F32, device)? * 0.9 + 0.1;
    let angle = &classes * (TAU / CLASSES as f64) + &radius * 6.0 + rng.normal([count, 1], DType::F32, device)? * 0.25;
    Ok((Tensor::cat(&[angle.cos(), angle.sin()], 1)? * radius, classes))
}

fn main() -> Result<(), Box<dyn Error>> {
    let device = Device::best()?;
    println!("training on {device}");
    let mut rng = Rng::new(1);
    let mut first = Layer::new(2, HIDDEN, &mut rng, &device)?;
    let mut second = Layer::new(HIDDEN, CLASSES, &mut rng, &device)?;
    let numbers = Tensor::arange(0, CLASSES, 1, DType::I64, &device)?;

    let mut compiles = Vec::new();
    for step in 1..=STEPS {
        let (points, classes) = spirals(BATCH, &mut rng, &device)?;
        let wanted = classes.eq(&numbers)?.to_dtype(DType::F32)?;
        let hidden = first.forward(&points)?.relu();
        let log_chances = second.forward(&hidden)?.log_softmax(1)?;
        if step % 100 == 1 {
            let loss = -(&log_chances * &wanted).sum(..)?.item::<f32>()? / BATCH as f32;
            println!("step {step:3}: loss {loss:.3}");
            compiles.push(device.stats().compiles);
        }
        let at_output = (log_chances.exp() - wanted) / BATCH;
        let at_hidden = at_output.matmul(&second.weight.value.t())? * hidden.gt(0)?;
        second.learn(&hidden, &at_output, step)?;
        first.learn(&points, &at_hidden, step)?;
    }
    assert_eq!(compiles[1], device.stats().compiles, "later steps compile nothing");

    let predict = |points: &Tensor| second.forward(&first.forward(points)?.relu());
    let (points, classes) = spirals(4 * BATCH, &mut rng, &device)?;
    let accuracy: f32 = predict(&points)?.argmax(cltensor::keep(1))?.eq(classes)?.mean(..)?.item()?;
    println!("{:.1}% of new points are put on the right spiral", 100.0 * accuracy);
    assert!(accuracy > 0.97);

    // The chances of the three classes, as red, green and blue.
    let side = 256;
    let x = Tensor::linspace(-1, 1, side, DType::F32, &device)?.expand([side, side])?;
    let chances = predict(&Tensor::stack(&[&x, &x.t()], -1)?.reshape([INFER, 2])?)?.softmax(1)?;
    picture::write("train.png", &(chances * 180 + 50).to_dtype(DType::U8)?.reshape([side, side, 3])?)
}
