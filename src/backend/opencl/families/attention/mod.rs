//! Attention's forward pass: tries the variants that suit a plan, best first. `docs/attention.md` describes the
//! kernels.
//!
//! A file imports only from those before it: `variant`, `choose`, `source`, `launch`, `check`, and this one.
//! What they use of the GEMM is listed in `gemm::parts`.

mod check;
mod choose;
mod launch;
mod source;
#[cfg(test)]
pub(super) mod tests;
mod variant;

use crate::backend::Backend;
use crate::backend::opencl::Runtime;
use crate::error::bail;
use crate::plan::Attend;
use crate::{DType, DeviceInfo, Error, Result};
use check::check;
use choose::Request;
use launch::{ARGUMENT_BYTES, launch, work_groups};
use variant::Variant;

/// Kernels count work-groups in 32 bits.
const MAX_GROUPS: usize = 1 << 31;

/// Fails with `Unsupported` if no variant suits the plan and works. The primitive then composes it from other plans.
pub(super) fn run(runtime: &Runtime, plan: &Attend<'_>) -> Result<()> {
    let info = runtime.info();
    if has_room_for_arguments(info) {
        for variant in Request::of(plan).variants(info, runtime.style()) {
            if work_groups(plan, variant) < MAX_GROUPS && try_variant(runtime, plan, variant)? {
                return Ok(());
            }
        }
    }
    bail!(Unsupported, "attention", "no kernel suits these operands on this device")
}

/// Builds the kernels that the same heads would get for any number of queries.
pub(super) fn build_for_any_size(runtime: &Runtime, plan: &Attend<'_>) -> Result<()> {
    let info = runtime.info();
    let dtype = plan.queries.dtype;
    for query_count in [1, 2, choose::DECODING_MAX_QUERIES + 1].into_iter().filter(|_| has_room_for_arguments(info)) {
        for variant in (Request { query_count, ..Request::of(plan) }).variants(info, runtime.style()) {
            if passes_its_check(runtime, variant, dtype)? && launch::program(runtime, variant, dtype).is_ok() {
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

fn passes_its_check(runtime: &Runtime, variant: Variant, dtype: DType) -> Result<bool> {
    let needs_check = runtime.checks_every_kernel() || variant.uses_matrix_units();
    let check = || if needs_check { check(runtime, variant, dtype) } else { Ok(()) };
    runtime.passes(&(variant, dtype), name(variant, dtype), check)
}

/// Says whether the variant ran. One that fails its check or its first launch is ruled out for the whole process.
fn try_variant(runtime: &Runtime, plan: &Attend<'_>, variant: Variant) -> Result<bool> {
    let dtype = plan.queries.dtype;
    let key = (variant, dtype);
    match runtime.verdict(&key) {
        Some(Ok(())) => return launch(runtime, plan, variant).map(|()| true),
        Some(Err(_)) => return Ok(false),
        None => {}
    }

    if !passes_its_check(runtime, variant, dtype)? {
        return Ok(false);
    }
    match launch(runtime, plan, variant) {
        Ok(()) => Ok(true),
        Err(error @ (Error::OutOfMemory { .. } | Error::DeviceLost { .. })) => Err(error),
        Err(error) => {
            runtime.rule_out(&key, name(variant, dtype), &error);
            Ok(false)
        }
    }
}
