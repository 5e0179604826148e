//! `cltensor onnx bench`

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use cltensor::{Device, DeviceKind, DeviceOptions};
use cltensor_onnx::Model;
use cltensor_onnx::inspect::{self, RandomInputs, Tensors};

use super::{describe, inputs};
use crate::output::note;
use crate::progress;

const MIB: f64 = (1 << 20) as f64;
const HINT: &str = "it fails on these inputs; --dim, --shape and --input choose others";

#[derive(clap::Args)]
pub struct Arguments {
    /// An .onnx file
    model: PathBuf,

    /// The size of the axes with a name that `cltensor onnx info` shows, such as batch_size=8
    #[arg(long = "dim", value_name = "AXIS=SIZE", value_parser = parse_dim)]
    dims: Vec<(String, usize)>,

    /// The shape of an input, such as images=1x3x640x640
    #[arg(long = "shape", value_name = "NAME=SHAPE", value_parser = parse_shape)]
    shapes: Vec<(String, Vec<usize>)>,

    #[command(flatten)]
    inputs: inputs::Files,

    /// How many runs to time [default: as many as take two seconds]
    #[arg(long, value_name = "N")]
    runs: Option<NonZeroUsize>,

    /// Also time each operator, with a wait after each node
    #[arg(long)]
    by_operator: bool,

    /// First compare the device with plain Rust, and name the first node that differs
    #[arg(long)]
    check: bool,
}

fn parse_dim(text: &str) -> Result<(String, usize)> {
    let parsed = text.rsplit_once('=').and_then(|(name, size)| Some((name.into(), size.parse().ok()?)));
    parsed.context("it must be like batch_size=8")
}

fn parse_shape(text: &str) -> Result<(String, Vec<usize>)> {
    let sizes = |shape: &str| shape.split_terminator(['x', ',']).map(|size| size.trim().parse().ok()).collect();
    let parsed = text.rsplit_once('=').and_then(|(name, shape)| Option::zip(Some(name.into()), sizes(shape)));
    parsed.context("it must be like images=1x3x640x640")
}

pub fn run(arguments: &Arguments, device: &Device) -> Result<()> {
    let is_plain_rust = device.info().kind == DeviceKind::Cpu;
    ensure!(
        !(arguments.check && is_plain_rust),
        "--check compares a device with plain Rust, so it needs an OpenCL one"
    );
    // Shapes are computed on `Device::cpu()`, and that work must not count as the model's launches and waits.
    let device = &if is_plain_rust { Device::open_with("cpu", &DeviceOptions::default())? } else { device.clone() };
    let arrays = arguments.inputs.read()?;
    let model = progress::with_builds(device, || Model::open(&arguments.model, device))?;
    let inputs = random_inputs(arguments, arrays.for_model(&model)?).generate(&model)?;
    let mut stdout = io::stdout();
    writeln!(stdout, "{} on {device}", arguments.model.display())?;
    for port in model.inputs() {
        writeln!(stdout, "  {}", describe(port.name(), &inputs[port.name()]))?;
    }

    progress::warming_up(device, || model.run(inputs.clone())).context(HINT)?;
    if arguments.check {
        check(&model, &Model::open(&arguments.model, &Device::cpu())?, &inputs)?;
    }
    let timing = inspect::time(&model, &inputs, arguments.runs.map(NonZeroUsize::get))?;
    let [median, fastest, slowest] = [timing.median, timing.fastest, timing.slowest].map(milliseconds);
    writeln!(stdout, "runs:        {}", timing.runs)?;
    writeln!(stdout, "median:      {median:.3} ms ({fastest:.3} to {slowest:.3})")?;
    writeln!(stdout, "launches:    {}", timing.launches)?;
    writeln!(stdout, "waits:       {}", timing.waits)?;
    writeln!(stdout, "peak memory: {:.1} MiB", timing.peak_bytes as f64 / MIB)?;
    if arguments.by_operator {
        by_operator(&model, &inputs)?;
    }
    Ok(())
}

fn random_inputs(arguments: &Arguments, given: Tensors) -> RandomInputs {
    let mut random = RandomInputs::default();
    for (name, size) in &arguments.dims {
        random = random.dim(name, *size);
    }
    for (name, shape) in &arguments.shapes {
        random = random.shape(name, shape);
    }
    given.into_iter().fold(random, |random, (name, tensor)| random.given(&name, tensor))
}

fn check(model: &Model, reference: &Model, inputs: &Tensors) -> Result<()> {
    note!("comparing each node with plain Rust");
    let comparison = progress::with_builds(model.device(), || inspect::compare(model, reference, inputs))?;
    if let Some(difference) = comparison.difference {
        bail!("{difference}");
    }
    writeln!(io::stdout(), "check:       all {} nodes agree with plain Rust", comparison.nodes)?;
    for (name, error) in comparison.output_errors {
        writeln!(io::stdout(), "  {name:?}: the largest error is {error:.1e} of the largest value")?;
    }
    Ok(())
}

fn by_operator(model: &Model, inputs: &Tensors) -> Result<()> {
    progress::warming_up(model.device(), || inspect::time_by_operator(model, inputs))?;
    let rows = inspect::time_by_operator(model, inputs)?;
    let total = milliseconds(rows.iter().map(|row| row.time).sum());
    let mut stdout = io::stdout();
    writeln!(stdout, "\nWith a wait after each node, and so with no fusion, a run takes {total:.3} ms:")?;
    writeln!(stdout, "{:>10} {:>6} {:>7} {:>9}  operator", "ms", "share", "calls", "launches")?;
    for row in rows {
        let time = milliseconds(row.time);
        let percent = 100.0 * time / total;
        writeln!(stdout, "{time:10.3} {percent:5.1}% {:7} {:9}  {}", row.calls, row.launches, row.operator)?;
    }
    Ok(())
}

fn milliseconds(time: Duration) -> f64 {
    1e3 * time.as_secs_f64()
}
