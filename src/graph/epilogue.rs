//! Epilogue fusion: the elementwise work above a pending GEMM runs in the GEMM's own kernel.

use std::sync::Arc;

use smallvec::SmallVec;

use super::liveness::PerNode;
use super::node::{Node, PendingGemm};
use super::trace::{Trace, TracedGemm};
use crate::Result;
use crate::backend::Backend;
use crate::buffer::Buffer;
use crate::plan::gemm::{Gemm, MAX_EPILOGUE_INPUTS, MAX_EPILOGUE_SCALARS};
use crate::plan::{Action, Fused, Plan};
use crate::sync::lock;

/// The expression is repeated in the kernel's text for each piece of a tile, and lengthens its build.
const MAX_EPILOGUE_STEPS: usize = 32;

impl PendingGemm {
    /// The result as one matrix. The batches, which are a convolution's groups, lie side by side.
    fn result_shape(&self) -> [usize; 2] {
        [self.product.m, self.product.batches() * self.product.n]
    }
}

impl Node {
    /// Whether a GEMM under this node has not been launched yet.
    pub(super) fn has_pending_gemm(&self) -> bool {
        if !self.cost.has_gemm() {
            return false;
        }
        let mut found = false;
        if let Some(pending) = lock(&self.pending).as_ref() {
            pending.recipe.walk(|node| {
                found |= node.is_pending() && node.cost.is_gemm;
                !found && node.cost.has_gemm()
            });
        }
        found
    }
}

impl Trace {
    /// A node that must be materialised before this trace, which has one output, can run as the GEMM's epilogue.
    pub fn needed_before_epilogue(&self, gemm: &TracedGemm) -> Option<Arc<Node>> {
        // A GEMM is never computed twice. So a held node that depends on it ends the epilogue, and is stored.
        let held = self.held();
        let ends_epilogue = |&place: &usize| held[place] && place != self.outputs[0];
        let place = if let Some(place) = self.dependents(gemm).find(ends_epilogue) {
            place
        } else if !self.fits_epilogue(gemm) {
            gemm.node
        } else {
            // A GEMM's kernel has no extra outputs.
            *self.rematerialized().first()?
        };
        Some(self.nodes[place].node.clone())
    }

    /// The last node traced so far that can be the end of the GEMM's epilogue.
    pub fn end_of_epilogue(&self, gemm: &TracedGemm) -> Arc<Node> {
        let numel = self.nodes[gemm.node].node.numel();
        let last = self.dependents(gemm).filter(|&place| self.nodes[place].node.numel() == numel).last();
        self.nodes[last.unwrap_or(gemm.node)].node.clone()
    }

    /// Launches the GEMM with its epilogue. [`Trace::needed_before_epilogue`] must have found nothing.
    pub fn run_gemm(&self, backend: &dyn Backend, gemm: &PendingGemm, out: &Buffer) -> Result<()> {
        let buffers = &self.gemm.as_ref().expect("the trace has a GEMM").buffers;
        let shape = gemm.result_shape();
        let layouts: SmallVec<[_; 4]> =
            self.inputs.iter().map(|input| input.layout.reshape(&shape).expect("the epilogue fits")).collect();
        let inputs: SmallVec<[_; 4]> =
            self.inputs.iter().zip(&layouts).map(|(input, layout)| self.plan_input(input, layout)).collect();
        let epilogue = Fused { expression: &self.expression, shape: &shape, inputs: &inputs, scalars: &self.scalars };
        let has_epilogue = self.expression.steps.len() > 1;
        backend.run(&Plan::Gemm(Gemm {
            dtype: gemm.a.node.dtype,
            product: gemm.product.clone(),
            a: &buffers[0],
            b: &buffers[1],
            addend: buffers.get(2).map(Arc::as_ref),
            out,
            alpha: 1.into(),
            beta: 1.into(),
            b_dtype: gemm.b.node.dtype,
            epilogue: has_epilogue.then_some(&epilogue),
        }))
    }

    /// Whether a GEMM's kernel can run the expression.
    fn fits_epilogue(&self, gemm: &TracedGemm) -> bool {
        let is_supported =
            |action| matches!(action, Action::Load(_) | Action::Scalar(_) | Action::Product | Action::Apply(..));
        let shape = gemm.operands.result_shape();
        self.nodes[self.outputs[0]].node.dtype == self.nodes[gemm.node].node.dtype
            && self.expression.steps.len() <= MAX_EPILOGUE_STEPS
            && self.expression.steps.iter().all(|step| is_supported(step.action))
            && self.scalars.len() <= MAX_EPILOGUE_SCALARS
            && self.inputs.len() <= MAX_EPILOGUE_INPUTS
            && self.inputs.iter().all(|input| input.layout.reshape(&shape).is_some())
    }

    /// The places of the GEMM and of the nodes that depend on it, in order.
    fn dependents(&self, gemm: &TracedGemm) -> impl Iterator<Item = usize> {
        let mut depends = PerNode::<bool>::new();
        for (place, traced) in self.nodes.iter().enumerate() {
            depends.push(place == gemm.node || traced.inputs.iter().any(|&input| depends[input]));
        }
        (0..depends.len()).filter(move |&place| depends[place])
    }
}
