//! Host memory behind a buffer.
//!
//! Only an unshared buffer is written, so at most the tasks of one plan contend for the lock. It is what lets safe code
//! write through `&Buffer`.

use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use bytemuck::Pod;

use crate::DType;
use crate::buffer::Buffer;
pub(super) use crate::scratch::scratch;

/// Whole words, so that the memory is aligned for every dtype.
pub(super) struct HostBlock(RwLock<Box<[u64]>>);

impl HostBlock {
    pub fn new(bytes: usize) -> Option<HostBlock> {
        bytemuck::try_zeroed_slice_box(bytes.div_ceil(8)).ok().map(|words| HostBlock(RwLock::new(words)))
    }
}

pub(super) struct Reading<'a>(RwLockReadGuard<'a, Box<[u64]>>);
pub(super) struct Writing<'a>(RwLockWriteGuard<'a, Box<[u64]>>);

pub(super) fn read(buffer: &Buffer) -> Reading<'_> {
    Reading(buffer.block::<HostBlock>().0.read().unwrap_or_else(PoisonError::into_inner))
}

pub(super) fn write(buffer: &Buffer) -> Writing<'_> {
    Writing(buffer.block::<HostBlock>().0.write().unwrap_or_else(PoisonError::into_inner))
}

impl Reading<'_> {
    /// The whole buffer, which may be longer than its tensor.
    pub fn elements<T: Pod>(&self) -> &[T] {
        bytemuck::cast_slice(&self.0)
    }

    /// Reads f32 or f64, a `step` apart.
    pub fn floats<'a>(&self, dtype: DType, start: usize, step: isize, into: impl Iterator<Item = &'a mut f64>) {
        let places = (0..).map(|index: isize| start.wrapping_add_signed(index * step));
        if dtype == DType::F64 {
            let from = self.elements::<f64>();
            into.zip(places).for_each(|(value, place)| *value = from[place]);
        } else {
            let from = self.elements::<f32>();
            into.zip(places).for_each(|(value, place)| *value = from[place].into());
        }
    }
}

impl Writing<'_> {
    /// The whole buffer, which may be longer than its tensor.
    pub fn elements<T: Pod>(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.0)
    }

    /// Writes f32 or f64, a `step` apart.
    pub fn floats(&mut self, dtype: DType, start: usize, step: isize, values: &[f64]) {
        let places = (0..).map(|index: isize| start.wrapping_add_signed(index * step));
        if dtype == DType::F64 {
            let to = self.elements::<f64>();
            values.iter().zip(places).for_each(|(&value, place)| to[place] = value);
        } else {
            let to = self.elements::<f32>();
            values.iter().zip(places).for_each(|(&value, place)| to[place] = value as f32);
        }
    }
}

/// A hint, which may point anywhere. Stable Rust has the instruction for x86 alone.
#[inline(always)]
#[allow(unsafe_code, unused_unsafe, unused_variables, reason = "which of these apply depends on the CPU and on Rust")]
pub(super) fn prefetch<T>(pointer: *const T) {
    // SAFETY: every x86-64 has SSE, and a prefetch neither reads nor faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(pointer.cast());
    }
}
