//! Visits a layout's elements in row-major order, a run of evenly spaced ones at a time.

use std::ops::Range;

use smallvec::SmallVec;

use crate::layout::Layout;

/// A layout with its axes merged where they continue each other.
pub(super) struct Walk {
    offset: usize,
    /// Innermost first. There is at least one.
    axes: SmallVec<[Axis; 4]>,
}

#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    stride: isize,
}

/// Elements at `position`, `position + stride` and so on.
pub(super) struct Run {
    /// Their place among the elements being visited.
    pub lanes: Range<usize>,
    pub position: usize,
    pub stride: isize,
}

impl Run {
    pub fn positions(&self) -> impl Iterator<Item = usize> + use<> {
        let position = self.position;
        let stride = self.stride;
        (0..self.lanes.len()).map(move |step| position.wrapping_add_signed(step as isize * stride))
    }
}

impl Walk {
    pub fn new(layout: &Layout) -> Walk {
        let mut axes: SmallVec<_> = layout.merged_axes().iter().map(|&(size, stride)| Axis { size, stride }).collect();
        if axes.is_empty() {
            axes.push(Axis { size: 1, stride: 1 });
        }
        Walk { offset: layout.offset, axes }
    }

    /// The position of the `index`-th element.
    pub fn position(&self, mut index: usize) -> usize {
        self.axes.iter().fold(self.offset, |position, &Axis { size, stride }| {
            let along = index % size;
            index /= size;
            position.wrapping_add_signed(along as isize * stride)
        })
    }

    /// The position of the first of `elements`, if they are all neighbours in one run.
    pub fn side_by_side(&self, elements: Range<usize>) -> Option<usize> {
        match self.axes[..] {
            [Axis { stride: 1, .. }] => Some(self.offset.wrapping_add(elements.start)),
            [Axis { size, stride: 1 }, ..] if elements.start % size + elements.len() <= size => {
                Some(self.position(elements.start))
            }
            _ => None,
        }
    }

    /// If `elements` are a few that repeat, as those of a broadcast row do: how many there are before they start again.
    pub fn period(&self, elements: &Range<usize>) -> Option<usize> {
        let repeated = self.axes.iter().position(|axis| axis.stride == 0).filter(|&axis| axis > 0)?;
        let period: usize = self.axes[..repeated].iter().map(|axis| axis.size).product();
        let stretch = period * self.axes[repeated].size;
        (2 * period <= elements.len() && elements.start % stretch + elements.len() <= stretch).then_some(period)
    }

    /// For a walk such as `a a a b b b`, over evenly spaced elements: how often each is repeated, and the stride
    /// between them.
    pub fn few_repeats(&self) -> Option<(usize, isize)> {
        if let [Axis { size: repeats @ ..8, stride: 0 }, Axis { stride, .. }] = self.axes[..] {
            Some((repeats, stride))
        } else {
            None
        }
    }

    /// For a walk that visits scattered elements many times, gives two walks. The first visits each of those elements
    /// once. The second is this walk, over a copy of them in that order.
    pub fn packed(&self) -> Option<(Walk, Walk)> {
        const LEAST_VISITS: usize = 8;
        let visits: usize = self.axes.iter().filter(|axis| axis.stride == 0).map(|axis| axis.size).product();
        if matches!(self.axes[0].stride, 0 | 1) || visits < LEAST_VISITS {
            return None;
        }
        let mut axes = self.axes.clone();
        let mut count = 1;
        for Axis { size, stride } in axes.iter_mut().filter(|axis| axis.stride != 0) {
            *stride = count;
            count *= *size as isize;
        }
        let distinct = self.axes.iter().copied().filter(|axis| axis.stride != 0).collect();
        Some((Walk { offset: self.offset, axes: distinct }, Walk { offset: 0, axes }))
    }

    pub fn count(&self) -> usize {
        self.axes.iter().map(|axis| axis.size).product()
    }

    /// Whether each element lies after the one before it.
    pub fn ascends(&self) -> bool {
        let mut reach = 0;
        self.axes.iter().all(|&Axis { size, stride }| {
            let beyond = stride > reach;
            reach += stride * (size - 1) as isize;
            beyond
        })
    }

    pub fn runs(&self, elements: Range<usize>) -> Runs<'_> {
        Runs::new(&self.axes, self.offset, elements)
    }

    /// If `elements` are whole pairs along an innermost axis of 2, as in `rope`: the runs of each pair's first element,
    /// which are far longer than 2, and the distance to its second.
    pub fn runs_of_pairs(&self, elements: &Range<usize>) -> Option<(Runs<'_>, isize)> {
        let [Axis { size: 2, stride }, ref outer @ ..] = self.axes[..] else { return None };
        let are_whole = !outer.is_empty() && elements.start.is_multiple_of(2) && elements.end.is_multiple_of(2);
        are_whole.then(|| (Runs::new(outer, self.offset, elements.start / 2..elements.end / 2), stride))
    }
}

pub(super) struct Runs<'a> {
    axes: &'a [Axis],
    /// The next element's index along each axis.
    indices: SmallVec<[usize; 4]>,
    position: usize,
    /// The lanes that are left.
    lanes: Range<usize>,
}

impl Runs<'_> {
    fn new(axes: &[Axis], offset: usize, elements: Range<usize>) -> Runs<'_> {
        let mut indices = SmallVec::new();
        let mut outer = elements.start;
        for &Axis { size, .. } in axes {
            indices.push(outer % size);
            outer /= size;
        }
        let distances = indices.iter().zip(axes).map(|(&index, axis)| index as isize * axis.stride);
        Runs { axes, position: offset.wrapping_add_signed(distances.sum()), indices, lanes: 0..elements.len() }
    }
}

impl Iterator for Runs<'_> {
    type Item = Run;

    fn next(&mut self) -> Option<Run> {
        let Axis { size, stride } = self.axes[0];
        let indices = &mut self.indices[..];
        let len = (size - indices[0]).min(self.lanes.len());
        if len == 0 {
            return None;
        }
        let run = Run { lanes: self.lanes.start..self.lanes.start + len, position: self.position, stride };
        self.lanes.start += len;
        // Back to the start of the run's axis, then one step along the next that has room.
        let mut distance = -(std::mem::take(&mut indices[0]) as isize) * stride;
        for (index, &Axis { size, stride }) in indices.iter_mut().zip(self.axes).skip(1) {
            *index += 1;
            distance += stride;
            if *index < size {
                break;
            }
            *index = 0;
            distance -= size as isize * stride;
        }
        self.position = self.position.wrapping_add_signed(distance);
        Some(run)
    }
}
