//! The plain-Rust backend: the fallback where there is no OpenCL, and the witness that kernels are checked against.

mod attention;
mod delta_rule;
mod describe;
mod fourier;
mod fused;
mod gemm;
mod halves;
mod indexed;
mod lanes;
mod linalg;
mod map;
mod max_pool;
mod memory;
mod normalize;
mod quantized;
mod recurrence;
mod reduce;
mod scan;
mod sort;
mod tasks;
mod walk;

use std::sync::Arc;

use super::{Backend, Counters, Work};
use crate::buffer::{Buffer, Pool};
use crate::plan::{Expression, Maps, Plan};
use crate::{DeviceInfo, DeviceOptions, Result};
use memory::{HostBlock, read, write};

pub(crate) struct PlainRust {
    info: DeviceInfo,
    pool: Arc<Pool>,
    counters: Counters,
    fuses: bool,
}

impl PlainRust {
    pub fn new(options: &DeviceOptions) -> PlainRust {
        let info = DeviceInfo::host();
        // `Device::cpu` cannot fail. Every other way to open a device has refused a wrong setting already.
        let max_idle_bytes = options.idle_cap().inspect_err(|error| log::warn!("{error}")).unwrap_or(None);
        PlainRust {
            pool: Pool::new(&info, max_idle_bytes),
            info,
            counters: Counters::default(),
            fuses: options.fuses(),
        }
    }
}

impl Backend for PlainRust {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    fn counters(&self) -> &Counters {
        &self.counters
    }

    fn fuses(&self) -> bool {
        self.fuses
    }

    fn most_maps_in_a_launch(&self, _: &Expression) -> Result<usize> {
        Ok(Maps::MAX_MEMBERS)
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        self.pool.take(bytes, |capacity| {
            let retry = || {
                self.pool.empty();
                HostBlock::new(capacity)
            };
            let refused = || self.pool.out_of_memory(bytes, "the system's allocator refused".into());
            HostBlock::new(capacity).or_else(retry).ok_or_else(refused)
        })
    }

    fn upload(&self, data: &[u8]) -> Result<Buffer> {
        let _timing = self.counters.recorder.time(|| Work::transfer("upload", data.len()));
        let buffer = self.allocate(data.len())?;
        write(&buffer).elements::<u8>()[..data.len()].copy_from_slice(data);
        Ok(buffer)
    }

    fn download(&self, buffer: &Buffer, offset: usize, into: &mut [u8]) -> Result<()> {
        let _timing = self.counters.recorder.time(|| Work::transfer("download", into.len()));
        self.counters.waits.increment();
        into.copy_from_slice(&read(buffer).elements::<u8>()[offset..][..into.len()]);
        Ok(())
    }

    fn run(&self, plan: &Plan<'_>) -> Result<()> {
        let _timing = self.counters.recorder.time(|| describe::describe(plan));
        self.counters.launches.increment();
        match plan {
            Plan::Map(plan) => map::run(plan),
            Plan::Maps(plan) => plan.members.iter().for_each(|member| member.with_exact_copies(|map| map::run(&map))),
            Plan::Reduce(plan) => reduce::run(plan),
            Plan::Gemm(plan) => {
                gemm::run(plan)?;
                plan.with_epilogue_as_map(|epilogue| map::run(&epilogue));
            }
            Plan::Attention(plan) => attention::run(plan),
            Plan::AttentionBackward(_) => unreachable!("only the GPU style saves the statistics for it"),
            Plan::Normalize(plan) => normalize::run(plan)?,
            Plan::Gather(plan) => indexed::gather_scatter::gather(plan),
            Plan::Scatter(plan) => indexed::gather_scatter::scatter(plan),
            Plan::ScatterAdd(plan) => indexed::scatter_add::run(plan)?,
            Plan::Compact(plan) => indexed::compact::run(plan),
            Plan::Scan(plan) => scan::run(plan)?,
            Plan::Sort(plan) => sort::run(plan)?,
            Plan::Fourier(plan) => fourier::run(plan)?,
            Plan::Factor(plan) => linalg::run(plan)?,
            Plan::MaxPool(plan) => max_pool::run(plan)?,
            Plan::Unpool(plan) => max_pool::unpool(plan)?,
            Plan::Recurrence(plan) => recurrence::run(plan)?,
            Plan::DeltaRule(plan) => delta_rule::run(plan),
            Plan::Expand(plan) => quantized::expand(plan),
        }
        Ok(())
    }

    fn synchronize(&self) -> Result<()> {
        self.counters.waits.increment();
        Ok(())
    }
}
