//! Builds programs on another thread, one at a time, while work goes on without them.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};

use super::programs::Key;
use super::{ProgramSource, Runtime, exit};
use crate::sync::lock;

/// Compilers recurse deeply, and are written for a main thread's stack.
const STACK_BYTES: usize = 16 << 20;

type Job = Box<dyn FnOnce(&Runtime) + Send>;

/// The thread exists only while there are jobs, and keeps the device open only during one.
#[derive(Default)]
pub(super) struct Background {
    jobs: VecDeque<Job>,
    has_thread: bool,
}

thread_local! {
    static IS_BACKGROUND: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn is_this_thread() -> bool {
    IS_BACKGROUND.get()
}

impl Runtime {
    /// Lets the runtime start threads that outlive a call.
    pub fn shared(self) -> Arc<Runtime> {
        Arc::new_cyclic(|this| Runtime { this: this.clone(), ..self })
    }

    /// A program that fails to build is not tried again, and its expression stays in the general form.
    pub(super) fn build_in_background<K: Key + Clone>(&self, key: K, source: ProgramSource) {
        let name = source.name.clone();
        let job = move |runtime: &Runtime| match runtime.program(&key, || source) {
            Ok(_) => runtime.earnings.close(&key),
            Err(error) => log::warn!("{name} stays in its general form: {error}"),
        };
        let mut background = lock(&self.background);
        background.jobs.push_back(Box::new(job));
        if !background.has_thread {
            let builder = std::thread::Builder::new().name("cltensor builds".into()).stack_size(STACK_BYTES);
            let runtime = self.this.clone();
            let queue = Arc::clone(&self.background);
            // With no thread, the jobs wait for the next try.
            background.has_thread = builder.spawn(move || run_jobs(&runtime, &queue)).is_ok();
        }
    }
}

fn run_jobs(runtime: &Weak<Runtime>, queue: &Mutex<Background>) {
    IS_BACKGROUND.set(true);
    loop {
        let mut background = lock(queue);
        let Some(job) = background.jobs.pop_front() else {
            background.has_thread = false;
            return;
        };
        drop(background);
        // This outlasts the handle, whose end may close the device.
        let _in_the_driver = exit::enter_compiler();
        // Other threads are let go if the exit is slow, in case it joins them. Nothing joins this one.
        if exit::has_begun() {
            return;
        }
        if let Some(runtime) = runtime.upgrade() {
            job(&runtime);
        }
    }
}
