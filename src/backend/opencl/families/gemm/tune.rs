//! Checks and times every configuration on request, and keeps the speeds of those that are right.

use std::fmt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::super::checks::{encode, small_numbers};
use super::check::check;
use super::choose::{Choice, busiest_core_work};
use super::config::Config;
use super::defaults::{Rated, candidates, with_options};
use super::knowledge::Knowledge;
use super::variant::Variant;
use super::{launch, tuning_file};
use crate::backend::Backend;
use crate::backend::opencl::Runtime;
use crate::layout::Layout;
use crate::plan::gemm::{Gemm, Product};
use crate::sync::lock;
use crate::{DType, Error, Result};

const DTYPES: [DType; 4] = [DType::F32, DType::F16, DType::BF16, DType::F64];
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
    let mut configurations = Vec::new();
    for dtype in DTYPES.into_iter().filter(|&dtype| dtype != DType::F64 || runtime.info().fp64) {
        let configs = candidates(runtime.info(), runtime.style(), dtype);
        configurations.extend(configs.into_iter().map(|config| (dtype, config)));
    }
    tune_these(runtime, &configurations, &SIZES, progress)
}

pub(super) fn tune_these(
    runtime: &Runtime,
    configurations: &[(DType, Config)],
    sizes: &[usize],
    progress: &mut dyn FnMut(TuneProgress<'_>),
) -> Result<TuneReport> {
    let mut trials = Vec::new();
    let mut text = tuning_file::heading(runtime);
    for (done, &(dtype, config)) in configurations.iter().enumerate() {
        let kernel = config.to_string();
        progress(TuneProgress { done, total: configurations.len(), next: (&kernel, dtype) });
        let (_, choice) = square_product(config, dtype, sizes[0]);
        let speed = check(runtime, choice, None).and_then(|()| measure(runtime, config, dtype, sizes));
        match speed {
            Ok(Speed { rate, .. }) => text += &tuning_file::line(dtype, Rated { config, rate }),
            // These say nothing about the configuration, so no verdict may be kept.
            Err(error @ (Error::DeviceLost { .. } | Error::OutOfMemory { .. })) => return Err(error),
            Err(_) => {}
        }
        trials.push(Trial { dtype, kernel, gflops: speed.map(|speed| speed.gflops) });
    }
    let gflops = |trial: &Trial| trial.gflops.as_ref().map_or(0.0, |&gflops| gflops);
    for same_dtype in trials.chunk_by_mut(|left, right| left.dtype == right.dtype) {
        same_dtype.sort_by(|left, right| gflops(right).total_cmp(&gflops(left)));
    }
    Ok(TuneReport { trials, file: keep(runtime, &text)? })
}

/// Puts a tuning file's speeds to use in this process, and writes the file if there is a cache folder.
fn keep(runtime: &Runtime, text: &str) -> Result<Option<PathBuf>> {
    for dtype in DTYPES {
        if let Some(rates) = tuning_file::parse(runtime, text, dtype) {
            lock(&runtime.notes::<Knowledge>().rates).insert(dtype, with_options(runtime, rates, dtype));
        }
    }
    let Some(cache) = runtime.cache() else { return Ok(None) };
    let name = tuning_file::file_name(runtime);
    let path = cache.path().join(&name);
    match cache.write(&name, text.as_bytes()) {
        Ok(()) => Ok(Some(path)),
        Err(error) => {
            let detail =
                format!("{error}; the speeds hold until this program ends, so set CLTENSOR_CACHE_DIR to keep them");
            Err(Error::File { op: "tune", path, detail, source: Some(crate::ErrorSource::new(error)) })
        }
    }
}

fn square_product(config: Config, dtype: DType, size: usize) -> (Product, Choice) {
    let layout = Layout::contiguous(&[size, size]);
    let product = Product::new(&layout, &layout, None);
    let choice = Choice::unsplit(Variant::new(config, [dtype; 2], &product));
    (product, choice)
}

#[derive(Default)]
struct Speed {
    /// As in [`Rated`].
    rate: f64,
    gflops: f64,
}

/// Times ever larger square products until one takes long enough, and gives the last one's speed.
fn measure(runtime: &Runtime, config: Config, dtype: DType, sizes: &[usize]) -> Result<Speed> {
    let info = runtime.info();
    let max_bytes = info.max_allocation.min(info.global_memory / 8);
    // Values with all their bits in use, since a GPU's clock depends on how many of them switch.
    let pattern = Vec::from_iter(small_numbers(4099, 0).iter().zip(1..).map(|(value, i)| value * (i as f32).sin()));
    let mut speed = Speed::default();
    for &size in sizes {
        let bytes = size * size * dtype.size();
        if size != sizes[0] && bytes as u64 > max_bytes {
            continue;
        }
        let repeats = (size * size).div_ceil(pattern.len());
        let operand = runtime.upload(&encode(&pattern, dtype).repeat(repeats)[..bytes])?;
        let (product, choice) = square_product(config, dtype, size);
        let gemm = Gemm {
            dtype,
            product,
            a: &operand,
            b: &operand,
            addend: None,
            out: &runtime.allocate(bytes)?,
            alpha: 1.into(),
            beta: 0.into(),
            b_dtype: dtype,
            epilogue: None,
            second_output: None,
        };
        let time = shortest_time(runtime, &gemm, choice)?;
        let nanoseconds = time.as_nanos() as f64;
        speed = Speed {
            rate: busiest_core_work(info, config, &gemm.product, 1) / nanoseconds,
            gflops: 2.0 * gemm.product.work() as f64 / nanoseconds,
        };
        if time >= LONG_ENOUGH {
            break;
        }
    }
    Ok(speed)
}

/// The best of several rounds. A round of a short product repeats it, so that the wait at its end counts for little.
fn shortest_time(runtime: &Runtime, gemm: &Gemm<'_>, choice: Choice) -> Result<Duration> {
    let time_each = |repeats: u32| -> Result<Duration> {
        let started = Instant::now();
        (0..repeats).try_for_each(|_| launch::run(runtime, gemm, choice))?;
        runtime.synchronize()?;
        Ok((started.elapsed() / repeats).max(Duration::from_nanos(1)))
    };
    let mut shortest = time_each(1)?.min(time_each(1)?);
    let repeats = (LONG_ENOUGH.div_duration_f64(shortest) as u32).clamp(1, 10);
    for _ in 0..4 {
        shortest = shortest.min(time_each(repeats)?);
    }
    Ok(shortest)
}
