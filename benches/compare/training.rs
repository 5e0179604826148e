//! Adam steps of the example's GPT, beside PyTorch from the same weights and on the same tokens.

#[path = "../../examples/train_gpt/model.rs"]
mod model;

use cltensor::optim::{Adam, Optimizer};
use cltensor::{DType, Parameters, Result, Rng, Tensor, value_and_grad};
use model::{Gpt, Sizes};
use serde_json::{Value, json};

use crate::Comparison;
use crate::interleaved::{Outcome, verdict};
use crate::measurement::Measurement;
use crate::python::{self, Peer};
use crate::workloads::{DeviceClass, Target, is_gpu};

/// The first steps, whose losses are compared with PyTorch's.
const CHECKED_STEPS: usize = 10;
const LEARNING_RATE: f64 = 1e-3;
const MEBIBYTE: f64 = (1 << 20) as f64;

const TINY: Sizes = Sizes { vocabulary: 96, context: 16, width: 32, heads: 2, layers: 1 };
const ONE_BLOCK: Sizes = Sizes { vocabulary: 96, context: 128, width: 256, heads: 4, layers: 1 };
const EXAMPLE: Sizes = Sizes { vocabulary: 96, context: 64, width: 128, heads: 4, layers: 3 };
const SMALL_GPT: Sizes = Sizes { vocabulary: 96, context: 256, width: 384, heads: 6, layers: 6 };

struct Job {
    name: &'static str,
    dtype: DType,
    batch: usize,
    sizes: Sizes,
}

const ON_A_CPU: [Job; 2] = [
    Job { name: "one block of width 256", dtype: DType::F32, batch: 8, sizes: ONE_BLOCK },
    Job { name: "the example's GPT", dtype: DType::F32, batch: 16, sizes: EXAMPLE },
];
const ON_A_GPU: [Job; 2] = [
    Job { name: "a small GPT", dtype: DType::F32, batch: 64, sizes: SMALL_GPT },
    Job { name: "a small GPT, bf16", dtype: DType::BF16, batch: 64, sizes: SMALL_GPT },
];

pub fn rows(comparison: &mut Comparison) {
    let mut peer = None;
    let jobs = if is_gpu(&comparison.device) { ON_A_GPU } else { ON_A_CPU };
    for job in jobs {
        let job = if comparison.options.small { Job { batch: 2, sizes: TINY, ..job } } else { job };
        comparison.row(&format!("training step, {}", job.name), |comparison| {
            let start = || Peer::start("PyTorch", include_str!("training.py"), &comparison.device);
            measure(&job, comparison, peer.get_or_insert_with(start).as_mut())
        });
    }
}

fn check_losses(ours: &[f64], theirs: &Value, dtype: DType) -> Outcome<()> {
    let allowed = if dtype == DType::F32 { 1e-3 } else { 2e-2 };
    let agrees = |step: usize| theirs[step].as_f64().is_some_and(|theirs| (ours[step] / theirs - 1.0).abs() < allowed);
    if (0..ours.len()).all(agrees) {
        return Ok(());
    }
    Err(format!("WRONG: the losses are {ours:?}, and PyTorch's are {theirs}").into())
}

fn measure(job: &Job, comparison: &Comparison, mut peer: Option<&mut Peer>) -> Outcome<Measurement> {
    // Make the model and the text, with a request for PyTorch.
    let &Job { dtype, batch, sizes, .. } = job;
    let device = &comparison.device;
    let bytes_held_before = device.stats().bytes_in_use;
    let mut rng = Rng::new(1);
    let text = rng.randint([batch, sizes.context + 1], 0..sizes.vocabulary as i64, device)?;
    let mut model = Gpt::new(sizes, &mut rng, device)?;
    let folder = tempfile::tempdir()?;
    let tensors = model.state_dict()?.into_iter().chain([("text".into(), text.clone())]);
    let request = json!({
        "files": python::write_tensors(tensors, folder.path())?,
        "heads": sizes.heads,
        "layers": sizes.layers,
        "dtype": dtype.name(),
        "rate": LEARNING_RATE,
        "steps": CHECKED_STEPS,
    });

    // Check that it learns, and count one step's launches and memory.
    model = model.to_dtype(dtype)?;
    let mut optimizer = Adam::new(LEARNING_RATE);
    let mut step = || -> Result<Tensor> {
        let (loss, gradients) = value_and_grad(&model, |model| model.loss(&text))?;
        optimizer.step(&mut model, &gradients)?;
        Ok(loss)
    };
    let losses: Vec<f64> = (0..CHECKED_STEPS).map(|_| step()?.item()).collect::<Result<_>>()?;
    if losses[CHECKED_STEPS - 1] >= losses[0] || losses.iter().any(|loss| loss.is_nan()) {
        return Err(format!("WRONG: the losses are {losses:?}").into());
    }
    device.reset_peak_bytes();
    let launches = comparison.launches(&mut step)?;
    let peak_bytes = (device.stats().peak_bytes - bytes_held_before) as f64;

    let mut their_peak_bytes = None;
    let (seconds, ratio) = comparison.time_in_turn(step, || {
        let Some(peer) = &mut peer else { return Ok(None) };
        let reply = peer.ask(&request).map_err(|error| format!("PyTorch: {error}"))?;
        check_losses(&losses, &reply.fields["losses"], dtype)?;
        their_peak_bytes = reply.fields["peak"].as_f64();
        Ok(Some(reply.seconds))
    })?;

    let mut details = format!("{launches} launches, {:.0} MiB at the peak", peak_bytes / MEBIBYTE);
    if let Some(theirs) = their_peak_bytes {
        details += &format!(" (PyTorch {:.0} MiB)", theirs / MEBIBYTE);
    }
    Ok(Measurement {
        seconds,
        throughput: format!("{:.0} tokens/s", (batch * sizes.context) as f64 / seconds),
        bytes: None,
        ratios: Vec::from_iter(peer.zip(ratio).map(|(peer, ratio)| (peer.name, Ok(ratio)))),
        details,
        targets: vec![Target::new(DeviceClass::of(device), "PyTorch", 1.0)],
        other_verdict: their_peak_bytes.map(|theirs| verdict("PyTorch's peak memory".into(), peak_bytes <= theirs)),
    })
}
