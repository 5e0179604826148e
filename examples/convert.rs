//! Lists the tensors in a `.npy`, `.npz` or `.safetensors` file, and writes them in any of those formats.
//!
//! `cargo run --example convert -- weights.npz weights.safetensors`

use std::collections::BTreeMap;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use cltensor::{Device, Tensor, io};

type Tensors = BTreeMap<String, Tensor>;

fn unknown(path: &Path) -> Box<dyn Error> {
    format!("{} does not end in .npy, .npz or .safetensors", path.display()).into()
}

fn read(path: &Path, device: &Device) -> Result<Tensors, Box<dyn Error>> {
    Ok(match path.extension().and_then(|extension| extension.to_str()) {
        Some("npy") => [("arr_0".into(), io::read_npy(path, device)?)].into(),
        Some("npz") => io::read_npz(path, device)?,
        Some("safetensors") => io::read_safetensors(path, device)?,
        _ => return Err(unknown(path)),
    })
}

fn write(path: &Path, tensors: &Tensors) -> Result<(), Box<dyn Error>> {
    match (path.extension().and_then(|extension| extension.to_str()), &Vec::from_iter(tensors.values())[..]) {
        (Some("npy"), [tensor]) => io::write_npy(path, tensor)?,
        (Some("npy"), all) => return Err(format!("a .npy file holds one tensor, not {}", all.len()).into()),
        (Some("npz"), _) => io::write_npz(path, tensors)?,
        (Some("safetensors"), _) => io::write_safetensors(path, tensors)?,
        _ => return Err(unknown(path)),
    }
    Ok(())
}

fn run() -> Result<(), Box<dyn Error>> {
    let mut paths = std::env::args_os().skip(1).map(PathBuf::from);
    let tensors = read(&paths.next().ok_or("usage: convert INPUT [OUTPUT...]")?, &Device::best()?)?;
    for (name, tensor) in &tensors {
        println!("{name}\t{}\t{:?}", tensor.dtype(), tensor.shape());
    }
    paths.try_for_each(|path| write(&path, &tensors))
}

fn main() -> ExitCode {
    run().inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
