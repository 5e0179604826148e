//! Hears of a crash through a vectored exception handler. `abort` raises no exception, so it goes unrecorded.

use std::ffi::c_void;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Once;

/// An access violation, an illegal instruction, an integer division by zero and a stack overflow.
const FAULTS: [u32; 4] = [0xC000_0005, 0xC000_001D, 0xC000_0094, 0xC000_00FD];
const EXCEPTION_CONTINUE_SEARCH: i32 = 0;

/// `EXCEPTION_POINTERS` starts with a pointer to the exception's record, which starts with its code.
type Handler = unsafe extern "system" fn(*const *const u32) -> i32;

// SAFETY: kernel32 exports these with these signatures.
#[link(name = "kernel32")]
unsafe extern "system" {
    fn AddVectoredExceptionHandler(first: u32, handler: Handler) -> *mut c_void;
    safe fn GetCurrentThreadId() -> u32;
}

pub(super) fn install() {
    static ONCE: Once = Once::new();
    // SAFETY: the handler lasts as long as the process, and leaves every exception to the next one.
    ONCE.call_once(|| _ = unsafe { AddVectoredExceptionHandler(1, handle) });
}

unsafe extern "system" fn handle(pointers: *const *const u32) -> i32 {
    // SAFETY: the system passes valid pointers.
    if FAULTS.contains(&unsafe { **pointers }) {
        super::record_crash();
    }
    EXCEPTION_CONTINUE_SEARCH
}

pub(super) fn this_thread() -> usize {
    GetCurrentThreadId() as usize
}

pub(super) struct Record(PathBuf);

impl Record {
    pub fn at(path: &Path) -> Record {
        Record(path.into())
    }

    pub fn append(&self, byte: u8) {
        let _ = File::options().create(true).append(true).open(&self.0).and_then(|mut file| file.write_all(&[byte]));
    }
}
