//! Adam steps of the example's GPT, beside PyTorch from the same weights and on the same tokens.

#[path = "../../examples/train_gpt/model.rs"]
mod model;

use std::time::Duration;

use cltensor::optim::{Adam, Optimizer};
use cltensor::{DType, Device, Parameters, Result, Rng, Tensor, value_and_grad};
use model::{Gpt, Sizes};
use serde_json::{Value, json};

use crate::python::{Peer, files_of};
use crate::workloads::timing::{median, median_time, spell};
use crate::workloads::{Options, Outcome, Table, beside_target, is_gpu};

/// The steps whose losses are compared.
const CHECKED: usize = 10;
const RATE: f64 = 1e-3;

/// A name, the dtype, the batch, and the context, width, heads and layers.
type Row = (&'static str, DType, usize, [usize; 4]);

const ON_A_CPU: &[Row] = &[
    ("one block of width 256", DType::F32, 8, [128, 256, 4, 1]),
    ("the example's GPT", DType::F32, 16, [64, 128, 4, 3]),
];
const ON_A_GPU: &[Row] =
    &[("a small GPT", DType::F32, 64, [256, 384, 6, 6]), ("a small GPT, bf16", DType::BF16, 64, [256, 384, 6, 6])];

pub fn rows(device: &Device, options: &Options, table: &mut Table) {
    let mut peer = None;
    for row in if is_gpu(device) { ON_A_GPU } else { ON_A_CPU } {
        let name = format!("training step, {}", row.0);
        if options.wants(&name) {
            let peer = peer.get_or_insert_with(|| Peer::start("PyTorch", include_str!("training.py"), is_gpu(device)));
            table.row(&name, cells(row, device, options, peer.as_mut()));
        }
    }
}

fn cells(
    &(_, dtype, batch, sizes): &Row,
    device: &Device,
    options: &Options,
    mut peer: Option<&mut Peer>,
) -> Outcome<String> {
    let (batch, [context, width, heads, layers]) = if options.small { (2, [16, 32, 2, 1]) } else { (batch, sizes) };
    let sizes = Sizes { vocabulary: 96, context, width, heads, layers };
    let mut rng = Rng::new(1);
    let held_before = device.stats();
    let text = rng.randint([batch, context + 1], 0..sizes.vocabulary as i64, device)?;
    let folder = tempfile::tempdir()?;
    let mut model = Gpt::new(sizes, &mut rng, device)?;
    let files = files_of(model.state_dict()?.into_iter().chain([("text".into(), text.clone())]), folder.path())?;
    let request = json!({ "files": files, "heads": heads, "layers": layers, "dtype": dtype.name(), "rate": RATE, "steps": CHECKED });

    model = model.to_dtype(dtype)?;
    let mut optimizer = Adam::new(RATE);
    let mut step = || -> Result<Tensor> {
        let (loss, gradients) = value_and_grad(&model, |model| model.loss(&text))?;
        optimizer.step(&mut model, &gradients).map(|()| loss)
    };
    let losses: Vec<f64> = (0..CHECKED).map(|_| step()?.item()).collect::<Result<_>>()?;
    if losses[CHECKED - 1] >= losses[0] || losses.iter().any(|loss| loss.is_nan()) {
        return Err(format!("WRONG: the losses are {losses:?}").into());
    }
    device.reset_peak_bytes();
    let before = device.stats();
    step().map(drop)?;
    let launches = device.stats().launches - before.launches;
    let peak = device.stats().peak_bytes - held_before.bytes_in_use;

    let mut times = Vec::new();
    let mut ratios = Vec::new();
    let mut their_peak = 0.0;
    for _ in 0..options.rounds {
        times.push(median_time(device, || step().map(drop))?);
        let Some(peer) = &mut peer else { continue };
        let reply = peer.ask(&request)?;
        let reply: Value = serde_json::from_str(&reply).map_err(|_| format!("PyTorch: {reply}"))?;
        std::thread::sleep(Duration::from_millis(200)); // its threads spin for a while after their work
        let number = |value: &Value| value.as_f64().unwrap_or(f64::NAN);
        let allowed = if dtype == DType::F32 { 1e-3 } else { 2e-2 };
        if !losses.iter().enumerate().all(|(step, loss)| (loss / number(&reply["losses"][step]) - 1.0).abs() < allowed)
        {
            return Err(format!("WRONG: the losses are {losses:?}, and PyTorch's are {}", reply["losses"]).into());
        }
        ratios.push(number(&reply["seconds"]) / times[times.len() - 1]);
        their_peak = number(&reply["peak"]);
    }
    let seconds = median(times);
    let mebibytes = |bytes: f64| format!("{:.0} MiB", bytes / f64::from(1 << 20));
    let mut verdict = format!("{launches} launches, and {} at the peak", mebibytes(peak as f64));
    if peer.is_some() {
        let behind = if peak as f64 > their_peak { ", behind" } else { "" };
        verdict = format!(
            "{}; {verdict} (PyTorch {}{behind})",
            beside_target(median(ratios), "PyTorch", 1.0),
            mebibytes(their_peak)
        );
    }
    Ok(format!("{} | {:.0} tokens/s |  | {verdict}", spell(seconds), (batch * context) as f64 / seconds))
}
