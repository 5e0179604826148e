//! The two forms of a kernel whose input is a fused expression, such as a reduction.
//!
//! In its own program the kernel computes the expression as it goes. In the general form a map stores the expression,
//! and the kernel's *fixed* program reads that. Both forms combine the same values in the same order.

use std::hash::Hash;
use std::sync::Arc;

use super::common::{is_gpu, sub_groups};
use super::{general, map};
use crate::Result;
use crate::backend::Backend;
use crate::backend::opencl::{Program, ProgramSource, Readiness, Runtime};
use crate::buffer::Buffer;
use crate::layout::Layout;
use crate::plan::{Fused, Map, Strided};

/// The most scratch memory that the general form takes, and the most as a share of the device's.
const MOST_SCRATCH_BYTES: u64 = 64 << 20;
const LEAST_SHARES_OF_MEMORY: u64 = 32;

pub(super) enum Form {
    Own(Arc<Program>),
    Stored(Storing),
}

/// Which map takes an expression that its kernel does not compute.
#[derive(Clone, Copy)]
pub(super) enum Storing {
    /// The general one, until the kernel's own program is ready.
    ForNow,
    /// Any, since the kernel's own program will never be used.
    ForGood,
}

/// Whether there is room to store the expression.
pub(super) fn fits_scratch(runtime: &Runtime, fused: &Fused<'_>) -> bool {
    let info = runtime.info();
    let most = MOST_SCRATCH_BYTES.min(info.global_memory / LEAST_SHARES_OF_MEMORY).min(info.max_allocation);
    (fused.numel() as u64).saturating_mul(fused.dtype().size() as u64) <= most
}

/// For programs that come from [`sub_groups::program`]. `key` and `source` are what `own` gives it.
pub(super) fn choose<K: Hash + Eq + Clone + Send + Sync + 'static>(
    runtime: &Runtime,
    fused: &Fused<'_>,
    key: K,
    source: impl Fn() -> ProgramSource,
    own: impl FnOnce() -> Result<Arc<Program>>,
    fixed: impl FnOnce() -> Result<Arc<Program>>,
) -> Result<Form> {
    // On a GPU the order depends on the sizes of work-groups and sub-groups, which the compiler picks for each program.
    let fixed = is_gpu(runtime).then(fixed).transpose()?;
    let has_sub_groups = fixed.as_ref().is_some_and(|fixed| fixed.has_sub_groups());
    let source = || sub_groups::with_choice(has_sub_groups, source());
    let own = match runtime.own_program(&(key, has_sub_groups), || general::stakes_of_prologue(runtime, fused), source)
    {
        Readiness::Ready(program) => program,
        Readiness::BuildNow => own()?,
        Readiness::NotYet => return Ok(Form::Stored(Storing::ForNow)),
    };
    let keeps_the_order = fixed.is_none_or(|fixed| sub_groups::have_one_order(&own, &fixed));
    Ok(if keeps_the_order { Form::Own(own) } else { Form::Stored(Storing::ForGood) })
}

impl Storing {
    pub fn run(self, runtime: &Runtime, map: &Map<'_>) -> Result<()> {
        match self {
            Storing::ForNow => map::run_without_earning(runtime, map),
            Storing::ForGood => map::run(runtime, map),
        }
    }

    /// Stores the expression's one result in `buffer`.
    pub fn store(self, runtime: &Runtime, fused: &Fused<'_>, buffer: &Buffer, layout: Layout) -> Result<()> {
        let output = Strided { buffer, dtype: fused.dtype(), layout };
        self.run(runtime, &Map { fused: Fused { ..*fused }, outputs: &[output] })
    }

    /// As `store`, in a new buffer.
    pub fn store_in_scratch(self, runtime: &Runtime, fused: &Fused<'_>, layout: Layout) -> Result<Buffer> {
        let scratch = runtime.allocate(fused.numel() * fused.dtype().size())?;
        self.store(runtime, fused, &scratch, layout).map(|()| scratch)
    }
}
