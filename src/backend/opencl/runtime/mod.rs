//! An open device: its queue, its buffers and its programs.

mod background;
mod build;
mod exit;
mod first_use;
mod halves;
mod launch;
mod notes;
mod pacing;
mod pocl;
mod programs;
mod recovery;
mod specialize;
mod stream;
#[cfg(test)]
mod tests;
mod transfer;
mod user;

use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, OnceLock, Weak};

pub(crate) use build::{Kernel, Program, ProgramSource};
pub(crate) use launch::{Cost, Grid};
pub(crate) use specialize::{Readiness, Stakes, specializing};
pub(crate) use user::{AddressSpace, Parameter, Signature, UserProgram};

use super::handles::{Context, Memory};
use super::{CacheFolder, Found};
use crate::backend::Counters;
use crate::buffer::{Buffer, Pool};
use crate::error::bail;
use crate::info::Hardware;
use crate::sync::lock;
use crate::{DeviceInfo, DeviceKind, DeviceOptions, Error, KernelStyle, Result};
use background::Background;
use first_use::Checks;
use notes::Notes;
use programs::Programs;
use specialize::Earnings;
use stream::Stream;

pub(crate) struct Runtime {
    pub(super) info: DeviceInfo,
    hardware: Hardware,
    style: KernelStyle,
    pub(super) fuses: bool,
    integer_dots: Option<bool>,
    half_arithmetic: bool,
    /// Everything about the device and its driver that a cached file depends on.
    identity: String,
    cache: Option<CacheFolder>,
    /// How many callers are inside `without_storing`.
    not_storing: AtomicU64,
    /// How many callers are inside `cutting_every_launch`.
    cutting: AtomicU64,
    stream: Arc<Mutex<Stream>>,
    context: Arc<Context>,
    pub(super) pool: Arc<Pool>,
    /// For kernels' arguments that come in buffers. They stay out of the device's counters.
    argument_pool: Arc<Pool>,
    programs: Programs,
    earnings: Earnings,
    background: Arc<Mutex<Background>>,
    /// For the background's thread, once the runtime is `shared`.
    this: Weak<Runtime>,
    checks: Checks,
    /// As [`DeviceInfo::sub_group_language`], which reads names, and so is too slow for each launch.
    sub_group_language: Option<&'static str>,
    /// Where `report_builds` sends the name of each program that is compiled.
    listeners: Mutex<Vec<Weak<Sender<String>>>>,
    /// Whether a thread that ends waits for the device first: see `exit.rs`.
    drains: bool,
    pub(super) counters: Arc<Counters>,
    notes: Notes,
    /// Bytes asked of the driver since `create` last waited for the queue.
    created_bytes: AtomicU64,
    /// Set for good once the device is lost.
    lost: OnceLock<Error>,
}

impl Runtime {
    pub fn open(found: &Found, options: &DeviceOptions) -> Result<Runtime> {
        let info = found.info.clone();
        if let Some(problem) = &info.problem {
            bail!(Unsupported, "open", "{problem}");
        }
        let suited = if info.kind == DeviceKind::OpenClCpu { KernelStyle::Cpu } else { KernelStyle::Gpu };
        let max_idle_bytes = options.idle_cap()?;
        let context = Context::new(found.id)?;
        let counters = Arc::default();
        let stream = Arc::new(Mutex::new(Stream::new(&context, &counters, info.tick_nanoseconds())?));
        exit::enrol(&stream);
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
            hardware: info.hardware(),
            style: options.forced_style()?.unwrap_or(suited),
            fuses: options.fuses(),
            integer_dots: options.forced_integer_dots(),
            half_arithmetic: options.allows_half_arithmetic(),
            identity: identity.join("\n"),
            cache: options.cache_folder().map(CacheFolder::at),
            not_storing: AtomicU64::new(0),
            cutting: AtomicU64::new(0),
            stream,
            context,
            pool: Pool::new(&info, max_idle_bytes),
            argument_pool: Pool::new(&info, None),
            programs: Programs::default(),
            earnings: Earnings::new(options.specializes()?, &info),
            background: Arc::default(),
            this: Weak::new(),
            checks: Checks::new(&info, max_idle_bytes),
            sub_group_language: info.sub_group_language(),
            listeners: Mutex::default(),
            drains: exit::may_wait_on(std::env::consts::OS),
            counters,
            notes: Notes::default(),
            created_bytes: AtomicU64::new(0),
            lost: OnceLock::new(),
            info,
        })
    }

    pub fn style(&self) -> KernelStyle {
        self.style
    }

    /// An estimate of the f32 operations in a second.
    pub fn peak_flops(&self) -> f64 {
        self.hardware.flops
    }

    /// What [`DeviceOptions::integer_dots`] forces, if anything.
    pub fn integer_dots(&self) -> Option<bool> {
        self.integer_dots
    }

    /// As [`DeviceOptions::half_arithmetic`] says.
    pub fn half_arithmetic(&self) -> bool {
        self.half_arithmetic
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
        lock(&self.stream).share()
    }

    pub fn raw_buffer(buffer: &Buffer) -> *mut c_void {
        buffer.block::<Memory>().raw()
    }

    /// What a kernel family has learnt about this device: its one value of a type that the family defines.
    pub fn notes<T: Default + Send + Sync + 'static>(&self) -> &T {
        self.notes.get()
    }

    /// Waits for all the work that has been started.
    pub(super) fn finish(&self) -> Result<()> {
        self.count_wait();
        self.attempt(0, || lock(&self.stream).finish())
    }

    fn count_wait(&self) {
        if !self.checks.is_running() {
            self.counters.waits.increment();
        }
    }

    pub(super) fn take_buffer(&self, bytes: usize) -> Result<Buffer> {
        self.check_alive()?;
        let pool = if self.checks.is_running() { &self.checks.pool } else { &self.pool };
        pool.take(bytes, |capacity| self.create(capacity))
    }

    fn create(&self, bytes: usize) -> Result<Memory> {
        // A released buffer lives on while queued work uses it, so a host that ran far ahead could fill the device
        // behind the pool's back.
        if self.created_bytes.fetch_add(bytes as u64, Relaxed) + bytes as u64 > self.info.global_memory / 8 {
            self.created_bytes.store(0, Relaxed);
            self.finish()?;
        }
        // PoCL otherwise takes the memory at the buffer's first use, and aborts if the host refuses it then.
        let create = if self.info.kind == DeviceKind::OpenClCpu { Memory::on_host } else { Memory::new };
        self.attempt(bytes, || create(&self.context, bytes))
    }
}
