//! The IDX files of MNIST and Fashion-MNIST: an array of bytes after its sizes, perhaps compressed with gzip.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use cltensor::{Device, Tensor};
use flate2::read::MultiGzDecoder;

use crate::Outcome;

const MAX_BYTES: u64 = 1 << 30;
/// A file starts with this number plus its number of axes.
const MAGIC_FOR_BYTES: u32 = 0x800;

pub struct Dataset {
    /// u8 `[count, height, width]`.
    pub images: Tensor,
    /// u8 `[count]`.
    pub labels: Tensor,
}

impl Dataset {
    /// Reads the split `train` or `t10k` onto the host.
    pub fn read(folder: &Path, split: &str) -> Outcome<Dataset> {
        let images = read_array(folder, &format!("{split}-images"), 3)?;
        let labels = read_array(folder, &format!("{split}-labels"), 1)?;
        let count = images.size(0)?;
        if count != labels.numel() || count == 0 {
            let folder = folder.display();
            return Err(format!("{split} in {folder} has {count} images and {} labels", labels.numel()).into());
        }
        Ok(Dataset { images, labels })
    }

    pub fn to_device(&self, device: &Device) -> cltensor::Result<Dataset> {
        Ok(Dataset { images: self.images.to_device(device)?, labels: self.labels.to_device(device)? })
    }
}

fn read_array(folder: &Path, name: &str, axes: u32) -> Outcome<Tensor> {
    let path = find(folder, name, axes)?;
    let read = || {
        let mut file = File::open(&path)?;
        let is_compressed = path.extension().is_some_and(|extension| extension == "gz");
        if is_compressed { parse(&mut MultiGzDecoder::new(file), axes) } else { parse(&mut file, axes) }
    };
    Ok(read().map_err(|error| format!("cannot read {}: {error}", path.display()))?)
}

/// Archives and mirrors spell the name with a hyphen or with a dot.
fn find(folder: &Path, name: &str, axes: u32) -> Outcome<PathBuf> {
    for separator in ["-", "."] {
        for extension in [".gz", ""] {
            let path = folder.join(format!("{name}{separator}idx{axes}-ubyte{extension}"));
            if path.is_file() {
                return Ok(path);
            }
        }
    }
    Err(format!("{} has no {name}-idx{axes}-ubyte, with or without .gz", folder.display()).into())
}

fn read_u32(file: &mut dyn Read) -> Outcome<u32> {
    let mut bytes = [0; 4];
    file.read_exact(&mut bytes)?;
    Ok(u32::from_be_bytes(bytes))
}

fn parse(file: &mut dyn Read, axes: u32) -> Outcome<Tensor> {
    if read_u32(file)? != MAGIC_FOR_BYTES + axes {
        return Err(format!("it does not start as an IDX file of bytes with {axes} axes").into());
    }
    let shape = (0..axes).map(|_| Ok(read_u32(file)? as usize)).collect::<Outcome<Vec<_>>>()?;
    let count = shape.iter().fold(1, |count: u64, &size| count.saturating_mul(size as u64));
    if count > MAX_BYTES {
        return Err(format!("its sizes {shape:?} pass the limit of {MAX_BYTES} bytes").into());
    }
    let mut bytes = Vec::new();
    let found = file.take(count + 1).read_to_end(&mut bytes)? as u64;
    if found < count {
        return Err(format!("it is cut short: its sizes {shape:?} need more than its {found} bytes").into());
    }
    if found > count {
        return Err(format!("it holds more than its sizes {shape:?} say").into());
    }
    Ok(Tensor::from_vec(bytes, shape, &Device::cpu())?)
}
