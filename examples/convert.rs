//! Lists the tensors in a `.npy`, `.npz`, `.safetensors` or `.gguf` file, and writes them in any of the first three formats.
//!
//! `cargo run --example convert -- weights.npz weights.safetensors`
//!
//! The input may also be the `.json` index of a sharded model. Of an input with named tensors, `--only NAME` takes that
//! one, and may be repeated; `--list` reads none. Metadata passes from safetensors to safetensors.
//! `--complex` reads and writes every array as complex numbers, which only NumPy's formats hold.

use std::collections::BTreeMap;
use std::error::Error;
use std::io::{ErrorKind, Write, stdout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use cltensor::io::{self, Entry, Gguf, Npz, Safetensors};
use cltensor::{Device, Tensor};

const USAGE: &str = "usage: convert [--complex] [--only NAME]... INPUT [OUTPUT...]\n       convert --list INPUT";

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Tensors = BTreeMap<String, Tensor>;
type Metadata = BTreeMap<String, String>;

#[derive(Default)]
struct Options {
    list: bool,
    complex: bool,
    only: Vec<String>,
}

impl Options {
    /// Lists the entries that are wanted, and gives them to `read` unless a list is all that is wanted.
    fn list_and_read<'a>(
        &self,
        entries: impl Iterator<Item = &'a Entry>,
        read: impl Fn(&str, &Device) -> cltensor::Result<Tensor>,
    ) -> Result<Tensors> {
        let mut names = self.only.clone();
        for entry in entries.filter(|entry| self.only.is_empty() || self.only.iter().any(|name| name == entry.name())) {
            let dtype = match (entry.dtype(), entry.complex_dtype()) {
                (Some(dtype), _) => dtype.to_string(),
                (_, Some(parts)) => format!("complex {parts}"),
                _ => format!("unsupported {}", entry.stored_dtype()),
            };
            print_row(entry.name(), &dtype, entry.shape())?;
            if self.only.is_empty() {
                names.push(entry.name().into());
            }
        }
        if self.list {
            return Ok(Tensors::new());
        }
        let device = Device::best()?;
        names.into_iter().map(|name| Ok((name.clone(), read(&name, &device)?))).collect()
    }
}

/// A file's text must not move the terminal's cursor, or start a row of its own.
fn escape_controls(text: &str) -> String {
    let escape = |letter: char| if letter.is_control() { letter.escape_debug().to_string() } else { letter.into() };
    text.chars().map(escape).collect()
}

fn print_row(name: &str, dtype: &str, shape: &[usize]) -> Result<()> {
    let name = escape_controls(name);
    let dtype = escape_controls(dtype);
    match writeln!(stdout(), "{name}\t{dtype}\t{shape:?}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn read(path: &Path, options: &Options) -> Result<(Tensors, Metadata)> {
    Ok(match &extension(path)[..] {
        "npy" => {
            let tensor = io::read_npy(path, &Device::best()?)?;
            print_row("arr_0", &tensor.dtype().to_string(), tensor.shape())?;
            ([("arr_0".into(), tensor)].into(), Metadata::new())
        }
        "npz" => {
            let file = Npz::open(path)?;
            (options.list_and_read(file.entries(), |name, device| file.tensor(name, device))?, Metadata::new())
        }
        "gguf" => {
            let file = Gguf::open(path)?;
            (options.list_and_read(file.entries(), |name, device| file.tensor(name, device))?, Metadata::new())
        }
        // Given a file of another format, the reader names it.
        _ => {
            let file = Safetensors::open(path)?;
            (options.list_and_read(file.entries(), |name, device| file.tensor(name, device))?, file.metadata().clone())
        }
    })
}

fn write(path: &Path, tensors: &Tensors, metadata: &Metadata) -> Result<()> {
    match (&extension(path)[..], &Vec::from_iter(tensors.values())[..]) {
        ("npy", [tensor]) => io::write_npy(path, tensor)?,
        ("npy", all) => return Err(format!("a .npy file holds one tensor, not {}; use --only", all.len()).into()),
        ("npz", _) => io::write_npz(path, tensors)?,
        ("safetensors", _) => Safetensors::write(path, tensors, metadata)?,
        _ => return Err(format!("{} does not end in .npy, .npz or .safetensors", path.display()).into()),
    }
    Ok(())
}

fn convert_complex(input: &Path, outputs: &[PathBuf], only: &[String]) -> Result<()> {
    let device = Device::best()?;
    let mut arrays = BTreeMap::new();
    if extension(input) == "npz" {
        let file = Npz::open(input)?;
        let all = file.entries().map(Entry::name).filter(|_| only.is_empty());
        for name in all.chain(only.iter().map(String::as_str)) {
            arrays.insert(name.to_string(), file.complex(name, &device)?);
        }
    } else {
        arrays.insert("arr_0".into(), io::read_npy_complex(input, &device)?);
    }
    for (name, array) in &arrays {
        print_row(name, &format!("complex {}", array.dtype()), array.shape())?;
    }
    for path in outputs {
        match (&extension(path)[..], &Vec::from_iter(arrays.values())[..]) {
            ("npy", [array]) => io::write_npy_complex(path, array)?,
            ("npz", _) => io::write_npz_complex(path, &arrays)?,
            _ => {
                return Err(
                    format!("{} must be a .npz file, or for one complex array a .npy file", path.display()).into()
                );
            }
        }
    }
    Ok(())
}

fn run() -> Result<()> {
    let mut arguments = std::env::args_os().skip(1);
    let mut options = Options::default();
    let mut paths = Vec::new();
    while let Some(argument) = arguments.next() {
        match argument.to_str() {
            Some("--list") => options.list = true,
            Some("--complex") => options.complex = true,
            Some("--only") => options.only.push(arguments.next().ok_or(USAGE)?.to_string_lossy().into()),
            Some("--help" | "-h") => return Err(USAGE.into()),
            _ => paths.push(PathBuf::from(argument)),
        }
    }
    let (input, outputs) = paths.split_first().ok_or(USAGE)?;
    if options.list && !outputs.is_empty() {
        return Err(USAGE.into());
    }
    if options.complex && !options.list {
        return convert_complex(input, outputs, &options.only);
    }
    let (tensors, metadata) = read(input, &options)?;
    outputs.iter().try_for_each(|path| write(path, &tensors, &metadata))
}

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("{error}");
    ExitCode::FAILURE
}
