//! An open device: its queue, its buffers and its programs.

mod build;
mod exit;
mod launch;
mod programs;
mod recovery;
mod stream;
#[cfg(test)]
mod tests;
mod transfer;
mod user;

use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

pub(crate) use build::{Kernel, Program, Source};
pub(crate) use launch::{Cost, Grid};
pub(crate) use user::{Parameter, Signature, Space, UserProgram};

use super::handles::{Context, Memory};
use super::{CacheFolder, Found, families};
use crate::backend::{Backend, Buffer, Counters, Pool};
use crate::error::bail;
use crate::plan::Plan;
use crate::sync::lock;
use crate::{DeviceInfo, DeviceKind, Error, Result, settings};
use programs::Programs;
use stream::Stream;

/// Which of each family's two kernels to use. Either is right on any device; one is much faster.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum KernelShape {
    /// Many small work-items that share local memory.
    Gpu,
    /// Few work-items, each with a contiguous chunk, and no barriers.
    Cpu,
}

impl KernelShape {
    /// The shape that `CLTENSOR_KERNELS` forces, if it is set.
    pub fn from_settings() -> Result<Option<KernelShape>> {
        match settings::text(settings::KERNELS).map(|value| value.to_lowercase()).as_deref() {
            None => Ok(None),
            Some("gpu") => Ok(Some(KernelShape::Gpu)),
            Some("cpu") => Ok(Some(KernelShape::Cpu)),
            Some(other) => {
                bail!(InvalidArgument, settings::KERNELS, "\"{other}\" is neither gpu nor cpu; correct or unset it")
            }
        }
    }
}

pub(crate) struct Runtime {
    info: DeviceInfo,
    shape: KernelShape,
    /// Everything about the device and its driver that a cached file depends on.
    identity: String,
    cache: Option<CacheFolder>,
    /// How many callers are inside `without_storing`.
    not_storing: AtomicU64,
    stream: Arc<Mutex<Stream>>,
    context: Arc<Context>,
    pool: Arc<Pool>,
    programs: Programs,
    counters: Arc<Counters>,
    pub(super) gemm: families::gemm::Knowledge,
    /// Bytes asked of the driver since the last wait for that reason.
    created_bytes: AtomicU64,
    /// Set for good once the device is lost.
    lost: OnceLock<Error>,
}

impl Runtime {
    pub fn open(found: &Found, shape: Option<KernelShape>, cache: Option<CacheFolder>) -> Result<Runtime> {
        let info = found.info.clone();
        if let Some(problem) = &info.problem {
            bail!(Unsupported, "open", "{problem}");
        }
        let suited = if info.kind == DeviceKind::OpenClCpu { KernelShape::Cpu } else { KernelShape::Gpu };
        let (context, counters) = (Context::new(found.id)?, Arc::default());
        let DeviceInfo { name, vendor, version, driver_version, platform, .. } = &info;
        let identity: [&str; 9] = [
            concat!("cltensor ", env!("CARGO_PKG_VERSION")),
            platform,
            &found.platform_version,
            vendor,
            name,
            version,
            driver_version,
            &info.extensions.join(" "),
            &format!("work-groups of {}", info.max_group_size),
        ];
        log::info!("opened {} ({name}), driver {driver_version}", info.selector);
        Ok(Runtime {
            shape: shape.unwrap_or(suited),
            identity: identity.join("\n"),
            cache,
            not_storing: AtomicU64::new(0),
            stream: Arc::new(Mutex::new(Stream::new(&context, &counters)?)),
            context,
            pool: Pool::new(&info),
            programs: Programs::default(),
            counters,
            gemm: Default::default(),
            created_bytes: AtomicU64::new(0),
            lost: OnceLock::new(),
            info,
        })
    }

    pub fn shape(&self) -> KernelShape {
        self.shape
    }

    /// Names the crate's version, the device and its driver. A file that was stored under another identity is stale.
    pub fn identity(&self) -> &str {
        &self.identity
    }

    pub fn cache(&self) -> Option<&CacheFolder> {
        self.cache.as_ref()
    }

    pub fn raw_queue(&self) -> *mut c_void {
        self.drain_when_this_thread_ends();
        lock(&self.stream).lend()
    }

    pub fn raw_buffer(buffer: &Buffer) -> *mut c_void {
        buffer.block::<Memory>().raw()
    }

    fn create(&self, bytes: usize) -> Result<Memory> {
        // A released buffer lives on while queued work uses it, so a host that ran far ahead could fill the device
        // behind the pool's back.
        if self.created_bytes.fetch_add(bytes as u64, Relaxed) + bytes as u64 > self.info.global_memory / 8 {
            self.created_bytes.store(0, Relaxed);
            self.synchronize()?;
        }
        self.attempt(bytes, || Memory::new(&self.context, bytes))
    }
}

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

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        self.check_alive()?;
        self.pool.take(bytes, |capacity| self.create(capacity))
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
        self.attempt(0, || lock(&self.stream).finish())
    }

    fn maps_in_place(&self) -> bool {
        true
    }

    fn work_items_to_fill(&self) -> Option<usize> {
        (self.shape == KernelShape::Gpu).then_some(512 * self.info.compute_units.max(1))
    }
}
