//! One job of the first seconds, in a process of its own. `run.py` runs each with the right caches.
//!
//! It prints the seconds since the process started, the programs compiled by then, and a number that the job computed.
//! It uses only names that every release has, since the script also builds it against an earlier one.

mod decoder;
mod encoder;
mod weights;

use std::time::Instant;

use cltensor::optim::{AdamW, Optimizer, Sgd, clip_grad_norm};
use cltensor::{Device, Loss, Result, Rng, value_and_grad};
use decoder::Decoder;
use encoder::{Encoder, Kind, Sizes};
use weights::Weights;

const SIZES: Sizes = Sizes { width: 128, heads: 4, layers: 2 };
/// The sentences in a batch, and the tokens in each.
const BATCH: [usize; 2] = [8, 32];

/// Three steps. Gives the last loss.
fn fine_tune(kind: Kind, mut optimizer: impl Optimizer, weights: &mut Weights) -> Result<f64> {
    let mut model = Encoder::new(kind, SIZES, weights)?;
    let mut rng = Rng::new(1);
    let mut last_loss = 0.0;
    for _ in 0..3 {
        let tokens = weights.indices(&BATCH, encoder::VOCABULARY)?;
        let labels = weights.indices(&BATCH[..1], encoder::CLASSES)?;
        let (loss, mut gradients) = value_and_grad(&model, |model| {
            model.forward(&tokens, Some(&mut rng))?.cross_entropy(&labels, Loss::default())
        })?;
        let _norm = clip_grad_norm(&mut gradients, 1.0)?;
        optimizer.step(&mut model, &gradients)?;
        last_loss = loss.item::<f32>()?.into();
    }
    Ok(last_loss)
}

/// Gives the first probability.
fn classify(model: &Encoder, batch: [usize; 2], weights: &mut Weights) -> Result<f64> {
    let tokens = weights.indices(&batch, encoder::VOCABULARY)?;
    Ok(model.forward(&tokens, None)?.softmax(1)?.to_vec::<f32>()?[0].into())
}

fn main() -> Result<()> {
    // Cargo passes `--bench` when it runs every benchmark.
    let Some(job) = std::env::args().skip(1).find(|argument| argument != "--bench") else {
        println!("benches/first_seconds/run.py runs this benchmark");
        return Ok(());
    };
    let mut started = Instant::now();
    let device = Device::best()?;
    let weights = &mut Weights::on(&device);
    let mut compiled_before = 0;
    let answer = match job.as_str() {
        "fine-tune" => fine_tune(Kind::Bert, AdamW::new(1e-4), weights)?,
        "other-model" => fine_tune(Kind::Other, Sgd::new(1e-3).momentum(0.9), weights)?,
        "inference" => classify(&Encoder::new(Kind::Bert, SIZES, weights)?, BATCH, weights)?,
        "first-token" => Decoder::new(weights)?.next_token(&weights.indices(&[24], decoder::VOCABULARY)?)? as f64,
        "other-sizes" => {
            let model = Encoder::new(Kind::Bert, SIZES, weights)?;
            device.warm_up(|| classify(&model, BATCH, weights), |_| ())??;
            started = Instant::now();
            compiled_before = device.stats().compiles;
            let batches = [[1, 1], [1, 3], [1, 7], [2, 4], [3, 50], [17, 9], [32, 128], [1, 500]];
            batches.into_iter().map(|batch| classify(&model, batch, weights)).sum::<Result<f64>>()?
        }
        _ => panic!("there is no job called {job}"),
    };
    device.synchronize()?;
    println!("{} {} {answer}", started.elapsed().as_secs_f64(), device.stats().compiles - compiled_before);
    Ok(())
}
