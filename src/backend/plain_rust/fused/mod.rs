//! Evaluates a fused expression a block of elements at a time, so that intermediate values stay in cache.

mod elementwise;

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::lanes::{Convert, Lane, with_lane};
use super::memory::{Reading, read};
use super::walk::{Run, Walk};
use crate::DType;
use crate::dtype::with_element;
use crate::layout::Layout;
use crate::plan::{Action, Expression, Fused, Input, Step, Strided, Wrap};
use elementwise::apply;

/// Elements per block.
pub(super) const BLOCK: usize = 512;
/// Elements per task: enough work to repay waking a thread.
pub(super) const TASK: usize = 64 * BLOCK;

/// An expression with its inputs open for reading. Threads share it.
pub(super) struct Interpreter<'a> {
    fused: &'a Fused<'a>,
    inputs: Vec<OpenInput<'a>>,
}

struct OpenInput<'a> {
    /// `None` for an input that has no buffer, or that an output overwrites.
    memory: Option<Memory<'a>>,
    walk: Walk,
}

/// The most elements of an input that are copied side by side, to be read faster.
const MOST_PACKED: usize = 1 << 16;

enum Memory<'a> {
    Buffer(Reading<'a>),
    Packed(Vec<u64>),
}

impl<'a> OpenInput<'a> {
    /// If the walk visits a few scattered elements many times, and it `may_pack`, they are copied side by side.
    fn new(buffer: Reading<'a>, dtype: DType, walk: Walk, may_pack: impl FnOnce() -> bool) -> OpenInput<'a> {
        let packed = walk.packed().filter(|(distinct, _)| distinct.count() <= MOST_PACKED && may_pack());
        let Some((distinct, packed_walk)) = packed else {
            return OpenInput { memory: Some(Memory::Buffer(buffer)), walk };
        };
        let size = dtype.size();
        let bytes = buffer.elements::<u8>();
        let mut words = vec![0; (distinct.count() * size).div_ceil(8)];
        let elements = cast_slice_mut::<u64, u8>(&mut words).chunks_mut(size).take(distinct.count());
        for (index, element) in elements.enumerate() {
            element.copy_from_slice(&bytes[distinct.position(index) * size..][..size]);
        }
        OpenInput { memory: Some(Memory::Packed(words)), walk: packed_walk }
    }
}

impl Memory<'_> {
    fn elements<T: Pod>(&self) -> &[T] {
        match self {
            Memory::Buffer(buffer) => buffer.elements(),
            Memory::Packed(words) => cast_slice(words),
        }
    }
}

/// One thread's registers. Each step has one, which holds its values for a block, and one more is scratch.
pub(super) struct Registers {
    words: Vec<u64>,
    /// The words of one register.
    capacity: usize,
    /// For each step, where its block lies in an input, if it needs no conversion and so was not copied to its
    /// register.
    in_place: Vec<Option<InPlace>>,
}

impl Registers {
    pub fn register(&mut self, step: usize) -> &mut [u8] {
        cast_slice_mut(&mut self.words[step * self.capacity..])
    }
}

/// An input, and a range of its bytes.
type InPlace = (usize, Range<usize>);

impl<'a> Interpreter<'a> {
    /// Elements are numbered in the row-major order of the layouts that `arrange` gives.
    pub fn new(fused: &'a Fused<'a>, arrange: impl Fn(&Layout) -> Walk) -> Interpreter<'a> {
        Interpreter::beside(fused, arrange, &[])
    }

    /// An input that lies in one of `outputs` is not opened, since the caller holds that buffer for writing. The caller
    /// fills its `register` before each block.
    pub fn beside(fused: &'a Fused<'a>, arrange: impl Fn(&Layout) -> Walk, outputs: &[Strided<'_>]) -> Interpreter<'a> {
        let open = |(number, input): (usize, &Input<'a>)| {
            let walk = arrange(input.layout);
            match input.buffer.filter(|_| input.place_among(outputs).is_none()) {
                // Under padding, a load moves by distances in the input's own layout.
                Some(buffer) => {
                    OpenInput::new(read(buffer), input.dtype, walk, || !fused.expression.moves_input(number))
                }
                None => OpenInput { memory: None, walk },
            }
        };
        Interpreter { fused, inputs: fused.inputs.iter().enumerate().map(open).collect() }
    }

    pub fn registers(&self) -> Registers {
        let steps = &self.fused.expression.steps;
        let lanes_in_a_word = if steps.iter().any(|step| step.dtype.size() == 8) { 1 } else { 2 };
        let capacity = BLOCK.min(self.fused.numel()).div_ceil(lanes_in_a_word);
        let mut words = vec![0; (steps.len() + 1) * capacity];
        for (step, register) in steps.iter().zip(words.chunks_mut(capacity)) {
            if let Action::Scalar(index) = step.action {
                let word = self.fused.scalars[usize::from(index)];
                with_lane!(step.dtype, T => cast_slice_mut(register).fill(T::from_word(word)));
            }
        }
        Registers { words, capacity, in_place: vec![None; steps.len()] }
    }

    /// Computes every step for at most `BLOCK` elements.
    pub fn evaluate(&self, elements: Range<usize>, registers: &mut Registers) {
        self.evaluate_into(elements, registers, None);
    }

    /// Whether the last step can write straight to the output: it is an operation, it is the only result, and its dtype
    /// is stored as it is computed.
    pub fn ends_in_its_result(&self) -> bool {
        let Expression { steps, results } = self.fused.expression;
        let is_plain = |step: &Step| matches!(step.action, Action::Apply(..)) && step.dtype == step.dtype.computed_in();
        matches!(results[..], [result] if usize::from(result) + 1 == steps.len()) && steps.last().is_some_and(is_plain)
    }

    /// `evaluate`, with `last` in the place of the last step's register.
    pub fn evaluate_into(&self, elements: Range<usize>, registers: &mut Registers, mut last: Option<&mut [u8]>) {
        let steps = &self.fused.expression.steps;
        let size = registers.capacity * 8;
        let Registers { words, in_place, .. } = registers;
        let (bytes, scratch) = cast_slice_mut::<u64, u8>(words).split_at_mut(steps.len() * size);
        for (index, step) in steps.iter().enumerate() {
            let (earlier, rest) = bytes.split_at_mut(index * size);
            let register = last.take_if(|_| index + 1 == steps.len()).unwrap_or(rest);
            let result = &mut register[..elements.len() * step.dtype.computed_in().size()];
            match step.action {
                Action::Scalar(_) => {}
                Action::Product => unreachable!("an epilogue runs as a map, which loads the product"),
                Action::Load(input) => in_place[index] = self.load(input.into(), step.dtype, elements.clone(), result),
                Action::LoadMoved(input, by) => {
                    let by = usize::from(by);
                    let bytes = &earlier[by * size..][..elements.len() * steps[by].dtype.size()];
                    let distances = Distances { bytes, are_i64: steps[by].dtype == DType::I64 };
                    in_place[index] = self.load_moved(input.into(), step.dtype, elements.clone(), distances, result);
                }
                Action::Position(input) => {
                    positions(&self.inputs[usize::from(input)].walk, elements.clone(), cast_slice_mut(result));
                }
                Action::Overhang(input, scalar, wrap) => {
                    let walk = &self.inputs[usize::from(input)].walk;
                    let size = self.fused.scalars[usize::from(scalar)];
                    overhangs(walk, elements.clone(), size as usize, wrap, result);
                }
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

    /// Fills `lanes` from an input, or gives the place where they lie already.
    fn load(&self, input: usize, dtype: DType, elements: Range<usize>, lanes: &mut [u8]) -> Option<InPlace> {
        let OpenInput { memory: Some(memory), walk } = &self.inputs[input] else { return None };
        if let Some(start) = walk.side_by_side(elements.clone()).filter(|_| dtype == dtype.computed_in()) {
            return Some((input, start * dtype.size()..start * dtype.size() + lanes.len()));
        }
        // If a few elements repeat, one period of them is loaded, and then doubled until it fills the block.
        let distinct = elements.start..walk.period(&elements).map_or(elements.end, |period| elements.start + period);
        let mut done = distinct.len() * dtype.computed_in().size();
        with_element!(dtype, E => load::<E>(memory.elements(), walk, distinct, cast_slice_mut(lanes)));
        while done < lanes.len() {
            let more = done.min(lanes.len() - done);
            lanes.copy_within(..more, done);
            done += more;
        }
        None
    }

    /// `load` under padding, where each lane reads from its distance further on.
    fn load_moved(
        &self,
        input: usize,
        dtype: DType,
        elements: Range<usize>,
        distances: Distances<'_>,
        lanes: &mut [u8],
    ) -> Option<InPlace> {
        if distances.bytes.iter().fold(0, |any, byte| any | byte) == 0 {
            return self.load(input, dtype, elements, lanes);
        }
        let OpenInput { memory: Some(memory), walk } = &self.inputs[input] else { return None };
        with_element!(dtype, E => load_moved::<E>(memory.elements(), walk, elements, distances, cast_slice_mut(lanes)));
        None
    }

    /// The first `len` lanes of one of the expression's results.
    pub fn result<'r, T: Lane>(&'r self, registers: &'r Registers, result: usize, len: usize) -> &'r [T] {
        let step = usize::from(self.fused.expression.results[result]);
        let register = cast_slice(&registers.words[step * registers.capacity..]);
        &cast_slice(self.block(&registers.in_place[step], register))[..len]
    }

    /// A step's values: in an input if they are `in_place`, and otherwise in its register.
    fn block<'r>(&'r self, in_place: &Option<InPlace>, register: &'r [u8]) -> &'r [u8] {
        let in_input = |(input, bytes): &InPlace| Some(&self.inputs[*input].memory.as_ref()?.elements()[bytes.clone()]);
        in_place.as_ref().and_then(in_input).unwrap_or(register)
    }
}

fn load<E: Convert>(memory: &[E::Stored], walk: &Walk, elements: Range<usize>, lanes: &mut [E::Lane]) {
    if let Some((runs, distance)) = walk.runs_of_pairs(&elements) {
        let (pairs, _) = lanes.as_chunks_mut();
        return runs.for_each(|run| load_pairs::<E>(memory, &run, distance, &mut pairs[run.lanes.clone()]));
    }
    if let Some((repeats, stride)) = walk.few_repeats() {
        let mut position = walk.position(elements.start);
        let mut left = repeats - elements.start % repeats;
        for lane in &mut lanes[..elements.len()] {
            *lane = E::widen(memory[position]);
            (position, left) =
                if left == 1 { (position.wrapping_add_signed(stride), repeats) } else { (position, left - 1) };
        }
        return;
    }
    walk.runs(elements).for_each(|run| {
        let lanes = &mut lanes[run.lanes.clone()];
        match run.stride {
            0 => lanes.fill(E::widen(memory[run.position])),
            1 if lanes.len() >= 8 => E::widen_all(&memory[run.position..][..lanes.len()], lanes),
            _ => lanes.iter_mut().zip(run.positions()).for_each(|(lane, position)| *lane = E::widen(memory[position])),
        }
    });
}

/// `run` gives each pair's first element, and its second lies `distance` further on.
fn load_pairs<E: Convert>(memory: &[E::Stored], run: &Run, distance: isize, pairs: &mut [[E::Lane; 2]]) {
    match (distance, run.stride) {
        (-1, 2) => {
            let (stored, _) = memory[run.position - 1..].as_chunks();
            pairs.iter_mut().zip(stored).for_each(|(pair, &[a, b])| *pair = [E::widen(b), E::widen(a)]);
        }
        (0, 1) => pairs.iter_mut().zip(&memory[run.position..]).for_each(|(pair, &a)| *pair = [E::widen(a); 2]),
        _ => pairs.iter_mut().zip(run.positions()).for_each(|(pair, first)| {
            *pair = [E::widen(memory[first]), E::widen(memory[first.wrapping_add_signed(distance)])];
        }),
    }
}

/// How far each lane of a load under padding moves, as i32 or i64.
#[derive(Clone, Copy)]
struct Distances<'a> {
    bytes: &'a [u8],
    are_i64: bool,
}

fn load_moved<E: Convert>(
    memory: &[E::Stored],
    walk: &Walk,
    elements: Range<usize>,
    Distances { bytes, are_i64 }: Distances<'_>,
    lanes: &mut [E::Lane],
) {
    let short: &[i32] = if are_i64 { &[] } else { cast_slice(bytes) };
    let long: &[i64] = if are_i64 { cast_slice(bytes) } else { &[] };
    walk.runs(elements).for_each(|run| {
        for (lane, position) in run.lanes.clone().zip(run.positions()) {
            let distance = if are_i64 { long[lane] as isize } else { short[lane] as isize };
            lanes[lane] = E::widen(memory[position.wrapping_add_signed(distance)]);
        }
    });
}

/// Fills `lanes` with the elements' positions.
fn positions(walk: &Walk, elements: Range<usize>, lanes: &mut [i64]) {
    if let Some((runs, distance)) = walk.runs_of_pairs(&elements) {
        let (pairs, _) = lanes.as_chunks_mut();
        return runs.for_each(|run| {
            let pairs = pairs[run.lanes.clone()].iter_mut().zip(run.positions());
            pairs.for_each(|(pair, first)| *pair = [first as i64, first.wrapping_add_signed(distance) as i64]);
        });
    }
    walk.runs(elements).for_each(|run| {
        let lanes = &mut lanes[run.lanes.clone()];
        lanes.iter_mut().zip(run.positions()).for_each(|(lane, position)| *lane = position as i64);
    });
}

/// Fills `lanes`, as i32 or i64, with the distance from each coordinate to the one below `size` that stands in for it.
fn overhangs(walk: &Walk, elements: Range<usize>, size: usize, wrap: Wrap, lanes: &mut [u8]) {
    let bytes = lanes.len() / elements.len();
    let last = size as isize - 1;
    lanes.fill(0);
    walk.runs(elements).for_each(|run| {
        let end = run.position.wrapping_add_signed((run.lanes.len() - 1) as isize * run.stride);
        if run.position < size && end < size {
            return;
        }
        for (lane, position) in run.lanes.clone().zip(run.positions()).filter(|&(_, position)| position >= size) {
            let coordinate = position as isize;
            let inside = match wrap {
                Wrap::Nearest => coordinate.clamp(0, last),
                Wrap::Reflect => last - (last - coordinate.abs()).abs(),
                Wrap::Circular => coordinate.rem_euclid(last + 1),
            };
            lanes[lane * bytes..][..bytes].copy_from_slice(&((inside - coordinate) as i64).to_le_bytes()[..bytes]);
        }
    });
}
