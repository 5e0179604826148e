//! Child processes, and the shim inside them.

use std::ffi::{CString, c_char};
use std::path::Path;
use std::sync::LazyLock;

use cltensor::Device;
use libloading::Library;

pub use crate::common::child::{Child, role};
pub use crate::common::{is_too_slow, skip};

const LIBRARY: &str = "CLTENSOR_OPENCL_LIBRARY";

/// Whether the system's first OpenCL device, which the shim wraps, is PoCL's. The tests use its switches.
pub fn has_pocl() -> bool {
    // Where CLTENSOR_DEVICE asks for a missing driver, this fails the test.
    let best = Device::best().unwrap();
    let first = cltensor::platforms().unwrap_or_default().into_iter().next();
    if best == Device::cpu() || first.is_none_or(|platform| platform.name != "Portable Computing Language") {
        skip("the first OpenCL platform is not PoCL");
    } else if crate::common::shim::shim_path().is_none() {
        skip("the shim needs a C compiler");
    } else {
        return true;
    }
    false
}

pub fn shim_path() -> &'static Path {
    crate::common::shim::shim_path().unwrap()
}

impl Child {
    /// With the system's OpenCL, none of the crate's settings, and a cache folder that the tests share. Each expression
    /// gets its own program at once, so that a test decides what is built.
    pub fn plain() -> Child {
        let settings = ["CLTENSOR_DEVICE", "CLTENSOR_KERNELS", "CLTENSOR_FUSION", LIBRARY];
        let child =
            settings.into_iter().fold(Child::this_test(), Child::env_remove).env("CLTENSOR_SPECIALIZE", "always");
        child.env("CLTENSOR_CACHE_DIR", std::env::current_exe().unwrap().with_file_name("driver-tests"))
    }

    /// On the shim, with these of its knobs set.
    pub fn on_shim(knobs: &[(&str, i64)]) -> Child {
        Child::plain().with_shim(knobs)
    }

    /// With a compiler that first runs this sed script over each source. Its programs must not reach the shared cache.
    pub fn editing(self, script: &str) -> Child {
        self.env("SHIM_EDIT", script).keeping_no_programs()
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

/// Runs `body` on the shim, with no cache folder.
pub fn on_shim(knobs: &[(&str, i64)], body: impl FnOnce()) {
    in_child(|| Child::on_shim(knobs).keeping_no_programs(), body);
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
