//! The files that `--input` names.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use cltensor::{Device, Tensor, io};
use cltensor_onnx::Model;
use cltensor_onnx::inspect::{self, Tensors};

use crate::output::note;

#[derive(clap::Args)]
pub struct Files {
    /// One input, as NAME=FILE.npy; or FILE.npz, with an array for each name; or FILE.npy, if the model has one input
    #[arg(long = "input", value_name = "[NAME=]FILE")]
    inputs: Vec<PathBuf>,
}

/// Arrays on the host, as their files have them. One with no name is for the model's only input.
pub struct Arrays(Vec<(Option<String>, Tensor)>);

impl Files {
    /// Call it before the model is loaded, so that a wrong path does not wait for that.
    pub fn read(&self) -> Result<Arrays> {
        let host = Device::cpu();
        let mut arrays = Vec::new();
        for argument in &self.inputs {
            match argument.to_str().and_then(|text| text.split_once('=')).filter(|_| !argument.is_file()) {
                Some((name, path)) => arrays.push((Some(name.into()), io::read_npy(path, &host)?)),
                None if has_extension(argument, "npz") => {
                    arrays.extend(io::read_npz(argument, &host)?.into_iter().map(|(name, array)| (Some(name), array)));
                }
                None => arrays.push((None, io::read_npy(argument, &host)?)),
            }
        }
        Ok(Arrays(arrays))
    }
}

impl Arrays {
    /// Gives each its name, and the dtype that the model wants.
    pub fn for_model(self, model: &Model) -> Result<Tensors> {
        let mut inputs = Tensors::new();
        for (name, array) in self.0 {
            let name = match (name, model.inputs()) {
                (Some(name), _) => name,
                (None, [only]) => only.name().into(),
                (None, ports) => {
                    let names = Vec::from_iter(ports.iter().map(|port| port.name()));
                    bail!("the model's inputs are {names:?}, so give each as --input NAME=FILE.npy")
                }
            };
            let converted = inspect::convert_input(model, &name, &array)?;
            if converted.dtype() != array.dtype() {
                note!("converted the input {name:?} from {} to {}", array.dtype(), converted.dtype());
            }
            ensure!(!inputs.contains_key(&name), "the input {name:?} is given twice");
            inputs.insert(name, converted);
        }
        Ok(inputs)
    }
}

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}
