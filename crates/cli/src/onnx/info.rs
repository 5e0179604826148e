//! `cltensor onnx info`

use std::cmp::Reverse;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use cltensor::Device;
use cltensor_onnx::Model;
use cltensor_onnx::inspect::Summary;

use crate::progress;

#[derive(clap::Args)]
pub struct Arguments {
    /// An .onnx file
    model: PathBuf,
}

/// Why a model will not run is an error, which comes after its description.
pub fn run(arguments: &Arguments, device: cltensor::Result<Device>) -> Result<()> {
    let summary = Summary::read(&arguments.model)?;
    let mut stdout = io::stdout();
    if !summary.producer.is_empty() {
        writeln!(stdout, "producer: {}", summary.producer)?;
    }
    let opsets = Vec::from_iter(summary.opsets.iter().map(|(domain, version)| format!("{domain} {version}")));
    writeln!(stdout, "opsets: {}", opsets.join(", "))?;
    for (heading, ports) in [("inputs", &summary.inputs), ("outputs", &summary.outputs)] {
        writeln!(stdout, "{heading}:")?;
        ports.iter().try_for_each(|port| writeln!(stdout, "  {port}"))?;
    }
    writeln!(stdout, "operators:")?;
    let mut operators = Vec::from_iter(&summary.operators);
    operators.sort_by_key(|&(_, count)| Reverse(count));
    for (operator, count) in operators {
        writeln!(stdout, "{count:7}  {operator}")?;
    }

    let device = device?;
    let model = progress::with_builds(&device, || Model::open(&arguments.model, &device))?;
    let in_file: usize = summary.operators.values().sum();
    let loaded: usize = model.operators().values().sum();
    Ok(writeln!(stdout, "It will run on {device}. Nodes: {in_file} in the file, {loaded} once loaded.")?)
}
