//! Joins the runtime and the kernel families, which know only the runtime, into a backend.

use std::sync::Arc;

use super::{KernelStyle, Runtime, families};
use crate::backend::{Backend, Counters};
use crate::buffer::{Buffer, Pool};
use crate::plan::{Expression, Plan};
use crate::{DeviceInfo, Result};

impl Backend for Runtime {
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

    fn most_maps_in_a_launch(&self, expression: &Expression) -> Result<usize> {
        families::multi_tensor::most_members(self, expression)
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        self.take_buffer(bytes)
    }

    fn upload(&self, data: &[u8]) -> Result<Buffer> {
        let buffer = self.allocate(data.len())?;
        self.write(buffer.block(), data)?;
        Ok(buffer)
    }

    fn download(&self, buffer: &Buffer, offset: usize, into: &mut [u8]) -> Result<()> {
        self.read(buffer.block(), offset, into)
    }

    fn run(&self, plan: &Plan<'_>) -> Result<()> {
        families::run(self, plan)
    }

    fn synchronize(&self) -> Result<()> {
        self.finish()
    }

    fn is_warming_up(&self) -> bool {
        Runtime::is_warming_up(self)
    }

    fn work_items_to_fill(&self) -> Option<usize> {
        (self.style() == KernelStyle::Gpu).then_some(512 * self.info.cores())
    }
}
