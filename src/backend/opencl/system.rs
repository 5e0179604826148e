//! The few facts about the process that the standard library does not give.

use std::path::Path;

#[cfg(unix)]
pub(super) fn user_id() -> u32 {
    // SAFETY: POSIX gives `geteuid` this signature, and it cannot fail.
    unsafe extern "C" {
        safe fn geteuid() -> u32;
    }
    geteuid()
}

/// Whether calling the driver could hang: Windows kills a driver's threads before it runs the last destructors.
#[cfg(windows)]
pub(super) fn driver_is_gone() -> bool {
    // SAFETY: ntdll exports this function with no arguments and a one-byte result. It only reads a flag.
    // On 32-bit x86 the import would otherwise be named `_RtlDllShutdownInProgress@0`, and no program would start.
    #[cfg_attr(target_arch = "x86", link(name = "ntdll", kind = "raw-dylib", import_name_type = "undecorated"))]
    #[cfg_attr(not(target_arch = "x86"), link(name = "ntdll", kind = "raw-dylib"))]
    unsafe extern "system" {
        safe fn RtlDllShutdownInProgress() -> u8;
    }
    RtlDllShutdownInProgress() != 0
}

#[cfg(not(windows))]
pub(super) fn driver_is_gone() -> bool {
    false
}

/// Asks without opening: opening a device file can wake the hardware.
#[cfg(unix)]
pub(super) fn may_read_and_write(path: &Path) -> bool {
    use std::ffi::{CString, c_char, c_int};
    const READ_AND_WRITE: c_int = 4 | 2;
    unsafe extern "C" {
        fn access(path: *const c_char, mode: c_int) -> c_int;
    }
    let Ok(path) = CString::new(path.as_os_str().as_encoded_bytes()) else { return false };
    // SAFETY: POSIX gives `access` this signature, and the path is terminated.
    unsafe { access(path.as_ptr(), READ_AND_WRITE) == 0 }
}

#[cfg(not(unix))]
pub(super) fn may_read_and_write(_: &Path) -> bool {
    true
}

#[cfg(any(target_os = "linux", target_os = "android"))]
pub(super) fn is_main_thread() -> bool {
    // SAFETY: the call takes no arguments and cannot fail. C libraries before glibc 2.30 have no function for it.
    let thread = unsafe { libc::syscall(libc::SYS_gettid) };
    u32::try_from(thread) == Ok(std::process::id())
}

/// False where it cannot be told.
#[cfg(not(any(target_os = "linux", target_os = "android")))]
pub(super) fn is_main_thread() -> bool {
    false
}

#[cfg(unix)]
pub(super) fn at_exit(handler: extern "C" fn()) {
    // SAFETY: a function lasts as long as its library, and the C library runs the handler before it unloads that.
    unsafe { libc::atexit(handler) };
}

/// Windows stops the other threads before it destroys any static.
#[cfg(not(unix))]
pub(super) fn at_exit(_: extern "C" fn()) {}
