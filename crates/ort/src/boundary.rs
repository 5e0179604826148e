//! The boundary between ONNX Runtime's C API and Rust: it checks pointers, and turns errors and panics into statuses.
//!
//! Every `unsafe` block in the crate that cites "the contract" relies on what that API asks of its caller:
//!
//! - A handle was made by this table, and is not released before the call returns.
//! - A string ends in NUL, and an array has the length that is passed with it.
//! - Nothing writes to an argument, or reads a tensor that is an output, while the call runs.

use std::ffi::{CStr, c_char, c_int};
use std::marker::PhantomData;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};

use ort::sys::{self, OrtStatusPtr};

use crate::error::{Error, Result};

/// Takes functions that are named for calls of the C API, and defines `install`, which puts them in a table.
///
/// Each is written with [`Argument`]s and a [`Return`]. The compiler checks that their raw types are the table's.
macro_rules! calls {
    ($(fn $call:ident($($argument:ident: $type:ty),* $(,)?) $(-> $return:ty)? $body:block)*) => {
        pub fn install(api: &mut ort::sys::OrtApi) {
            use $crate::boundary::{Argument, Return, catch_panic};
            $({
                // The C API sets the name and the arguments.
                #[allow(non_snake_case, clippy::boxed_local, clippy::too_many_arguments)]
                fn $call($($argument: $type),*) $(-> $return)? $body

                #[allow(unused_parens, reason = "they make the unit type when there is no return type")]
                type Returned = ($($return)?);

                unsafe extern "system" fn entry($($argument: <$type as Argument>::Raw),*) -> <Returned as Return>::Raw {
                    let outcome = catch_panic(|| {
                        $(
                            // SAFETY: the caller keeps the contract, and the argument does not outlive this call.
                            let $argument = unsafe { <$type as Argument>::from_raw($argument) }?;
                        )*
                        Ok($call($($argument),*))
                    });
                    Returned::into_raw(outcome, stringify!($call))
                }
                api.$call = entry;
            })*
        }
    };
}
pub(crate) use calls;

/// A panic that reached an `extern` function would abort the process.
pub fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    // A handle changes by one assignment or push at a time, so a panic cannot leave it half changed.
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| Err(Error::from_panic(&*payload)))
}

/// Ignores poisoning, for the reason in [`catch_panic`].
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn null_argument() -> Error {
    Error::invalid("an argument is null")
}

/// An object that the caller holds by an opaque pointer.
///
/// Threads may share most of them, even in calls that change them. Those are never borrowed mutably, and have locks.
pub trait Handle: Send + Sync + Sized {
    type Opaque;

    /// Gives the object to the caller, who releases it.
    fn into_raw(self) -> *mut Self::Opaque {
        Box::into_raw(Box::new(self)).cast()
    }

    /// Lends the object to the caller, for as long as its owner lives.
    fn as_raw(&self) -> *const Self::Opaque {
        std::ptr::from_ref(self).cast()
    }
}

/// What a function in [`calls`] can take.
pub trait Argument: Sized {
    type Raw;

    /// # Safety
    ///
    /// `raw` keeps the contract for as long as the result lives.
    unsafe fn from_raw(raw: Self::Raw) -> Result<Self>;
}

macro_rules! passed_as_they_are {
    ($($type:ty $(where $parameter:ident)?),*) => {$(
        impl $(<$parameter>)? Argument for $type {
            type Raw = Self;
            unsafe fn from_raw(raw: Self) -> Result<Self> {
                Ok(raw)
            }
        }
    )*};
}

passed_as_they_are! {
    bool, c_int, i64, usize, *const T where T, *mut T where T, sys::ONNXTensorElementDataType, sys::OrtAllocatorType,
    sys::OrtLoggingFunction, sys::OrtLoggingLevel, sys::OrtMemType, sys::RunAsyncCallbackFn
}

impl Argument for &CStr {
    type Raw = *const c_char;
    unsafe fn from_raw(raw: Self::Raw) -> Result<Self> {
        if raw.is_null() {
            return Err(null_argument());
        }
        // SAFETY: by the contract, it ends in NUL.
        Ok(unsafe { CStr::from_ptr(raw) })
    }
}

impl<H: Handle> Argument for Option<&H> {
    type Raw = *const H::Opaque;
    unsafe fn from_raw(raw: Self::Raw) -> Result<Self> {
        // SAFETY: by the contract, it is from `into_raw` or `as_raw`, and so points to a live `H`.
        Ok(unsafe { raw.cast::<H>().as_ref() })
    }
}

impl<H: Handle> Argument for &H {
    type Raw = *const H::Opaque;
    unsafe fn from_raw(raw: Self::Raw) -> Result<Self> {
        // SAFETY: the condition is this function's own.
        unsafe { Option::from_raw(raw) }?.ok_or_else(null_argument)
    }
}

/// A handle that the C API declares without `const`. It is a shared reference all the same.
pub struct NonConst<'a, H>(&'a H);

impl<H> Deref for NonConst<'_, H> {
    type Target = H;
    fn deref(&self) -> &H {
        self.0
    }
}

impl<H: Handle> Argument for NonConst<'_, H> {
    type Raw = *mut H::Opaque;
    unsafe fn from_raw(raw: Self::Raw) -> Result<Self> {
        // SAFETY: the condition is this function's own.
        unsafe { <&H>::from_raw(raw) }.map(NonConst)
    }
}

/// Only for a handle that the caller owns, and that no other thread may use while it changes.
impl<H: Handle> Argument for &mut H {
    type Raw = *mut H::Opaque;
    unsafe fn from_raw(raw: Self::Raw) -> Result<Self> {
        // SAFETY: by the contract, it is from `into_raw`, and nothing else uses it during the call.
        unsafe { raw.cast::<H>().as_mut() }.ok_or_else(null_argument)
    }
}

/// A handle that the caller gives back, to be dropped.
impl<H: Handle> Argument for Box<H> {
    type Raw = *mut H::Opaque;
    unsafe fn from_raw(raw: Self::Raw) -> Result<Self> {
        if raw.is_null() {
            return Err(null_argument());
        }
        // SAFETY: by the contract, it is from `into_raw`, and the caller never uses it again.
        Ok(unsafe { Box::from_raw(raw.cast()) })
    }
}

/// Where the caller wants a result. It may be uninitialised.
pub struct Out<'a, T>(*mut T, PhantomData<&'a mut T>);

impl<T> Out<'_, T> {
    pub fn set(self, value: T) {
        // SAFETY: it is not null, and by the contract it can be written.
        unsafe { self.0.write(value) }
    }
}

impl<T> Argument for Out<'_, T> {
    type Raw = *mut T;
    unsafe fn from_raw(raw: Self::Raw) -> Result<Self> {
        if raw.is_null() { Err(null_argument()) } else { Ok(Out(raw, PhantomData)) }
    }
}

/// An array that the caller passes. An empty one may be null.
///
/// # Safety
///
/// `start` has `count` elements, which nothing writes to while the result lives.
pub unsafe fn read_array<'a, T>(start: *const T, count: usize) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    if start.is_null() {
        return Err(null_argument());
    }
    // SAFETY: it is not null, and the rest is this function's condition.
    Ok(unsafe { std::slice::from_raw_parts(start, count) })
}

/// Writes elements into an array of the caller's, as many as fit.
///
/// # Safety
///
/// `start` has room for `room` elements.
pub unsafe fn write_array<T>(start: *mut T, room: usize, elements: impl IntoIterator<Item = T>) -> Result<()> {
    if room > 0 && start.is_null() {
        return Err(null_argument());
    }
    for (index, element) in elements.into_iter().take(room).enumerate() {
        // SAFETY: the index is less than `room`.
        unsafe { start.add(index).write(element) };
    }
    Ok(())
}

/// What a function in [`calls`] can return.
pub trait Return: Sized {
    type Raw;

    /// `outcome` is an error if an argument was null, or if the function panicked.
    fn into_raw(outcome: Result<Self>, call: &str) -> Self::Raw;
}

impl Return for Result<()> {
    type Raw = OrtStatusPtr;
    fn into_raw(outcome: Result<Self>, call: &str) -> OrtStatusPtr {
        match outcome.flatten() {
            Ok(()) => OrtStatusPtr::default(),
            Err(error) => error.into_status(call),
        }
    }
}

/// A call with no status, such as a release, has no way to report an error.
impl Return for () {
    type Raw = ();
    fn into_raw(_: Result<()>, _: &str) {}
}

impl Return for *const c_char {
    type Raw = Self;
    fn into_raw(outcome: Result<Self>, _: &str) -> Self {
        outcome.unwrap_or(std::ptr::null())
    }
}
