//! `cltensor onnx run`

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use cltensor::Device;
use cltensor::io::{write_npy, write_npz};
use cltensor_onnx::Model;

use super::describe;
use super::inputs::{self, has_extension};
use crate::output::note;
use crate::progress;

#[derive(clap::Args)]
pub struct Arguments {
    /// An .onnx file
    model: PathBuf,

    #[command(flatten)]
    inputs: inputs::Files,

    /// An .npz file for the outputs, or an .npy file if the model has one [default: print them]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(arguments: &Arguments, device: &Device) -> Result<()> {
    let output = arguments.output.as_deref();
    let is_npy = output.is_some_and(|path| has_extension(path, "npy"));
    // That also keeps a slip from replacing the model.
    ensure!(is_npy || output.is_none_or(|path| has_extension(path, "npz")), "--output must end in .npz or .npy");
    let arrays = arguments.inputs.read()?;
    note!("{} on {device}", arguments.model.display());
    let model = progress::with_builds(device, || Model::open(&arguments.model, device))?;
    let count = model.outputs().len();
    ensure!(!is_npy || count == 1, "the model has {count} outputs, so --output must be an .npz file");
    let inputs = arrays.for_model(&model)?;
    let outputs = progress::with_builds(device, || model.run(inputs))?;

    // The file comes first, since a closed pipe ends the command.
    match output {
        Some(path) if is_npy => write_npy(path, &outputs[model.outputs()[0].name()])?,
        Some(path) => write_npz(path, &outputs)?,
        None => {}
    }
    for port in model.outputs() {
        let tensor = &outputs[port.name()];
        writeln!(io::stdout(), "{}", describe(port.name(), tensor))?;
        if output.is_none() {
            writeln!(io::stdout(), "{}", tensor.to_device(&Device::cpu())?)?;
        }
    }
    Ok(())
}
