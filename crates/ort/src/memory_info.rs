//! `OrtMemoryInfo`, which says where a tensor lives. Every tensor that the caller holds is on the host.

use std::ffi::{CStr, c_char, c_int};

use ort::sys::{OrtAllocatorType, OrtMemType, OrtMemoryInfo};

use crate::boundary::{Handle, Out, calls};
use crate::error::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub struct MemoryInfo {
    name: &'static CStr,
    id: c_int,
    allocator_type: OrtAllocatorType,
    memory_type: OrtMemType,
}

impl Handle for MemoryInfo {
    type Opaque = OrtMemoryInfo;
}

pub static HOST: MemoryInfo = MemoryInfo {
    name: c"Cpu",
    id: 0,
    allocator_type: OrtAllocatorType::OrtDeviceAllocator,
    memory_type: OrtMemType::OrtMemTypeDefault,
};

/// Where a session wants its inputs. Seeing that this is not the host, `ort` knows that binding an input copies it.
/// Otherwise it would clone a borrowed input first, and that clone takes a lock which it already holds.
pub static SESSION_INPUTS: MemoryInfo = MemoryInfo { name: c"cltensor", ..HOST };

calls!(
    fn CreateMemoryInfo(
        name: &CStr,
        allocator_type: OrtAllocatorType,
        id: c_int,
        memory_type: OrtMemType,
        out: Out<*mut OrtMemoryInfo>,
    ) -> Result<()> {
        if name != HOST.name {
            return Err(Error::unsupported(format_args!("memory on {name:?}; use {:?}", HOST.name)));
        }
        out.set(MemoryInfo { id, allocator_type, memory_type, ..HOST }.into_raw());
        Ok(())
    }

    fn ReleaseMemoryInfo(_info: Box<MemoryInfo>) {}

    fn CompareMemoryInfo(left: &MemoryInfo, right: &MemoryInfo, out: Out<c_int>) -> Result<()> {
        out.set(if left == right { 0 } else { -1 });
        Ok(())
    }

    fn MemoryInfoGetName(info: &MemoryInfo, out: Out<*const c_char>) -> Result<()> {
        out.set(info.name.as_ptr());
        Ok(())
    }

    fn MemoryInfoGetId(info: &MemoryInfo, out: Out<c_int>) -> Result<()> {
        out.set(info.id);
        Ok(())
    }

    fn MemoryInfoGetMemType(info: &MemoryInfo, out: Out<OrtMemType>) -> Result<()> {
        out.set(info.memory_type);
        Ok(())
    }

    fn MemoryInfoGetType(info: &MemoryInfo, out: Out<OrtAllocatorType>) -> Result<()> {
        out.set(info.allocator_type);
        Ok(())
    }
);
