//! Decides when a fused expression gets a program of its own.
//!
//! Until then it runs in a general form, which gives the same bits and loses some time in each launch. Its account adds
//! up those losses. They are estimated from the sizes, so the same work earns the same programs in every run.

use std::cell::Cell;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use lru::LruCache;
use rustc_hash::FxBuildHasher;

use super::programs::Key;
use super::{Program, ProgramSource, Runtime};
use crate::sync::{lock, while_counted};
use crate::{DeviceInfo, DeviceKind, Specialize};

/// Far more than the expressions of any model. One that is forgotten only starts to earn again.
const ACCOUNTS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// The share of a build's time that an expression must lose before it is built in the background. Later runs gain from
/// the build too. On an OpenCL CPU the compiler takes a core from the kernels, and PoCL holds them up besides.
const SHARE_ON_A_CPU: f64 = 1.0 / 4.0;
const SHARE_ELSEWHERE: f64 = 1.0 / 64.0;

thread_local! {
    static FORCED: Cell<Option<Specialize>> = const { Cell::new(None) };
}

/// Runs this thread's work as if every device had that setting.
pub(crate) fn specializing<T>(when: Specialize, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<Specialize>);
    impl Drop for Restore {
        fn drop(&mut self) {
            FORCED.set(self.0);
        }
    }
    let _restore = Restore(FORCED.replace(Some(when)));
    work()
}

/// Estimates, in seconds.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Stakes {
    /// What one launch loses in the general form.
    pub loss: f64,
    /// What building the expression's own program takes.
    pub build: f64,
}

/// Whether a launch gets its expression's own program.
pub(crate) enum Readiness {
    Ready(Arc<Program>),
    /// The caller builds it, and waits.
    BuildNow,
    /// The caller uses the general form.
    NotYet,
}

enum Account {
    /// The seconds lost so far.
    Earning(f64),
    /// The build is in the background's queue, or has failed there.
    Ordered,
}

pub(super) struct Earnings {
    setting: Specialize,
    accounts: Mutex<LruCache<Box<dyn Key>, Account, FxBuildHasher>>,
    /// How many callers are inside `warming_up`.
    warming: AtomicU64,
}

impl Earnings {
    pub fn new(setting: Specialize, info: &DeviceInfo) -> Earnings {
        Earnings {
            // Oclgrind builds quickly, runs slowly, and allows one thread only.
            setting: if setting == Specialize::Auto && info.is_simulator() { Specialize::Always } else { setting },
            accounts: Mutex::new(LruCache::with_hasher(ACCOUNTS, FxBuildHasher)),
            warming: AtomicU64::new(0),
        }
    }

    /// Says whether the account is new.
    fn open<K: Key + Clone>(&self, key: &K) -> bool {
        let mut accounts = lock(&self.accounts);
        if accounts.contains(key as &dyn Key) {
            return false;
        }
        accounts.push(Box::new(key.clone()), Account::Earning(0.0));
        true
    }

    pub fn close(&self, key: &dyn Key) {
        lock(&self.accounts).pop(key);
    }
}

impl Runtime {
    /// The setting, or what overrides it for the moment. A check on first use is of the program that it asks for.
    pub fn specialize(&self) -> Specialize {
        match FORCED.get().unwrap_or(self.earnings.setting) {
            _ if self.checks.is_running() => Specialize::Always,
            Specialize::Auto if self.is_warming_up() => Specialize::Always,
            when => when,
        }
    }

    /// Runs work that builds at once whatever it, or the same work at other sizes, could use.
    pub fn warming_up<T>(&self, work: impl FnOnce() -> T) -> T {
        while_counted(&self.earnings.warming, work)
    }

    pub fn is_warming_up(&self) -> bool {
        self.earnings.warming.load(Relaxed) > 0 && !self.checks.is_running()
    }

    /// Call it once for each launch that has a general form. `key` and `source` are as for [`program`](Self::program).
    pub fn own_program<K: Key + Clone>(
        &self,
        key: &K,
        stakes: impl FnOnce() -> Stakes,
        source: impl Fn() -> ProgramSource,
    ) -> Readiness {
        match (self.specialize(), self.built(key)) {
            (Specialize::Never, _) => Readiness::NotYet,
            (_, Some(program)) => Readiness::Ready(program),
            (Specialize::Always, None) => Readiness::BuildNow,
            (Specialize::Auto, None) => self.earn(key, stakes(), &source),
        }
    }

    fn earn<K: Key + Clone>(&self, key: &K, stakes: Stakes, source: &dyn Fn() -> ProgramSource) -> Readiness {
        if self.earnings.open(key)
            && let Some(program) = self.program_if_stored(key, &source())
        {
            self.earnings.close(key);
            return Readiness::Ready(program);
        }

        let mut accounts = lock(&self.earnings.accounts);
        let Some(account) = accounts.get_mut(key as &dyn Key) else { return Readiness::NotYet };
        let Account::Earning(lost) = account else { return Readiness::NotYet };
        *lost += stakes.loss;
        let share = if self.info.kind == DeviceKind::OpenClCpu { SHARE_ON_A_CPU } else { SHARE_ELSEWHERE };
        if *lost < share * stakes.build {
            return Readiness::NotYet;
        }
        if stakes.loss >= stakes.build {
            accounts.pop(key as &dyn Key);
            return Readiness::BuildNow;
        }
        *account = Account::Ordered;
        drop(accounts);
        self.build_in_background(key.clone(), source());
        Readiness::NotYet
    }
}
