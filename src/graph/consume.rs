//! Prologue fusion: pending work becomes the input of a kernel that stores no node, such as a reduction or a write.

use std::sync::Arc;

use smallvec::SmallVec;

use super::evaluate;
use super::launch::GraphLock;
use super::multi_tensor::{self, MAX_WAITING, MIN_ALIKE};
use super::node::{Node, View};
use super::trace::{Obstacle, Trace};
use crate::Result;
use crate::backend::Backend;
use crate::layout::Layout;
use crate::plan::{Fused, Map, Maps, Strided};

/// Hands `kernel` an expression for a view's elements. As much of their pending work as fits is fused into it.
pub(crate) fn consume(backend: &dyn Backend, view: &View, kernel: impl FnOnce(Fused<'_>) -> Result<()>) -> Result<()> {
    trace_for_consumer(backend, std::slice::from_ref(view))?.with_fused(kernel)
}

/// Stores each view in its destination, in one launch. All have one shape, and no view depends on a destination.
pub(crate) fn write(backend: &dyn Backend, views: &mut [View], outputs: &mut [Strided<'_>]) -> Result<()> {
    take_shape_of_node(views, outputs);
    let trace = trace_for_consumer(backend, views)?;
    trace.with_fused(|fused| Map { fused, outputs }.with_plan(|plan| backend.run(plan)))
}

/// [`write`] for each of `parts`, in any order and with any shapes. Small ones share launches.
///
/// A failure may leave some of them written, so the destinations must be new.
pub(crate) fn write_each<'a>(
    backend: &dyn Backend,
    parts: impl ExactSizeIterator<Item = (View, Strided<'a>)>,
) -> Result<()> {
    let may_share = parts.len() >= MIN_ALIKE && backend.fuses();
    let mut waiting = Vec::new();
    for (view, output) in parts.filter(|(view, _)| view.layout.numel() > 0) {
        let mut views = [view];
        let mut outputs = [output];
        take_shape_of_node(&mut views, &mut outputs);
        let trace = trace_for_consumer(backend, &views)?;
        if may_share && Maps::suits_output(&outputs[0].layout) && trace.can_share_launch() {
            waiting.push((trace, outputs));
        } else {
            multi_tensor::run(backend, &[(&trace, &outputs)])?;
        }
        if waiting.len() == MAX_WAITING {
            write_small(backend, std::mem::take(&mut waiting))?;
        }
    }
    write_small(backend, waiting)
}

fn write_small(backend: &dyn Backend, writes: Vec<(Trace, [Strided<'_>; 1])>) -> Result<()> {
    multi_tensor::divide(backend, writes, |(trace, _)| trace)?.iter().try_for_each(|members| {
        multi_tensor::run(backend, &Vec::from_iter(members.iter().map(|(trace, outputs)| (trace, &outputs[..]))))
    })
}

/// Rearranges a write so that it goes through a pending node in the node's own shape, if all its layouts allow that.
///
/// The node of `rope` is `[.., 2, head_dim / 2]`, and reads its input with the two halves swapped. No strides over
/// `[.., head_dim]` can do that, so in the shape of its view the node would have to be materialised first.
fn take_shape_of_node(views: &mut [View], outputs: &mut [Strided<'_>]) {
    let is_reshaped = |view: &&View| {
        view.node.is_pending() && view.node.shape != view.layout.shape && view.node.numel() == view.layout.numel()
    };
    let Some(View { node, layout }) = views.iter().find(is_reshaped) else { return };
    let order = layout.memory_order();
    if !layout.permute(&order).is_contiguous() {
        return;
    }
    let layouts = views.iter().map(|view| &view.layout).chain(outputs.iter().map(|output| &output.layout));
    let rearranged: Option<SmallVec<[Layout; 4]>> =
        layouts.map(|layout| layout.permute(&order).reshape(&node.shape)).collect();
    let layouts = views.iter_mut().map(|view| &mut view.layout).chain(outputs.iter_mut().map(|out| &mut out.layout));
    layouts.zip(rearranged.into_iter().flatten()).for_each(|(layout, rearranged)| *layout = rearranged);
}

/// The views have one shape, and each is a result of the trace.
fn trace_for_consumer(backend: &dyn Backend, views: &[View]) -> Result<Trace> {
    loop {
        let graph = GraphLock::acquire();
        let mut trace = Trace::new(&views[0].layout.shape, backend.fuses());
        let first = match add_views(&mut trace, views) {
            Ok(()) => {
                trace.mark_fused();
                return Ok(trace);
            }
            Err(Obstacle::Needs(first) | Obstacle::InPortions(first) | Obstacle::Unwritten(first)) => first,
            Err(Obstacle::TooLarge) => {
                let pending = views.iter().find(|view| view.node.is_pending());
                pending.expect("a few stored views fit").node.clone()
            }
            Err(Obstacle::Claimed) => {
                graph.wait_for_claim();
                continue;
            }
        };
        drop(graph);
        drop(trace);
        evaluate(backend, [&first])?;
    }
}

fn add_views(trace: &mut Trace, views: &[View]) -> Result<(), Obstacle> {
    let needs = |node: &Arc<Node>| Err(Obstacle::Needs(node.clone()));
    for view in views {
        trace.add_consumed(view)?;
        // Only a GEMM's own kernel can compute it. The work above it becomes its epilogue, if the consumer reads all
        // of that.
        if let Some(gemm) = &trace.gemm {
            let reads_all = view.node.numel() == view.layout.numel();
            return needs(if reads_all { &view.node } else { &trace.nodes[gemm.node].node });
        }
    }
    if trace.inputs.len() + views.len() > Fused::MAX_BUFFERS {
        return Err(Obstacle::TooLarge);
    }
    trace.worth_a_launch().map_or(Ok(()), needs)
}
