//! The library that wraps a real driver and poses as other devices. `tests/drivers/shim.c` lists its knobs.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use super::child::Child;

/// The shim as compiled with these preprocessor flags, or `None` where there is no C compiler.
///
/// A file called `name` beside the test program is taken as it is, so that a copied folder needs no compiler.
pub fn build_shim(name: &str, flags: &[&str]) -> Option<PathBuf> {
    let shipped = std::env::current_exe().unwrap().with_file_name(name);
    if shipped.exists() {
        return Some(shipped);
    }
    let built = shipped.with_file_name(format!("built-{name}"));
    let unfinished = tempfile::NamedTempFile::new_in(built.parent().unwrap()).unwrap().into_temp_path();
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-Wall", "-o"]).arg(&unfinished).arg("tests/drivers/shim.c").args(flags);
    assert!(cc.args(["-ldl", "-lpthread"]).status().ok()?.success(), "the shim does not compile");
    unfinished.persist(&built).unwrap();
    Some(built)
}

pub fn shim_path() -> Option<&'static Path> {
    static PATH: OnceLock<Option<PathBuf>> = OnceLock::new();
    PATH.get_or_init(|| cfg!(target_os = "linux").then(|| build_shim("libshim.so", &[]))?).as_deref()
}

impl Child {
    /// On the shim, with these of its knobs set.
    pub fn with_shim(self, knobs: &[(&str, i64)]) -> Child {
        let child = self.env("CLTENSOR_OPENCL_LIBRARY", shim_path().expect("the shim needs Linux and a C compiler"));
        knobs.iter().fold(child, |child, (name, value)| child.env(&format!("SHIM_{name}"), value.to_string()))
    }
}
