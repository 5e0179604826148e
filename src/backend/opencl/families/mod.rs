//! Kernel families: each turns one kind of plan into source text and launches.

mod attention;
mod checks;
mod common;
mod delta_rule;
mod fourier;
mod fused;
pub(crate) mod gemm;
mod general;
mod indexed;
mod linalg;
mod map;
mod max_pool;
pub(super) mod multi_tensor;
mod normalize;
mod prologue;
mod quantized;
mod recurrence;
mod reduce;
mod scan;
mod sort;
#[cfg(test)]
mod tests;
mod warm;

use super::Runtime;
use crate::Result;
use crate::plan::Plan;

pub(super) fn run(runtime: &Runtime, plan: &Plan<'_>) -> Result<()> {
    // This comes first, so that a failure leaves the plan's buffers as they were.
    if runtime.is_warming_up() {
        warm::build_for_any_size(runtime, plan)?;
    }
    match plan {
        Plan::Map(plan) => map::run(runtime, plan),
        Plan::Maps(plan) => multi_tensor::run(runtime, plan),
        Plan::Reduce(plan) => reduce::run(runtime, plan),
        Plan::Gemm(plan) => gemm::run(runtime, plan),
        Plan::Attention(plan) => attention::run(runtime, plan),
        Plan::AttentionBackward(plan) => attention::run_backward(runtime, plan),
        Plan::Normalize(plan) => normalize::run(runtime, plan),
        Plan::Gather(plan) => indexed::gather_scatter::run(runtime, plan, true),
        Plan::Scatter(plan) => indexed::gather_scatter::run(runtime, plan, false),
        Plan::ScatterAdd(plan) => indexed::scatter_add::run(runtime, plan),
        Plan::Compact(plan) => indexed::compact::run(runtime, plan),
        Plan::Scan(plan) => scan::run(runtime, plan),
        Plan::Sort(plan) => sort::run(runtime, plan),
        Plan::Fourier(plan) => fourier::run(runtime, plan),
        Plan::Factor(plan) => linalg::run(runtime, plan),
        Plan::MaxPool(plan) => max_pool::run(runtime, plan),
        Plan::Unpool(plan) => max_pool::unpool(runtime, plan),
        Plan::Recurrence(plan) => recurrence::run(runtime, plan),
        Plan::DeltaRule(plan) => delta_rule::run(runtime, plan),
        Plan::Expand(plan) => quantized::expand(runtime, plan),
    }
}
