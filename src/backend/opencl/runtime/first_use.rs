//! The check on first use. GPUs' compilers miscompile, so a kernel must get a known answer right before it is trusted.
//!
//! This file decides when a check runs and keeps its verdict. The checks themselves are with the kernel families.

use std::fmt::Display;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use rustc_hash::FxHashMap;

use super::Runtime;
use super::programs::Key;
use crate::buffer::Pool;
use crate::sync::lock;
use crate::{DeviceInfo, DeviceKind, Error, Result};

/// Offered only by the driver in `benches/ledger`, which counts commands and runs none.
const COMPUTES_NOTHING: &str = "cl_cltensor_computes_nothing";

pub(super) struct Checks {
    /// Whether every kernel is checked. A CPU's driver is trusted, and a simulator would take minutes.
    is_gpu: bool,
    /// Whether every check is taken as passed, since the device gives no answers.
    are_waived: bool,
    verdicts: Mutex<FxHashMap<Box<dyn Key>, Result<()>>>,
    /// The checks in progress, each as its thread and its key's fingerprint. One check may start another.
    running: Mutex<Vec<(ThreadId, u64)>>,
    /// The length of `running`, which spares a launch the lock.
    count: AtomicUsize,
    /// Keeps the checks' buffers out of the device's own pool, and so out of its counters.
    pub pool: Arc<Pool>,
}

impl Checks {
    pub fn new(info: &DeviceInfo, max_idle_bytes: Option<u64>) -> Checks {
        Checks {
            is_gpu: info.kind != DeviceKind::OpenClCpu && !info.is_simulator(),
            are_waived: info.has_extension(COMPUTES_NOTHING),
            verdicts: Mutex::default(),
            running: Mutex::default(),
            count: AtomicUsize::new(0),
            pool: Pool::new(info, max_idle_bytes),
        }
    }

    /// `None` if this thread is inside that very check.
    fn start(&self, key: &dyn Key) -> Option<Running<'_>> {
        let entry = (thread::current().id(), key.fingerprint());
        let mut running = lock(&self.running);
        if running.contains(&entry) {
            return None;
        }
        running.push(entry);
        self.count.fetch_add(1, Relaxed);
        Some(Running { checks: self, entry })
    }

    /// Whether this thread is inside a check. Its launches and transfers are then neither counted nor profiled.
    pub fn is_running(&self) -> bool {
        self.count.load(Relaxed) > 0 && lock(&self.running).iter().any(|entry| entry.0 == thread::current().id())
    }
}

struct Running<'a> {
    checks: &'a Checks,
    entry: (ThreadId, u64),
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        lock(&self.checks.running).retain(|entry| *entry != self.entry);
        self.checks.count.fetch_sub(1, Relaxed);
        self.checks.pool.empty();
    }
}

impl Runtime {
    /// Whether this device's kernels are all checked on first use. On other devices, only optional features are.
    pub fn checks_every_kernel(&self) -> bool {
        self.checks.is_gpu
    }

    /// The verdict of `check`, which runs only if `key` has none yet. Success is kept, and so is `Unsupported`,
    /// which a wrong answer gives. Any other error may be transient, and is not kept.
    ///
    /// A check may launch its kernel through the family's usual code, which calls this again with the same key. That
    /// inner call succeeds at once.
    pub fn check_once<K: Key + Clone>(
        &self,
        key: &K,
        name: impl Display,
        check: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if let Some(verdict) = self.verdict(key) {
            return verdict;
        }
        let Some(_running) = self.checks.start(key) else { return Ok(()) };
        let outcome = if self.checks.are_waived { Ok(()) } else { check() };
        match &outcome {
            Ok(()) => {
                log::info!("{name} passed its check");
                lock(&self.checks.verdicts).entry(Box::new(key.clone())).or_insert(Ok(()));
            }
            Err(error @ Error::Unsupported { .. }) => self.rule_out(key, name, error),
            Err(_) => {}
        }
        outcome
    }

    /// [`check_once`](Self::check_once), for a kernel that has a fallback: any failure rules the kernel out. It
    /// returns an error only for a lack of memory or a lost device, which say nothing about the kernel.
    pub fn passes<K: Key + Clone>(
        &self,
        key: &K,
        name: impl Display,
        check: impl FnOnce() -> Result<()>,
    ) -> Result<bool> {
        match self.check_once(key, &name, check) {
            Ok(()) => Ok(true),
            Err(error @ (Error::OutOfMemory { .. } | Error::DeviceLost { .. })) => Err(error),
            Err(error) => {
                self.rule_out(key, name, &error);
                Ok(false)
            }
        }
    }

    /// Makes `error` the verdict on `key` for the rest of the process, even if it has passed.
    pub fn rule_out<K: Key + Clone>(&self, key: &K, name: impl Display, error: &Error) {
        if !matches!(self.verdict(key), Some(Err(_))) {
            log::warn!("{name} will not be used: {error}");
            lock(&self.checks.verdicts).insert(Box::new(key.clone()), Err(error.clone()));
        }
    }

    pub fn verdict(&self, key: &dyn Key) -> Option<Result<()>> {
        lock(&self.checks.verdicts).get(key).cloned()
    }

    /// The keys of this type that have a verdict.
    #[cfg(test)]
    pub fn checked<K: Key + Clone>(&self) -> Vec<K> {
        lock(&self.checks.verdicts)
            .keys()
            .filter_map(|key| (&**key as &dyn std::any::Any).downcast_ref().cloned())
            .collect()
    }
}
