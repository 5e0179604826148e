//! Hears of a crash through the signals of faults and of `abort`.

use std::ffi::{CString, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use libc::{sigaction, sighandler_t, siginfo_t};

type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

const SIGNALS: [c_int; 6] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGTRAP, libc::SIGFPE, libc::SIGABRT];

/// LLVM puts handlers of its own over ours in a driver's first build, and they lead back to ours. So going on top again
/// takes another function, with its own predecessor: the same one would close a loop.
const HANDLERS: [Handler; 4] = [handle::<0>, handle::<1>, handle::<2>, handle::<3>];
/// For each signal, what each of the handlers has replaced.
static REPLACED: [[OnceLock<sigaction>; HANDLERS.len()]; SIGNALS.len()] =
    [const { [const { OnceLock::new() }; HANDLERS.len()] }; SIGNALS.len()];

/// Puts a handler first in line for each signal, unless one of ours is there. Callers take turns.
pub(super) fn install() {
    for (signal, replaced) in SIGNALS.into_iter().zip(&REPLACED) {
        // SAFETY: all zeros are a valid `sigaction`, and with no new action the call only fills it in.
        let current = unsafe {
            let mut current: sigaction = std::mem::zeroed();
            sigaction(signal, null(), &mut current);
            current
        };
        let is_ours = HANDLERS.iter().any(|&handler| handler as sighandler_t == current.sa_sigaction);
        let Some(unused) = replaced.iter().position(|action| action.get().is_none()) else { continue };
        if is_ours || current.sa_sigaction == libc::SIG_IGN {
            continue;
        }
        replaced[unused].get_or_init(|| current);
        // The predecessor keeps its mask and its flags. After a stack overflow, only the alternate stack has room.
        let mut ours = current;
        ours.sa_sigaction = HANDLERS[unused] as sighandler_t;
        ours.sa_flags |= libc::SA_SIGINFO | libc::SA_ONSTACK;
        // SAFETY: the handler has the signature that SA_SIGINFO asks for, and makes only async-signal-safe calls.
        unsafe { sigaction(signal, &ours, null_mut()) };
    }
}

extern "C" fn handle<const NUMBER: usize>(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the system passes a valid `info`, as does a handler that forwards its own.
    if !unsafe { info.as_ref() }.is_some_and(is_from_another_process) {
        super::record_crash();
    }
    let place = SIGNALS.iter().position(|&known| known == signal);
    let Some(replaced) = place.and_then(|place| REPLACED[place][NUMBER].get()) else { return };
    // SAFETY: the flags say which signature the predecessor has. `signal` and `raise` are async-signal-safe.
    unsafe {
        match replaced.sa_sigaction {
            libc::SIG_DFL => {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
            next if replaced.sa_flags & libc::SA_SIGINFO != 0 => {
                std::mem::transmute::<sighandler_t, Handler>(next)(signal, info, context);
            }
            next => std::mem::transmute::<sighandler_t, extern "C" fn(c_int)>(next)(signal),
        }
    }
}

/// As when a watchdog ends a job with `kill -ABRT`, which is no crash.
fn is_from_another_process(info: &siginfo_t) -> bool {
    // Linux keeps the sender where a fault has its address, and gives a fault a positive code. Others leave it zero.
    let is_sent = info.si_code <= 0 || !cfg!(any(target_os = "linux", target_os = "android"));
    // SAFETY: a signal that was sent has a sender, and `getpid` cannot fail.
    is_sent && unsafe { info.si_pid() != 0 && info.si_pid() != libc::getpid() }
}

pub(super) fn this_thread() -> usize {
    // SAFETY: it has no precondition, and is async-signal-safe.
    unsafe { libc::pthread_self() as usize }
}

/// A file's path, in a form that a signal handler can open.
pub(super) struct Record(CString);

impl Record {
    pub fn at(path: &Path) -> Record {
        Record(CString::new(path.as_os_str().as_bytes()).unwrap_or_default())
    }

    pub fn append(&self, byte: u8) {
        let flags = libc::O_WRONLY | libc::O_CREAT | libc::O_APPEND | libc::O_NOFOLLOW | libc::O_NONBLOCK;
        // SAFETY: the path is terminated, one byte is read, and the three calls are async-signal-safe.
        unsafe {
            let file = libc::open(self.0.as_ptr(), flags, 0o600);
            if file >= 0 {
                libc::write(file, (&raw const byte).cast(), 1);
                libc::close(file);
            }
        }
    }
}
