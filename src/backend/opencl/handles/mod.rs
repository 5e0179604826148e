//! Safe owners of OpenCL objects. Every call into the driver is made here, and each handle keeps its parent alive.

/// Calls an entry point that returns a status.
macro_rules! call {
    ($api:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $crate::backend::opencl::handles::check(stringify!($name), ($api.$name)($($argument),*))
    };
}

/// Calls an entry point that returns a pointer, and its status through a last argument.
macro_rules! create {
    ($api:expr, $name:ident($($argument:expr),* $(,)?)) => {{
        let mut status = 0;
        let raw = ($api.$name)($($argument,)* &mut status);
        $crate::backend::opencl::handles::created(stringify!($name), raw, status)
    }};
}

mod arguments;
mod context;
mod event;
mod platform;
mod program;
mod queue;
mod staging;

use std::ffi::c_void;
use std::fmt;
use std::ptr::null_mut;

use bytemuck::Pod;

pub(crate) use arguments::Arg;
pub(super) use context::{Context, Memory};
pub(super) use event::{ABANDONED, Event};
pub(super) use platform::{DeviceId, PlatformId};
pub(super) use program::{KernelHandle, ProgramHandle};
pub(super) use queue::{Queue, Range};
pub(super) use staging::Staging;

use super::loader::Raw;
use super::system::driver_is_gone;
use crate::Error;
use crate::backend::opencl::names::{CL_OUT_OF_RESOURCES, CL_SUCCESS, error_text};

/// A driver call that did not succeed.
#[derive(Debug, Clone, Copy)]
pub(super) struct Failure {
    pub call: &'static str,
    pub code: i32,
}

pub(super) type Outcome<T = ()> = Result<T, Failure>;

impl From<Failure> for Error {
    fn from(Failure { call, code }: Failure) -> Error {
        Error::Driver { call, code, name: error_text(code) }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Error::from(*self).fmt(f)
    }
}

fn check(call: &'static str, code: i32) -> Outcome {
    if code == CL_SUCCESS { Ok(()) } else { Err(Failure { call, code }) }
}

fn created(call: &'static str, raw: Raw, code: i32) -> Outcome<Raw> {
    check(call, if raw.is_null() && code == CL_SUCCESS { CL_OUT_OF_RESOURCES } else { code }).map(|()| raw)
}

/// One reference to an OpenCL object, with the function that releases it.
struct Owned {
    raw: Raw,
    release: unsafe extern "system" fn(Raw) -> i32,
}

// SAFETY: OpenCL objects belong to no thread.
unsafe impl Send for Owned {}
// SAFETY: every OpenCL 1.2 call is thread-safe except `clSetKernelArg`, which `KernelHandle` puts behind a lock.
unsafe impl Sync for Owned {}

impl Drop for Owned {
    fn drop(&mut self) {
        if !driver_is_gone() {
            // SAFETY: this gives up our one reference. The driver keeps the object while queued work uses it.
            // A failure leaves nothing to do.
            unsafe { (self.release)(self.raw) };
        }
    }
}

/// The answer to a `clGet*Info` call.
pub(super) struct Answer(Vec<u8>);

impl Answer {
    /// `ask` takes the size of the space, the space, and a place for the size of the answer. It is given either
    /// null or a pointer that is valid for that size.
    fn to(ask: impl Fn(usize, *mut c_void, *mut usize) -> Outcome) -> Outcome<Answer> {
        let attempt = || {
            let mut size = 0;
            ask(0, null_mut(), &mut size)?;
            // Whole words, because drivers store numbers through a cast pointer.
            let mut words = vec![0u64; size.div_ceil(8)];
            if size > 0 {
                ask(size, words.as_mut_ptr().cast(), null_mut())?;
            }
            Ok(Answer(bytemuck::cast_slice(&words)[..size].to_vec()))
        };
        // Answers are kept for the life of the process, so a transient failure must not become one.
        attempt().or_else(|_: Failure| attempt())
    }

    pub fn text(&self) -> String {
        let end = self.0.iter().position(|&byte| byte == 0).unwrap_or(self.0.len());
        String::from_utf8_lossy(&self.0[..end]).trim().to_owned()
    }

    pub fn list<T: Pod>(&self) -> Vec<T> {
        self.0.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect()
    }

    /// An unsigned number of either width, or 0 if it is neither.
    pub fn number(&self) -> u64 {
        match self.0.len() {
            4 => bytemuck::pod_read_unaligned::<u32>(&self.0).into(),
            8 => bytemuck::pod_read_unaligned(&self.0),
            _ => 0,
        }
    }
}

/// Asks for an answer of a known type. `ask` takes a size, and space for that many bytes.
///
/// Apple's driver and Intel's older ones fail, or say 0, when asked for the size of some such answers.
fn fixed<T: Pod>(ask: impl Fn(usize, *mut c_void) -> Outcome) -> Outcome<T> {
    let mut answer = T::zeroed();
    ask(size_of::<T>(), (&raw mut answer).cast()).or_else(|_| ask(size_of::<T>(), (&raw mut answer).cast()))?;
    Ok(answer)
}

/// Collects the handles from a call that takes a capacity, a space and a place for the count.
fn enumerate(ask: impl Fn(u32, *mut Raw, *mut u32) -> Outcome) -> Outcome<Vec<Raw>> {
    let mut count = 0;
    ask(0, null_mut(), &mut count)?;
    let mut handles = vec![null_mut(); count as usize];
    if count > 0 {
        ask(count, handles.as_mut_ptr(), null_mut())?;
    }
    handles.retain(|raw| !raw.is_null());
    Ok(handles)
}
