//! `OrtAllocator`, which holds the names and arrays that are given to the caller.

use std::alloc::{self, Layout};
use std::ffi::{c_char, c_void};
use std::ptr;

use ort::sys::{ORT_API_VERSION, OrtAllocator, OrtMemoryInfo};

use crate::boundary::{Argument, Handle, Out, calls, write_array};
use crate::error::{Error, Result};
use crate::memory_info::{self, MemoryInfo};
use crate::session::Session;

/// ONNX Runtime's alignment. This many bytes come before each block, and hold its `Layout` for `free`.
const ALIGNMENT: usize = 64;

/// The only allocator. It is never written to, although the C API passes it without `const`.
static HOST: OrtAllocator = OrtAllocator {
    version: ORT_API_VERSION,
    Alloc: Some(allocate),
    Free: Some(free),
    Info: Some(info),
    Reserve: None,
    GetStats: None,
    AllocOnStream: None,
    Shrink: None,
};

extern "system" fn allocate(_: *mut OrtAllocator, bytes: usize) -> *mut c_void {
    let Ok(layout) = Layout::from_size_align(bytes.saturating_add(ALIGNMENT), ALIGNMENT) else {
        return ptr::null_mut();
    };
    // SAFETY: the size is not zero.
    let header = unsafe { alloc::alloc(layout) };
    if header.is_null() {
        return ptr::null_mut();
    }
    // SAFETY: the allocation has at least `ALIGNMENT` bytes, which is enough room and alignment for a `Layout`.
    unsafe {
        header.cast::<Layout>().write(layout);
        header.add(ALIGNMENT).cast()
    }
}

unsafe extern "system" fn free(_: *mut OrtAllocator, block: *mut c_void) {
    if block.is_null() {
        return;
    }
    // SAFETY: by the contract, `block` is from `allocate`, which left the layout in front of it.
    unsafe {
        let header = block.cast::<u8>().sub(ALIGNMENT);
        alloc::dealloc(header, header.cast::<Layout>().read());
    }
}

extern "system" fn info(_: *const OrtAllocator) -> *const OrtMemoryInfo {
    memory_info::HOST.as_raw()
}

/// An allocator that the caller passes. It is this crate's, since `ort` can make no other.
#[derive(Clone, Copy)]
pub struct Allocator;

impl Argument for Allocator {
    type Raw = *mut OrtAllocator;
    unsafe fn from_raw(raw: Self::Raw) -> Result<Self> {
        if ptr::eq(raw, &HOST) { Ok(Allocator) } else { Err(Error::unsupported("an allocator of the caller's own")) }
    }
}

impl Allocator {
    fn as_raw(self) -> *mut OrtAllocator {
        ptr::from_ref(&HOST).cast_mut()
    }

    fn block(self, bytes: usize) -> Result<*mut c_void> {
        let block = allocate(self.as_raw(), bytes);
        if block.is_null() { Err(Error::out_of_memory(bytes)) } else { Ok(block) }
    }

    /// An array for the caller to free. No element is made unless there is room for all.
    pub fn array<T>(self, elements: impl ExactSizeIterator<Item = T>) -> Result<*mut T> {
        const { assert!(align_of::<T>() <= ALIGNMENT) };
        let count = elements.len();
        let start = self.block(count.saturating_mul(size_of::<T>()))?.cast();
        // SAFETY: the block is aligned, and has room for `count` elements.
        unsafe { write_array(start, count, elements) }?;
        Ok(start)
    }

    /// A C string for the caller to free.
    pub fn string(self, text: &str) -> Result<*mut c_char> {
        let terminated = [text.as_bytes(), &[0]].concat();
        Ok(self.array(terminated.into_iter())?.cast())
    }

    /// An array of C strings. The caller frees each, and then the array.
    pub fn strings<'a>(self, mut texts: impl Iterator<Item = &'a str>) -> Result<*mut *mut c_char> {
        let mut strings = Vec::new();
        let copied = texts.try_for_each(|text| self.string(text).map(|string| strings.push(string)));
        let array = copied.and_then(|()| self.array(strings.iter().copied()));
        if array.is_err() {
            for string in strings {
                // SAFETY: it is from `allocate`, and has been given to nobody.
                unsafe { free(self.as_raw(), string.cast()) };
            }
        }
        array
    }
}

calls!(
    fn GetAllocatorWithDefaultOptions(out: Out<*mut OrtAllocator>) -> Result<()> {
        out.set(Allocator.as_raw());
        Ok(())
    }

    fn CreateAllocator(_session: &Session, _info: &MemoryInfo, out: Out<*mut OrtAllocator>) -> Result<()> {
        out.set(Allocator.as_raw());
        Ok(())
    }

    fn AllocatorGetInfo(_allocator: *const OrtAllocator, out: Out<*const OrtMemoryInfo>) -> Result<()> {
        out.set(memory_info::HOST.as_raw());
        Ok(())
    }

    fn AllocatorAlloc(allocator: Allocator, bytes: usize, out: Out<*mut c_void>) -> Result<()> {
        out.set(allocator.block(bytes)?);
        Ok(())
    }

    fn AllocatorFree(allocator: Allocator, block: *mut c_void) -> Result<()> {
        // SAFETY: by the contract, the block is from this allocator.
        unsafe { free(allocator.as_raw(), block) };
        Ok(())
    }
);
