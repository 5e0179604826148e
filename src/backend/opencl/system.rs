//! The few facts about the process that the standard library does not give.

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
    #[link(name = "ntdll", kind = "raw-dylib")]
    unsafe extern "system" {
        safe fn RtlDllShutdownInProgress() -> u8;
    }
    RtlDllShutdownInProgress() != 0
}

#[cfg(not(windows))]
pub(super) fn driver_is_gone() -> bool {
    false
}
