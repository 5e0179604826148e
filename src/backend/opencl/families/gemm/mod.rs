//! Matrix products: choose a kernel, and step down to the next while one fails. `docs/gemm.md` has the whole story.

mod check;
mod choose;
mod defaults;
mod launch;
mod method;
#[cfg(test)]
mod tests;
mod tune;
mod variant;

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub(crate) use tune::tune;
pub use tune::{Trial, TuneProgress, TuneReport};

use crate::backend::Backend;
use crate::backend::opencl::Runtime;
use crate::layout::Layout;
use crate::plan::gemm::{Gemm, Product, arithmetic};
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
pub(crate) struct Knowledge {
    /// From the tuning file or the defaults, on a dtype's first use.
    rates: Mutex<FxHashMap<DType, Arc<[Rated]>>>,
    /// True once a variant has passed its check, false once it has failed in any way.
    verdicts: Mutex<FxHashMap<Variant, bool>>,
}

pub(super) fn run(runtime: &Runtime, gemm: &Gemm<'_>) -> Result<()> {
    let product = &gemm.product;
    let axes = || product.batch.iter().map(|axis| axis.size).enumerate();
    let run_part = |axis, start, len| run(runtime, &Gemm { product: product.narrow(axis, start, len), ..*gemm });
    // Kernels take two batch axes. More are rare, and the shortest are looped over here.
    if let Some((axis, size)) = axes().min_by_key(|&(_, size)| size).filter(|_| product.batch.len() > 2) {
        return (0..size).try_for_each(|position| run_part(axis, position, 1));
    }
    let is_too_many = product.batches() > MOST_BATCHES || product.results() as u64 > MOST_BATCHED_RESULTS;
    if let Some((axis, size)) = axes().next().filter(|_| is_too_many) {
        return run_part(axis, 0, size / 2).and_then(|()| run_part(axis, size / 2, size - size / 2));
    }
    with_best(runtime, arithmetic(gemm.dtype), product, |choice| launch::run(runtime, gemm, choice)).map(drop)
}

/// Names the kernel that a large product of this dtype gets, once it has been built and has passed its check.
pub(crate) fn kernel_name(runtime: &Runtime, dtype: DType) -> Result<String> {
    let square = Layout::contiguous(&[4096, 4096]);
    let builds = |choice: Choice| launch::prepare(runtime, choice.variant).map(drop);
    let choice = with_best(runtime, arithmetic(dtype), &Product::new(&square, &square, None), builds)?;
    Ok(choice.variant.method.to_string())
}

/// Calls `attempt` with one choice after another, best first, until it succeeds.
fn with_best(
    runtime: &Runtime,
    dtype: DType,
    product: &Product,
    attempt: impl Fn(Choice) -> Result<()>,
) -> Result<Choice> {
    let verdicts = &runtime.gemm.verdicts;
    let rates = rates(runtime, dtype);
    let (mut failed, mut has_scratch) = (SmallVec::<[Variant; 1]>::new(), true);
    loop {
        let (choice, is_checked) = {
            let verdicts = lock(verdicts);
            let is_usable = &|variant| verdicts.get(&variant) != Some(&false) && !failed.contains(&variant);
            let (info, shape) = (runtime.info(), runtime.shape());
            let choice = Chooser { info, shape, dtype, rates: &rates, is_usable, has_scratch }.choose(product);
            (choice, !choice.variant.method.uses_tensor_cores() || verdicts.contains_key(&choice.variant))
        };
        let Variant { method, along_k, .. } = choice.variant;
        let check = || {
            check::check(runtime, method, dtype, along_k)?;
            log::info!("matmul: {method} passed its check for {dtype}");
            lock(verdicts).insert(choice.variant, true);
            Ok(())
        };
        match if is_checked { Ok(()) } else { check() }.and_then(|()| attempt(choice)) {
            // Had nothing worked, the fault might have been a passing one, and not those kernels'.
            Ok(()) => {
                failed.into_iter().for_each(|variant| _ = lock(verdicts).insert(variant, false));
                return Ok(choice);
            }
            Err(error @ Error::OutOfMemory { .. })
                if has_scratch && (choice.splits > 1 || method.uses_tensor_cores()) =>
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
        || tune::stored(runtime, dtype).unwrap_or_else(|| defaults::rates(runtime.info(), runtime.shape(), dtype));
    Arc::clone(lock(&runtime.gemm.rates).entry(dtype).or_insert_with(|| first_use().into()))
}
