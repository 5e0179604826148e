//! Attention: tries the variants that suit a plan, best first. `docs/attention.md` describes the kernels.
//!
//! A file imports only from those before it: `flash`, `variant`, `choose`, `source`, `params`, `launch`, `check`,
//! `check_backward`, and this one. What they use of the GEMM is listed in `gemm::parts`.

mod check;
mod check_backward;
mod choose;
mod flash;
mod launch;
mod params;
mod source;
#[cfg(test)]
pub(super) mod tests;
mod variant;

use std::hash::Hash;

use crate::backend::Backend;
use crate::backend::opencl::Runtime;
use crate::error::bail;
use crate::plan::{Attend, AttendBackward};
use crate::{DType, DeviceInfo, Error, Result};
use check::check;
use check_backward::check_backward;
use choose::Request;
use launch::{launch, launch_backward, work_groups};
use params::ARGUMENT_BYTES;
use variant::Variant;

/// Kernels count work-groups in 32 bits.
const MAX_GROUPS: usize = 1 << 31;

/// Fails with `Unsupported` if no variant suits the plan and works. The primitive then composes it from other plans.
pub(super) fn run(runtime: &Runtime, plan: &Attend<'_>) -> Result<()> {
    let info = runtime.info();
    let dtype = plan.queries.dtype;
    if has_room_for_arguments(info) {
        for variant in Request::of(plan).variants(info, runtime.style()) {
            let check = || check_if_needed(runtime, variant, || check(runtime, variant, dtype));
            let run = || launch(runtime, plan, variant);
            let fits = work_groups(info, plan, variant) < MAX_GROUPS;
            if fits && try_kernels(runtime, &(variant, dtype), || name(variant, dtype), check, run)? {
                return Ok(());
            }
        }
    }
    bail!(Unsupported, "attention", "no kernel suits these operands on this device")
}

/// Fails with `Unsupported` as [`run`] does. The forward pass has had room for the same arguments.
pub(super) fn run_backward(runtime: &Runtime, plan: &AttendBackward<'_>) -> Result<()> {
    let info = runtime.info();
    let dtype = plan.forward.queries.dtype;
    for passes in Request::of_backward(plan).backward_passes(info) {
        let first = Variant::FlashGpu(passes[0]);
        let check = || check_if_needed(runtime, first, || check_backward(runtime, &passes, dtype));
        let run = || launch_backward(runtime, plan, &passes);
        let fits = passes.iter().all(|&flash| work_groups(info, &plan.forward, Variant::FlashGpu(flash)) < MAX_GROUPS);
        if fits && try_kernels(runtime, &(passes.clone(), dtype), || name(first, dtype), check, run)? {
            return Ok(());
        }
    }
    bail!(Unsupported, "attention", "no kernel suits these operands on this device")
}

/// Builds the kernels that the same heads would get for any number of queries.
pub(super) fn build_for_any_size(runtime: &Runtime, plan: &Attend<'_>) -> Result<()> {
    let info = runtime.info();
    let dtype = plan.queries.dtype;
    for query_count in [1, 2, Attend::FEW_QUERIES + 1].into_iter().filter(|_| has_room_for_arguments(info)) {
        for variant in (Request { query_count, ..Request::of(plan) }).variants(info, runtime.style()) {
            let check = || check_if_needed(runtime, variant, || check(runtime, variant, dtype));
            if runtime.passes(&(variant, dtype), name(variant, dtype), check)?
                && launch::program(runtime, variant, dtype).is_ok()
            {
                break;
            }
        }
    }
    Ok(())
}

fn has_room_for_arguments(info: &DeviceInfo) -> bool {
    ARGUMENT_BYTES <= info.max_parameter_size
}

fn name(variant: Variant, dtype: DType) -> String {
    format!("attention in {dtype} ({variant})")
}

fn check_if_needed(runtime: &Runtime, variant: Variant, check: impl FnOnce() -> Result<()>) -> Result<()> {
    if runtime.checks_every_kernel() || variant.uses_matrix_units() { check() } else { Ok(()) }
}

/// Says whether the kernels with this key ran. If they fail their check or their first launch, they are ruled out for
/// the whole process.
fn try_kernels<K: Hash + Eq + Clone + Send + Sync + 'static>(
    runtime: &Runtime,
    key: &K,
    name: impl Fn() -> String,
    check: impl FnOnce() -> Result<()>,
    run: impl FnOnce() -> Result<()>,
) -> Result<bool> {
    match runtime.verdict(key) {
        Some(Ok(())) => return run().map(|()| true),
        Some(Err(_)) => return Ok(false),
        None => {}
    }

    if !runtime.passes(key, name(), check)? {
        return Ok(false);
    }
    match run() {
        Ok(()) => Ok(true),
        Err(error @ (Error::OutOfMemory { .. } | Error::DeviceLost { .. })) => Err(error),
        Err(error) => {
            runtime.rule_out(key, name(), &error);
            Ok(false)
        }
    }
}
