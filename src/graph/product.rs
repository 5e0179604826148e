//! A pending matrix product, with the elementwise work that follows it as its epilogue.

use std::sync::Arc;

use smallvec::SmallVec;

use super::node::{Linear, Node, View};
use super::trace::Trace;
use crate::Result;
use crate::backend::Backend;
use crate::buffer::Buffer;
use crate::layout::Layout;
use crate::plan::gemm::{Gemm, MAX_EPILOGUE_INPUTS, MAX_EPILOGUE_SCALARS};
use crate::plan::{Action, Fused, Plan};
use crate::sync::lock;

/// The expression is repeated in the kernel's text for each piece of a tile, and lengthens its build.
const MAX_EPILOGUE_STEPS: usize = 32;

impl Linear {
    fn result_shape(&self) -> [usize; 2] {
        [self.product.m, self.product.batches() * self.product.n]
    }
}

impl Node {
    /// Whether it is pending on a product that has not been launched.
    pub(super) fn waits_for_product(&self) -> bool {
        let mut found = false;
        if let Some(pending) = lock(&self.pending).as_ref().filter(|_| self.weight.has_products()) {
            pending.recipe.walk(|node| {
                found |= node.is_pending() && node.weight.is_product;
                !found && node.weight.has_products()
            });
        }
        found
    }
}

impl Trace {
    /// What must be stored before this trace, which has one output, can run as its product's epilogue.
    pub fn needed_by_product(&self, linear: &Linear, product: usize) -> Option<Arc<Node>> {
        let node = &self.visited[product].node;
        let output = self.outputs[0];
        // A product is never computed twice, so a value that outlives this kernel gets a launch of its own.
        let held = self.held();
        let mut needs_product = SmallVec::<[bool; 16]>::new();
        for (index, visited) in self.visited.iter().enumerate() {
            needs_product.push(index == product || visited.inputs.iter().any(|&input| needs_product[input]));
            if needs_product[index] && held[index] && index != output {
                return Some(visited.node.clone());
            }
        }
        let is_plain =
            |action| matches!(action, Action::Load(_) | Action::Scalar(_) | Action::Product | Action::Apply(..));
        let fits = self.visited[output].node.dtype == node.dtype
            && self.expression.steps.len() <= MAX_EPILOGUE_STEPS
            && self.expression.steps.iter().all(|step| is_plain(step.action))
            && self.scalars.len() <= MAX_EPILOGUE_SCALARS
            && self.sources.len() <= MAX_EPILOGUE_INPUTS
            && self.sources.iter().all(|source| source.layout.reshape(&linear.result_shape()).is_some());
        if !fits {
            return Some(node.clone());
        }
        self.repeating().first().map(|&index| self.visited[index].node.clone())
    }

    /// The most of the work on its product that this trace has finished. Storing that leaves room for another product.
    pub fn finished_on(&self, product: usize) -> Arc<Node> {
        let mut needs_product = SmallVec::<[bool; 16]>::new();
        let mut last = &self.visited[product].node;
        for (index, visited) in self.visited.iter().enumerate() {
            needs_product.push(index == product || visited.inputs.iter().any(|&input| needs_product[input]));
            if needs_product[index] && visited.node.numel() == last.numel() {
                last = &visited.node;
            }
        }
        last.clone()
    }

    /// Launches the product, once nothing is needed.
    pub fn run_product(&self, backend: &dyn Backend, linear: &Linear, out: &Buffer) -> Result<()> {
        fn buffer(view: &View) -> &Buffer {
            view.node.buffer().expect("the operands were stored first")
        }
        let Linear { input, weight, bias, product } = linear;
        let shape = linear.result_shape();
        let as_matrix = |layout: &Layout| layout.reshape(&shape).expect("the epilogue fits");
        let layouts: SmallVec<[_; 4]> = self.sources.iter().map(|source| as_matrix(&source.layout)).collect();
        let inputs: SmallVec<[_; 4]> =
            self.sources.iter().zip(&layouts).map(|(source, layout)| self.input(source, layout)).collect();
        let epilogue = Fused { expression: &self.expression, shape: &shape, inputs: &inputs, scalars: &self.scalars };
        backend.run(&Plan::Gemm(Gemm {
            dtype: input.node.dtype,
            product: product.clone(),
            a: buffer(input),
            b: buffer(weight),
            addend: bias.as_ref().map(buffer),
            out,
            alpha: 1.into(),
            beta: 1.into(),
            b_dtype: weight.node.dtype,
            epilogue: (self.expression.steps.len() > 1).then_some(&epilogue),
        }))
    }
}
