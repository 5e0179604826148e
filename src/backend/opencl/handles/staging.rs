//! Large transfers to and from a discrete device, through pinned host memory.
//!
//! The bus reads pinned memory several times faster than ordinary pages. There are two slots, so that the host
//! copies one piece while the bus moves the other. Each transfer starts by draining the queue, and each step waits
//! for the one before, so a slot is never in use by both.

use std::ptr::{copy_nonoverlapping, null, null_mut};

use super::{Memory, Outcome, Queue};
use crate::backend::opencl::names::{CL_BLOCKING, CL_MAP_READ, CL_MAP_WRITE, CL_NON_BLOCKING};

/// Small enough to stay in the host's cache, and large enough to hide the cost of a wait.
const SLOT_BYTES: usize = 4 << 20;

/// To be used with one queue at a time, and released through it.
pub(in crate::backend::opencl) struct Staging {
    memory: Memory,
    /// Both slots, mapped until `release`.
    mapped: *mut u8,
}

// SAFETY: a mapping is valid in every thread, and is used only through `&mut self`.
unsafe impl Send for Staging {}

impl Staging {
    pub const BYTES: usize = 2 * SLOT_BYTES;

    pub fn new(queue: &mut Queue) -> Outcome<Staging> {
        let api = queue.context.api;
        let bytes = Staging::BYTES;
        let access = CL_MAP_READ | CL_MAP_WRITE;
        let memory = Memory::on_host(&queue.context, bytes)?;
        let queue = queue.raw();
        let raw = memory.raw();
        // SAFETY: both handles are alive, the range is the whole buffer, and the call blocks.
        let mapped = unsafe {
            create!(api, clEnqueueMapBuffer(queue, raw, CL_BLOCKING, access, 0, bytes, 0, null(), null_mut()))
        }?;
        Ok(Staging { memory, mapped: mapped.cast() })
    }

    fn slot(&mut self, piece: usize) -> *mut u8 {
        self.mapped.wrapping_add(piece % 2 * SLOT_BYTES)
    }

    pub fn write(&mut self, queue: &mut Queue, memory: &Memory, data: &[u8]) -> Outcome {
        queue.finish()?;
        for (piece, bytes) in data.chunks(SLOT_BYTES).enumerate() {
            let slot = self.slot(piece);
            // SAFETY: the piece fits the slot, and only the previous piece, in the other slot, can be in flight.
            unsafe { copy_nonoverlapping(bytes.as_ptr(), slot, bytes.len()) };
            queue.finish()?;
            // SAFETY: the slot stays mapped, and is not touched again before a successful `finish`.
            unsafe { queue.enqueue_write(memory, CL_NON_BLOCKING, piece * SLOT_BYTES, bytes.len(), slot.cast()) }?;
            queue.flush()?;
        }
        queue.finish()
    }

    pub fn read(&mut self, queue: &mut Queue, memory: &Memory, offset: usize, into: &mut [u8]) -> Outcome {
        let mut arrived: Option<(*mut u8, &mut [u8])> = None;
        queue.finish()?;
        for (piece, bytes) in into.chunks_mut(SLOT_BYTES).map(Some).chain([None]).enumerate() {
            let slot = self.slot(piece);
            if let Some(bytes) = &bytes {
                let start = offset + piece * SLOT_BYTES;
                // SAFETY: the piece fits the slot, which stays mapped and is not touched before a successful `finish`.
                unsafe { queue.enqueue_read(memory, CL_NON_BLOCKING, start, bytes.len(), slot.cast()) }?;
                queue.flush()?;
            }
            if let Some((other_slot, previous)) = arrived {
                // SAFETY: the last round's `finish` completed a read of this length into the other slot.
                unsafe { copy_nonoverlapping(other_slot, previous.as_mut_ptr(), previous.len()) };
            }
            queue.finish()?;
            arrived = bytes.map(|bytes| (slot, bytes));
        }
        Ok(())
    }

    /// Unmaps the slots behind whatever still uses them.
    pub fn release(self, queue: &mut Queue) {
        let api = queue.context.api;
        let mapped = self.mapped.cast();
        // SAFETY: this is the pointer that mapping the buffer gave, and `self` is consumed.
        let unmapped = unsafe {
            call!(api, clEnqueueUnmapMemObject(queue.raw(), self.memory.raw(), mapped, 0, null(), null_mut()))
        };
        if unmapped.is_err() && queue.finish().is_err() {
            // A transfer may yet touch the slots.
            std::mem::forget(self);
        }
    }
}
