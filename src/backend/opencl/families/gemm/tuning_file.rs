//! The file in the cache folder that keeps a device's measured speeds.
//!
//! After its heading, each line has a dtype, a configuration's name and its rate, with tabs between them. A file that
//! is stale or damaged is ignored.

use super::defaults::{Rated, candidates};
use crate::DType;
use crate::backend::Backend;
use crate::backend::opencl::{Runtime, checksum};

/// The first line. The number changes with the format, and with the meaning of the speeds.
const FORMAT: &str = "cltensor matmul tuning 3";

/// Leaves out the versions, so that tuning again after an update replaces the stale file.
pub(super) fn file_name(runtime: &Runtime) -> String {
    let info = runtime.info();
    let device = format!("{}\n{}\n{:?}", info.platform, info.name, runtime.style());
    format!("matmul-{:016x}.tuning", checksum(device.as_bytes()))
}

pub(super) fn heading(runtime: &Runtime) -> String {
    format!("{FORMAT}\n{}\n{:?} kernels\n", runtime.identity(), runtime.style())
}

pub(super) fn line(dtype: DType, Rated { config, rate }: Rated) -> String {
    format!("{dtype}\t{config}\t{rate}\n")
}

/// The speeds that an earlier run measured with this device, driver and release.
pub(super) fn stored(runtime: &Runtime, dtype: DType) -> Option<Vec<Rated>> {
    let bytes = runtime.cache()?.read(&file_name(runtime))?;
    let rates = parse(runtime, str::from_utf8(&bytes).ok()?, dtype)?;
    log::info!("matmul: using the tuned speeds for {dtype}");
    Some(rates)
}

/// `None` if the text has no line for this dtype, or one that cannot be understood.
pub(super) fn parse(runtime: &Runtime, text: &str, dtype: DType) -> Option<Vec<Rated>> {
    let known = candidates(runtime.info(), runtime.style(), dtype);
    let lines = text.strip_prefix(&heading(runtime))?.lines();
    let mut rates = Vec::new();
    for line in lines.filter_map(|line| line.strip_prefix(dtype.name())?.strip_prefix('\t')) {
        let (name, rate) = line.split_once('\t')?;
        let config = *known.iter().find(|config| config.to_string() == name)?;
        let rate = rate.parse().ok().filter(|&rate: &f64| rate > 0.0 && rate.is_finite())?;
        rates.push(Rated { config, rate });
    }
    (!rates.is_empty()).then_some(rates)
}
