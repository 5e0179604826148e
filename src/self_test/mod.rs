//! Vets a device: every operation against the plain-Rust backend, and against known answers.
//!
//! A build can take a second, so a check puts as many operations as it can into one kernel.

mod checker;
mod copies;
mod elementwise;
mod indexing;
mod mixers;
mod networks;
mod numerics;
mod pieces;
mod products;
mod quantized;
mod reductions;
mod rows;
mod sample;
mod storage;

use std::fmt;
use std::time::{Duration, Instant};

use crate::backend::opencl::specializing;
use crate::error::bail;
use crate::{Device, Result, Specialize};
use checker::Checker;

type Group = (&'static str, fn(&mut Checker));

const GROUPS: &[Group] = &[
    ("transfers", storage::transfers),
    ("views and writes", storage::views_and_writes),
    ("creation and random", storage::creation),
    ("copies and from_expr", copies::all),
    ("float functions", elementwise::floats),
    ("integer functions", elementwise::integers),
    ("conversions", elementwise::conversions),
    ("reductions", reductions::all),
    ("matrix products", products::all),
    ("quantised weights", quantized::all),
    ("convolutions and pools", networks::convolutions_and_pools),
    ("attention", networks::attention),
    ("recurrent layers", networks::recurrent_layers),
    ("experts and delta rule", mixers::all),
    ("softmax and norms", rows::softmax_and_norms),
    ("scans and sorts", rows::scans_and_sorts),
    ("Fourier transforms", numerics::transforms),
    ("solvers", numerics::solvers),
    ("indexing", indexing::all),
    ("cut launches", pieces::all),
];

/// The groups that run a second time in the general forms of their kernels, which must give the same bits.
const GROUPS_WITH_TWO_FORMS: [&str; 8] = [
    "views and writes",
    "creation and random",
    "copies and from_expr",
    "float functions",
    "integer functions",
    "conversions",
    "reductions",
    "softmax and norms",
];

/// What [`self_test`] found. It prints as a line per group, each failure, and a total.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct SelfTestReport {
    /// The number of checks that passed.
    pub passed: usize,
    /// One line for each check that failed.
    pub failures: Vec<String>,
    device: String,
    groups: Vec<GroupReport>,
}

#[derive(Debug, Clone)]
struct GroupReport {
    name: &'static str,
    passed: usize,
    failed: usize,
    time: Duration,
}

/// Runs every operation on `device`, against [`Device::cpu`] and against known answers, as `cltorch.test()` does.
///
/// Most of its time goes to building kernels: a minute or so on an OpenCL CPU. They are not kept in the cache folder.
///
/// ```
/// let report = cltensor::self_test(&cltensor::Device::cpu());
/// println!("{report}");
/// assert!(report.failures.is_empty());
/// ```
pub fn self_test(device: &Device) -> SelfTestReport {
    run_groups(device, GROUPS)
}

/// The names of the groups that [`self_test`] runs, in order. This does not load OpenCL.
pub fn self_test_groups() -> impl Iterator<Item = &'static str> {
    GROUPS.iter().map(|&(name, _)| name)
}

/// Runs one group of [`self_test`]: to show progress, or to give each a process that the driver may crash.
///
/// ```
/// let device = cltensor::Device::cpu();
/// for name in cltensor::self_test_groups().take(2) {
///     assert!(cltensor::self_test_group(&device, name)?.failures.is_empty());
/// }
/// assert!(cltensor::self_test_group(&device, "spelling").is_err());
/// # Ok::<(), cltensor::Error>(())
/// ```
pub fn self_test_group(device: &Device, name: &str) -> Result<SelfTestReport> {
    let Some(&group) = GROUPS.iter().find(|group| group.0 == name) else {
        let names = Vec::from_iter(self_test_groups());
        bail!(InvalidArgument, "self_test_group", "there is no group {name:?}; the groups are {names:?}");
    };
    Ok(run_groups(device, &[group]))
}

fn run_groups(device: &Device, groups: &[Group]) -> SelfTestReport {
    let mut report = SelfTestReport { passed: 0, failures: Vec::new(), device: device.to_string(), groups: Vec::new() };
    for &(name, run) in groups {
        let mut checker = Checker::new(device);
        checker.compares_forms = device.opencl().is_some() && GROUPS_WITH_TWO_FORMS.contains(&name);
        let started = Instant::now();
        match device.opencl() {
            Some(runtime) => runtime.without_storing(|| specializing(Specialize::Always, || run(&mut checker))),
            None => run(&mut checker),
        }
        let group =
            GroupReport { name, passed: checker.passed, failed: checker.failures.len(), time: started.elapsed() };
        log::info!("self-test: {group}");
        report.passed += group.passed;
        report.failures.extend(checker.failures.iter().map(|failure| format!("{name}: {failure}")));
        report.groups.push(group);
    }
    report
}

impl fmt::Display for GroupReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let GroupReport { name, passed, failed, time } = self;
        write!(f, "{name:<22} {passed:>4} passed {failed:>3} failed {:>6.1} s", time.as_secs_f64())
    }
}

impl fmt::Display for SelfTestReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "self-test of {}", self.device)?;
        self.groups.iter().try_for_each(|group| writeln!(f, "  {group}"))?;
        self.failures.iter().try_for_each(|failure| writeln!(f, "FAILED {failure}"))?;
        write!(f, "{} passed, {} failed", self.passed, self.failures.len())
    }
}
