//! Takes a finished trace through a backend, and publishes its outputs.
//!
//! Two threads may compute one node at the same time, and the first to publish wins. That is not safe for a kernel that
//! overwrites an input, by buffer donation. So such a kernel *claims* its outputs, and other threads wait for them.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use smallvec::SmallVec;

use super::multi_tensor;
use super::node::Node;
use super::trace::Trace;
use crate::Result;
use crate::backend::Backend;
use crate::buffer::Buffer;
use crate::layout::Layout;
use crate::plan::{Map, Strided};
use crate::sync::lock;

/// The mutex behind [`GraphLock`]. Its number counts the threads that wait for a claim to end.
static GRAPH: Mutex<usize> = Mutex::new(0);
static CLAIM_ENDED: Condvar = Condvar::new();

/// While a thread has this, no node is claimed or published. It is never held while compiling or waiting for a device.
pub(super) struct GraphLock {
    waiting_threads: MutexGuard<'static, usize>,
}

impl GraphLock {
    pub fn acquire() -> GraphLock {
        GraphLock { waiting_threads: lock(&GRAPH) }
    }

    /// Releases the lock, and sleeps until some claim has ended.
    pub fn wait_for_claim(self) {
        let mut waiting_threads = self.waiting_threads;
        *waiting_threads += 1;
        waiting_threads = CLAIM_ENDED.wait(waiting_threads).unwrap_or_else(PoisonError::into_inner);
        *waiting_threads -= 1;
    }

    pub fn wake_waiting_threads(&self) {
        if *self.waiting_threads > 0 {
            CLAIM_ENDED.notify_all();
        }
    }
}

/// A buffer for each output, or `None` for one that is still to be allocated.
type OutputBuffers = SmallVec<[Option<Arc<Buffer>>; 4]>;

/// A trace on its way to the device. Dropping it publishes the outputs if it has run, and otherwise ends its claim.
pub(super) struct Launch {
    trace: Trace,
    buffers: OutputBuffers,
    has_claim: bool,
    has_run: bool,
}

impl Launch {
    /// Chooses the donated buffers and makes the claim, and then releases the lock under which the trace was made.
    pub fn prepare(trace: Trace, _graph: GraphLock) -> Launch {
        let buffers = donated_buffers(&trace);
        let has_claim = buffers.iter().any(Option::is_some);
        if has_claim {
            for output in output_nodes(&trace) {
                if let Some(pending) = lock(&output.pending).as_mut() {
                    pending.is_claimed = true;
                }
            }
        }
        Launch { trace, buffers, has_claim, has_run: false }
    }

    pub fn trace(&self) -> &Trace {
        &self.trace
    }

    pub fn run(mut self, backend: &dyn Backend) -> Result<()> {
        let outputs = allocate_outputs(backend, &self.trace, &mut self.buffers)?;
        let trace = &self.trace;
        match &trace.gemm {
            Some(gemm) => trace.run_gemm(backend, &gemm.operands, &outputs)?,
            None => trace.with_fused(|fused| Map { fused, outputs: &outputs }.with_plan(|plan| backend.run(plan)))?,
        }
        drop(outputs);
        self.has_run = true;
        Ok(())
    }

    /// Runs maps that [`multi_tensor::divide`] has put together.
    pub fn run_together(mut launches: Vec<Launch>, backend: &dyn Backend) -> Result<()> {
        let mut members = Vec::new();
        for Launch { trace, buffers, .. } in &mut launches {
            members.push((&*trace, allocate_outputs(backend, trace, buffers)?));
        }
        multi_tensor::run(backend, &Vec::from_iter(members.iter().map(|(trace, outputs)| (*trace, &outputs[..]))))?;
        drop(members);
        launches.iter_mut().for_each(|launch| launch.has_run = true);
        Ok(())
    }
}

/// Gives a buffer to each output that has no donor.
fn allocate_outputs<'a>(
    backend: &dyn Backend,
    trace: &Trace,
    buffers: &'a mut OutputBuffers,
) -> Result<SmallVec<[Strided<'a>; 2]>> {
    let mut outputs = SmallVec::new();
    for (buffer, node) in buffers.iter_mut().zip(output_nodes(trace)) {
        let buffer = match buffer {
            Some(donated) => donated,
            None => buffer.insert(Arc::new(backend.allocate(node.bytes())?)),
        };
        outputs.push(Strided { buffer, dtype: node.dtype, layout: Layout::contiguous(&trace.shape) });
    }
    Ok(outputs)
}

impl Drop for Launch {
    fn drop(&mut self) {
        let graph = GraphLock::acquire();
        for (buffer, node) in self.buffers.iter().zip(output_nodes(&self.trace)) {
            let mut pending = lock(&node.pending);
            if self.has_run
                && let Some(buffer) = buffer
            {
                node.publish(buffer);
                // The trace still holds every input, so dropping the recipe frees no buffer under the lock.
                *pending = None;
            } else if self.has_claim
                && let Some(pending) = pending.as_mut()
            {
                pending.is_claimed = false;
            }
        }
        if self.has_run {
            self.trace.mark_fused();
        }
        if self.has_claim {
            graph.wake_waiting_threads();
        }
    }
}

fn output_nodes(trace: &Trace) -> impl Iterator<Item = &Arc<Node>> {
    trace.outputs.iter().map(|&place| &trace.nodes[place].node)
}

/// Gives each output the buffer of a donor of its dtype, while there is one. A GEMM's outputs get none.
fn donated_buffers(trace: &Trace) -> OutputBuffers {
    let mut donors = if trace.gemm.is_none() { trace.donors() } else { SmallVec::new() };
    // A node that has donated its buffer already can be met again, through a pending reader that was revived as it
    // died. Otherwise the buffer has two references: the node's and the trace's.
    donors.retain(|donor| donor.buffer.as_ref().is_some_and(|buffer| Arc::strong_count(buffer) == 2));
    let donate = |output: &Arc<Node>| {
        let donor = donors.iter().position(|donor| donor.node.dtype == output.dtype)?;
        donors.remove(donor).buffer.clone()
    };
    output_nodes(trace).map(donate).collect()
}
