//! NumPy's `.npz`: a zip archive of `.npy` files.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::Job;
use super::npy::{self, Header};
use crate::error::bail;
use crate::{Device, Result, Tensor};

/// The most that deflate can shrink anything: 258 bytes to two bits.
const MAX_DEFLATE_RATIO: u64 = 1032;
const EXTENSION: &str = ".npy";
const MAX_NAME: usize = u16::MAX as usize - EXTENSION.len();

/// Reads every array of a file that `numpy.savez` or `numpy.savez_compressed` wrote.
///
/// ```
/// # use cltensor::{DType, Device, Tensor, io};
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("data.npz");
/// let x = Tensor::ones([2, 3], DType::F32, &Device::cpu())?;
/// io::write_npz(&path, [("x", &x), ("y", &x.t())])?;
/// assert_eq!(io::read_npz(&path, &Device::cpu())?["y"].shape(), [3, 2]);
/// # Ok::<(), cltensor::Error>(())
/// ```
pub fn read_npz(path: impl AsRef<Path>, device: &Device) -> Result<BTreeMap<String, Tensor>> {
    let job = Job::new("read_npz", path.as_ref());
    let (file, mut left) = job.open()?;
    let mut archive = ZipArchive::new(file)
        .map_err(|error| job.error(format!("it is cut off, damaged or not a .npz file: {error}")))?;

    // Every header is checked before any tensor is made.
    let mut members = BTreeMap::new();
    for index in 0..archive.len() {
        let name = archive.name_for_index(index).unwrap_or_default();
        // Folders and macOS's notes appear when people zip `.npy` files themselves.
        if name.ends_with('/') || name.starts_with("__MACOSX/") {
            continue;
        }
        let name = name.strip_suffix(EXTENSION).unwrap_or(name).to_owned();
        let job = Job { tensor: Some(&name), ..job };
        let mut member = archive.by_index(index).map_err(|error| job.error(error))?;
        let (packed, size) = (member.compressed_size(), member.size());
        // Counted down, so that members cannot claim the same bytes many times over.
        job.check_holds("the member", packed, left)?;
        left -= packed;
        let ratio = if member.compression() == CompressionMethod::Stored { 1 } else { MAX_DEFLATE_RATIO };
        if size > packed.saturating_mul(ratio) {
            return Err(job.error(format!("it claims {size} bytes, more than its {packed} in the archive can hold")));
        }
        Header::read(job, &mut member, size, device)?;
        if members.contains_key(&name) {
            return Err(job.error("two members have this name"));
        }
        members.insert(name, index);
    }

    let load = |(name, index): (String, usize)| {
        let job = Job { tensor: Some(&name), ..job };
        let mut member = archive.by_index(index).map_err(|error| job.error(error))?;
        let size = member.size();
        let tensor = Header::read(job, &mut member, size, device)?.load(job, &mut member, device)?;
        // Reading the end is what checks the checksum. One byte shows a surplus, so no more is inflated.
        if member.read(&mut [0]).map_err(|error| job.error(error))? > 0 {
            return Err(job.error("it holds more data than its header declares"));
        }
        Ok((name, tensor))
    };
    members.into_iter().map(load).collect()
}

/// Writes named tensors for `numpy.load`, uncompressed like `numpy.savez`. For bf16, see [`write_npy`](super::write_npy).
pub fn write_npz<'a>(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
) -> Result<()> {
    let job = Job::new("write_npz", path.as_ref());
    let tensors = job.by_name(tensors)?;
    if let Some(name) = tensors.keys().find(|name| name.contains('\0') || name.len() > MAX_NAME) {
        let start: String = name.chars().take(40).collect();
        bail!(InvalidArgument, job.op, "the name {start:?} has a NUL or more than {MAX_NAME} bytes; rename it");
    }
    // As in NumPy, every member has 64-bit sizes, so that one past 4 GiB is no special case.
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    job.replace(|file| {
        let mut archive = ZipWriter::new(file);
        for (name, tensor) in &tensors {
            archive.start_file(format!("{name}{EXTENSION}"), options).map_err(|error| job.error(error))?;
            npy::write(job, &mut archive, tensor)?;
        }
        archive.finish().map(drop).map_err(|error| job.error(error))
    })
}
