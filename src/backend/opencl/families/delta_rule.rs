//! Launches `kernels/delta_rule.cl`.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::checks::{Tolerance, compare, small_numbers};
use super::common;
use crate::backend::Backend;
use crate::backend::opencl::{Arg, Cost, Grid, PRELUDE, Program, ProgramSource, Runtime};
use crate::plan::{DeltaRule, DeltaRuleSizes, Plan, Strided};
use crate::{DType, Result};

const DELTA_RULE: &str = include_str!("../../../../kernels/delta_rule.cl");

/// The work-items that share a column of the state in the GPU style, as in `delta_rule.cl`.
const LANES: usize = 8;
/// The most columns that a work-group keeps. A CPU's work-item keeps so many if they divide a value.
const COLUMNS: usize = 16;
/// Keys whose lengths round up to one multiple of this share a program.
const KEY_DIM_STEP: usize = 32;
/// The scan waits for its own sums, and so takes several times as long as its flops would.
const SLOWDOWN: u64 = 8;

/// The key of a program. `delta_rule.cl` explains the sizes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Variant {
    dtype: DType,
    key_dim: usize,
    items: usize,
    /// Those of a work-group.
    columns: usize,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Job {
    /// A `Strides` each for the queries, the keys, the values, the decays and the betas.
    strides: [[i64; 4]; 5],
    batches: u32,
    heads: u32,
    heads_per_key: u32,
    positions: u32,
    key_dim: u32,
    value_dim: u32,
    has_state: u32,
    unused: u32,
}

const _: () = assert!(size_of::<Job>() + size_of::<[u64; 8]>() <= 256, "the least that a device may allow");

pub(super) fn run(runtime: &Runtime, plan: &DeltaRule<'_>) -> Result<()> {
    let DeltaRuleSizes { key_dim, value_dim, .. } = plan.sizes();
    let dtype = plan.dtype();
    let key_dim = key_dim.next_multiple_of(KEY_DIM_STEP);
    let columns = if value_dim.is_multiple_of(COLUMNS) && !common::is_gpu(runtime) { COLUMNS } else { 1 };
    let variant = with_lanes(runtime, dtype, key_dim)?.unwrap_or(Variant { dtype, key_dim, items: 1, columns });
    if runtime.checks_every_kernel() {
        runtime.check_once(&variant, format_args!("gated_delta_rule in {dtype}"), || check(runtime, variant))?;
    }
    launch(runtime, plan, variant)
}

/// In the GPU style, the variant with the largest work-groups that the device runs.
fn with_lanes(runtime: &Runtime, dtype: DType, key_dim: usize) -> Result<Option<Variant>> {
    let info = runtime.info();
    let limit = if common::is_gpu(runtime) { info.max_group_size.min(info.max_item_sizes[0]) } else { 0 };
    for columns in (0..=COLUMNS.ilog2()).rev().map(|power| 1 << power) {
        let variant = Variant { dtype, key_dim, items: LANES * columns, columns };
        if variant.items <= limit && variant.items <= program(runtime, variant)?.kernel("scan")?.max_group_size() {
            return Ok(Some(variant));
        }
    }
    Ok(None)
}

fn launch(runtime: &Runtime, plan: &DeltaRule<'_>, variant: Variant) -> Result<()> {
    let DeltaRuleSizes { batches, heads, heads_per_key, positions, key_dim, value_dim } = plan.sizes();
    let operands = [&plan.queries, &plan.keys, &plan.values, &plan.log_decays, &plan.betas];
    let strides = |Strided { layout, .. }: &Strided<'_>| {
        [layout.offset as isize, layout.strides[0], layout.strides[1], layout.strides[2]].map(|number| number as i64)
    };
    let job = Job {
        strides: operands.map(strides),
        batches: batches as u32,
        heads: heads as u32,
        heads_per_key: heads_per_key as u32,
        positions: positions as u32,
        key_dim: key_dim as u32,
        value_dim: value_dim as u32,
        has_state: plan.state.is_some().into(),
        unused: 0,
    };
    // Another buffer stands in for a state that is absent.
    let others = [plan.state.unwrap_or(plan.values.buffer), plan.new_state, plan.output];
    let buffers = operands.map(|operand| operand.buffer).into_iter().chain(others);
    let args = Vec::from_iter([Arg::value(&job)].into_iter().chain(buffers.map(Arg::Buffer)));
    let grid = Grid { groups: batches * heads * value_dim.div_ceil(variant.columns), group_size: variant.items };
    let cost = Cost::new(plan.bytes() as u64, plan.flops()).as_slow_as(plan.flops().saturating_mul(SLOWDOWN));
    runtime.launch(program(runtime, variant)?.kernel("scan")?, &args, grid, cost.computed_in(variant.dtype))
}

fn program(runtime: &Runtime, variant: Variant) -> Result<Arc<Program>> {
    runtime.program(&variant, || source(variant))
}

fn source(Variant { dtype, key_dim, items, columns }: Variant) -> ProgramSource {
    let defines: [(_, &dyn std::fmt::Display); 4] =
        [("REAL", &common::real_type(dtype)), ("KEY_DIM", &key_dim), ("ITEMS", &items), ("WIDTH", &columns)];
    common::continued(ProgramSource::new(format!("gated_delta_rule {dtype}"), PRELUDE.into()), &defines, &[DELTA_RULE])
}

/// Two heads share their keys, over more than one chunk of positions. A first scan starts from zeros and fills every
/// row of the state, and a second continues from a given state with fewer rows.
fn check(runtime: &Runtime, variant: Variant) -> Result<()> {
    const POSITIONS: usize = 11;
    let dtype = variant.dtype;
    let value_dim = if variant.items == 1 { 2 * variant.columns } else { COLUMNS + 5 };
    for (key_dim, has_state) in [(variant.key_dim, false), (variant.key_dim - 3, true)] {
        compare(runtime, "gated_delta_rule", Tolerance::Rounding(dtype), |side| {
            let operand = |heads: usize, width: usize, scale: f32, seed: u64| {
                let values = small_numbers(heads * POSITIONS * width, seed).into_iter().map(|value| value * scale);
                side.array(&Vec::from_iter(values), &[1, heads, POSITIONS, width], dtype)
            };
            let queries = operand(1, key_dim, 1.0, 1)?;
            let keys = operand(1, key_dim, 1.0 / 32.0, 2)?;
            let values = operand(2, value_dim, 1.0, 3)?;
            let log_decays = operand(2, 1, 1.0 / 16.0, 4)?;
            let betas = operand(2, 1, 1.0 / 8.0, 5)?;
            let state = side.numbers(&[2, key_dim, value_dim], dtype, 6)?;
            let new_state = side.blank(&[2, key_dim, value_dim], dtype)?;
            let output = side.blank(&[POSITIONS, 2, value_dim], dtype)?;
            let plan = DeltaRule {
                queries: queries.strided(),
                keys: keys.strided(),
                values: values.strided(),
                log_decays: log_decays.strided(),
                betas: betas.strided(),
                state: has_state.then_some(&state.buffer),
                output: &output.buffer,
                new_state: &new_state.buffer,
            };
            if side.is_device {
                launch(runtime, &plan, variant)?;
            } else {
                side.run(Plan::DeltaRule(&plan))?;
            }
            side.read(&[&output, &new_state])
        })?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::gemm::tests::{cards::write_programs, open};
    use super::*;
    use crate::backend::opencl::KernelStyle;

    #[test]
    fn every_variant_agrees_with_plain_rust() {
        let Some(device) = open(KernelStyle::Gpu) else { return };
        for (key_dim, items, columns) in
            [(64, LANES * COLUMNS, COLUMNS), (32, 2 * LANES, 2), (32, 1, COLUMNS), (32, 1, 1)]
        {
            if items <= device.info().max_group_size {
                check(device.opencl().unwrap(), Variant { dtype: DType::F32, key_dim, items, columns }).unwrap();
            }
        }
    }

    #[test]
    #[ignore = "writes files for .ci/gemm-compilers"]
    fn write_the_programs_that_each_card_gets() {
        write_programs(|_, _| {
            let variant = |key_dim| Variant { dtype: DType::F32, key_dim, items: LANES * COLUMNS, columns: COLUMNS };
            Vec::from([128, 256].map(|key_dim| (format!("delta-rule-{key_dim}"), source(variant(key_dim)))))
        });
    }
}
