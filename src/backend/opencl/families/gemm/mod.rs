//! Matrix products: choose a kernel, and step down to the next while one fails. `docs/gemm.md` has the whole story.

mod blocks;
pub(super) mod check;
mod choose;
pub(super) mod defaults;
mod epilogue;
mod launch;
pub(super) mod method;
pub(super) mod source;
#[cfg(test)]
mod tests;
mod tune;
mod variant;

use std::sync::{Arc, Mutex};

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

pub(crate) use tune::tune;
pub use tune::{Trial, TuneProgress, TuneReport};

use crate::backend::Backend;
use crate::backend::opencl::Runtime;
use crate::layout::Layout;
use crate::plan::gemm::{Gemm, Product};
use crate::sync::lock;
use crate::{DType, Error, Result};
use choose::{Choice, Chooser};
use defaults::Rated;
use method::Method;
use variant::Variant;

/// Kernels count batches and work-groups in 32 bits.
const MOST_BATCHES: usize = 1 << 24;
const MOST_BATCHED_RESULTS: u64 = 1 << 32;

/// What one device has learnt about its kernels.
#[derive(Default)]
struct Knowledge {
    /// From the tuning file or the defaults, on a dtype's first use.
    rates: Mutex<FxHashMap<DType, Arc<[Rated]>>>,
    failed: Mutex<FxHashSet<Variant>>,
    expressions: epilogue::Expressions,
}

pub(super) fn run(runtime: &Runtime, gemm: &Gemm<'_>) -> Result<()> {
    let product = &gemm.product;
    let axes = || product.batch.iter().map(|axis| axis.size).enumerate();
    let run_part =
        |axis, start, len| run(runtime, &Gemm { product: product.narrow(axis, start, len), epilogue: None, ..*gemm });
    let finish_apart = || gemm.with_epilogue_as_map(|map| super::map::run(runtime, &map)).unwrap_or(Ok(()));
    // Kernels take two batch axes. More are rare, and the shortest are looped over here.
    if let Some((axis, size)) = axes().min_by_key(|&(_, size)| size).filter(|_| product.batch.len() > 2) {
        (0..size).try_for_each(|position| run_part(axis, position, 1))?;
        return finish_apart();
    }
    let is_too_many = product.batches() > MOST_BATCHES || product.results() as u64 > MOST_BATCHED_RESULTS;
    if let Some((axis, size)) = axes().next().filter(|_| is_too_many) {
        run_part(axis, 0, size / 2)?;
        run_part(axis, size / 2, size - size / 2)?;
        return finish_apart();
    }

    let attempt = |gemm: &Gemm<'_>, choice| {
        check::once(runtime, choice, gemm.epilogue)?;
        launch::run(runtime, gemm, choice)
    };
    let dtypes = [gemm.dtype, gemm.b_dtype].map(DType::wrapping);
    let Some(epilogue) = gemm.epilogue else {
        return with_best(runtime, dtypes, product, |choice| attempt(gemm, choice)).map(drop);
    };

    // An expression that cannot be fused runs afterwards, on the same kernel's result, and so gives the same values.
    let expressions = &runtime.notes::<Knowledge>().expressions;
    let may_fuse =
        launch::FUSED_ARGUMENT_BYTES <= runtime.info().max_parameter_size && expressions.admit(epilogue.expression);
    let is_fused = with_best(runtime, dtypes, product, |choice| {
        let apart = || attempt(&Gemm { epilogue: None, ..gemm.clone() }, choice).map(|()| false);
        match may_fuse.then(|| attempt(gemm, choice)) {
            None => apart(),
            Some(Ok(())) => Ok(true),
            Some(Err(error @ (Error::OutOfMemory { .. } | Error::DeviceLost { .. }))) => Err(error),
            Some(Err(error)) => apart().inspect(|_| {
                log::warn!("matmul: running {} apart: {error}", epilogue.expression.name("epilogue", false));
                expressions.refuse(epilogue.expression);
            }),
        }
    })?;
    if is_fused { Ok(()) } else { finish_apart() }
}

/// Names the kernel that a large product of this dtype gets, once it has been built and has passed its check.
pub(crate) fn kernel_name(runtime: &Runtime, dtype: DType) -> Result<String> {
    let square = Layout::contiguous(&[4096, 4096]);
    with_best(runtime, [dtype.wrapping(); 2], &Product::new(&square, &square, None), |choice| {
        check::once(runtime, choice, None)?;
        launch::prepare(runtime, choice.variant, None).map(|_| choice.variant.method.to_string())
    })
}

/// Whether products of this dtype may run on matrix units whose sums of whole numbers are not exact.
pub(crate) fn has_inexact_sums(runtime: &Runtime, dtype: DType) -> bool {
    rates(runtime, dtype).iter().any(|rated| rated.method.has_inexact_sums(dtype))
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
    let mut failed = SmallVec::<[Variant; 1]>::new();
    let mut has_scratch = true;
    loop {
        let choice = {
            let failed_before = lock(failed_before);
            let is_usable = &|variant| !failed_before.contains(&variant) && !failed.contains(&variant);
            let info = runtime.info();
            let style = runtime.style();
            Chooser {
                info,
                style,
                integer_dots: runtime.integer_dots(),
                dtype,
                b_dtype,
                rates: &rates,
                is_usable,
                has_scratch,
            }
            .choose(product)
        };
        let method = choice.variant.method;
        match attempt(choice) {
            // Had nothing worked, the fault might have been a passing one, and not those kernels'.
            Ok(outcome) => {
                failed.into_iter().for_each(|variant| _ = lock(failed_before).insert(variant));
                return Ok(outcome);
            }
            Err(error @ Error::OutOfMemory { .. })
                if has_scratch && (choice.splits > 1 || method.uses_matrix_units()) =>
            {
                log::warn!("matmul: doing without scratch buffers: {error}");
                has_scratch = false;
            }
            Err(error @ (Error::OutOfMemory { .. } | Error::DeviceLost { .. })) => return Err(error),
            Err(error) if failed.contains(&choice.variant) || (method == Method::Direct && choice.splits == 1) => {
                return Err(error);
            }
            Err(error) => {
                log::warn!("matmul: stepping down from {method} for {dtype}: {error}");
                failed.push(choice.variant);
            }
        }
    }
}

fn rates(runtime: &Runtime, dtype: DType) -> Arc<[Rated]> {
    let first_use =
        || tune::stored(runtime, dtype).unwrap_or_else(|| defaults::rates(runtime.info(), runtime.style(), dtype));
    Arc::clone(lock(&runtime.notes::<Knowledge>().rates).entry(dtype).or_insert_with(|| first_use().into()))
}
