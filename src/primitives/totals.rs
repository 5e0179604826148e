//! Gradients on their way back: each is a sum, to which every use of its tensor adds.

use super::{Over, Tensor, reduce};
use crate::layout::{Layout, Shape};
use crate::plan::Reduction;
use crate::{DType, Device, Result};

/// What a rule keeps of an input whose values it does not need.
#[derive(Clone)]
pub(crate) struct Form {
    pub shape: Shape,
    pub dtype: DType,
}

impl Form {
    pub fn zeros(&self, device: &Device) -> Tensor {
        Tensor::constant(&self.shape, 0.into(), self.dtype, device)
    }
}

impl Tensor {
    pub(crate) fn form(&self) -> Form {
        Form { shape: Shape::from_slice(self.shape()), dtype: self.dtype() }
    }

    /// The gradient of something that was broadcast to this gradient's shape, and converted to its dtype.
    pub(crate) fn summed_to(&self, form: &Form) -> Result<Tensor> {
        if self.numel() == form.shape.iter().product::<usize>() {
            return Ok(self.reshaped(&form.shape).cast(form.dtype));
        }
        let added = self.ndim() - form.shape.len();
        let axes: Shape = (0..self.ndim()).filter(|&axis| axis < added || form.shape[axis - added] == 1).collect();
        let sums = reduce(self, &Over::new(self.shape(), &axes, false), Reduction::Sum, 1.0, self.dtype())?;
        Ok(sums.reshaped(&form.shape).cast(form.dtype))
    }
}

#[derive(Default)]
pub(super) struct Total {
    sum: Option<Tensor>,
    /// While only parts have been added: the first and last index on each axis, outside which the sum is still zero.
    touched: Option<Vec<[usize; 2]>>,
}

impl Total {
    pub fn add(&mut self, term: Tensor) {
        self.sum = Some(self.sum.take().map_or_else(|| term.clone(), |sum| sum.plus(&term)));
        self.touched = None;
    }

    pub fn eval(&self) -> Result<()> {
        self.sum.iter().try_for_each(Tensor::eval)
    }

    pub fn into_sum(self) -> Option<Tensor> {
        self.sum
    }
}

/// Where a rule puts the gradients of its inputs, which it numbers as they were recorded.
pub(crate) struct Inputs<'a> {
    entries: &'a [Option<usize>],
    totals: &'a mut [Total],
}

impl<'a> Inputs<'a> {
    pub(super) fn new(entries: &'a [Option<usize>], totals: &'a mut [Total]) -> Inputs<'a> {
        Inputs { entries, totals }
    }

    pub fn wants(&self, input: usize) -> bool {
        self.entries[input].is_some()
    }

    /// Adds a gradient of the input's shape and dtype. It is worked out only if it is wanted.
    pub fn add(&mut self, input: usize, gradient: impl FnOnce() -> Result<Tensor>) -> Result<()> {
        self.entries[input].map_or(Ok(()), |entry| gradient().map(|gradient| self.totals[entry].add(gradient)))
    }

    /// The sum so far, for a rule that adds to some of it in place. The input must be wanted.
    pub(super) fn sum(&mut self, input: usize, form: &Form, device: &Device) -> &mut Tensor {
        let total = &mut self.totals[self.entries[input].expect("the input is wanted")];
        total.touched = None;
        total.sum.get_or_insert_with(|| form.zeros(device))
    }

    /// Adds to the part that a layout with no negative stride and no overlap picks from a contiguous tensor. So the
    /// slices of one tensor share one buffer, and each costs only its own size.
    pub(super) fn add_to_part(&mut self, input: usize, form: &Form, part: &Layout, gradient: Tensor) -> Result<()> {
        let total = &mut self.totals[self.entries[input].expect("the input is wanted")];
        let ends = [part.offset, part.last_position()];
        let range = |(size, stride): (usize, isize)| ends.map(|position| position / stride as usize % size);
        let mut bounds: Vec<_> = Layout::contiguous(&form.shape).axes().map(range).collect();
        let mut is_still_zero = total.sum.is_none();
        let is_bounded = is_still_zero || total.touched.is_some();
        for (new, old) in bounds.iter_mut().zip(total.touched.iter().flatten()) {
            is_still_zero |= new[1] < old[0] || old[1] < new[0];
            *new = [new[0].min(old[0]), new[1].max(old[1])];
        }
        total.touched = is_bounded.then_some(bounds);
        let mut sum = total.sum.take().map_or_else(|| form.zeros(gradient.device()), |sum| sum.in_order());
        let value = if is_still_zero { gradient } else { sum.part(part).plus(&gradient) };
        sum.assign_part(part, value)?;
        total.sum = Some(sum);
        Ok(())
    }
}
