//! What the profiler says about a plan, in the words that the OpenCL backend uses.

use crate::backend::{Activity, Work};
use crate::plan::{Normalize, Plan};

pub(super) fn describe(plan: &Plan<'_>) -> Work {
    let (name, bytes, flops) = match plan {
        Plan::Map(plan) => {
            let written = plan.outputs.iter().map(|output| output.dtype.size() * output.layout.numel());
            let bytes = plan.fused.bytes_read().saturating_add(written.sum());
            (plan.fused.expression.name("map", true), bytes, plan.fused.flops())
        }
        Plan::Maps(plan) => (plan.members[0].fused.expression.name("maps", true), plan.bytes(), plan.flops()),
        Plan::Reduce(plan) => {
            let family = format!("{:?}", plan.reduction).to_lowercase();
            (plan.fused.expression.name(&family, false), plan.fused.bytes_read(), plan.fused.flops())
        }
        Plan::Normalize(Normalize { kind, input, .. }) => {
            (input.name(kind.name()), input.bytes_read().saturating_add(input.numel() * input.dtype().size()), 0)
        }
        Plan::Gather(plan) => ("gather".into(), 2 * plan.list.bytes(), 0),
        Plan::Scatter(plan) => ("scatter".into(), 2 * plan.list.bytes(), 0),
        Plan::ScatterAdd(plan) => ("scatter_add".into(), 3 * plan.operands.list.bytes(), 0),
        Plan::Compact(plan) => ("compact".into(), plan.length, 0),
        Plan::Scan(plan) => (plan.name().into(), 2 * plan.input.bytes(), 0),
        Plan::Sort(plan) => (plan.input.name("sort"), plan.input.bytes_read(), 0),
        Plan::Fourier(plan) => ("fft".into(), plan.bytes(), 0),
        Plan::Factor(plan) => (format!("{}({})", plan.name(), plan.operands[0].dtype), plan.bytes(), 0),
        Plan::MaxPool(plan) => ("max_pool".into(), plan.input.bytes(), 0),
        Plan::Unpool(plan) => ("unpool".into(), plan.window.pixels() * plan.window.channels * plan.dtype.size(), 0),
        Plan::Expand(plan) => (format!("expand({})", plan.part.format), plan.bytes(), 0),
        Plan::Recurrence(plan) => (format!("{}({})", plan.cell.name(), plan.dtype), plan.bytes(), plan.flops()),
        Plan::DeltaRule(plan) => (format!("gated_delta_rule({})", plan.dtype()), plan.bytes(), plan.flops()),
        Plan::Attention(plan) => (format!("attention({})", plan.queries.dtype), plan.bytes(), plan.flops()),
        Plan::AttentionBackward(_) => unreachable!("only the GPU style saves the statistics for it"),
        Plan::Gemm(plan) => {
            let name = match (&plan.product.windowed, plan.product.routes) {
                (Some(_), _) => "conv",
                (_, Some(_)) => "experts",
                _ => "gemm",
            };
            (format!("{name}({})", plan.dtype), plan.bytes(), (plan.product.work() as u64).saturating_mul(2))
        }
    };
    Work { activity: Activity::Kernel, name: name.into(), bytes: bytes as u64, flops }
}
