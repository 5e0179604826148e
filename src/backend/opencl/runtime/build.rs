//! From source text to kernels, by way of the cache folder.

use std::ffi::CString;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Instant;

use super::{KernelStyle, Runtime, background, exit, pocl};
use crate::backend::Work;
use crate::backend::opencl::crashes;
use crate::backend::opencl::handles::{Failure, KernelHandle, Outcome, ProgramHandle};
use crate::backend::opencl::names::{CL_BUILD_PROGRAM_FAILURE, CL_INVALID_BINARY, CL_KERNEL_FUNCTION_NAME};
use crate::sync::{lock, while_counted};
use crate::{DeviceKind, Error, Result};

/// Rewrites a built binary, which is then loaded again. This is the only way to NVIDIA's sm_90a target.
pub(crate) type Retarget = fn(&[u8]) -> Option<Vec<u8>>;

pub(crate) struct ProgramSource {
    /// For errors, logs and the profiler, such as `map(mul,tanh)`.
    pub name: String,
    /// The whole source, prelude included.
    pub text: String,
    pub retarget: Option<Retarget>,
    /// Whether it calls sub-group functions, which only a device with [`Runtime::sub_groups`] may be asked for.
    pub sub_groups: bool,
    /// Whether it is worth a second compilation on PoCL, whose code for any size of work-group spends registers on
    /// finding private arrays.
    pub needs_registers: bool,
}

impl ProgramSource {
    pub fn new(name: impl Into<String>, text: String) -> ProgramSource {
        ProgramSource { name: name.into(), text, retarget: None, sub_groups: false, needs_registers: false }
    }
}

pub(crate) struct Program {
    name: String,
    pub(super) kernels: Vec<Kernel>,
    sub_groups: bool,
}

impl Program {
    /// As its [`ProgramSource`] said.
    pub fn has_sub_groups(&self) -> bool {
        self.sub_groups
    }

    pub fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }

    pub fn kernel(&self, name: &str) -> Result<&Kernel> {
        Ok(&self.kernels[self.place_of(name)?])
    }

    pub(super) fn place_of(&self, name: &str) -> Result<usize> {
        self.kernels.iter().position(|kernel| kernel.function == name).ok_or_else(|| {
            let names: Vec<_> = self.kernels.iter().map(|kernel| kernel.function.as_str()).collect();
            let log = format!("the source has no kernel named {name}; it has [{}]", names.join(", "));
            Error::Build { name: self.name.clone(), log }
        })
    }
}

pub(crate) struct Kernel {
    pub(super) handle: KernelHandle,
    function: String,
    /// The profiler's name for it.
    pub(super) label: Arc<str>,
    max_group_size: usize,
    lanes: OnceLock<Option<usize>>,
}

impl Kernel {
    pub fn function(&self) -> &str {
        &self.function
    }

    /// The size that the driver prefers work-groups to be a multiple of. GPUs give the size of the kernel's sub-groups.
    pub fn lanes(&self) -> Option<usize> {
        *self.lanes.get_or_init(|| self.handle.preferred_multiple().ok())
    }

    /// The largest one-dimensional work-group. It can be below the device's limit, and as low as 1.
    pub fn max_group_size(&self) -> usize {
        self.max_group_size
    }
}

/// What the driver is given for a [`ProgramSource`].
struct Recipe {
    text: String,
    options: CString,
    /// All that the binary depends on.
    key: String,
}

impl Runtime {
    fn recipe(&self, source: &ProgramSource) -> Result<Recipe> {
        self.check_alive()?;
        let text = if self.flushes_halves()? { "#define FLUSHES_HALVES\n" } else { "" }.to_owned() + &source.text;
        // Without -w, PoCL counts its warnings on standard error.
        let language = self.sub_group_language.filter(|_| source.sub_groups).unwrap_or("-cl-std=CL1.2");
        let options = self.options(&format!("{language} -w"));
        let treatment = (source.retarget.is_some(), source.needs_registers);
        let key = format!("{}\n{options:?}\n{treatment:?}\n{text}", self.identity);
        Ok(Recipe { text, options, key })
    }

    /// `None` unless the cache folder has it.
    pub(super) fn load_stored(&self, source: &ProgramSource) -> Option<Program> {
        self.load_recipe(source, &self.recipe(source).ok()?)
    }

    fn load_recipe(&self, source: &ProgramSource, Recipe { options, key, .. }: &Recipe) -> Option<Program> {
        let binary = self.cache.as_ref()?.read_program(key)?;
        let name = source.name.as_str();
        let started = Instant::now();
        let _in_compiler = exit::enter_compiler();
        let _timing = self.counters.recorder.time(|| Work::build(name));
        let program = self.for_the_cache(name, key, || self.load(name, options, &binary));
        match program {
            Some(_) => log::debug!("loaded {name} from the cache in {:.0?}", started.elapsed()),
            None => log::warn!("the driver refused the cached {name}; it must be built again"),
        }
        program.map(|program| Program { sub_groups: source.sub_groups, ..program })
    }

    pub(super) fn build(&self, source: &ProgramSource) -> Result<Program> {
        let recipe = self.recipe(source)?;
        if let Some(program) = self.load_recipe(source, &recipe) {
            return Ok(program);
        }
        let Recipe { text, options, key } = recipe;
        let name = source.name.as_str();
        let started = Instant::now();
        let _in_compiler = exit::enter_compiler();
        let _timing = self.counters.recorder.time(|| Work::build(name));
        let (program, handle, retargeted) = self.unless_it_crashed(name, &key, || {
            let mut handle = self.compile_source(name, &options, &text)?;
            let mut retargeted = None;
            if let Some(retarget) = source.retarget {
                let unsuitable = || Error::Build { name: name.into(), log: "its binary cannot be retargeted".into() };
                let binary = retarget(&self.attempt(0, || handle.binary())?).ok_or_else(unsuitable)?;
                handle = self.compile(name, &options, || ProgramHandle::from_binary(&self.context, &binary))?;
                retargeted = Some(binary);
            }
            let handle = Arc::new(handle);
            Ok((self.attempt(0, || self.describe(name, &handle))?, handle, retargeted))
        })?;
        let reloaded = self.for_the_cache(name, &key, || {
            let binary = retargeted.or_else(|| self.binary_to_store(&handle))?;
            self.store(source, &key, &options, &binary)
        });
        log::debug!("built {name} in {:.0?}", started.elapsed());
        Ok(Program { sub_groups: source.sub_groups, ..reloaded.unwrap_or(program) })
    }

    fn binary_to_store(&self, handle: &ProgramHandle) -> Option<Vec<u8>> {
        // PoCL makes machine code here, under a lock that starting a kernel needs too. Taking turns lets a kernel in
        // between two programs, and not behind them all.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        // If nothing is stored, a build in the background must still not leave that to the first launch.
        let _turn = (background::is_this_thread() || self.stores_programs()).then(|| lock(&ONE_AT_A_TIME))?;
        handle.binary().ok()
    }

    /// Writes a binary to the cache folder. If PoCL has a better form of it, that is written, and given as a program.
    fn store(&self, source: &ProgramSource, key: &str, options: &CString, binary: &[u8]) -> Option<Program> {
        let suits_the_cpu = self.style == KernelStyle::Cpu && self.info.kind == DeviceKind::OpenClCpu;
        let finished = (suits_the_cpu && !source.needs_registers).then(|| pocl::without_bitcode(binary)).flatten();
        let reloaded = finished.as_ref().and_then(|code| self.load(&source.name, options, code));
        let stored = finished.as_deref().filter(|_| reloaded.is_some()).unwrap_or(binary);
        if let Some(cache) = self.cache.as_ref().filter(|_| self.stores_programs()) {
            cache.write_program(key, stored);
        }
        reloaded
    }

    /// `None` if the driver refuses the binary.
    fn load(&self, name: &str, options: &CString, binary: &[u8]) -> Option<Program> {
        let handle = ProgramHandle::from_binary(&self.context, binary).ok()?;
        handle.build(options).ok()?;
        self.describe(name, &Arc::new(handle)).ok().filter(|program| !program.kernels.is_empty())
    }

    /// Runs the driver's compiler, unless that crashed an earlier process. `key` holds all that the outcome depends on.
    pub(super) fn unless_it_crashed<T>(&self, name: &str, key: &str, build: impl FnOnce() -> Result<T>) -> Result<T> {
        let Some(cache) = &self.cache else { return build() };
        let (record, marks) = cache.crash_record(key);
        if crashes::is_conclusive(&marks) {
            let log = format!(
                "the driver crashed an earlier run while it built this program, so it is not tried again; \
                 update the driver, or delete {} to try again",
                record.display()
            );
            return Err(Error::Build { name: name.into(), log });
        }
        // A crash in a process that is being taken down says nothing about the program.
        if exit::has_begun() { build() } else { crashes::watching(&record, build) }
    }

    /// Has the driver give or take a program's binary, unless that has crashed before.
    fn for_the_cache(&self, name: &str, key: &str, work: impl FnOnce() -> Option<Program>) -> Option<Program> {
        self.unless_it_crashed(name, &format!("the binary of\n{key}"), || Ok(work())).ok()?
    }

    /// Sends the name of each program that is about to be compiled, for as long as the sender is kept.
    pub fn report_builds(&self, listener: &Arc<Sender<String>>) {
        let mut listeners = lock(&self.listeners);
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(Arc::downgrade(listener));
    }

    pub(super) fn compile_source(&self, name: &str, options: &CString, text: &str) -> Result<ProgramHandle> {
        for listener in lock(&self.listeners).iter().filter_map(Weak::upgrade) {
            // A listener that has panicked hears no more.
            let _ = listener.send(name.into());
        }
        exit::follow_first_build();
        let handle = self.compile(name, options, || ProgramHandle::from_source(&self.context, text))?;
        let counters = &self.counters;
        if background::is_this_thread() { &counters.background_compiles } else { &counters.compiles }.increment();
        Ok(handle)
    }

    /// Whether a [`ProgramSource`] may ask for sub-groups. Their size is the compiler's choice for each kernel, and drivers
    /// claim more than they do well, so a family checks such a kernel before it trusts it.
    pub fn sub_groups(&self) -> bool {
        self.sub_group_language.is_some()
    }

    /// Runs work whose programs will not be wanted again.
    pub fn without_storing<T>(&self, work: impl FnOnce() -> T) -> T {
        while_counted(&self.not_storing, work)
    }

    fn stores_programs(&self) -> bool {
        self.not_storing.load(Relaxed) == 0 && self.cache.as_ref().is_some_and(|cache| cache.accepts_programs())
    }

    pub(super) fn options(&self, flags: &str) -> CString {
        let rounding = if self.info.exact_division { " -cl-fp32-correctly-rounded-divide-sqrt" } else { "" };
        CString::new(format!("{flags}{rounding}")).unwrap_or_default()
    }

    fn compile(
        &self,
        name: &str,
        options: &CString,
        create: impl Fn() -> Outcome<ProgramHandle>,
    ) -> Result<ProgramHandle> {
        self.attempt(0, || {
            let handle = create()?;
            match handle.build(options) {
                Ok(()) => Ok(Ok(handle)),
                Err(failure @ Failure { code: CL_BUILD_PROGRAM_FAILURE | CL_INVALID_BINARY, .. }) => {
                    let log = handle.log().map(|answer| answer.text()).ok().filter(|log| !log.is_empty());
                    Ok(Err(Error::Build { name: name.into(), log: log.unwrap_or_else(|| failure.to_string()) }))
                }
                Err(failure) => Err(failure),
            }
        })?
    }

    pub(super) fn describe(&self, name: &str, handle: &Arc<ProgramHandle>) -> Outcome<Program> {
        let handles = handle.kernels()?;
        let alone = handles.len() == 1;
        let describe = |handle: KernelHandle| {
            let function = handle.query(CL_KERNEL_FUNCTION_NAME)?.text();
            let limit = handle.group_limit()?;
            let max_group_size = limit.min(self.info.max_group_size).min(self.info.max_item_sizes[0]).max(1);
            let label = if alone || function == name { name.into() } else { format!("{name}/{function}").into() };
            Ok(Kernel { handle, function, label, max_group_size, lanes: OnceLock::new() })
        };
        let kernels = handles.into_iter().map(describe).collect::<Outcome<_>>()?;
        Ok(Program { name: name.into(), kernels, sub_groups: false })
    }
}
