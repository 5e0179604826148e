//! The environment variables that the crate reads.

use std::ffi::OsString;

pub(crate) const DEVICE: &str = "CLTENSOR_DEVICE";
pub(crate) const LIBRARY: &str = "CLTENSOR_OPENCL_LIBRARY";
pub(crate) const CACHE_DIR: &str = "CLTENSOR_CACHE_DIR";
pub(crate) const FUSION: &str = "CLTENSOR_FUSION";
pub(crate) const INTEGER_DOTS: &str = "CLTENSOR_INTEGER_DOTS";
pub(crate) const KERNELS: &str = "CLTENSOR_KERNELS";

/// A variable's value. An empty one counts as unset, which is how scripts clear a setting.
pub(crate) fn get(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

pub(crate) fn text(name: &str) -> Option<String> {
    get(name).map(|value| value.to_string_lossy().into_owned())
}
