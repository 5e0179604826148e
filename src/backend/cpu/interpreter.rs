//! Evaluates a fused expression a block of elements at a time, so that intermediate values stay in cache.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::apply::apply;
use super::lanes::{Convert, Lane, with_lane};
use super::memory::{Reading, read};
use super::walk::Walk;
use crate::dtype::with_element;
use crate::layout::Layout;
use crate::plan::{Action, Expression, Fused, Step};

/// Elements per block.
pub(super) const BLOCK: usize = 512;
/// Elements per task: enough work to repay waking a thread.
pub(super) const TASK: usize = 64 * BLOCK;

/// An expression with its inputs open for reading. Threads share it.
pub(super) struct Interpreter<'a> {
    fused: &'a Fused<'a>,
    inputs: Vec<(Option<Reading<'a>>, Walk)>,
}

/// One thread's block for each step, and one to spare.
pub(super) struct Registers {
    words: Vec<u64>,
    capacity: usize,
    /// For each step, where its block lies in an input, if it needs no conversion and so was not copied.
    in_place: Vec<Option<InPlace>>,
}

/// An input, and a range of its bytes.
type InPlace = (usize, Range<usize>);

impl<'a> Interpreter<'a> {
    /// Elements are numbered in the row-major order of the layouts that `arrange` gives.
    pub fn new(fused: &'a Fused<'a>, arrange: impl Fn(&Layout) -> Walk) -> Interpreter<'a> {
        Interpreter {
            fused,
            inputs: fused.inputs.iter().map(|input| (input.buffer.map(read), arrange(input.layout))).collect(),
        }
    }

    pub fn registers(&self) -> Registers {
        let (steps, capacity) = (&self.fused.expression.steps, BLOCK.min(self.fused.shape.iter().product()));
        let mut words = vec![0; (steps.len() + 1) * capacity];
        for (step, register) in steps.iter().zip(words.chunks_mut(capacity)) {
            if let Action::Scalar(index) = step.action {
                with_lane!(step.dtype, T => cast_slice_mut(register).fill(T::from_word(self.fused.scalars[usize::from(index)])));
            }
        }
        Registers { words, capacity, in_place: vec![None; steps.len()] }
    }

    /// Computes every step for at most `BLOCK` elements.
    pub fn evaluate(&self, elements: Range<usize>, registers: &mut Registers) {
        self.evaluate_into(elements, registers, None);
    }

    /// Whether the only result is an operation at the end, whose lanes are its stored form.
    pub fn ends_in_its_result(&self) -> bool {
        let Expression { steps, results } = self.fused.expression;
        let is_plain = |step: &Step| matches!(step.action, Action::Apply(..)) && step.dtype == step.dtype.computed_in();
        matches!(results[..], [result] if usize::from(result) + 1 == steps.len()) && steps.last().is_some_and(is_plain)
    }

    /// `evaluate`, with `last` in the place of the last step's register.
    pub fn evaluate_into(&self, elements: Range<usize>, registers: &mut Registers, mut last: Option<&mut [u8]>) {
        let (steps, size) = (&self.fused.expression.steps, registers.capacity * 8);
        let Registers { words, in_place, .. } = registers;
        let (bytes, scratch) = cast_slice_mut::<u64, u8>(words).split_at_mut(steps.len() * size);
        for (index, step) in steps.iter().enumerate() {
            let (earlier, rest) = bytes.split_at_mut(index * size);
            let register = last.take_if(|_| index + 1 == steps.len()).unwrap_or(rest);
            let result = &mut register[..elements.len() * step.dtype.computed_in().size()];
            match step.action {
                Action::Scalar(_) | Action::Product => {}
                Action::Load(input) | Action::Position(input) => match &self.inputs[usize::from(input)] {
                    (Some(memory), walk) => {
                        let start =
                            walk.side_by_side(elements.clone()).filter(|_| step.dtype == step.dtype.computed_in());
                        let start = start.map(|position| position * step.dtype.size());
                        in_place[index] = start.map(|start| (input.into(), start..start + result.len()));
                        if start.is_none() {
                            with_element!(step.dtype, E => load::<E>(memory.elements(), walk, elements.clone(), cast_slice_mut(result)));
                        }
                    }
                    (None, walk) => walk.runs(elements.clone(), |run| {
                        let lanes = &mut cast_slice_mut::<u8, i64>(result)[run.lanes.clone()];
                        lanes.iter_mut().zip(run.positions()).for_each(|(lane, position)| *lane = position as i64);
                    }),
                },
                Action::Apply(op, arguments) => {
                    let from = steps[usize::from(arguments[0])].dtype;
                    let arguments = arguments
                        .map(usize::from)
                        .map(|step| self.block(&in_place[step], &earlier[step * size..][..size]));
                    apply(op, from, step.dtype, arguments, result, scratch);
                }
            }
        }
    }

    /// The first `len` lanes of one of the expression's results.
    pub fn result<'r, T: Lane>(&'r self, registers: &'r Registers, result: usize, len: usize) -> &'r [T] {
        let step = usize::from(self.fused.expression.results[result]);
        let register = cast_slice(&registers.words[step * registers.capacity..]);
        &cast_slice(self.block(&registers.in_place[step], register))[..len]
    }

    fn block<'r>(&'r self, in_place: &Option<InPlace>, register: &'r [u8]) -> &'r [u8] {
        let in_input = |(input, bytes): &InPlace| Some(&self.inputs[*input].0.as_ref()?.elements()[bytes.clone()]);
        in_place.as_ref().and_then(in_input).unwrap_or(register)
    }
}

fn load<E: Convert>(memory: &[E::Stored], walk: &Walk, elements: Range<usize>, lanes: &mut [E::Lane]) {
    walk.runs(elements, |run| {
        let lanes = &mut lanes[run.lanes.clone()];
        match run.stride {
            0 => lanes.fill(E::widen(memory[run.position])),
            1 if lanes.len() >= 8 => E::widen_all(&memory[run.position..][..lanes.len()], lanes),
            _ => lanes.iter_mut().zip(run.positions()).for_each(|(lane, position)| *lane = E::widen(memory[position])),
        }
    });
}
