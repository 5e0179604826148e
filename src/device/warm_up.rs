//! Building programs ahead of the work that needs them, with progress to show.

use std::sync::{Arc, mpsc};

use super::Device;
use crate::Result;

/// How far [`Device::warm_up`] or [`Device::reporting_builds`] has come. Only running the work tells how many programs there will be.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct BuildProgress<'a> {
    /// The programs that came before this one.
    pub done: usize,
    /// The program that is about to be compiled, such as `map(mul,tanh)`.
    pub name: &'a str,
}

impl Device {
    /// Runs `work` to build all its programs ahead of time, while `progress` hears of each that has to be compiled.
    ///
    /// Each fused expression of `work` gets [a program of its own](crate::Specialize) at once. The kernels that the same
    /// work would choose at other batch sizes and lengths are built too. So after one step of a model, no later step
    /// waits for the compiler. The programs stay in the cache folder for later runs, in which `progress` hears nothing.
    ///
    /// Pending elementwise work is built where it is evaluated, so read the result or call `eval` inside `work`.
    /// While it runs, every thread that uses this device builds in that way.
    ///
    /// ```
    /// use cltensor::{DType, Device, Tensor};
    ///
    /// let device = Device::best()?;
    /// let step = || (Tensor::ones([8], DType::F32, &device)? * 0.5).tanh().eval();
    /// device.warm_up(step, |build| eprintln!("compiling program {}: {}", build.done + 1, build.name))??;
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn warm_up<T>(&self, work: impl FnOnce() -> T, progress: impl FnMut(BuildProgress<'_>) + Send) -> Result<T> {
        let work = || match self.opencl() {
            Some(runtime) => runtime.warming_up(work),
            None => work(),
        };
        self.reporting_builds(work, progress)
    }

    /// Runs `work` and waits for the device, while `progress` hears of each program that is compiled. Unlike
    /// [`warm_up`](Self::warm_up) it builds no more than `work` needs, so it suits a first answer that a person waits for.
    ///
    /// `progress` runs on a thread of its own, and hears of the builds for every thread that uses this device.
    pub fn reporting_builds<T>(
        &self,
        work: impl FnOnce() -> T,
        mut progress: impl FnMut(BuildProgress<'_>) + Send,
    ) -> Result<T> {
        let value = std::thread::scope(|scope| {
            let (listener, names) = mpsc::channel::<String>();
            // Dropping it, after a panic too, ends the other thread.
            let listener = Arc::new(listener);
            if let Some(runtime) = self.opencl() {
                runtime.report_builds(&listener);
                let tell = move |(done, name): (usize, String)| progress(BuildProgress { done, name: &name });
                scope.spawn(move || names.into_iter().enumerate().for_each(tell));
            }
            work()
        });
        // Some drivers finish compiling at the first launch.
        self.synchronize().map(|()| value)
    }
}
