//! Gradient accumulation. A value's gradient is a sum, with a term for each use of the value.

use std::ops::RangeInclusive;

use super::Differentiable;
use crate::Result;
use crate::layout::Layout;

/// The gradient of one value, as far as the backward pass has summed it.
pub(crate) struct Accumulator<T> {
    sum: Option<T>,
    /// While only slices have been added: the indices on each axis outside which the sum is still zero.
    support: Option<Vec<RangeInclusive<usize>>>,
}

impl<T> Default for Accumulator<T> {
    fn default() -> Self {
        Accumulator { sum: None, support: None }
    }
}

impl<T: Differentiable> Accumulator<T> {
    pub(super) fn add(&mut self, gradient: T) {
        self.sum = Some(match self.sum.take() {
            Some(sum) => sum.accumulate(&gradient),
            None => gradient,
        });
        self.support = None;
    }

    /// The sum so far, for a VJP that adds to any of its elements in place.
    pub fn sum_mut(&mut self, zeros: impl FnOnce() -> T) -> &mut T {
        self.support = None;
        self.sum.get_or_insert_with(zeros)
    }

    /// Lets `add` replace the sum by one that differs only in `slice`, a layout over a contiguous array of `shape`.
    ///
    /// `add` is told whether that slice is known to be all zero still. The slice has no negative stride and no overlap.
    pub fn add_to_slice(
        &mut self,
        shape: &[usize],
        slice: &Layout,
        add: impl FnOnce(Option<T>, bool) -> Result<T>,
    ) -> Result<()> {
        let first = slice.offset;
        let last = slice.last_position();
        let indices_on = |(size, stride): (usize, isize)| {
            let index_of = |position: usize| position / stride as usize % size;
            index_of(first)..=index_of(last)
        };
        let mut support: Vec<_> = Layout::contiguous(shape).axes().map(indices_on).collect();
        let mut is_zero = self.sum.is_none();
        let has_support = self.sum.is_none() || self.support.is_some();
        for (new, old) in support.iter_mut().zip(self.support.iter().flatten()) {
            is_zero |= new.end() < old.start() || old.end() < new.start();
            *new = *new.start().min(old.start())..=*new.end().max(old.end());
        }
        self.support = has_support.then_some(support);
        self.sum = Some(add(self.sum.take(), is_zero)?);
        Ok(())
    }

    pub(super) fn eval(&self) -> Result<()> {
        self.sum.as_ref().map_or(Ok(()), T::eval)
    }

    pub(super) fn into_sum(self) -> Option<T> {
        self.sum
    }
}

/// Where a VJP puts the gradients of its inputs. An input's number is its place in the list that was recorded.
pub(crate) struct InputGradients<'a, T> {
    entries: &'a [Option<usize>],
    accumulators: &'a mut [Accumulator<T>],
}

impl<'a, T: Differentiable> InputGradients<'a, T> {
    pub(super) fn new(entries: &'a [Option<usize>], accumulators: &'a mut [Accumulator<T>]) -> Self {
        InputGradients { entries, accumulators }
    }

    /// Whether the input is on this tape: PyTorch's `needs_input_grad`.
    pub fn wants(&self, input: usize) -> bool {
        self.entries[input].is_some()
    }

    /// Adds a gradient of the input's shape and dtype. `gradient` is called only if the input wants one.
    pub fn add(&mut self, input: usize, gradient: impl FnOnce() -> Result<T>) -> Result<()> {
        if let Some(entry) = self.entries[input] {
            self.accumulators[entry].add(gradient()?);
        }
        Ok(())
    }

    /// The accumulator of an input that wants a gradient.
    pub fn accumulator(&mut self, input: usize) -> &mut Accumulator<T> {
        &mut self.accumulators[self.entries[input].expect("the input wants a gradient")]
    }
}
