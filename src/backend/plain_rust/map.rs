//! Stores the results of a fused expression.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::fused::{BLOCK, Interpreter, TASK};
use super::lanes::Convert;
use super::memory::write;
use super::tasks::join;
use super::walk::Walk;
use crate::DType;
use crate::dtype::with_element;
use crate::layout::Layout;
use crate::plan::{Action, Fused, Map, Strided};

/// The stretch of an output that one task may write.
struct Part<'a> {
    dtype: DType,
    walk: &'a Walk,
    /// The position of the first element of `bytes`.
    first: usize,
    bytes: &'a mut [u8],
    /// The steps that load its old elements.
    readers: &'a [usize],
}

pub(super) fn run<'a>(plan: &Map<'a>) {
    let open = |(number, output): (usize, &Strided<'a>)| {
        (output.dtype, write(output.buffer), Walk::new(&output.layout), readers_of(plan, number))
    };
    let mut opened: Vec<_> = plan.outputs.iter().enumerate().map(open).collect();
    let parts = opened.iter_mut().map(|(dtype, memory, walk, readers)| Part {
        dtype: *dtype,
        walk,
        first: 0,
        bytes: memory.elements(),
        readers,
    });
    fill(&Interpreter::beside(&plan.fused, Walk::new, plan.outputs), 0..plan.fused.numel(), parts.collect());
}

/// The steps that load an input which this output overwrites.
fn readers_of(plan: &Map<'_>, output: usize) -> Vec<usize> {
    let Fused { expression, inputs, .. } = plan.fused;
    let reads_output = |&step: &usize| match expression.steps[step].action {
        Action::Load(input) => inputs[usize::from(input)].place_among(plan.outputs) == Some(output),
        _ => false,
    };
    (0..expression.steps.len()).filter(reads_output).collect()
}

/// Stores some of the elements of an expression's one result, side by side.
pub(super) fn store_some(interpreter: &Interpreter<'_>, elements: Range<usize>, dtype: DType, bytes: &mut [u8]) {
    let walk = Walk::new(&Layout::contiguous(&[elements.end]));
    fill(interpreter, elements.clone(), vec![Part { dtype, walk: &walk, first: elements.start, bytes, readers: &[] }]);
}

/// Computes some elements and stores them in `parts`. While they are more than a task, it halves them between threads.
fn fill(interpreter: &Interpreter<'_>, elements: Range<usize>, mut parts: Vec<Part<'_>>) {
    // Tasks can own separate stretches of an output only if each element lies after the one before it.
    if elements.len() > TASK && parts.iter().all(|part| part.walk.ascends()) {
        let middle = elements.start + (elements.len() / 2).next_multiple_of(BLOCK);
        let (front, back) = parts.into_iter().map(|part| part.split(middle)).unzip();
        join(|| fill(interpreter, elements.start..middle, front), || fill(interpreter, middle..elements.end, back));
        return;
    }
    let mut registers = interpreter.registers();
    let is_direct = interpreter.ends_in_its_result();
    for start in elements.clone().step_by(BLOCK) {
        let block = start..elements.end.min(start + BLOCK);
        for part in &parts {
            for &step in part.readers {
                with_element!(part.dtype, E => part.load::<E>(block.clone(), cast_slice_mut(registers.register(step))));
            }
        }
        if is_direct && let Some(bytes) = parts[0].side_by_side(block.clone()) {
            interpreter.evaluate_into(block, &mut registers, Some(bytes));
            continue;
        }
        interpreter.evaluate(block.clone(), &mut registers);
        for (index, part) in parts.iter_mut().enumerate() {
            with_element!(part.dtype, E => {
                part.store::<E>(block.clone(), interpreter.result(&registers, index, block.len()))
            });
        }
    }
}

impl<'a> Part<'a> {
    fn split(self, element: usize) -> (Part<'a>, Part<'a>) {
        let Part { dtype, walk, first, bytes, readers } = self;
        let middle = walk.position(element);
        let (front, back) = bytes.split_at_mut((middle - first) * dtype.size());
        (Part { dtype, walk, first, bytes: front, readers }, Part { dtype, walk, first: middle, bytes: back, readers })
    }

    fn side_by_side(&mut self, elements: Range<usize>) -> Option<&mut [u8]> {
        let start = self.walk.side_by_side(elements)? - self.first;
        Some(&mut self.bytes[start * self.dtype.size()..])
    }

    /// Loads the output's old elements. An output that overwrites an input is dense.
    fn load<E: Convert>(&self, elements: Range<usize>, lanes: &mut [E::Lane]) {
        let old = &cast_slice(self.bytes)[elements.start - self.first..][..elements.len()];
        E::widen_all(old, &mut lanes[..old.len()]);
    }

    fn store<E: Convert>(&mut self, elements: Range<usize>, lanes: &[E::Lane]) {
        let memory: &mut [E::Stored] = cast_slice_mut(self.bytes);
        self.walk.runs(elements).for_each(|run| {
            let lanes = &lanes[run.lanes.clone()];
            if run.stride == 1 {
                E::narrow_all(lanes, &mut memory[run.position - self.first..][..lanes.len()]);
            } else {
                run.positions()
                    .zip(lanes)
                    .for_each(|(position, &lane)| memory[position - self.first] = E::narrow(lane));
            }
        });
    }
}
