//! The GEMM: chooses a kernel, and steps down to the next while one fails. `docs/gemm.md` describes the kernels.
//!
//! A file imports only from those before it in this list, and never from this one.
//!
//! 1. Kernels as plain data: `instructions`, `config`, `workspace`, `variant`, `defaults`, `arguments`.
//! 2. Their OpenCL C: `stand_ins`, `text`, `epilogue`, `source`.
//! 3. The choice of a variant, its work tiles and its splits: `partition`, `winograd`, `choose`, `other_sizes`.
//! 4. Building and running a choice: `programs`, `enqueue`, `copies`, `launch`.
//! 5. Running a choice on a product with a known answer: `check`.
//! 6. What a device has learnt, and tuning: `knowledge`, `tuning_file`, `tune`.

mod arguments;
mod check;
mod choose;
mod config;
mod copies;
mod defaults;
mod enqueue;
mod epilogue;
mod instructions;
mod knowledge;
mod launch;
mod other_sizes;
mod partition;
mod programs;
mod source;
#[cfg(test)]
mod stand_ins;
#[cfg(test)]
pub(super) mod tests;
mod text;
mod tune;
mod tuning_file;
mod variant;
mod winograd;
mod workspace;

/// All that attention uses of the GEMM: the matrix units' instructions, and a CPU's loaders and micro-kernel.
pub(super) mod parts {
    pub(crate) use super::check::SUBNORMAL_UNIT;
    pub(crate) use super::config::{Config, MMA_SMALL, acc_bytes};
    pub(crate) use super::defaults::cpu_config;
    pub(crate) use super::instructions::MatrixUnit;
    pub(crate) use super::text::{Common, Operand, OperandKind, Text};
    pub(crate) use super::workspace::{STACK_BYTES, Workspace};
}

use std::sync::Arc;

use smallvec::SmallVec;

pub(crate) use tune::tune;
pub use tune::{Trial, TuneProgress, TuneReport};

use super::general;
use super::prologue::Storing;
use crate::backend::Backend;
use crate::backend::opencl::{Readiness, Runtime};
use crate::layout::Layout;
use crate::ops::Op;
use crate::plan::gemm::{Epilogue, Gemm, Product};
use crate::sync::lock;
use crate::{DType, Error, KernelStyle, Result, Specialize};
use arguments::FUSED_ARGUMENT_BYTES;
use choose::{Choice, Chooser};
use config::Config;
use defaults::Rated;
use knowledge::Knowledge;
use variant::Variant;

/// Kernels count batches and work-groups in 32 bits.
const MAX_BATCHES: usize = 1 << 24;
const MAX_BATCHED_RESULTS: u64 = 1 << 32;

pub(super) fn run(runtime: &Runtime, gemm: &Gemm<'_>) -> Result<()> {
    let product = &gemm.product;
    let batch_axes = || product.batch.iter().map(|axis| axis.size).enumerate();
    let run_part =
        |axis, start, len| run(runtime, &Gemm { product: product.narrow(axis, start, len), epilogue: None, ..*gemm });

    // Kernels take two batch axes. More are rare, and the shortest is looped over here.
    if product.batch.len() > 2 {
        let (axis, size) = batch_axes().min_by_key(|&(_, size)| size).expect("it has batch axes");
        (0..size).try_for_each(|position| run_part(axis, position, 1))?;
        return run_epilogue_as_map(runtime, gemm, Storing::ForGood);
    }
    let has_too_many_batches = product.batches() > MAX_BATCHES || product.results() as u64 > MAX_BATCHED_RESULTS;
    if let Some((axis, size)) = batch_axes().next().filter(|_| has_too_many_batches) {
        run_part(axis, 0, size / 2)?;
        run_part(axis, size / 2, size - size / 2)?;
        return run_epilogue_as_map(runtime, gemm, Storing::ForGood);
    }

    match gemm.epilogue {
        Some(epilogue) => run_with_epilogue(runtime, gemm, epilogue),
        None => with_best(runtime, operand_dtypes(gemm), product, |choice| check_and_launch(runtime, gemm, choice)),
    }
}

/// Signed integers use the kernels of their unsigned twins, since both wrap alike.
fn operand_dtypes(gemm: &Gemm<'_>) -> [DType; 2] {
    [gemm.dtype.wrapping(), gemm.b_dtype.wrapping()]
}

fn check_and_launch(runtime: &Runtime, gemm: &Gemm<'_>, choice: Choice) -> Result<()> {
    check::once(runtime, choice, gemm.epilogue)?;
    launch::run(runtime, gemm, choice)
}

/// Which launch computes an epilogue.
#[derive(Clone, Copy)]
enum Placement {
    Fused,
    InMap(Storing),
}

/// An expression that is not fused runs afterwards, on the same kernel's result, and so gives the same values.
fn run_with_epilogue(runtime: &Runtime, gemm: &Gemm<'_>, epilogue: &Epilogue<'_>) -> Result<()> {
    let refused = &runtime.notes::<Knowledge>().refused;
    let may_fuse = FUSED_ARGUMENT_BYTES <= runtime.info().max_parameter_size && !refused.contains(epilogue.expression);
    let run_bare = |choice| check_and_launch(runtime, &Gemm { epilogue: None, ..gemm.clone() }, choice);
    let attempt = |choice| {
        let outcome =
            if may_fuse { try_fused(runtime, gemm, epilogue, choice) } else { Ok(Placement::InMap(Storing::ForGood)) };
        match outcome {
            Ok(Placement::Fused) => Ok(Placement::Fused),
            Ok(in_map) => run_bare(choice).map(|()| in_map),
            Err(error @ (Error::OutOfMemory { .. } | Error::DeviceLost { .. })) => Err(error),
            Err(error) => {
                // The expression is to blame only if the kernel works without it.
                run_bare(choice)?;
                log::warn!("matmul: running {} apart: {error}", epilogue.expression.name("epilogue", false));
                refused.insert(epilogue.expression);
                Ok(Placement::InMap(Storing::ForGood))
            }
        }
    };
    match with_best(runtime, operand_dtypes(gemm), &gemm.product, attempt)? {
        Placement::Fused => Ok(()),
        Placement::InMap(storing) => run_epilogue_as_map(runtime, gemm, storing),
    }
}

/// Launches the kernel with its epilogue, or launches nothing and says which map takes the epilogue.
fn try_fused(runtime: &Runtime, gemm: &Gemm<'_>, epilogue: &Epilogue<'_>, choice: Choice) -> Result<Placement> {
    let variant = choice.variant;
    let expression = epilogue.expression;
    let is_split = launch::splits(choice, &gemm.product) > 1;
    // Split-K's second kernel takes one result at a time, and a CPU's functions round a vector differently.
    if is_split && runtime.style() == KernelStyle::Cpu && expression.operations().any(Op::is_approximated) {
        return Ok(Placement::InMap(Storing::ForGood));
    }
    let key = programs::Key::with_expression(variant, is_split, expression);
    let stakes = || general::stakes_of_epilogue(runtime, epilogue);
    if let Readiness::NotYet = runtime.own_program(&key, stakes, || key.source(runtime.info())) {
        return Ok(Placement::InMap(Storing::ForNow));
    }
    if !is_split && !launch::sums_as_bare(runtime, variant, expression)? {
        return Ok(Placement::InMap(Storing::ForGood));
    }
    check_and_launch(runtime, gemm, choice).map(|()| Placement::Fused)
}

fn run_epilogue_as_map(runtime: &Runtime, gemm: &Gemm<'_>, storing: Storing) -> Result<()> {
    gemm.with_epilogue_as_map(|map| storing.run(runtime, &map)).unwrap_or(Ok(()))
}

/// Builds and checks the bare kernels that the same layer would choose at other batch sizes and lengths.
///
/// On an OpenCL CPU it builds them with the epilogue too. They are few, and there a later build would pause the work.
pub(super) fn build_for_any_size(runtime: &Runtime, gemm: &Gemm<'_>) -> Result<()> {
    let builds_epilogue = runtime.style() == KernelStyle::Cpu && runtime.specialize() == Specialize::Always;
    let expression = gemm.epilogue.filter(|_| builds_epilogue).map(|epilogue| epilogue.expression);
    for product in other_sizes::of(&gemm.product) {
        with_best(runtime, operand_dtypes(gemm), &product, |choice| {
            check::once(runtime, choice, None)?;
            launch::prepare_all(runtime, choice, &product)?;
            if launch::splits(choice, &product) == 1 {
                // An epilogue that does not build is no fault of the kernel's, and runs as a map.
                let _ = programs::prepare(runtime, choice.variant, expression);
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// Names the kernel that a large product of this dtype gets, once it has been built and has passed its check.
pub(crate) fn kernel_name(runtime: &Runtime, dtype: DType) -> Result<String> {
    let square = Layout::contiguous(&[4096, 4096]);
    with_best(runtime, [dtype.wrapping(); 2], &Product::new(&square, &square, None), |choice| {
        check::once(runtime, choice, None)?;
        programs::prepare(runtime, choice.variant, None)?;
        Ok(choice.variant.config.to_string())
    })
}

/// Whether large products of this dtype are meant for matrix units.
pub(crate) fn has_matrix_units(runtime: &Runtime, dtype: DType) -> bool {
    rates(runtime, dtype).iter().any(|rated| rated.config.has_true_matrix_units())
}

/// Whether products of this dtype may run on matrix units whose sums of whole numbers are not exact.
pub(crate) fn has_inexact_sums(runtime: &Runtime, dtype: DType) -> bool {
    rates(runtime, dtype).iter().any(|rated| rated.config.has_inexact_sums(dtype))
}

/// Calls `attempt` with one choice after another, best first, until it succeeds.
fn with_best<T>(
    runtime: &Runtime,
    [dtype, b_dtype]: [DType; 2],
    product: &Product,
    attempt: impl Fn(Choice) -> Result<T>,
) -> Result<T> {
    let failed_before = &runtime.notes::<Knowledge>().failed;
    let rates = rates(runtime, dtype);
    let mut failed_now = SmallVec::<[Variant; 1]>::new();
    // Neither split-K nor a copy of an operand knows of routes.
    let mut has_scratch = product.routes.is_none();
    loop {
        let choice = {
            let failed_before = lock(failed_before);
            let is_usable = &|variant| !failed_before.contains(&variant) && !failed_now.contains(&variant);
            let chooser = Chooser {
                info: runtime.info(),
                style: runtime.style(),
                integer_dots: runtime.integer_dots(),
                dtype,
                b_dtype,
                rates: &rates,
                is_usable,
                has_scratch,
            };
            chooser.choose(&product.evenly_routed())
        };
        let config = choice.variant.config;
        let may_copy = config.uses_matrix_units() || matches!(config, Config::Packed { .. });
        let may_use_scratch = has_scratch && (choice.splits > 1 || may_copy);
        let is_last_resort = failed_now.contains(&choice.variant) || (config == Config::Direct && choice.splits == 1);
        match attempt(choice) {
            Ok(outcome) => {
                // Failures are remembered only here. Had no kernel worked, the fault might have been a passing one.
                for variant in failed_now {
                    lock(failed_before).insert(variant);
                }
                return Ok(outcome);
            }
            Err(error @ Error::OutOfMemory { .. }) if may_use_scratch => {
                log::warn!("matmul: doing without scratch buffers: {error}");
                has_scratch = false;
            }
            Err(error @ (Error::OutOfMemory { .. } | Error::DeviceLost { .. })) => return Err(error),
            Err(error) if is_last_resort => return Err(error),
            Err(error) => {
                log::warn!("matmul: stepping down from {config} for {dtype}: {error}");
                failed_now.push(choice.variant);
            }
        }
    }
}

fn rates(runtime: &Runtime, dtype: DType) -> Arc<[Rated]> {
    let on_first_use = || {
        let tuned = tuning_file::stored(runtime, dtype);
        let rates = tuned.unwrap_or_else(|| defaults::rates(runtime.info(), runtime.style(), dtype));
        defaults::with_options(runtime, rates, dtype)
    };
    Arc::clone(lock(&runtime.notes::<Knowledge>().rates).entry(dtype).or_insert_with(on_first_use))
}
