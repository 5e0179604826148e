//! The small jobs that a GPU's kernels must get right on first use. `Runtime::check_once` keeps the verdicts.
//!
//! A check is written once against [`Side`], and runs on the device and on plain Rust. It takes the usual route to its
//! kernel, so it builds the very program that the caller needs. The exception is a kernel that computes the caller's
//! fused expression, which has no known answer: it is checked with a stored input.
//!
//! Products, attention and the delta rule choose among several kernels, and have their checks beside that choice.

pub(super) mod indexed;
pub(super) mod numerics;
pub(super) mod recurrence;
pub(super) mod rows;
mod side;
pub(super) mod storage;

pub(super) use side::{Side, decode, encode, small_numbers};

use std::fmt::Debug;
use std::hash::Hash;

use crate::backend::Backend;
use crate::backend::opencl::Runtime;
use crate::backend::plain_rust::PlainRust;
use crate::error::bail;
use crate::{DType, Result};

/// How far the device's results may be from plain Rust's.
#[derive(Clone, Copy)]
pub(super) enum Tolerance {
    Within(f64),
    /// A few roundings to this dtype of the largest result. Integers must be equal.
    Rounding(DType),
}

impl Tolerance {
    pub const EXACT: Tolerance = Tolerance::Within(0.0);

    /// The distance that is allowed from any of these expected results.
    fn distance_from(self, expected: &[f64]) -> f64 {
        let share = match self {
            Tolerance::Within(distance) => return distance,
            Tolerance::Rounding(DType::BF16) => 1.0 / 64.0,
            Tolerance::Rounding(DType::F16) => 1.0 / 512.0,
            Tolerance::Rounding(DType::F32) => 2e-4,
            Tolerance::Rounding(DType::F64) => 1e-11,
            Tolerance::Rounding(_) => 0.0,
        };
        share * expected.iter().fold(0.0, |largest: f64, value| largest.max(value.abs()))
    }
}

/// Fails unless every result is right.
pub(super) fn judge(runtime: &Runtime, op: &'static str, are_right: impl IntoIterator<Item = bool>) -> Result<()> {
    let are_right = Vec::from_iter(are_right);
    let wrong = are_right.iter().filter(|&&is_right| !is_right).count();
    if wrong > 0 {
        bail!(
            Unsupported,
            op,
            "a kernel got {wrong} of the {} results of its check wrong on {}; update the driver or use another device, \
             and send the report of the gpuinfo example",
            are_right.len(),
            runtime.info().label()
        );
    }
    Ok(())
}

/// Runs `job` on the device and on plain Rust, and fails unless they give the same results.
pub(super) fn compare(
    runtime: &Runtime,
    op: &'static str,
    tolerance: Tolerance,
    job: impl Fn(&Side<'_>) -> Result<Vec<f64>>,
) -> Result<()> {
    let results = job(&Side { backend: runtime, is_device: true })?;
    // A backend of its own, so that the counters of `Device::cpu` do not move.
    let expected = job(&Side { backend: &PlainRust::new(&Default::default()), is_device: false })?;
    let allowed = tolerance.distance_from(&expected);
    judge(runtime, op, results.iter().zip(&expected).map(|(result, expected)| (result - expected).abs() <= allowed))
}

/// On a GPU, makes `check` pass once for each kernel `op` and each `variant` of its program, such as its dtype.
fn once<K: Debug + Hash + Eq + Clone + Send + Sync + 'static>(
    runtime: &Runtime,
    op: &'static str,
    variant: K,
    check: impl FnOnce() -> Result<()>,
) -> Result<()> {
    if !runtime.checks_every_kernel() {
        return Ok(());
    }
    runtime.check_once(&(op, variant.clone()), format_args!("{op} {variant:?}"), check)
}
