//! Launches `kernels/recurrence.cl`.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::fused::elementwise;
use super::{checks, common};
use crate::backend::opencl::{Arg, Cost, Grid, Program, Runtime, dtype_token};
use crate::plan::{Cell, HiddenProduct, Pass, Recurrence};
use crate::{DType, Result};

const RECURRENCE: &str = include_str!("../../../../kernels/recurrence.cl");

/// A small hidden state gets a work-group of this size, whose barriers cost less.
const SMALL_GROUP: usize = 64;
/// A product with one vector waits for each weight that it loads, and so takes many times as long as its flops would.
const SLOWDOWN: u64 = 16;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Job {
    length: u64,
    batch: u64,
    first_time: u64,
    steps: u32,
    hidden: u32,
    padded_hidden: u32,
    groups_per_example: u32,
    multiplies: u32,
    has_bias: u32,
    saves: u32,
    unused: u32,
}

pub(super) fn run(runtime: &Runtime, plan: &Recurrence<'_>) -> Result<()> {
    let &Recurrence { cell, dtype, batch, hidden, states, .. } = plan;
    checks::recurrence::steps(runtime, cell, dtype)?;
    let program = program(runtime, cell, dtype)?;
    let kernel = program.kernel(if plan.is_forward() { "forward" } else { "backward" })?;

    let (operand, bias, multiplies) = match plan.product {
        HiddenProduct::Computed { weight, bias } => (weight, bias, true),
        HiddenProduct::Given(products) => (products, None, false),
    };
    let largest_group = common::group_size_in_style(runtime, kernel);
    let group_size = if hidden <= SMALL_GROUP { largest_group.min(SMALL_GROUP) } else { largest_group };
    let groups_per_example = if multiplies || !common::is_gpu(runtime) { 1 } else { hidden.div_ceil(group_size) };
    let job = Job {
        length: plan.length as u64,
        batch: batch as u64,
        first_time: plan.times.start as u64,
        steps: plan.times.len() as u32,
        hidden: hidden as u32,
        padded_hidden: Recurrence::padded_hidden(hidden) as u32,
        groups_per_example: groups_per_example as u32,
        multiplies: multiplies.into(),
        has_bias: bias.is_some().into(),
        saves: matches!(plan.pass, Pass::Forward { saved: Some(_), .. }).into(),
        unused: 0,
    };

    // Another buffer stands in for one that is absent.
    let buffers = match plan.pass {
        Pass::Forward { input_gates, saved } => {
            &[operand, bias.unwrap_or(operand), states, input_gates, saved.unwrap_or(states)][..]
        }
        Pass::Backward { saved, state_gradients, input_gate_gradients, hidden_gate_gradients } => {
            let hidden_gate_gradients = hidden_gate_gradients.unwrap_or(input_gate_gradients);
            &[operand, states, saved, state_gradients, input_gate_gradients, hidden_gate_gradients]
        }
    };
    let args = Vec::from_iter([Arg::value(&job)].into_iter().chain(buffers.iter().copied().map(Arg::Buffer)));
    let grid = Grid { groups: batch * groups_per_example, group_size };
    let cost = Cost::new(plan.bytes() as u64, plan.flops()).as_slow_as(SLOWDOWN * plan.flops()).computed_in(dtype);
    runtime.launch(kernel, &args, grid, cost)
}

fn program(runtime: &Runtime, cell: Cell, dtype: DType) -> Result<Arc<Program>> {
    runtime.program(&("recurrence", cell, dtype), || {
        let width = if common::is_gpu(runtime) { 1 } else { 8 };
        let defines: [(_, &dyn std::fmt::Display); 4] = [
            ("DTYPE", &dtype_token(dtype)),
            ("LSTM", &u8::from(cell == Cell::Lstm)),
            ("WIDTH", &width),
            ("MAX_HIDDEN", &Recurrence::MAX_HIDDEN),
        ];
        common::source(runtime, cell.name(), &defines, &[&elementwise::functions(&[]), RECURRENCE])
    })
}
