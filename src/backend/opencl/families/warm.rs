//! While a device warms up: builds what each plan would need at other sizes.
//!
//! Another size may choose another kernel, or another program for the same expression. The general form stands in
//! for the latter, so only the GEMM builds some of those.

use super::{attention, gemm, general, indexed, linalg, normalize, reduce, scan, sort};
use crate::Result;
use crate::backend::opencl::Runtime;
use crate::plan::Plan;

pub(super) fn build_for_any_size(runtime: &Runtime, plan: &Plan<'_>) -> Result<()> {
    let fused = match plan {
        Plan::Map(plan) => Some(&plan.fused),
        Plan::Maps(plan) => Some(&plan.members[0].fused),
        Plan::Reduce(plan) => Some(&plan.fused),
        Plan::Normalize(plan) => Some(&plan.input),
        Plan::Sort(plan) => Some(&plan.input),
        _ => None,
    };
    fused.map(|fused| general::build_for(runtime, fused)).transpose()?;
    match plan {
        Plan::Reduce(plan) => reduce::build_for_any_size(runtime, plan),
        Plan::Normalize(plan) => normalize::build_for_any_size(runtime, plan),
        Plan::Sort(plan) => sort::build_for_any_size(runtime, plan),
        Plan::Gemm(plan) => {
            plan.with_epilogue_as_map(|map| general::build_for(runtime, &map.fused)).transpose()?;
            gemm::build_for_any_size(runtime, plan)
        }
        Plan::Attention(plan) => attention::build_for_any_size(runtime, plan),
        Plan::Gather(plan) => indexed::gather_scatter::build_for_any_size(runtime, plan, true),
        Plan::Scatter(plan) => indexed::gather_scatter::build_for_any_size(runtime, plan, false),
        Plan::Scan(plan) => scan::build_for_any_size(runtime, plan),
        Plan::Factor(plan) => linalg::build_for_any_size(runtime, plan),
        _ => Ok(()),
    }
}
