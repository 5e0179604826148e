//! What can be set for a device: in code as [`DeviceOptions`], or else by environment variables.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::Result;
use crate::error::bail;

pub(crate) const DEVICE: &str = "CLTENSOR_DEVICE";
pub(crate) const LIBRARY: &str = "CLTENSOR_OPENCL_LIBRARY";
pub(crate) const CACHE_DIR: &str = "CLTENSOR_CACHE_DIR";
const FUSION: &str = "CLTENSOR_FUSION";
const HALF_ARITHMETIC: &str = "CLTENSOR_HALF_ARITHMETIC";
const INTEGER_DOTS: &str = "CLTENSOR_INTEGER_DOTS";
const KERNELS: &str = "CLTENSOR_KERNELS";
const MAX_IDLE_BYTES: &str = "CLTENSOR_MAX_IDLE_BYTES";
const SPECIALIZE: &str = "CLTENSOR_SPECIALIZE";

/// The kind of device that a kernel is written for. Either style is right on any device, and one is much faster.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum KernelStyle {
    /// Many small work-items that share local memory.
    Gpu,
    /// Few work-items, each with a contiguous chunk, and no barriers.
    Cpu,
}

/// When a fused expression gets an OpenCL program of its own. Until then a general kernel runs it, more slowly.
///
/// The results have the same bits with each of these.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias("jit", "tiered compilation"))]
pub enum Specialize {
    /// In the background, once the time that it has lost would pay for the build. One launch that would lose as much
    /// waits for the build.
    #[default]
    Auto,
    /// At its first launch, which waits. Every launch then has its final speed, as benchmarks and counts need.
    Always,
    /// Only if the general kernels cannot run it.
    Never,
}

/// Settings for one device, given to [`Device::open_with`](crate::Device::open_with).
///
/// An option that is not set here comes from its environment variable, and otherwise has its default. Plain Rust uses
/// only [`fusion`](Self::fusion) and [`max_idle_bytes`](Self::max_idle_bytes).
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct DeviceOptions {
    kernels: Option<KernelStyle>,
    fusion: Option<bool>,
    specialize: Option<Specialize>,
    integer_dots: Option<bool>,
    half_arithmetic: Option<bool>,
    max_idle_bytes: Option<u64>,
    cache: Cache,
}

#[derive(Debug, Clone, Default)]
enum Cache {
    #[default]
    Usual,
    At(PathBuf),
    Off,
}

impl DeviceOptions {
    /// Uses the kernels of this style, whatever the device is. The variable is `CLTENSOR_KERNELS`.
    pub fn kernels(self, style: KernelStyle) -> Self {
        Self { kernels: Some(style), ..self }
    }

    /// With `false`, each operation is a kernel of its own, for debugging. The variable is `CLTENSOR_FUSION`.
    pub fn fusion(self, fusion: bool) -> Self {
        Self { fusion: Some(fusion), ..self }
    }

    /// When fused expressions get programs of their own. The variable is `CLTENSOR_SPECIALIZE`.
    pub fn specialize(self, when: Specialize) -> Self {
        Self { specialize: Some(when), ..self }
    }

    /// Whether the rows that meet quantised weights are rounded to 8 bits, for integer dot products. By default a GPU
    /// that has the instruction does so for large weights, unless its matrix units take the product. `true` always does
    /// so in the GPU style, and `false` never. The variable is `CLTENSOR_INTEGER_DOTS`.
    pub fn integer_dots(self, integer_dots: bool) -> Self {
        Self { integer_dots: Some(integer_dots), ..self }
    }

    /// With `true`, f16 products and convolutions may multiply in f16, and add up to 32 products in f16 before those go
    /// into an f32 sum. That applies on a GPU with `cl_khr_fp16` and no matrix units, such as Mali, Adreno or Iris Xe.
    ///
    /// A result may then be off by 1/60 of the sum of its terms' magnitudes, and by 2^-25 more for each term. A partial
    /// sum above 65504 is infinite. The variable is `CLTENSOR_HALF_ARITHMETIC`.
    #[doc(alias("allow_fp16_accumulation", "allow_fp16_reduced_precision_reduction"))]
    pub fn half_arithmetic(self, half_arithmetic: bool) -> Self {
        Self { half_arithmetic: Some(half_arithmetic), ..self }
    }

    /// Caps the memory that the device keeps in idle buffers, for reuse. That leaves more to other programs, and costs
    /// allocations. With 0, a buffer is freed when its last tensor is dropped.
    ///
    /// The variable is `CLTENSOR_MAX_IDLE_BYTES`, whose number may end in `K`, `M` or `G`, for KiB, MiB or GiB.
    #[doc(alias("PYTORCH_CUDA_ALLOC_CONF", "set_cache_limit"))]
    pub fn max_idle_bytes(self, bytes: u64) -> Self {
        Self { max_idle_bytes: Some(bytes), ..self }
    }

    /// Keeps compiled programs and tuning results in this folder. The variable is `CLTENSOR_CACHE_DIR`.
    pub fn cache_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { cache: Cache::At(folder.into()), ..self }
    }

    /// Reads and writes no cache folder. The driver may still keep a cache of its own.
    pub fn no_cache(self) -> Self {
        Self { cache: Cache::Off, ..self }
    }

    /// Fails if a variable has a value that means nothing.
    pub(crate) fn check(&self) -> Result<()> {
        self.forced_style()?;
        self.idle_cap()?;
        self.specializes().map(drop)
    }

    pub(crate) fn specializes(&self) -> Result<Specialize> {
        if let Some(when) = self.specialize {
            return Ok(when);
        }
        match text(SPECIALIZE).map(|value| value.to_lowercase()).as_deref() {
            None | Some("auto") => Ok(Specialize::Auto),
            Some("always") => Ok(Specialize::Always),
            Some("never") => Ok(Specialize::Never),
            Some(other) => {
                bail!(InvalidArgument, SPECIALIZE, "\"{other}\" is not auto, always or never; correct or unset it")
            }
        }
    }

    /// `None` leaves the choice to the device.
    pub(crate) fn forced_style(&self) -> Result<Option<KernelStyle>> {
        if self.kernels.is_some() {
            return Ok(self.kernels);
        }
        match text(KERNELS).map(|value| value.to_lowercase()).as_deref() {
            None => Ok(None),
            Some("gpu") => Ok(Some(KernelStyle::Gpu)),
            Some("cpu") => Ok(Some(KernelStyle::Cpu)),
            Some(other) => bail!(InvalidArgument, KERNELS, "\"{other}\" is neither gpu nor cpu; correct or unset it"),
        }
    }

    pub(crate) fn fuses(&self) -> bool {
        self.fusion.unwrap_or_else(|| get(FUSION).is_none_or(|value| value != "0"))
    }

    /// `None` leaves the choice to the device and the size of the product.
    pub(crate) fn forced_integer_dots(&self) -> Option<bool> {
        self.integer_dots.or_else(|| get(INTEGER_DOTS).map(|value| value == "1"))
    }

    pub(crate) fn allows_half_arithmetic(&self) -> bool {
        self.half_arithmetic.unwrap_or_else(|| get(HALF_ARITHMETIC).is_some_and(|value| value == "1"))
    }

    /// `None` leaves the pool to its own limit.
    pub(crate) fn idle_cap(&self) -> Result<Option<u64>> {
        let Some(value) = text(MAX_IDLE_BYTES).filter(|_| self.max_idle_bytes.is_none()) else {
            return Ok(self.max_idle_bytes);
        };
        let Some(bytes) = parse_bytes(&value) else {
            bail!(InvalidArgument, MAX_IDLE_BYTES, "\"{value}\" is no size such as 0, 512M or 2G; correct or unset it");
        };
        Ok(Some(bytes))
    }

    /// `None` if the cache is off, or if the user has no home for the usual folder.
    pub(crate) fn cache_folder(&self) -> Option<PathBuf> {
        match &self.cache {
            Cache::Usual => get(CACHE_DIR).map(PathBuf::from).or_else(|| Some(dirs::cache_dir()?.join("cltensor"))),
            Cache::At(folder) => Some(folder.clone()),
            Cache::Off => None,
        }
    }
}

/// A whole number of bytes, or of the binary unit that follows it.
fn parse_bytes(size: &str) -> Option<u64> {
    let size = size.trim();
    let digits = size.trim_end_matches(|letter: char| !letter.is_ascii_digit());
    let unit = match size[digits.len()..].trim().to_lowercase().as_str() {
        "" => 1,
        "k" | "kib" => 1 << 10,
        "m" | "mib" => 1 << 20,
        "g" | "gib" => 1 << 30,
        _ => return None,
    };
    digits.parse::<u64>().ok()?.checked_mul(unit)
}

/// A variable's value. An empty one counts as unset, which is how scripts clear a setting.
pub(crate) fn get(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

pub(crate) fn text(name: &str) -> Option<String> {
    get(name).map(|value| value.to_string_lossy().into_owned())
}
