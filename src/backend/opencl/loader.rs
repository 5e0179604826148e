//! Finds the OpenCL library at run time, and keeps a table of the 1.2 entry points that the crate calls.

use std::error::Error as _;
use std::ffi::{OsStr, OsString, c_char, c_void};
use std::sync::OnceLock;

use libloading::Library;

use super::names::{cl_bitfield, cl_bool, cl_int, cl_uint};
use crate::{Error, Result, settings};

/// Any OpenCL object.
pub(super) type Raw = *mut c_void;
/// Callbacks, property lists and wait lists that the crate leaves null.
type Unused = *const c_void;

macro_rules! entry_points {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        #[allow(non_snake_case)]
        pub(super) struct Api {
            $(pub $name: unsafe extern "system" fn($($argument),*) -> $result,)*
        }

        impl Api {
            fn find_in(library: &'static Library) -> Result<Api, String> {
                Ok(Api {$(
                    // SAFETY: the type is the one that the OpenCL 1.2 headers give this name, and the library is
                    // never closed.
                    $name: *unsafe { library.get(stringify!($name)) }
                        .map_err(|_| concat!("it has no function ", stringify!($name)))?,
                )*})
            }
        }
    };
}

entry_points! {
    clGetPlatformIDs(cl_uint, *mut Raw, *mut cl_uint) -> cl_int;
    clGetPlatformInfo(Raw, cl_uint, usize, *mut c_void, *mut usize) -> cl_int;
    clGetDeviceIDs(Raw, cl_bitfield, cl_uint, *mut Raw, *mut cl_uint) -> cl_int;
    clGetDeviceInfo(Raw, cl_uint, usize, *mut c_void, *mut usize) -> cl_int;
    clCreateContext(*const isize, cl_uint, *const Raw, Unused, Unused, *mut cl_int) -> Raw;
    clReleaseContext(Raw) -> cl_int;
    clCreateCommandQueue(Raw, Raw, cl_bitfield, *mut cl_int) -> Raw;
    clReleaseCommandQueue(Raw) -> cl_int;
    clCreateBuffer(Raw, cl_bitfield, usize, Unused, *mut cl_int) -> Raw;
    clReleaseMemObject(Raw) -> cl_int;
    clCreateProgramWithSource(Raw, cl_uint, *const *const c_char, *const usize, *mut cl_int) -> Raw;
    clCreateProgramWithBinary(Raw, cl_uint, *const Raw, *const usize, *const *const u8, *mut cl_int, *mut cl_int) -> Raw;
    clBuildProgram(Raw, cl_uint, *const Raw, *const c_char, Unused, Unused) -> cl_int;
    clGetProgramInfo(Raw, cl_uint, usize, *mut c_void, *mut usize) -> cl_int;
    clGetProgramBuildInfo(Raw, Raw, cl_uint, usize, *mut c_void, *mut usize) -> cl_int;
    clReleaseProgram(Raw) -> cl_int;
    clCreateKernelsInProgram(Raw, cl_uint, *mut Raw, *mut cl_uint) -> cl_int;
    clGetKernelInfo(Raw, cl_uint, usize, *mut c_void, *mut usize) -> cl_int;
    clGetKernelArgInfo(Raw, cl_uint, cl_uint, usize, *mut c_void, *mut usize) -> cl_int;
    clGetKernelWorkGroupInfo(Raw, Raw, cl_uint, usize, *mut c_void, *mut usize) -> cl_int;
    clSetKernelArg(Raw, cl_uint, usize, *const c_void) -> cl_int;
    clReleaseKernel(Raw) -> cl_int;
    clEnqueueNDRangeKernel(Raw, Raw, cl_uint, *const usize, *const usize, *const usize, cl_uint, Unused, *mut Raw) -> cl_int;
    clEnqueueReadBuffer(Raw, Raw, cl_bool, usize, usize, *mut c_void, cl_uint, Unused, *mut Raw) -> cl_int;
    clEnqueueWriteBuffer(Raw, Raw, cl_bool, usize, usize, *const c_void, cl_uint, Unused, *mut Raw) -> cl_int;
    clEnqueueMapBuffer(Raw, Raw, cl_bool, cl_bitfield, usize, usize, cl_uint, Unused, *mut Raw, *mut cl_int) -> *mut c_void;
    clEnqueueUnmapMemObject(Raw, Raw, *mut c_void, cl_uint, Unused, *mut Raw) -> cl_int;
    clEnqueueMarkerWithWaitList(Raw, cl_uint, Unused, *mut Raw) -> cl_int;
    clFlush(Raw) -> cl_int;
    clFinish(Raw) -> cl_int;
    clWaitForEvents(cl_uint, *const Raw) -> cl_int;
    clGetEventInfo(Raw, cl_uint, usize, *mut c_void, *mut usize) -> cl_int;
    clGetEventProfilingInfo(Raw, cl_uint, usize, *mut c_void, *mut usize) -> cl_int;
    clReleaseEvent(Raw) -> cl_int;
}

/// The names to try, in order. Bare names go to the system's search.
///
/// Nothing tests whether a file exists: on macOS the library is no file at all.
fn candidates(os: &str, pointer_bits: u32) -> &'static [&'static str] {
    match (os, pointer_bits) {
        ("windows", _) => &["OpenCL.dll"],
        ("macos", _) => &["/System/Library/Frameworks/OpenCL.framework/OpenCL"],
        ("android", 64) => &[
            "libOpenCL.so",
            "libGLES_mali.so",
            "libmali.so",
            "/vendor/lib64/libOpenCL.so",
            "/vendor/lib64/egl/libGLES_mali.so",
            "/vendor/lib64/libPVROCL.so",
        ],
        ("android", _) => &[
            "libOpenCL.so",
            "libGLES_mali.so",
            "libmali.so",
            "/vendor/lib/libOpenCL.so",
            "/vendor/lib/egl/libGLES_mali.so",
            "/vendor/lib/libPVROCL.so",
        ],
        // The versioned name comes first: the bare one is often missing, or a stub from a development package.
        _ => &[
            "libOpenCL.so.1",
            "libOpenCL.so",
            "/opt/rocm/lib/libOpenCL.so.1",
            "/opt/rocm/lib/libOpenCL.so",
            "/usr/local/cuda/lib64/libOpenCL.so.1",
            "/usr/local/cuda/lib64/libOpenCL.so",
            "libmali.so",
        ],
    }
}

/// Opens a library with `RTLD_LOCAL`, for good: drivers start threads and register exit handlers.
pub(super) fn open(name: &OsStr) -> Result<&'static Library, String> {
    // SAFETY: loading runs the library's initialisers. It is the system's OpenCL or one that the user named, and
    // is trusted as a linked library would be.
    match unsafe { Library::new(name) } {
        Ok(library) => Ok(Box::leak(Box::new(library))),
        Err(error) => {
            let reason = error.source().map_or_else(|| error.to_string(), ToString::to_string);
            Err(reason.strip_prefix(&format!("{}: ", name.display())).unwrap_or(&reason).to_owned())
        }
    }
}

/// The outcome of looking for the library.
pub(super) struct Search {
    /// The candidates that failed, each with its reason.
    pub rejected: Vec<(String, String)>,
    pub loaded: Option<(String, Api)>,
    /// Whether the user named the library.
    pub forced: bool,
}

impl Search {
    pub fn get() -> &'static Search {
        static SEARCH: OnceLock<Search> = OnceLock::new();
        SEARCH.get_or_init(|| {
            Search::run(settings::get(settings::LIBRARY), candidates(std::env::consts::OS, usize::BITS))
        })
    }

    fn run(forced: Option<OsString>, candidates: &[&str]) -> Search {
        let mut search = Search { rejected: Vec::new(), loaded: None, forced: forced.is_some() };
        for name in forced.map_or_else(|| candidates.iter().map(OsString::from).collect(), |name| vec![name]) {
            let shown = name.display().to_string();
            match open(&name).and_then(Api::find_in) {
                Ok(api) => {
                    log::info!("loaded OpenCL from {shown}");
                    search.loaded = Some((shown, api));
                    break;
                }
                Err(reason) => search.rejected.push((shown, reason)),
            }
        }
        search
    }

    pub fn api(&self) -> Result<&Api> {
        self.loaded.as_ref().map(|(_, api)| api).ok_or_else(|| {
            let tried: Vec<_> = self.rejected.iter().map(|(name, reason)| format!("{name} ({reason})")).collect();
            let way_out = if self.forced { "correct or unset" } else { "install an OpenCL driver, or name one in" };
            Error::NoOpenCl { detail: format!("tried {}; {way_out} {}", tried.join(", "), settings::LIBRARY) }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_system_has_its_candidates_in_order() {
        let linux = candidates("linux", 64);
        assert_eq!(linux[..2], ["libOpenCL.so.1", "libOpenCL.so"]);
        assert!(linux[2].starts_with("/opt/rocm/lib/") && linux[4].starts_with("/usr/local/cuda/lib64/"));
        assert_eq!(linux.last(), Some(&"libmali.so"));
        assert_eq!(candidates("freebsd", 64), linux);
        assert_eq!(candidates("windows", 64), ["OpenCL.dll"]);
        assert_eq!(candidates("macos", 64), ["/System/Library/Frameworks/OpenCL.framework/OpenCL"]);
        for (bits, folder) in [(64, "/vendor/lib64/"), (32, "/vendor/lib/")] {
            let (bare, vendor) = candidates("android", bits).split_at(3);
            assert_eq!(bare, ["libOpenCL.so", "libGLES_mali.so", "libmali.so"]);
            let files: Vec<_> = vendor.iter().filter_map(|name| name.strip_prefix(folder)).collect();
            assert_eq!(files, ["libOpenCL.so", "egl/libGLES_mali.so", "libPVROCL.so"]);
        }
    }

    #[test]
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    fn the_error_lists_every_candidate_with_its_reason() {
        let message = Search::run(None, &["libabsent.so", "libm.so.6"]).api().err().unwrap().to_string();
        assert!(message.contains("libabsent.so (cannot open shared object file"), "{message}");
        assert!(message.contains("libm.so.6 (it has no function clGetPlatformIDs)"), "{message}");
    }

    #[test]
    fn a_named_library_is_the_only_one_tried() {
        let search = Search::run(Some("libabsent.so".into()), candidates(std::env::consts::OS, usize::BITS));
        assert_eq!((search.rejected.len(), search.loaded.is_none()), (1, true));
        assert!(search.api().err().unwrap().to_string().contains("unset CLTENSOR_OPENCL_LIBRARY"));
    }
}
