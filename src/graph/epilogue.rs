//! Epilogue fusion: the elementwise work above a pending GEMM runs in the GEMM's own kernel.

use std::sync::Arc;

use smallvec::SmallVec;

use super::liveness::PerNode;
use super::node::{Node, PendingGemm};
use super::trace::{Obstacle, Trace, TracedGemm};
use crate::Result;
use crate::backend::Backend;
use crate::plan::gemm::{Gemm, MAX_EPILOGUE_INPUTS, MAX_EPILOGUE_SCALARS, SecondOutput};
use crate::plan::{Action, Fused, Plan, Strided};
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
    /// Makes this trace, which has one output, ready to run as its GEMM's epilogue.
    ///
    /// A GEMM is never computed twice. So if something else holds a node that depends on it, the kernel gets a second
    /// output. Where it may have none, the first such node is materialised alone.
    pub fn finish_epilogue(&mut self, allows_second_output: bool) -> Result<(), Obstacle> {
        let gemm = self.gemm.as_ref().expect("the trace has a GEMM");
        let needs = |place: usize| Err(Obstacle::Needs(self.nodes[place].node.clone()));
        let held = self.held();
        let is_held = |&place: &usize| held[place] && place != self.outputs[0];
        let first_held = self.dependents(gemm, None).find(is_held);
        if !self.fits_epilogue(gemm) {
            return needs(first_held.unwrap_or(gemm.node));
        }
        // A mere copy of the product is not worth a program of its own.
        let has_second_output = allows_second_output && self.expression.steps.len() > 1;
        if let Some(place) = first_held.filter(|_| !has_second_output) {
            return needs(place);
        }

        // The other held nodes stay pending, so none of them may reach the GEMM except through the second output.
        let second_output = first_held.map(|first| {
            let traced = &self.nodes[first];
            let can_be_stored = traced.identity_step.is_some() && traced.node.dtype == self.nodes[gemm.node].node.dtype;
            let serves_all = !self.dependents(gemm, Some(first)).any(|place| is_held(&place));
            if can_be_stored && serves_all { first } else { gemm.node }
        });
        // The kernel has no room for further outputs.
        if let Some(place) = self.rematerialized().into_iter().find(|&place| Some(place) != second_output) {
            return needs(place);
        }
        self.outputs.extend(second_output);
        Ok(())
    }

    /// The last node traced so far that can be the end of the GEMM's epilogue.
    pub fn end_of_epilogue(&self, gemm: &TracedGemm) -> Arc<Node> {
        let numel = self.nodes[gemm.node].node.numel();
        let last = self.dependents(gemm, None).filter(|&place| self.nodes[place].node.numel() == numel).last();
        self.nodes[last.unwrap_or(gemm.node)].node.clone()
    }

    /// Launches the GEMM with its epilogue. [`Trace::finish_epilogue`] must have succeeded.
    pub fn run_gemm(&self, backend: &dyn Backend, gemm: &PendingGemm, outputs: &[Strided<'_>]) -> Result<()> {
        let TracedGemm { buffers, node, .. } = self.gemm.as_ref().expect("the trace has a GEMM");
        let shape = gemm.result_shape();
        let layouts: SmallVec<[_; 4]> =
            self.inputs.iter().map(|input| input.layout.reshape(&shape).expect("the epilogue fits")).collect();
        let inputs: SmallVec<[_; 4]> =
            self.inputs.iter().zip(&layouts).map(|(input, layout)| self.plan_input(input, layout)).collect();
        let epilogue = Fused { expression: &self.expression, shape: &shape, inputs: &inputs, scalars: &self.scalars };
        let has_epilogue = self.expression.steps.len() > 1;
        let second_output = self.outputs.get(1).map(|&place| SecondOutput {
            step: self.nodes[place].identity_step.expect("an output is computed in order"),
            buffer: outputs[1].buffer,
        });
        backend.run(&Plan::Gemm(Gemm {
            dtype: self.nodes[*node].node.dtype,
            product: gemm.product.clone(),
            a: &buffers[0],
            b: &buffers[1],
            addend: buffers.get(2).map(Arc::as_ref),
            out: outputs[0].buffer,
            alpha: 1.into(),
            beta: 1.into(),
            b_dtype: gemm.b.node.dtype,
            epilogue: has_epilogue.then_some(&epilogue),
            second_output,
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

    /// The places of the GEMM and of the nodes that depend on it, in order. Paths through `stored` do not count.
    fn dependents(&self, gemm: &TracedGemm, stored: Option<usize>) -> impl Iterator<Item = usize> {
        let mut depends = PerNode::<bool>::new();
        for (place, traced) in self.nodes.iter().enumerate() {
            let reads_gemm = place == gemm.node || traced.inputs.iter().any(|&input| depends[input]);
            depends.push(reads_gemm && Some(place) != stored);
        }
        (0..depends.len()).filter(move |&place| depends[place])
    }
}
