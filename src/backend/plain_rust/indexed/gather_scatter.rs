//! Gathers and scatters.

use std::ops::Range;

use bytemuck::Pod;

use crate::backend::plain_rust::fused::TASK;
use crate::backend::plain_rust::lanes::with_bits;
use crate::backend::plain_rust::memory::{read, write};
use crate::backend::plain_rust::tasks::for_each_chunk;
use crate::layout::Layout;
use crate::plan::Indexed;

pub(crate) fn gather(plan: &Indexed<'_>) {
    with_bits!(plan.table.dtype, T => with_bits!(plan.index.dtype, I => gather_as::<T, I>(plan)));
}

fn gather_as<T: Pod + Sync, I: Pod + Sync + Into<u64>>(plan: &Indexed<'_>) {
    let table = read(plan.table.buffer);
    let indices = read(plan.index.buffer);
    let mut list = write(plan.list.buffer);
    let table = table.elements::<T>();
    let indices = indices.elements::<I>();
    for_each_chunk(&mut list.elements()[..plan.list.layout.numel()], TASK, |task, list| {
        let first = task * TASK;
        runs(plan, first..first + list.len(), |run| match run.side_by_side(indices) {
            Some((from, to)) => list[to - first..][..run.len].copy_from_slice(&table[from..][..run.len]),
            None => run.pairs(indices).for_each(|(from, to)| list[to - first] = table[from]),
        });
    });
}

/// On one thread, since any two elements may go to one place.
pub(crate) fn scatter(plan: &Indexed<'_>) {
    with_bits!(plan.table.dtype, T => with_bits!(plan.index.dtype, I => scatter_as::<T, I>(plan)));
}

fn scatter_as<T: Pod, I: Pod + Into<u64>>(plan: &Indexed<'_>) {
    let mut table = write(plan.table.buffer);
    let indices = read(plan.index.buffer);
    let list = read(plan.list.buffer);
    let table = table.elements::<T>();
    let indices = indices.elements::<I>();
    let list = list.elements::<T>();
    runs(plan, 0..plan.list.layout.numel(), |run| match run.side_by_side(indices) {
        Some((to, from)) => table[to..][..run.len].copy_from_slice(&list[from..][..run.len]),
        None => run.pairs(indices).for_each(|(to, from)| table[to] = list[from]),
    });
}

/// Elements along one axis of the list.
pub(super) struct Run {
    pub len: usize,
    table: Line,
    index: Line,
    list: Line,
    /// How far one step of an index moves through the table.
    step: isize,
}

/// Where a run lies in one operand. In the table, that is for an index of 0.
#[derive(Clone, Copy)]
struct Line {
    start: usize,
    stride: isize,
}

impl Run {
    /// Each element's position in the table, and in the list.
    pub fn pairs<I: Copy + Into<u64>>(&self, indices: &[I]) -> impl Iterator<Item = (usize, usize)> {
        (0..self.len as isize).map(move |element| {
            let at = |line: Line| line.start.wrapping_add_signed(element * line.stride);
            let index = indices[at(self.index)].into() as isize;
            (at(self.table).wrapping_add_signed(index * self.step), at(self.list))
        })
    }

    /// The first pair, if the rest follow it in both the table and the list.
    pub fn side_by_side<I: Copy + Into<u64>>(&self, indices: &[I]) -> Option<(usize, usize)> {
        self.pairs(indices).next().filter(|_| [self.table.stride, self.index.stride, self.list.stride] == [1, 0, 1])
    }
}

/// Visits some of the list's elements in row-major order.
pub(super) fn runs(plan: &Indexed<'_>, elements: Range<usize>, mut visit: impl FnMut(Run)) {
    each_run(plan, elements, &mut visit);
}

/// Not generic, so that it is compiled once.
fn each_run(plan: &Indexed<'_>, elements: Range<usize>, visit: &mut dyn FnMut(Run)) {
    let shape = plan.shape();
    let mut unpicked = plan.table.layout.clone();
    let step = std::mem::take(&mut unpicked.strides[1]);
    let along = shape.iter().rposition(|&size| size > 1).unwrap_or(0);
    let mut element = elements.start;
    while element < elements.end {
        let place = [element / shape[2] / shape[1], element / shape[2] % shape[1], element % shape[2]];
        let start = |layout: &Layout| Line { start: layout.position(&place), stride: layout.strides[along] };
        let len = (shape[along] - place[along]).min(elements.end - element);
        let [table, index, list] = [&unpicked, &plan.index.layout, &plan.list.layout].map(start);
        visit(Run { len, table, index, list, step });
        element += len;
    }
}
