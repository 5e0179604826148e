//! Sub-group operations, which spare reductions and row kernels most of their barriers. A device uses them once they have
//! passed `kernels/sub_group_check.cl`, and stops if a program that has them fails to build.

use std::hash::Hash;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::fixed;
use super::fused::{self, GROUP_SIZE};
use crate::backend::Backend;
use crate::backend::opencl::{Arg, Grid, Program, Runtime, Source};
use crate::error::bail;
use crate::{Error, Result};

const CHECK: &str = include_str!("../../../../kernels/sub_group_check.cl");
const ENABLE: &str =
    "#define SUB_GROUPS 1\n#ifdef cl_khr_subgroups\n#pragma OPENCL EXTENSION cl_khr_subgroups : enable\n#endif\n";

/// Whether a device's programs use them, once that is known.
#[derive(Default)]
struct Verdict(OnceLock<AtomicBool>);

/// Like `Runtime::program`, for a source that tests `SUB_GROUPS`.
pub(super) fn program<K: Hash + Eq + Clone + Send + Sync + 'static>(
    runtime: &Runtime,
    key: K,
    source: impl Fn() -> Source,
) -> Result<Arc<Program>> {
    let mut key = (key, are_used(runtime)?);
    if key.1 {
        match runtime.program(&key, || enabled(source())) {
            Err(error @ Error::Build { .. }) => log::warn!("doing without sub-groups: {error}"),
            outcome => return outcome,
        }
        runtime.notes::<Verdict>().0.get().inspect(|are_used| are_used.store(false, Relaxed));
        key.1 = false;
    }
    runtime.program(&key, || {
        let source = source();
        Source { text: format!("#define SUB_GROUPS 0\n{}", source.text), ..source }
    })
}

fn enabled(source: Source) -> Source {
    Source { text: format!("{ENABLE}{}", source.text), sub_groups: true, ..source }
}

fn are_used(runtime: &Runtime) -> Result<bool> {
    let Verdict(verdict) = runtime.notes();
    if let Some(known) = verdict.get() {
        return Ok(known.load(Relaxed));
    }
    let passed = fixed::is_gpu(runtime)
        && runtime.sub_groups()
        && match check(runtime) {
            Ok(()) => {
                log::info!("sub-groups passed their check");
                true
            }
            Err(error @ (Error::OutOfMemory { .. } | Error::DeviceLost { .. })) => return Err(error),
            Err(error) => {
                log::warn!("doing without sub-groups: {error}");
                false
            }
        };
    Ok(verdict.get_or_init(|| passed.into()).load(Relaxed))
}

fn check(runtime: &Runtime) -> Result<()> {
    let name = "sub-group check";
    let program = runtime.program(&name, || enabled(fixed::source(runtime, name, &[], &[CHECK])))?;
    let (kernel, mut verdicts) = (program.kernel("check")?, [0; GROUP_SIZE]);
    let (buffer, group_size) = (runtime.upload(&verdicts)?, fused::group_size(kernel));
    runtime.launch(kernel, &[Arg::Buffer(&buffer)], Grid { groups: 1, group_size }, fixed::moving(group_size))?;
    runtime.download(&buffer, 0, &mut verdicts)?;
    if let Some(item) = verdicts[..group_size].iter().position(|&verdict| verdict != 1) {
        bail!(Unsupported, name, "work-item {item} of {group_size} got a wrong answer");
    }
    Ok(())
}
