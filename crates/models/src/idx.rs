//! MNIST's files, which Fashion-MNIST shares: an array of bytes after its sizes, and perhaps compressed.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use cltensor::{Device, Tensor};
use flate2::read::MultiGzDecoder;

/// The most bytes in an array.
const LIMIT: u64 = 1 << 30;

/// The images `[count, height, width]` and labels `[count]` of `train` or `t10k`, as bytes on the host.
pub fn read_set(folder: &Path, set: &str) -> Result<(Tensor, Tensor)> {
    let images = read(folder, &format!("{set}-images"), 3)?;
    let labels = read(folder, &format!("{set}-labels"), 1)?;
    let count = images.size(0)?;
    let labelled = labels.numel();
    ensure!(count == labelled && count > 0, "{set} in {} has {count} images and {labelled} labels", folder.display());
    Ok((images, labels))
}

/// Archives and mirrors spell the name with a hyphen or a dot.
fn read(folder: &Path, name: &str, axes: u8) -> Result<Tensor> {
    let names =
        ["-", "."].into_iter().flat_map(|mark| [".gz", ""].map(|end| format!("{name}{mark}idx{axes}-ubyte{end}")));
    let path = names.map(|name| folder.join(name)).find(|path| path.is_file());
    let path =
        path.with_context(|| format!("{} has no {name}-idx{axes}-ubyte, with or without .gz", folder.display()))?;
    let parse = || match File::open(&path)? {
        file if path.extension().is_some_and(|end| end == "gz") => parse(&mut MultiGzDecoder::new(file), axes),
        mut file => parse(&mut file, axes),
    };
    parse().with_context(|| format!("cannot read {}", path.display()))
}

fn parse(file: &mut dyn Read, axes: u8) -> Result<Tensor> {
    let mut word = || {
        let mut bytes = [0; 4];
        file.read_exact(&mut bytes).map(|()| u32::from_be_bytes(bytes))
    };
    ensure!(word()? == 0x800 | u32::from(axes), "it does not start as an IDX file of bytes with {axes} axes");
    let shape = (0..axes).map(|_| Ok(word()? as usize)).collect::<Result<Vec<_>>>()?;
    let count = shape.iter().fold(1, |count: u64, &size| count.saturating_mul(size as u64));
    ensure!(count <= LIMIT, "its sizes {shape:?} pass the limit of {LIMIT} bytes");
    let mut bytes = Vec::new();
    file.take(count + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 >= count,
        "it is cut short: its sizes {shape:?} need more than its {} bytes",
        bytes.len()
    );
    ensure!(bytes.len() as u64 == count, "it holds more than its sizes {shape:?} say");
    Ok(Tensor::from_vec(bytes, shape, &Device::cpu())?)
}
