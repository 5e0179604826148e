//! Puts off a write to shared storage, in case it is no longer shared when the result is read.
//!
//! In `x.assign(s![i], x.select(0, i - 1)?.tanh())`, Rust keeps the temporary view of `x` to the end of the statement.
//! To write at once would copy all of `x`. So `x` gets a pending node instead, which is its old node with the write
//! still to do. By the time that it is read, the view is usually gone, and the old node donates its buffer.

use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use super::fusion_cost::FusionCost;
use super::launch::GraphLock;
use super::loop_carried::Fingerprint;
use super::node::{Node, Pending, Recipe, View};
use super::{register_reader, write};
use crate::Result;
use crate::backend::Backend;
use crate::buffer::Buffer;
use crate::layout::Layout;
use crate::plan::Strided;
use crate::sync::lock;

#[derive(Clone)]
pub(crate) struct DeferredWrite {
    /// The whole of the old node, in its own order.
    pub(super) old: View,
    /// Where the value goes in the node.
    part: Layout,
    /// In the shape of `part`. It does not depend on the old node.
    pub(super) value: View,
}

/// A node that is `old` with `value`, broadcast, in place of the elements of `part`. Both nodes are evaluated already.
pub(crate) fn defer_write(old: &Arc<Node>, part: Layout, value: View) -> Arc<Node> {
    let value = View { layout: value.layout.broadcast_to(&part.shape), node: value.node };
    let whole = View { node: old.clone(), layout: Layout::contiguous(&old.shape) };
    let recipe = Recipe::Write(Box::new(DeferredWrite { old: whole, part, value }));
    let node = Node::pending(old.dtype, &old.shape, recipe, FusionCost::default(), Fingerprint::default()).node;
    node.mark_fusion_barrier();
    if old.is_nhwc() {
        node.mark_nhwc();
    }
    register_reader(&node);
    node
}

/// Materialises the node of a deferred write, unless another thread has claimed it or has done so.
pub(super) fn apply(backend: &dyn Backend, node: &Arc<Node>) -> Result<()> {
    let Some((mut claim, DeferredWrite { old, part, value }, donated)) = Claim::take(node) else { return Ok(()) };
    let store = |view, buffer: &Buffer, layout| {
        write(backend, &mut [view], &mut [Strided { buffer, dtype: node.dtype, layout }])
    };
    let buffer = match donated {
        Some(buffer) => buffer,
        None => {
            let copy = backend.allocate(node.bytes())?;
            store(old.clone(), &copy, old.layout)?;
            backend.counters().copies_on_write.increment();
            Arc::new(copy)
        }
    };
    // If this fails half way, only `part` has changed, and the next attempt writes all of that again.
    store(value, &buffer, part)?;
    claim.result = Some(buffer);
    Ok(())
}

/// Dropping it publishes the result if there is one, and otherwise leaves the write for the next read.
struct Claim<'a> {
    node: &'a Node,
    result: Option<Arc<Buffer>>,
}

impl Claim<'_> {
    /// Also gives the write, and the old node's buffer if nothing else can see that.
    fn take(node: &Node) -> Option<(Claim<'_>, DeferredWrite, Option<Arc<Buffer>>)> {
        let _graph = GraphLock::acquire();
        let mut pending = lock(&node.pending);
        let Some(Pending { recipe: Recipe::Write(write), is_claimed: is_claimed @ false, .. }) = pending.as_mut()
        else {
            return None;
        };
        *is_claimed = true;
        let old = &write.old.node;
        // The buffer's two references are the old node's and this one.
        let donated = old.buffer().filter(|buffer| Arc::strong_count(old) == 1 && Arc::strong_count(buffer) == 2);
        // Whoever dropped the other references has finished launching with them.
        fence(Ordering::Acquire);
        Some((Claim { node, result: None }, DeferredWrite::clone(write), donated))
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let graph = GraphLock::acquire();
        let mut pending = lock(&self.node.pending);
        let mut recipe = None;
        if let Some(buffer) = &self.result {
            self.node.publish(buffer);
            recipe = pending.take();
        } else if let Some(pending) = pending.as_mut() {
            pending.is_claimed = false;
        }
        graph.wake_waiting_threads();
        // No buffer is freed under a lock.
        drop((pending, graph));
        drop(recipe);
    }
}
