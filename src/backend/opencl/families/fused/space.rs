//! The host's side of `kernels/fused/space.cl`: arranges operands' axes as rows by columns, and packs them for a
//! kernel.

use std::iter::repeat;

use smallvec::SmallVec;

use crate::backend::opencl::families::common::divisor;
use crate::layout::Layout;
use crate::plan::Fused;

/// Work-items index with 32 bits below this, which leaves room for a tile to reach past the end.
const NARROW_LIMIT: usize = (1 << 31) - (1 << 24);

pub(crate) type Words = SmallVec<[u32; 64]>;

/// How an operand's elements lie along the columns. `space.cl` explains each, and numbers them in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Access {
    Dense,
    Run,
    Uniform,
    Gathered,
}

#[derive(Clone)]
pub(crate) struct Axis {
    pub size: usize,
    /// One for each operand.
    pub strides: SmallVec<[isize; 4]>,
}

/// Axes, innermost first.
pub(crate) type Axes = SmallVec<[Axis; 2]>;

/// The axes of operands of one shape, given outermost first, merged wherever every operand allows it.
pub(crate) fn merge(layouts: &[&Layout], order: impl DoubleEndedIterator<Item = usize>) -> Axes {
    let mut axes = Axes::new();
    for axis in order.rev().filter(|&axis| layouts[0].shape[axis] > 1) {
        let size = layouts[0].shape[axis];
        let strides = layouts.iter().map(|layout| layout.strides[axis]);
        match axes.last_mut() {
            Some(inner) if strides.clone().eq(inner.strides.iter().map(|stride| stride * inner.size as isize)) => {
                inner.size *= size;
            }
            _ => axes.push(Axis { size, strides: strides.collect() }),
        }
    }
    axes
}

pub(crate) fn count(axes: &[Axis]) -> usize {
    axes.iter().map(|axis| axis.size).product()
}

/// How work-groups divide a space.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Tiling {
    pub rows: usize,
    pub vectors: usize,
    /// The work-items side by side along the columns in a group: a power of two.
    pub across: usize,
    pub group_size: usize,
}

impl Tiling {
    /// For a kernel that shares out the space by rules of its own.
    pub const NONE: Tiling = Tiling { rows: 1, vectors: 1, across: 1, group_size: 1 };
}

/// The fields of the `Space` struct that only reductions use.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Totals {
    pub parts: usize,
    pub divisor: u64,
    pub count: u64,
}

/// The iteration space of a fused kernel. The columns and the rows each have at least one axis.
pub(crate) struct Space {
    pub columns: Axes,
    pub rows: Axes,
    /// Elements per vector.
    pub width: usize,
    offsets: SmallVec<[usize; 4]>,
    /// Whether the kernel must index with 64 bits.
    pub wide_index: bool,
    /// The vectors after which the caches of a map's inputs repeat.
    pub period: usize,
}

impl Space {
    /// `layouts` are those of the inputs of `fused`, and then of one output or more.
    pub fn new(fused: &Fused<'_>, layouts: &[&Layout], mut rows: Axes, mut columns: Axes, width: usize) -> Space {
        for axes in [&mut rows, &mut columns].into_iter().filter(|axes| axes.is_empty()) {
            axes.push(Axis { size: 1, strides: smallvec::smallvec![1; layouts.len()] });
        }
        let outputs = &layouts[fused.inputs.len()..];
        let largest = outputs.iter().map(|layout| layout.last_position()).fold(fused.reach(), usize::max);
        let offsets = layouts.iter().map(|layout| layout.offset).collect();
        Space { columns, rows, width, offsets, wide_index: largest >= NARROW_LIMIT, period: 1 }
    }

    /// The last axis of `fused` as the columns, with a contiguous output.
    pub fn along_last_axis(fused: &Fused<'_>, width: usize) -> Space {
        let output = Layout::contiguous(fused.shape);
        let last = fused.shape.len() - 1;
        let layouts: SmallVec<[&Layout; 4]> = fused.inputs.iter().map(|input| input.layout).chain([&output]).collect();
        Space::new(fused, &layouts, merge(&layouts, 0..last), merge(&layouts, last..=last), width)
    }

    pub fn operands(&self) -> usize {
        self.offsets.len()
    }

    pub fn row_count(&self) -> usize {
        count(&self.rows)
    }

    pub fn vector_count(&self) -> usize {
        count(&self.columns).div_ceil(self.width)
    }

    /// The number of tiles down and across.
    pub fn tiles(&self, tiling: Tiling) -> (usize, usize) {
        (self.row_count().div_ceil(tiling.rows), self.vector_count().div_ceil(tiling.vectors))
    }

    pub fn access(&self, operand: usize) -> Access {
        let inner = &self.columns[0];
        let is_dense = |axis: usize| self.columns[axis].strides[operand] == count(&self.columns[..axis]) as isize;
        if (0..self.columns.len()).all(is_dense) {
            Access::Dense
        } else if self.columns.iter().all(|axis| axis.strides[operand] == 0) {
            Access::Uniform
        } else if inner.strides[operand] == 1 && inner.size.is_multiple_of(self.width) {
            Access::Run
        } else {
            Access::Gathered
        }
    }

    /// Whether a pointer to any whole vector of this operand may be cast to a vector type.
    pub fn is_aligned(&self, operand: usize) -> bool {
        let columns = match self.access(operand) {
            Access::Dense => &[][..],
            Access::Run => &self.columns[1..],
            Access::Uniform | Access::Gathered => return true,
        };
        let strides = columns.iter().chain(&self.rows).filter(|axis| axis.size > 1).map(|axis| axis.strides[operand]);
        strides.map(isize::unsigned_abs).chain([self.offsets[operand]]).all(|step| step.is_multiple_of(self.width))
    }

    /// How many axes the columns and the rows have besides their outermost.
    pub fn inner_axes(&self) -> (usize, usize) {
        (self.columns.len() - 1, self.rows.len() - 1)
    }

    /// The `Space` struct, field by field. Its arrays of inner axes have the length `axis_slots`.
    pub fn pack(&self, tiling: Tiling, axis_slots: usize, aligned: bool, scalars: &[u64], totals: Totals) -> Words {
        let mut words = Words::new();
        let scalars = if scalars.is_empty() { &[0] } else { scalars };
        words.extend_from_slice(bytemuck::cast_slice(scalars));
        words.extend_from_slice(bytemuck::cast_slice(&[totals.divisor, totals.count]));

        // The other fields have the type `INDEX`.
        let mut push = |indices: &[u64]| match self.wide_index {
            true => words.extend_from_slice(bytemuck::cast_slice(indices)),
            false => words.extend(indices.iter().map(|&index| index as u32)),
        };
        let (outermost_column, inner_columns) = self.columns.split_last().expect("a space has columns");
        let (outermost_row, inner_rows) = self.rows.split_last().expect("a space has rows");
        let (_, tiles_across) = self.tiles(tiling);
        let period_steps = self.period * self.width / count(inner_columns);
        push(&[self.row_count() as u64, count(&self.columns) as u64]);
        push(&[tiling.rows as u64, tiling.vectors as u64, tiling.across.ilog2().into()]);
        push(&self.divisor(tiles_across));
        push(&[totals.parts as u64, self.period as u64, period_steps as u64, aligned.into()]);
        push(&[inner_columns.len() as u64, inner_rows.len() as u64]);

        let slots = || inner_columns.iter().chain(inner_rows).map(Some).chain(repeat(None)).take(axis_slots);
        for axis in slots() {
            push(&self.divisor(axis.map_or(1, |axis| axis.size)));
        }
        for (operand, &offset) in self.offsets.iter().enumerate() {
            let stride = |axis: &Axis| axis.strides[operand] as u64;
            push(&[self.access(operand) as u64, offset as u64, stride(outermost_column), stride(outermost_row)]);
            for axis in slots() {
                push(&[axis.map_or(0, stride)]);
            }
        }
        // The struct is aligned to 8 bytes.
        words.resize(words.len().next_multiple_of(2), 0);
        debug_assert_eq!(words.len() * 4, self.packed_size(axis_slots, scalars.len()));
        words
    }

    /// The length in bytes of what `pack` gives.
    pub fn packed_size(&self, axis_slots: usize, scalars: usize) -> usize {
        const SINGLE_FIELDS: usize = 14;
        let indices = SINGLE_FIELDS + 3 * axis_slots + self.offsets.len() * (4 + axis_slots);
        let index_words = if self.wide_index { indices } else { indices.div_ceil(2) };
        8 * (scalars.max(1) + 2 + index_words)
    }

    fn divisor(&self, size: usize) -> [u64; 3] {
        divisor(size as u64, if self.wide_index { 64 } else { 32 })
    }
}
