//! Child processes, and the shim inside them.

use std::ffi::{CString, OsStr, c_char};
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};

use cltensor::Device;
use libloading::Library;

/// Tells a child which of its test's roles it plays.
const ROLE: &str = "DRIVER_TEST_ROLE";
const LIBRARY: &str = "CLTENSOR_OPENCL_LIBRARY";
/// A child that takes longer has hung.
const PATIENCE: Duration = Duration::from_secs(900);

/// The role that this process was started for, or `None` in the parent.
pub fn role() -> Option<String> {
    std::env::var(ROLE).ok()
}

/// Whether the system's first OpenCL device, which the shim wraps, is PoCL's. The tests use its switches.
pub fn has_pocl() -> bool {
    // Where CLTENSOR_DEVICE asks for a missing driver, this fails the test.
    let best = Device::best().unwrap();
    let first = cltensor::platforms().unwrap_or_default().into_iter().next();
    let found = best != Device::cpu() && first.is_some_and(|platform| platform.name == "Portable Computing Language");
    if !found {
        println!("skipped: the first OpenCL platform is not PoCL");
    }
    found
}

/// A folder that outlasts one run of the tests.
fn scratch() -> PathBuf {
    std::env::current_exe().unwrap().parent().unwrap().into()
}

/// Compiles the shim, with preprocessor flags.
pub fn build_shim(name: &str, flags: &[&str]) -> PathBuf {
    // The folder for a machine with no compiler brings the shim built.
    if let Ok(built) = std::fs::canonicalize(format!("tests/drivers/libshim{}.so", flags.concat())) {
        return built;
    }
    let folder = scratch();
    let unfinished = tempfile::NamedTempFile::new_in(&folder).unwrap().into_temp_path();
    let source = "tests/drivers/shim.c";
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-Wall", "-o"]).arg(&unfinished).arg(source).args(flags).args(["-ldl", "-lpthread"]);
    assert!(cc.status().expect("the shim needs a C compiler").success());
    unfinished.persist(folder.join(name)).unwrap();
    folder.join(name)
}

pub fn shim_path() -> &'static Path {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    PATH.get_or_init(|| build_shim("libshim.so", &[]))
}

/// The running test, to be run again in a process of its own.
pub struct Child(Command);

impl Child {
    /// With the system's OpenCL, none of the crate's settings, and a cache folder that the tests share.
    pub fn plain() -> Child {
        let test = std::thread::current().name().expect("a test's thread has its name").to_owned();
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([&test, "--exact", "--include-ignored", "--nocapture"]).env(ROLE, "");
        for name in ["CLTENSOR_DEVICE", "CLTENSOR_KERNELS", "CLTENSOR_FUSION", LIBRARY] {
            command.env_remove(name);
        }
        command.env("CLTENSOR_CACHE_DIR", scratch().join("driver-tests"));
        Child(command)
    }

    /// On the shim, with these of its knobs set.
    pub fn on_shim(knobs: &[(&str, i64)]) -> Child {
        let child = Child::plain().env(LIBRARY, shim_path());
        knobs.iter().fold(child, |child, (name, value)| child.env(&format!("SHIM_{name}"), value.to_string()))
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Child {
        self.0.env(name, value);
        self
    }

    pub fn role(self, role: &str) -> Child {
        self.env(ROLE, role)
    }

    /// Starts it, and returns the call that waits for it to succeed and gives what it printed.
    pub fn start(mut self) -> impl FnOnce() -> String {
        let mut log = tempfile::tempfile().unwrap();
        let mut child = self.0.stdout(log.try_clone().unwrap()).stderr(log.try_clone().unwrap()).spawn().unwrap();
        move || {
            let started = Instant::now();
            while child.try_wait().unwrap().is_none() {
                if started.elapsed() > PATIENCE {
                    child.kill().unwrap();
                }
                std::thread::sleep(Duration::from_millis(2));
            }
            let (status, mut output) = (child.wait().unwrap(), String::new());
            log.rewind().and_then(|()| log.read_to_string(&mut output)).unwrap();
            let clean = status.success() && output.contains("running 1 test") && !output.contains("shim: breach");
            assert!(clean, "{:?} ended with {status}:\n{output}", self.0);
            output
        }
    }

    pub fn run(self) -> String {
        self.start()()
    }
}

/// Runs `body` in the child that `child` describes. It fails if the shim sees a rule broken.
pub fn in_child(child: impl FnOnce() -> Child, body: impl FnOnce()) {
    if role().is_some() {
        body();
    } else if has_pocl() {
        child().run();
    }
}

pub fn on_shim(knobs: &[(&str, i64)], body: impl FnOnce()) {
    in_child(|| Child::on_shim(knobs), body);
}

/// The number that a child printed as `name=number`.
pub fn printed(output: &str, name: &str) -> i64 {
    let value = output.split_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
    value.and_then(|value| value.parse().ok()).unwrap_or_else(|| panic!("no {name} in:\n{output}"))
}

// SAFETY: this is the shim, whose initialiser only opens the real library and reads the environment.
static SHIM: LazyLock<Library> = LazyLock::new(|| unsafe { Library::new(std::env::var_os(LIBRARY).unwrap()) }.unwrap());

/// Reads one of the shim's knobs or counts.
pub fn get(name: &str) -> i64 {
    let name = CString::new(name).unwrap();
    // SAFETY: the signature is the one in shim.c, and the name is terminated.
    unsafe { SHIM.get::<unsafe extern "C" fn(*const c_char) -> i64>("shim_get").unwrap()(name.as_ptr()) }
}

pub fn set(name: &str, value: i64) {
    let name = CString::new(name).unwrap();
    // SAFETY: the signature is the one in shim.c, and the name is terminated.
    unsafe { SHIM.get::<unsafe extern "C" fn(*const c_char, i64)>("shim_set").unwrap()(name.as_ptr(), value) }
}

#[track_caller]
pub fn assert_mentions(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "no \"{part}\" in:\n{text}");
    }
}
