//! Sub-group operations, which spare reductions and row kernels most of their barriers. A device uses them once they have
//! passed `kernels/checks/sub_groups.cl`, and stops if a program that has them fails to build or fails its own check.

use std::hash::Hash;
use std::sync::Arc;

use crate::backend::Backend;
use crate::backend::opencl::families::checks;
use crate::backend::opencl::families::common::{self, GROUP_SIZE};
use crate::backend::opencl::{Arg, Grid, Kernel, Program, ProgramSource, Runtime};
use crate::{Error, Result};

const NAME: &str = "sub-group arithmetic";
const CHECK: &str = include_str!("../../../../../kernels/checks/sub_groups.cl");
const ENABLE: &str =
    "#define SUB_GROUPS 1\n#ifdef cl_khr_subgroups\n#pragma OPENCL EXTENSION cl_khr_subgroups : enable\n#endif\n";

/// Like `Runtime::program`, for a source that tests `SUB_GROUPS`. `check_kernel` is its check on first use, and is told
/// whether sub-groups are in use.
pub(crate) fn program<K: Hash + Eq + Clone + Send + Sync + 'static>(
    runtime: &Runtime,
    key: K,
    check_kernel: impl Fn(bool) -> Result<()>,
    source: impl Fn() -> ProgramSource,
) -> Result<Arc<Program>> {
    let are_used = common::is_gpu(runtime) && runtime.sub_groups() && runtime.passes(&NAME, NAME, || check(runtime))?;
    let mut key = (key, are_used);
    if are_used {
        match check_kernel(true).and_then(|()| runtime.program(&key, || with_choice(true, source()))) {
            Err(error @ (Error::Build { .. } | Error::Unsupported { .. })) => runtime.rule_out(&NAME, NAME, &error),
            outcome => return outcome,
        }
        key.1 = false;
    }
    check_kernel(false)?;
    runtime.program(&key, || with_choice(false, source()))
}

/// Tells a source whether to use sub-groups.
pub(crate) fn with_choice(sub_groups: bool, source: ProgramSource) -> ProgramSource {
    let choice = if sub_groups { ENABLE } else { "#define SUB_GROUPS 0\n" };
    ProgramSource { text: format!("{choice}{}", source.text), sub_groups, ..source }
}

/// Whether two programs with the same kernels combine their work-items' values in the same order.
pub(crate) fn have_one_order(left: &Program, right: &Program) -> bool {
    let sizes = |program: &Program, kernel: &Kernel| {
        (common::group_size(kernel), program.has_sub_groups().then(|| kernel.lanes()))
    };
    let agrees =
        |kernel: &Kernel| right.kernel(kernel.function()).is_ok_and(|twin| sizes(left, kernel) == sizes(right, twin));
    left.kernels().iter().all(agrees)
}

fn check(runtime: &Runtime) -> Result<()> {
    let name = "sub-group check";
    let program = runtime.program(&name, || with_choice(true, common::source(runtime, name, &[], &[CHECK])))?;
    let kernel = program.kernel("check")?;
    let mut verdicts = [0; GROUP_SIZE];
    let buffer = runtime.upload(&verdicts)?;
    let group_size = common::group_size(kernel);
    runtime.launch(kernel, &[Arg::Buffer(&buffer)], Grid { groups: 1, group_size }, common::moving(group_size))?;
    runtime.download(&buffer, 0, &mut verdicts)?;
    checks::judge(runtime, name, verdicts[..group_size].iter().map(|&verdict| verdict == 1))
}
