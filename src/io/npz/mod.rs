//! NumPy's `.npz`: a zip archive of `.npy` files.

mod directory;
mod writer;

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use flate2::CrcReader;

use super::catalog::{Catalog, Place};
use super::disk::replace;
use super::entry::Entry;
use super::format::{Format, TORCH, TORCH_MEMBER};
use super::input_file::InputFile;
use super::job::Job;
use super::npy::{Arrangement, NumpyArray, read_header};
use crate::error::{bail, quote};
use crate::{Complex, Device, Error, Result, Tensor};
use directory::Member;

const EXTENSION: &str = ".npy";
const MAX_NAME: usize = u16::MAX as usize - EXTENSION.len();

/// An open `.npz` file, which lists its arrays and reads one at a time. Threads may share it.
///
/// ```
/// # use cltensor::{DType, Device, Tensor, io};
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("data.npz");
/// # let device = Device::cpu();
/// # io::write_npz(&path, [("labels", &Tensor::zeros([100], DType::I64, &device)?)])?;
/// let file = io::Npz::open(&path)?;
/// for entry in file.entries() {
///     println!("{} {} {:?}", entry.name(), entry.stored_dtype(), entry.shape());
/// }
/// assert_eq!(file.tensor("labels", &device)?.shape(), [100]);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[derive(Debug)]
pub struct Npz {
    catalog: Catalog<Array>,
}

impl Npz {
    /// Reads the archive's directory and each array's header. A member that cannot be read blocks only itself.
    pub fn open(path: impl AsRef<Path>) -> Result<Npz> {
        Npz::open_for(Job::new("Npz::open", path.as_ref()))
    }

    fn open_for(job: Job<'_>) -> Result<Npz> {
        let input = InputFile::open(job, &[Format::Zip])?;
        let mut arrays = Vec::new();
        for (path, member) in directory::read(job, &input)? {
            let name = path.strip_suffix(EXTENSION).unwrap_or(&path);
            let header = member.open(job, &input).and_then(|mut data| read_header(job, name, &mut data, member.size));
            let (entry, arrangement) = match header {
                Ok(header) => header,
                Err(_) if is_clutter(&path) => continue,
                Err(_) if path.ends_with(TORCH_MEMBER) => return Err(job.error(format!("it is {TORCH}"))),
                Err(Error::File { detail, .. }) => {
                    (Entry::new(name.into(), Vec::new(), "", Err(detail)), Arrangement::default())
                }
                Err(error) => return Err(error),
            };
            arrays.push((entry, Array { member, arrangement }));
        }
        Ok(Npz { catalog: Catalog::new(job, input, arrays)? })
    }

    /// Every member, in the order of their names, which are without `.npy`.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = &Entry> {
        self.catalog.entries()
    }

    /// The member of this name, if there is one.
    pub fn entry(&self, name: &str) -> Option<&Entry> {
        self.catalog.entry(name)
    }

    /// Reads one array, and checks its checksum. One in Fortran order gives a transposed view.
    pub fn tensor(&self, name: &str, device: &Device) -> Result<Tensor> {
        self.catalog.tensor("Npz::tensor", name, device)
    }

    /// Reads one array as complex numbers, like [`read_npy_complex`](super::read_npy_complex).
    pub fn complex(&self, name: &str, device: &Device) -> Result<Complex> {
        let (job, input, entry, array) = self.catalog.find("Npz::complex", name)?;
        array.read(job, input, |mut data| array.arrangement.load_complex(job, &mut data, entry, device))
    }
}

/// Folders and macOS's notes appear when people zip `.npy` files themselves.
fn is_clutter(path: &str) -> bool {
    let file = path.rsplit(['/', '\\']).next().unwrap_or(path);
    file.is_empty() || file == ".DS_Store" || path.starts_with("__MACOSX/") && file.starts_with("._")
}

#[derive(Debug)]
struct Array {
    member: Member,
    arrangement: Arrangement,
}

impl Place for Array {
    fn offset(&self) -> u64 {
        self.member.compressed.start
    }

    fn load(&self, job: Job<'_>, input: &InputFile, entry: &Entry, device: &Device) -> Result<Tensor> {
        self.read(job, input, |mut data| self.arrangement.load(job, &mut data, entry, device))
    }
}

impl Array {
    /// Has `load` read the elements, and checks the member.
    fn read<T>(&self, job: Job<'_>, input: &InputFile, load: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<T> {
        let mut data = CrcReader::new(self.member.open(job, input)?);
        // The checksum covers the header too.
        job.read(&mut data, self.arrangement.start)?;
        let array = load(&mut data)?;
        // One byte shows a surplus, so no more is inflated.
        if data.read(&mut [0]).map_err(|error| job.io_error(error))? > 0 {
            return Err(job.error("it holds more data than its header declares"));
        }
        if data.crc().sum() != self.member.checksum {
            return Err(job.error("Invalid checksum: the file is damaged"));
        }
        Ok(array)
    }
}

/// Reads every array of a file that `numpy.savez` or `numpy.savez_compressed` wrote.
///
/// It fails if any member is complex or unsupported. [`Npz`] reads one at a time.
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
    Npz::open_for(job)?.catalog.tensors(job.op, device)
}

/// Writes named tensors for `numpy.load`, uncompressed like `numpy.savez`.
///
/// For bf16, see [`write_npy`](super::write_npy).
#[doc(alias = "savez")]
pub fn write_npz<'a>(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
) -> Result<()> {
    let job = Job::new("write_npz", path.as_ref());
    let arrays = tensors.into_iter().map(|(name, tensor)| (name, NumpyArray::Real(tensor)));
    write(job, &job.by_name("tensors", arrays)?)
}

/// [`write_npz`] for complex arrays, or for both kinds.
///
/// ```
/// # use cltensor::{DType, Device, Tensor, io::{self, NumpyArray}};
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("data.npz");
/// # let device = Device::cpu();
/// let signal = Tensor::ones([8], DType::F32, &device)?;
/// let spectrum = signal.rfft(0)?;
/// io::write_npz_complex(&path, [("spectrum", &spectrum)])?;
/// let both = [("signal", NumpyArray::Real(&signal)), ("spectrum", NumpyArray::Complex(&spectrum))];
/// io::write_npz_complex(&path, both)?;
/// assert_eq!(io::Npz::open(&path)?.complex("spectrum", &device)?.shape(), [5]);
/// # Ok::<(), cltensor::Error>(())
/// ```
pub fn write_npz_complex<'a>(
    path: impl AsRef<Path>,
    arrays: impl IntoIterator<Item = (impl AsRef<str>, impl Into<NumpyArray<'a>>)>,
) -> Result<()> {
    let job = Job::new("write_npz_complex", path.as_ref());
    let arrays = arrays.into_iter().map(|(name, array)| (name, array.into()));
    write(job, &job.by_name("arrays", arrays)?)
}

fn write(job: Job<'_>, arrays: &BTreeMap<String, NumpyArray<'_>>) -> Result<()> {
    if let Some(name) = arrays.keys().find(|name| name.contains('\0') || name.len() > MAX_NAME) {
        bail!(InvalidArgument, job.op, "the name {} has a NUL or more than {MAX_NAME} bytes; rename it", quote(name));
    }
    replace(job, |file| {
        let mut archive = writer::Archive::default();
        for (name, array) in arrays {
            let [header, elements] = array.contents(job)?;
            let path = format!("{name}{EXTENSION}");
            archive.add(file, &path, &[&header, &elements]).map_err(|error| job.io_error(error))?;
        }
        archive.finish(file).map_err(|error| job.io_error(error))
    })
}
