//! Reduces a fused expression by halving, which is pairwise summation. The halves depend only on the sizes, so the
//! result does not depend on the number of threads.

mod fold;

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::cast_slice_mut;
use smallvec::SmallVec;

use super::fused::{BLOCK, Interpreter, Registers, TASK};
use super::lanes::{Convert, Lane, with_lane};
use super::memory::write;
use super::tasks::{for_each_chunk, join};
use super::walk::Walk;
use crate::dtype::with_element;
use crate::plan::{Reduce, Reduction};
use fold::{Extreme, ExtremeIndex, Fold, Norm, Product, Total, Variance, fold_across};

/// How many values a result takes one after another, when results lie side by side.
const SEQUENCE: usize = 16;

type States<F> = SmallVec<[<F as Fold>::State; 1]>;
type Compute<'a> = dyn Fn(Range<usize>, &mut Registers) -> SmallVec<[u64; 1]> + Sync + 'a;

pub(super) fn run(plan: &Reduce<'_>) {
    let shape = plan.fused.shape;
    let by_stride = plan.axes_by_stride();
    let kept = (0..shape.len()).filter(|&axis| !plan.reduced[axis]);
    let reduced = by_stride.iter().copied().filter(|&axis| plan.reduced[axis]);
    let results = kept.clone().map(|axis| shape[axis]).product();
    let count = reduced.clone().map(|axis| shape[axis]).product();
    let reduces_innermost = by_stride.last().is_none_or(|&axis| plan.reduced[axis]);
    let order: Vec<usize> =
        if reduces_innermost { kept.chain(reduced).collect() } else { reduced.chain(kept).collect() };
    let interpreter = Interpreter::new(&plan.fused, |layout| Walk::new(&layout.permute(&order)));
    let job = Job { plan, interpreter, results, count, reduces_innermost };

    let dtype = plan.fused.expression.result_dtype(0);
    let divisor = plan.divisor;
    match plan.reduction {
        Reduction::Sum => {
            with_lane!(@ dtype, T, job.run(&Total::<T, false>(divisor, PhantomData)), U64 u64, F32 f32, F64 f64)
        }
        Reduction::Prod if dtype.is_float() => {
            with_lane!(@ dtype, T, job.run(&Product::<T>(PhantomData)), F32 f32, F64 f64)
        }
        Reduction::Prod => job.run(&Total::<u64, true>(divisor, PhantomData)),
        Reduction::Norm => with_lane!(@ dtype, T, job.run(&Norm::<T>(PhantomData)), F32 f32, F64 f64),
        Reduction::Variance => {
            let count = count as f64;
            with_lane!(@ dtype, T, job.run(&Variance::<T> { count, divisor, lane: PhantomData }), F32 f32, F64 f64);
        }
        Reduction::Max => with_lane!(dtype, T => job.run(&Extreme::<T, true>(PhantomData))),
        Reduction::Min => with_lane!(dtype, T => job.run(&Extreme::<T, false>(PhantomData))),
        Reduction::ArgMax => with_lane!(dtype, T => job.run(&ExtremeIndex::<T, true>(PhantomData))),
        Reduction::ArgMin => with_lane!(dtype, T => job.run(&ExtremeIndex::<T, false>(PhantomData))),
    }
}

struct Job<'a> {
    plan: &'a Reduce<'a>,
    interpreter: Interpreter<'a>,
    results: usize,
    /// Values per result.
    count: usize,
    /// Whether the elements are numbered as [results, count], and not as [count, results].
    reduces_innermost: bool,
}

impl Job<'_> {
    fn run<F: Fold>(&self, fold: &F) {
        self.store(&|results, registers| {
            self.states::<F>(results, 0..self.count, registers).into_iter().map(|state| fold.finish(state)).collect()
        });
    }

    /// Fills the output with the words that `compute` gives, asking for as many results at once as share a block.
    fn store(&self, compute: &Compute<'_>) {
        let dtype = self.plan.dtype;
        let batch = if self.reduces_innermost { (BLOCK / self.count).max(1) } else { BLOCK };
        let per_task = (TASK / self.count).max(1).next_multiple_of(batch);
        let task = |number: usize, bytes: &mut [u8]| {
            let mut registers = self.interpreter.registers();
            for (start, bytes) in (number * per_task..).step_by(batch).zip(bytes.chunks_mut(batch * dtype.size())) {
                let words = compute(start..start + bytes.len() / dtype.size(), &mut registers);
                with_element!(dtype, E => {
                    for (stored, word) in cast_slice_mut(bytes).iter_mut().zip(words) {
                        *stored = E::narrow(Lane::from_word(word));
                    }
                });
            }
        };
        let mut memory = write(self.plan.output);
        let bytes = &mut memory.elements::<u8>()[..self.results * dtype.size()];
        for_each_chunk(bytes, per_task * dtype.size(), task);
    }

    /// The states of some results, over some of their values.
    fn states<F: Fold>(&self, results: Range<usize>, values: Range<usize>, registers: &mut Registers) -> States<F> {
        let unit = if self.reduces_innermost { BLOCK } else { SEQUENCE };
        if values.len() <= unit {
            return self.leaf::<F>(results, values, registers);
        }
        let middle = values.start + (values.len() / 2).next_multiple_of(unit);
        let half = |values, registers: &mut Registers| self.states::<F>(results.clone(), values, registers);
        let (mut front, back) = if results.len() * values.len() > 2 * TASK {
            join(
                || half(values.start..middle, registers),
                || half(middle..values.end, &mut self.interpreter.registers()),
            )
        } else {
            (half(values.start..middle, registers), half(middle..values.end, registers))
        };
        front.iter_mut().zip(back).for_each(|(front, back)| *front = F::combine(*front, back));
        front
    }

    /// The states of some results, over values that are too few to halve.
    fn leaf<F: Fold>(&self, results: Range<usize>, values: Range<usize>, registers: &mut Registers) -> States<F> {
        let mut states = States::<F>::new();
        if self.reduces_innermost {
            let first = results.start * self.count + values.start;
            let len = results.len() * values.len();
            self.interpreter.evaluate(first..first + len, registers);
            let lanes = self.interpreter.result(registers, 0, len);
            states.extend(lanes.chunks(values.len()).map(|lanes| F::along(lanes, values.start)));
            return states;
        }
        // When the results are few, one block holds several values of each.
        let rows = if results.len() == self.results { BLOCK / results.len() } else { 1 };
        for start in values.clone().step_by(rows) {
            let first = start * self.results + results.start;
            let len = rows.min(values.end - start) * results.len();
            self.interpreter.evaluate(first..first + len, registers);
            for (index, lanes) in (start..).zip(self.interpreter.result(registers, 0, len).chunks(results.len())) {
                if states.is_empty() {
                    states.extend(lanes.iter().map(|&lane| F::lift(lane, index)));
                } else {
                    fold_across::<F>(&mut states, lanes, index);
                }
            }
        }
        states
    }
}
