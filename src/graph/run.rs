//! Evaluates pending nodes: snapshot under the graph lock, run without it, publish under it again.
//!
//! Two threads may compute one node at the same time; the first to publish wins. The exception is a kernel that
//! overwrites an input, which claims its outputs so that others wait for it.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use smallvec::{SmallVec, smallvec};

use super::node::{Node, View};
use super::trace::{Obstacle, Trace};
use crate::backend::Backend;
use crate::buffer::Buffer;
use crate::layout::Layout;
use crate::plan::{Fused, Map, Strided};
use crate::sync::lock;
use crate::{Error, Result};

/// The graph lock. It guards the number of threads that wait for a claim to end.
static GRAPH: Mutex<usize> = Mutex::new(0);
static CLAIM_ENDED: Condvar = Condvar::new();

/// Bounds on the nodes that may share kernels, and on the search for their group, which keep `evaluate` linear.
const MAX_GROUP: usize = 256;
const GROUPS_SEARCHED: usize = 256;

type Group = SmallVec<[Arc<Node>; 2]>;
type Buffers = SmallVec<[Option<Arc<Buffer>>; 4]>;

/// Stores the pending ones among `nodes`, sharing kernels between those of one shape.
pub(crate) fn evaluate<'a>(backend: &dyn Backend, nodes: impl IntoIterator<Item = &'a Arc<Node>>) -> Result<()> {
    evaluate_all(backend, &mut nodes.into_iter())
}

/// Not generic, so that it is compiled once.
fn evaluate_all(backend: &dyn Backend, nodes: &mut dyn Iterator<Item = &Arc<Node>>) -> Result<()> {
    let mut work: SmallVec<[Group; 2]> = SmallVec::new();
    for node in nodes.filter(|node| node.is_pending()) {
        match work.iter_mut().rev().take(GROUPS_SEARCHED).find(|group| group[0].shape == node.shape) {
            Some(group) if group.iter().any(|other| Arc::ptr_eq(other, node)) => {}
            Some(group) if group.len() < MAX_GROUP => group.push(node.clone()),
            _ => work.push(smallvec![node.clone()]),
        }
    }
    work.reverse();

    let mut frugal = false;
    while let Some(mut group) = work.pop() {
        let graph = lock(&GRAPH);
        group.retain(|node| node.is_pending());
        if group.is_empty() {
            continue;
        }
        let mut trace = Trace::new(&group[0].shape, backend.fuses());
        match trace_group(&mut trace, &group, frugal) {
            Ok(()) => {
                let has_extras = trace.outputs.len() > group.len();
                match Launch::prepare(trace, graph).run(backend) {
                    Err(Error::OutOfMemory { .. }) if has_extras => {
                        frugal = true;
                        work.push(group);
                    }
                    result => result?,
                }
            }
            Err(Obstacle::Needs(first)) => work.extend([group, smallvec![first]]),
            Err(Obstacle::Claimed) => {
                drop(trace);
                wait_for_claim(graph);
                work.push(group);
            }
            Err(Obstacle::TooLarge) if group.len() > 1 => {
                let front = group.drain(..trace.outputs.len().max(1)).collect();
                work.extend([group, front]);
            }
            Err(Obstacle::TooLarge) => {
                let inputs = group[0].inputs();
                work.push(group);
                work.extend(inputs.into_iter().map(|view| smallvec![view.node]));
            }
        }
    }
    Ok(())
}

/// Hands `kernel` an expression for a view's elements, with as much of their pending work fused in as fits.
pub(crate) fn consume(backend: &dyn Backend, view: &View, kernel: impl FnOnce(Fused<'_>) -> Result<()>) -> Result<()> {
    trace_for_consumer(backend, view)?.with_fused(kernel)
}

fn trace_for_consumer(backend: &dyn Backend, view: &View) -> Result<Trace> {
    loop {
        let graph = lock(&GRAPH);
        let mut trace = Trace::new(&view.layout.shape, backend.fuses());
        let first = match trace.add_value(view).map(|()| needed_by_consumer(&trace, view)) {
            Ok(None) => {
                trace.mark_inlined();
                return Ok(trace);
            }
            Ok(Some(first)) | Err(Obstacle::Needs(first)) => first,
            Err(Obstacle::TooLarge) => view.node.clone(),
            Err(Obstacle::Claimed) => {
                wait_for_claim(graph);
                continue;
            }
        };
        drop((graph, trace));
        evaluate(backend, [&first])?;
    }
}

/// Only a product's own kernel can compute it. It takes the work on top as its epilogue, if all of that is wanted.
fn needed_by_consumer(trace: &Trace, view: &View) -> Option<Arc<Node>> {
    match trace.product {
        Some(_) if view.node.numel() == view.layout.numel() => Some(view.node.clone()),
        Some((_, product)) => Some(trace.visited[product].node.clone()),
        None => trace.worth_a_launch().cloned(),
    }
}

fn wait_for_claim(mut graph: MutexGuard<'_, usize>) {
    *graph += 1;
    *CLAIM_ENDED.wait(graph).unwrap_or_else(PoisonError::into_inner) -= 1;
}

/// One kernel for nodes of one shape. Unless `frugal`, it also stores the held nodes whose work is being repeated.
fn trace_group(trace: &mut Trace, group: &Group, frugal: bool) -> Result<(), Obstacle> {
    for node in group {
        trace.add_output(node)?;
        // A product's kernel has one output.
        if trace.product.is_some() && group.len() > 1 {
            return Err(Obstacle::Needs(node.clone()));
        }
    }
    if let Some((linear, product)) = &trace.product {
        return trace.needed_by_product(linear, *product).map_or(Ok(()), |node| Err(Obstacle::Needs(node)));
    }
    for index in if frugal { SmallVec::new() } else { trace.repeating() } {
        if trace.visited[index].whole.is_none() {
            return Err(Obstacle::Needs(trace.visited[index].node.clone()));
        }
        if !trace.is_full() {
            trace.add_extra_output(index);
        }
    }
    Ok(())
}

/// A snapshot on its way to the device. Dropping it ends its claim, whether or not it ran.
struct Launch {
    trace: Trace,
    buffers: Buffers,
    claimed: bool,
    ran: bool,
}

impl Launch {
    fn prepare(trace: Trace, _graph: MutexGuard<'_, usize>) -> Launch {
        let mut donors = if trace.product.is_none() { trace.dying_inputs() } else { SmallVec::new() };
        // A node that has given its buffer away can be met again, through a reader that was found as it died.
        donors.retain(|donor| donor.buffer.get().is_some_and(|buffer| Arc::strong_count(buffer) == 1));
        let outputs = || trace.outputs.iter().map(|&index| &trace.visited[index].node);
        let buffers: Buffers = outputs()
            .map(|output| {
                let donor = donors.iter().position(|donor| donor.dtype == output.dtype)?;
                donors.remove(donor).buffer.get().cloned()
            })
            .collect();
        drop(donors);
        let claimed = buffers.iter().any(Option::is_some);
        for output in outputs().filter(|_| claimed) {
            lock(&output.pending).iter_mut().for_each(|pending| pending.claimed = true);
        }
        Launch { trace, buffers, claimed, ran: false }
    }

    fn run(mut self, backend: &dyn Backend) -> Result<()> {
        let mut outputs = SmallVec::<[Strided<'_>; 2]>::new();
        for (buffer, &index) in self.buffers.iter_mut().zip(&self.trace.outputs) {
            let node = &self.trace.visited[index].node;
            let buffer = match buffer {
                Some(donated) => donated,
                None => buffer.insert(Arc::new(backend.allocate(node.bytes())?)),
            };
            outputs.push(Strided { buffer, dtype: node.dtype, layout: Layout::contiguous(&self.trace.shape) });
        }
        match &self.trace.product {
            Some((linear, _)) => self.trace.run_product(backend, linear, outputs[0].buffer)?,
            None => {
                self.trace.with_fused(|fused| Map { fused, outputs: &outputs }.with_plan(|plan| backend.run(plan)))?
            }
        }
        drop(outputs);
        self.ran = true;
        Ok(())
    }
}

impl Drop for Launch {
    fn drop(&mut self) {
        // The trace still holds every input, so dropping a recipe here frees no buffer under the lock.
        let waiting = lock(&GRAPH);
        for (buffer, &index) in self.buffers.iter().zip(&self.trace.outputs) {
            let node = &self.trace.visited[index].node;
            let mut pending = lock(&node.pending);
            if let (true, Some(buffer)) = (self.ran, buffer) {
                node.buffer.get_or_init(|| buffer.clone());
                *pending = None;
            } else if let (true, Some(pending)) = (self.claimed, pending.as_mut()) {
                pending.claimed = false;
            }
        }
        if self.ran {
            self.trace.mark_inlined();
        }
        if self.claimed && *waiting > 0 {
            CLAIM_ENDED.notify_all();
        }
    }
}
