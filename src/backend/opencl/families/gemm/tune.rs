//! Measures every configuration on request, and keeps the speeds of those that are right in the cache folder.

use std::fmt::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::super::checks::{encode, small_numbers};
use super::Knowledge;
use super::check::check;
use super::choose::{Choice, load};
use super::defaults::{Rated, candidates};
use super::launch;
use super::method::Method;
use super::variant::Variant;
use crate::backend::Backend;
use crate::backend::opencl::{Runtime, checksum};
use crate::layout::Layout;
use crate::plan::gemm::{Gemm, Product};
use crate::sync::lock;
use crate::{DType, Error, Result};

/// The first line of a tuning file. The number changes with the format, and with the meaning of the speeds.
const FORMAT: &str = "cltensor matmul tuning 2";
pub(super) const DTYPES: [DType; 4] = [DType::F32, DType::F16, DType::BF16, DType::F64];
/// A product that takes this long is large enough to judge by, and far from any watchdog's limit.
const LONG_ENOUGH: Duration = Duration::from_millis(20);
const SIZES: [usize; 8] = [256, 512, 768, 1024, 1536, 2048, 3072, 4096];

/// What [`Device::tune`](crate::Device::tune) found for one configuration.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Trial {
    /// The dtype of the matrices.
    pub dtype: DType,
    /// The configuration's name, for people: it may change between releases.
    pub kernel: String,
    /// Its speed in GFLOP/s, or why it will not be used.
    pub gflops: Result<f64>,
}

/// How far [`Device::tune`](crate::Device::tune) has come.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct TuneProgress<'a> {
    /// Configurations tried so far.
    pub done: usize,
    /// Configurations in all.
    pub total: usize,
    /// The one that is about to be tried, and its dtype.
    pub next: (&'a str, DType),
}

/// The outcome of [`Device::tune`](crate::Device::tune). It prints as a table.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct TuneReport {
    /// Every configuration that was tried: by dtype, fastest first.
    pub trials: Vec<Trial>,
    /// Where the speeds are kept. `None` if there was nothing to tune, or no cache folder to keep them in.
    pub file: Option<PathBuf>,
}

impl fmt::Display for TuneReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Trial { dtype, kernel, gflops } in &self.trials {
            match gflops {
                Ok(gflops) => writeln!(f, "{dtype:5} {kernel:32} {gflops:10.1} GFLOP/s")?,
                Err(error) => {
                    writeln!(f, "{dtype:5} {kernel:32} not used: {}", error.to_string().lines().next().unwrap_or(""))?;
                }
            }
        }
        match &self.file {
            Some(file) => write!(f, "kept in {}", file.display()),
            None if self.trials.is_empty() => f.write_str("this device has nothing to tune"),
            None => f.write_str("not kept, since there is no cache folder; set CLTENSOR_CACHE_DIR"),
        }
    }
}

pub(crate) fn tune(runtime: &Runtime, progress: &mut dyn FnMut(TuneProgress<'_>)) -> Result<TuneReport> {
    let dtypes = DTYPES.into_iter().filter(|&dtype| dtype != DType::F64 || runtime.info().fp64);
    let of_dtype =
        |dtype| candidates(runtime.info(), runtime.style(), dtype).into_iter().map(move |method| (dtype, method));
    tune_these(runtime, &dtypes.flat_map(of_dtype).collect::<Vec<_>>(), &SIZES, progress)
}

pub(super) fn tune_these(
    runtime: &Runtime,
    configurations: &[(DType, Method)],
    sizes: &[usize],
    progress: &mut dyn FnMut(TuneProgress<'_>),
) -> Result<TuneReport> {
    let mut trials = Vec::new();
    let mut text = heading(runtime);
    for (done, &(dtype, method)) in configurations.iter().enumerate() {
        let kernel = method.to_string();
        progress(TuneProgress { done, total: configurations.len(), next: (&kernel, dtype) });
        let choice = for_squares(method, dtype, sizes[0]).1;
        let measured = check(runtime, choice, None).and_then(|()| measure(runtime, method, dtype, sizes));
        match measured {
            Ok((rate, _)) => _ = writeln!(text, "{dtype}\t{method}\t{rate}"),
            // These say nothing about the configuration, so no verdict may be kept.
            Err(error @ (Error::DeviceLost { .. } | Error::OutOfMemory { .. })) => return Err(error),
            Err(_) => {}
        }
        trials.push(Trial { dtype, kernel, gflops: measured.map(|(_, gflops)| gflops) });
    }
    let speed = |trial: &Trial| trial.gflops.as_ref().map_or(0.0, |&gflops| gflops);
    for same_dtype in trials.chunk_by_mut(|left, right| left.dtype == right.dtype) {
        same_dtype.sort_by(|left, right| speed(right).total_cmp(&speed(left)));
    }

    for dtype in DTYPES {
        lock(&runtime.notes::<Knowledge>().rates)
            .extend(parse(runtime, &text, dtype).map(|rates| (dtype, rates.into())));
    }
    let Some(cache) = runtime.cache() else { return Ok(TuneReport { trials, file: None }) };
    let path = cache.path().join(file_name(runtime));
    match cache.write(&file_name(runtime), text.as_bytes()) {
        Ok(()) => Ok(TuneReport { trials, file: Some(path) }),
        Err(error) => {
            let detail =
                format!("{error}; the speeds hold until this program ends, so set CLTENSOR_CACHE_DIR to keep them");
            Err(Error::File { op: "tune", path, detail, source: Some(crate::ErrorSource::new(error)) })
        }
    }
}

fn for_squares(method: Method, dtype: DType, size: usize) -> (Product, Choice) {
    let layout = Layout::contiguous(&[size, size]);
    let product = Product::new(&layout, &layout, None);
    let variant = Variant::new(method, [dtype; 2], &product);
    (product, Choice { variant, transposed: false, splits: 1 })
}

/// Times ever larger square products, and gives the last one's rate and GFLOP/s.
fn measure(runtime: &Runtime, method: Method, dtype: DType, sizes: &[usize]) -> Result<(f64, f64)> {
    let info = runtime.info();
    let room = info.max_allocation.min(info.global_memory / 8);
    let mut measured = (0.0, 0.0);
    for &size in sizes.iter().filter(|&&size| size == sizes[0] || (size * size * dtype.size()) as u64 <= room) {
        // Values with all their bits in use, since a GPU's clock depends on how many of them switch.
        let row: Vec<f32> = small_numbers(4099, 0).iter().zip(1..).map(|(value, i)| value * (i as f32).sin()).collect();
        let bytes = size * size * dtype.size();
        let operand = runtime.upload(&encode(&row, dtype).repeat((size * size).div_ceil(row.len()))[..bytes])?;
        let out = runtime.allocate(bytes)?;
        let (product, choice) = for_squares(method, dtype, size);
        let a = &operand;
        let b = &operand;
        let alpha = 1.into();
        let beta = 0.into();
        let gemm = Gemm { dtype, product, a, b, addend: None, out: &out, alpha, beta, b_dtype: dtype, epilogue: None };
        let time = |repeats: u32| -> Result<Duration> {
            let started = Instant::now();
            (0..repeats).try_for_each(|_| launch::run(runtime, &gemm, choice))?;
            runtime.synchronize().map(|()| (started.elapsed() / repeats).max(Duration::from_nanos(1)))
        };

        let once = time(1)?.min(time(1)?);
        let repeats = (LONG_ENOUGH.div_duration_f64(once) as u32).clamp(1, 10);
        let least = (0..4).try_fold(once, |least, _| time(repeats).map(|time| time.min(least)))?;
        let nanoseconds = least.as_nanos() as f64;
        measured = (load(info, method, &gemm.product, 1) / nanoseconds, 2.0 * gemm.product.work() as f64 / nanoseconds);
        if least >= LONG_ENOUGH {
            break;
        }
    }
    Ok(measured)
}

/// The speeds that an earlier run measured with this device, driver and release.
pub(super) fn stored(runtime: &Runtime, dtype: DType) -> Option<Vec<Rated>> {
    let text = String::from_utf8(runtime.cache()?.read(&file_name(runtime))?).ok()?;
    parse(runtime, &text, dtype).inspect(|_| log::info!("matmul: using the tuned speeds for {dtype}"))
}

fn parse(runtime: &Runtime, text: &str, dtype: DType) -> Option<Vec<Rated>> {
    let known = candidates(runtime.info(), runtime.style(), dtype);
    let lines = text.strip_prefix(&heading(runtime))?.lines();
    let rated = |line: &str| {
        let (name, rate) = line.split_once('\t')?;
        let method = *known.iter().find(|method| method.to_string() == name)?;
        Some(Rated { method, rate: rate.parse().ok().filter(|&rate: &f64| rate > 0.0 && rate.is_finite())? })
    };
    let own_lines = lines.filter_map(|line| line.strip_prefix(dtype.name())?.strip_prefix('\t'));
    own_lines.map(rated).collect::<Option<Vec<_>>>().filter(|rates| !rates.is_empty())
}

pub(super) fn heading(runtime: &Runtime) -> String {
    format!("{FORMAT}\n{}\n{:?} kernels\n", runtime.identity(), runtime.style())
}

/// Leaves out the versions, so that tuning again after an update replaces the stale file.
pub(super) fn file_name(runtime: &Runtime) -> String {
    let info = runtime.info();
    let device = format!("{}\n{}\n{:?}", info.platform, info.name, runtime.style());
    format!("matmul-{:016x}.tuning", checksum(device.as_bytes()))
}
