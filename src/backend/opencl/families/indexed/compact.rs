//! Launches `kernels/indexed/compact.cl`.

use crate::Result;
use crate::backend::opencl::families::checks;
use crate::backend::opencl::families::common::{self, GROUP_SCAN, VECTORS};
use crate::backend::opencl::{Arg, Grid, Runtime};
use crate::plan::Compact;

const COMPACT: &str = include_str!("../../../../../kernels/indexed/compact.cl");

pub(crate) fn run(runtime: &Runtime, plan: &Compact<'_>) -> Result<()> {
    let Compact { mask, length, ends, output } = *plan;
    checks::indexed::compact(runtime)?;
    let program = runtime.program(&"compact", || {
        let defines: [(_, &dyn std::fmt::Display); 5] = [
            ("TILE", &Compact::TILE),
            ("WIDTH", &16),
            ("SCANNED", &"int"),
            ("COMBINE(x, y)", &"((x) + (y))"),
            ("IDENTITY", &0),
        ];
        common::source(runtime, "compact", &defines, &[VECTORS, GROUP_SCAN, COMPACT])
    })?;
    let kernel = program.kernel("compact")?;
    let group_size = common::group_size_in_style(runtime, kernel);
    let counts_only = ends.is_none();
    let job = [length as u64, counts_only.into()];
    let args = [Arg::value(&job), Arg::Buffer(mask), Arg::Buffer(ends.unwrap_or(mask)), Arg::Buffer(output)];
    runtime.launch(kernel, &args, Grid { groups: length.div_ceil(Compact::TILE), group_size }, common::moving(length))
}
