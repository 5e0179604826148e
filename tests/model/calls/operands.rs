//! Operands: new ones behind views of every kind, and ones that the program already holds.

use super::array::{Array, exactly, is_signed};
use super::views::{Kind, View};
use super::{Script, Value};
use cltensor::{DType, Operand, Result, Scalar, Tensor};

/// Where pending work lies on the way to an operand.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Stored,
    /// After the view.
    Pending,
    ViewOfPending,
    /// Anywhere among several views.
    Chained,
}

impl State {
    pub const ALL: [State; 4] = [State::Stored, State::Pending, State::ViewOfPending, State::Chained];
}

pub fn scalar(value: f64, dtype: DType) -> Scalar {
    match dtype {
        DType::Bool => (value != 0.0).into(),
        _ if dtype.is_float() => value.into(),
        _ => (value as i64).into(),
    }
}

impl Script<'_> {
    /// Mostly small. One axis may pass a vector, a work-group or a tile, and one may be empty.
    pub fn shape(&mut self, least_axes: usize) -> Vec<usize> {
        if self.scope.large {
            let few = 2 + self.random.below(8);
            let many = 66_000 / few + self.random.below(3);
            let rows = self.random.pick(&[8, 13, 90]);
            let shapes = [
                vec![many, few],
                vec![many, few],
                vec![few, many],
                vec![rows, many / rows + 1, few],
                vec![257, 260],
                vec![1030, 1, 4],
            ];
            return self.random.pick(&shapes);
        }
        let axes = least_axes.max(self.random.pick(&[0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4]));
        let mut shape: Vec<usize> = (0..axes).map(|_| self.random.pick(&[1, 2, 3, 3, 4, 4, 5])).collect();
        if axes > 0 {
            shape[self.random.below(axes)] = match self.random.below(40) {
                0 | 1 => 0,
                2 if axes < 3 => self.random.pick(&[130, 260, 1030]),
                3..10 if axes < 4 => self.random.pick(&[8, 9, 16, 17, 33, 64]),
                _ => return shape,
            };
        }
        shape
    }

    /// A shape that broadcasts to this one.
    pub fn within(&mut self, shape: &[usize]) -> Vec<usize> {
        if self.random.one_in(2) {
            return shape.into();
        }
        let kept = &shape[self.random.below(shape.len() + 1).min(self.random.below(shape.len() + 1))..];
        kept.iter().map(|&size| if self.random.one_in(3) { 1 } else { size }).collect()
    }

    pub fn dtype(&mut self, accepts: fn(DType) -> bool) -> DType {
        let dtypes: Vec<DType> = self.scope.dtypes.iter().copied().filter(|&dtype| accepts(dtype)).collect();
        match self.random.pick(&[DType::F32, DType::F32, DType::I32, DType::Bool]) {
            common if self.random.one_in(2) && dtypes.contains(&common) => common,
            _ if dtypes.is_empty() => DType::I64,
            _ => self.random.pick(&dtypes),
        }
    }

    /// Small, and for floats a multiple of a quarter, so that most sums and products are exact.
    pub fn number(&mut self, dtype: DType) -> f64 {
        match dtype {
            DType::Bool => self.random.below(2) as f64,
            _ if dtype.is_float() => self.random.between(-24, 24) as f64 / 4.0,
            _ => self.random.between(if is_signed(dtype) { -50 } else { 0 }, 50) as f64,
        }
    }

    /// A new operand of numbers, among which there may be special ones.
    pub fn fresh(&mut self, shape: &[usize], dtype: DType) -> Result<Value> {
        let special = if dtype.is_float() { self.random.pick(&[0.0, 0.0, 0.0, 0.02, 0.3]) } else { 0.0 };
        self.arrange(shape, dtype, None, &|script| {
            if script.random.fraction() < special {
                return script.random.pick(&[0.0, -0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN]);
            }
            script.number(dtype)
        })
    }

    /// From no true element to all, since few picks and many take different routes.
    pub fn mask(&mut self, shape: &[usize]) -> Result<Value> {
        if self.random.one_in(3)
            && let Some(x) = self.held_in_shape(shape, None)?
        {
            let x = self.read(x)?;
            let limit = self.random.pick(&[0.0, 1.0]);
            let expected = x.map(DType::Bool, |value| exactly((value == limit).into()));
            return self.call("eq", &[&x], limit, expected, || x.tensor.eq(scalar(limit, x.dtype)));
        }
        let density = self.random.pick(&[0.0, 0.05, 0.1, 0.2, 0.5, 0.9, 1.0]);
        self.arrange(shape, DType::Bool, None, &|script| (script.random.fraction() < density).into())
    }

    /// A new operand at the end of some views. It holds `values` if they are given, and its storage is filled by `draw`.
    pub fn arrange(
        &mut self,
        shape: &[usize],
        dtype: DType,
        values: Option<&Array>,
        draw: &dyn Fn(&mut Self) -> f64,
    ) -> Result<Value> {
        let any = (self.random.pick(&Kind::ALL), self.random.pick(&State::ALL));
        let (mut kind, state) = self.arrangements.pop().unwrap_or(any);
        // From the last step to the first. `None` is pending work.
        let mut steps = Vec::new();
        let mut stored = shape.to_vec();
        steps.extend((state == State::Pending).then_some(None));
        for _ in 0..if state == State::Chained { 2 + self.random.below(2) } else { 1 } {
            let step = kind.leading_to(&stored, &mut self.random).filter(|_| values.is_none() || !kind.overlaps());
            if let Some((before, view)) =
                step.filter(|(before, _)| before.iter().product::<usize>() < 5 * self.scope.limit())
            {
                stored = before;
                steps.push(Some(view));
            }
            steps.extend(
                (state == State::ViewOfPending || (state == State::Chained && self.random.one_in(2))).then_some(None),
            );
            kind = self.random.pick(&Kind::ALL);
        }
        let mut storage = Array::from_fn(&stored, dtype, |_| exactly(draw(self)));
        if let Some(values) = values {
            let positions = Array::of(&stored, dtype, (0..storage.cells.len()).map(|position| position as f64));
            let positions = steps.iter().rev().flatten().fold(positions, |positions, view| view.of_array(&positions));
            positions.values().zip(&values.cells).for_each(|(position, &cell)| storage.cells[position as usize] = cell);
        }
        let mut x = self.upload(storage)?;
        for step in steps.iter().rev() {
            let next = match step {
                Some(view) => self.view(&x, view)?,
                None if self.scope.pending => self.pending_twin(&x)?,
                None => continue,
            };
            let source = std::mem::replace(&mut x, next);
            if self.random.one_in(4) {
                self.bystanders.push(source);
            }
        }
        Ok(x)
    }

    pub fn upload(&mut self, array: Array) -> Result<Value> {
        let bytes = array.to_bytes();
        let shape = array.shape.clone();
        let dtype = array.dtype;
        let device = self.device;
        self.call("from_bytes", &[], (), array, || Tensor::from_bytes(&bytes, shape, dtype, device))
    }

    /// The same values, as work that has yet to run and that may broadcast another input.
    fn pending_twin(&mut self, x: &Value) -> Result<Value> {
        let tensor = &x.tensor;
        let same = x.array.clone();
        if self.random.one_in(2) {
            return self.call("try_mul", &[x], true, same, || tensor.try_mul(true));
        }
        let shape = self.within(&x.shape);
        let nowhere = self.upload(Array::from_fn(&shape, DType::Bool, |_| exactly(0.0)))?;
        self.call("masked_fill", &[x, &nowhere], true, same, || tensor.masked_fill(&nowhere.tensor, true))
    }

    /// A held value that `suits`, and most often the latest. It may be given up, so that its buffer can be reused.
    fn pick(&mut self, suits: impl Fn(&Value) -> bool) -> Option<Value> {
        let suited: Vec<usize> = (0..self.held.len()).filter(|&at| suits(&self.held[at])).collect();
        let latest = *suited.last().filter(|_| !self.random.one_in(12))?;
        let at = if self.random.one_in(2) { latest } else { self.random.pick(&suited) };
        Some(if self.random.one_in(2) { self.held.remove(at) } else { self.held[at].clone() })
    }

    /// A first operand whose values may not be known exactly.
    pub fn unread_input(&mut self, least_axes: usize, accepts: fn(DType) -> bool) -> Result<Value> {
        if let Some(x) = self.pick(|x| x.shape.len() >= least_axes && accepts(x.dtype)) {
            return Ok(x);
        }
        let shape = self.shape(least_axes);
        let dtype = self.dtype(accepts);
        self.fresh(&shape, dtype)
    }

    pub fn input(&mut self, least_axes: usize, accepts: fn(DType) -> bool) -> Result<Value> {
        let x = self.unread_input(least_axes, accepts)?;
        self.read(x)
    }

    /// A further operand. It may be a view of `first`, or of anything that is held.
    pub fn partner(&mut self, first: &Value, shape: &[usize], dtype: DType) -> Result<Value> {
        let is_free = self.arrangements.is_empty();
        let known = match self.random.below(4) {
            0 if is_free && first.dtype == dtype && !first.cells.is_empty() => Some(self.fit(first.clone(), shape)?),
            1 | 2 => self.held_in_shape(shape, Some(dtype))?,
            _ => None,
        };
        match known {
            Some(x) => self.read(x),
            None => self.fresh(shape, dtype),
        }
    }

    /// Like `partner`, or a scalar, whose value is then a constant with no axes.
    pub fn partner_or_scalar(&mut self, first: &Value, shape: &[usize], dtype: DType) -> Result<(Value, Operand)> {
        if !self.arrangements.is_empty() || !self.random.one_in(4) {
            return self.partner(first, shape, dtype).map(|x| (x.clone(), x.tensor.into()));
        }
        let value = self.number(dtype);
        let device = self.device;
        let full = || Tensor::full([], scalar(value, dtype), dtype, device);
        Ok((
            self.call("full", &[], ("as a scalar", value), Array::of(&[], dtype, [value]), full)?,
            scalar(value, dtype).into(),
        ))
    }

    fn held_in_shape(&mut self, shape: &[usize], dtype: Option<DType>) -> Result<Option<Value>> {
        let held = self.pick(|x| !x.cells.is_empty() && dtype.is_none_or(|dtype| dtype == x.dtype));
        held.map(|x| self.fit(x, shape)).transpose()
    }

    /// A view of `x`, which is not empty, that has this shape.
    fn fit(&mut self, mut x: Value, shape: &[usize]) -> Result<Value> {
        if self.random.one_in(3) && !x.shape.is_empty() {
            let view = if self.random.one_in(2) { View::T } else { View::Flip(self.random.below(x.shape.len())) };
            x = self.view(&x, &view)?;
        }
        while x.shape.len() > shape.len() {
            let view = View::Select(0, self.random.below(x.shape[0]));
            x = self.view(&x, &view)?;
        }
        for (axis, &wanted) in shape[shape.len() - x.shape.len()..].iter().enumerate() {
            let size = x.shape[axis];
            let len = if x.shape[axis] < wanted { 1 } else { wanted };
            if len != size {
                let view = View::Narrow(axis, self.random.below(size - len + 1), len);
                x = self.view(&x, &view)?;
            }
        }
        if x.shape == shape { Ok(x) } else { self.view(&x, &View::Expand(shape.into())) }
    }
}
