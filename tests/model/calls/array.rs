//! The model of a tensor: its elements in row-major order as f64, and the arithmetic of each dtype.

use cltensor::DType::{self, *};
use cltensor::{bf16, f16};

/// A right answer, and how far from it a result may lie.
#[derive(Debug, Clone, Copy)]
pub struct Cell {
    pub value: f64,
    pub slack: f64,
}

pub fn exactly(value: f64) -> Cell {
    Cell { value, slack: 0.0 }
}

impl Cell {
    /// For a result that one rounding can make infinite or NaN. Its value is too large for a program to build on.
    pub const ANYTHING: Cell = Cell { value: f64::MAX, slack: f64::INFINITY };

    pub fn allows(self, got: f64) -> bool {
        let anything = self.slack == f64::INFINITY;
        got == self.value || (got.is_nan() && self.value.is_nan()) || (got - self.value).abs() <= self.slack || anything
    }
}

#[derive(Debug, Clone)]
pub struct Array {
    pub shape: Vec<usize>,
    pub dtype: DType,
    pub cells: Vec<Cell>,
}

/// Visits each index of a shape, in row-major order.
pub fn for_each_index(shape: &[usize], mut visit: impl FnMut(&[usize])) {
    let mut index = vec![0; shape.len()];
    for _ in 0..shape.iter().product() {
        visit(&index);
        for (at, &size) in index.iter_mut().zip(shape).rev() {
            *at = (*at + 1) % size;
            if *at > 0 {
                break;
            }
        }
    }
}

pub fn resized(shape: &[usize], axis: usize, size: usize) -> Vec<usize> {
    [&shape[..axis], &[size], &shape[axis + 1..]].concat()
}

pub fn broadcast(left: &[usize], right: &[usize]) -> Option<Vec<usize>> {
    let size = |shape: &[usize], back: usize| *shape.iter().rev().nth(back).unwrap_or(&1);
    let both = |back| match (size(left, back), size(right, back)) {
        (1, size) | (size, 1) => Some(size),
        (left, right) => (left == right).then_some(left),
    };
    (0..left.len().max(right.len())).rev().map(both).collect()
}

impl Array {
    pub fn from_fn(shape: &[usize], dtype: DType, mut cell: impl FnMut(&[usize]) -> Cell) -> Array {
        let mut cells = Vec::new();
        for_each_index(shape, |index| cells.push(cell(index)));
        Array { shape: shape.into(), dtype, cells }
    }

    pub fn of(shape: &[usize], dtype: DType, values: impl IntoIterator<Item = f64>) -> Array {
        Array { shape: shape.into(), dtype, cells: values.into_iter().map(exactly).collect() }
    }

    /// The index may be one of a shape that this array broadcasts to.
    pub fn position(&self, index: &[usize]) -> usize {
        let axes = self.shape.iter().zip(&index[index.len() - self.shape.len()..]);
        axes.fold(0, |position, (&size, &at)| position * size + if size == 1 { 0 } else { at })
    }

    pub fn cell(&self, index: &[usize]) -> Cell {
        self.cells[self.position(index)]
    }

    pub fn at(&self, index: &[usize]) -> f64 {
        self.cell(index).value
    }

    pub fn values(&self) -> impl Iterator<Item = f64> + Clone {
        self.cells.iter().map(|cell| cell.value)
    }

    pub fn reshaped(&self, shape: &[usize]) -> Array {
        Array { shape: shape.into(), ..self.clone() }
    }

    /// An array of `shape`, where `source` turns each index into one of this array.
    pub fn moved(&self, shape: &[usize], source: impl Fn(&mut Vec<usize>)) -> Array {
        let mut from = Vec::new();
        Array::from_fn(shape, self.dtype, |index| {
            index.clone_into(&mut from);
            source(&mut from);
            self.cell(&from)
        })
    }

    pub fn map(&self, dtype: DType, function: impl Fn(f64) -> Cell) -> Array {
        Array { shape: self.shape.clone(), dtype, cells: self.values().map(function).collect() }
    }

    pub fn cast(&self, dtype: DType) -> Array {
        let wraps = dtype.is_integer() && !self.dtype.is_float();
        self.map(dtype, |value| exactly(if wraps { wrap(value as i128, dtype) } else { round(value, dtype) }))
    }

    /// Replaces each line along an axis with `len` cells. With no axes, the one element is a line.
    pub fn map_lines(&self, axis: usize, len: usize, dtype: DType, function: impl Fn(&[f64]) -> Vec<Cell>) -> Array {
        if self.shape.is_empty() {
            return Array { shape: vec![], dtype, cells: function(&[self.at(&[])]) };
        }
        let mut result = Array::from_fn(&resized(&self.shape, axis, len), dtype, |_| exactly(0.0));
        let size: usize = self.shape[axis];
        let inner: usize = self.shape[axis + 1..].iter().product();
        for line in 0..self.shape[..axis].iter().product::<usize>() * inner {
            let position = |size: usize, at: usize| (line / inner * size + at) * inner + line % inner;
            let values: Vec<f64> = (0..size).map(|at| self.cells[position(size, at)].value).collect();
            (0..).zip(function(&values)).for_each(|(at, cell)| result.cells[position(len, at)] = cell);
        }
        result
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let bits = |value: f64| match self.dtype {
            F16 => f16::from_f64(value).to_bits().into(),
            BF16 => bf16::from_f64(value).to_bits().into(),
            F32 => (value as f32).to_bits().into(),
            F64 => value.to_bits(),
            _ => value as i128 as u64,
        };
        self.values().flat_map(|value| bits(value).to_le_bytes().into_iter().take(self.dtype.size())).collect()
    }
}

pub fn from_bytes(bytes: &[u8], dtype: DType) -> impl Iterator<Item = f64> {
    bytes.chunks(dtype.size()).map(move |bytes| {
        let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        match dtype {
            F16 => f16::from_bits(bits as u16).into(),
            BF16 => bf16::from_bits(bits as u16).into(),
            F32 => f32::from_bits(bits as u32).into(),
            F64 => f64::from_bits(bits),
            _ => wrap(bits.into(), dtype),
        }
    })
}

pub fn is_signed(dtype: DType) -> bool {
    !matches!(dtype, Bool | U8 | U16 | U32 | U64)
}

/// What an integer result becomes in a dtype that is no float.
pub fn wrap(value: i128, dtype: DType) -> f64 {
    let spare = 128 - 8 * dtype.size();
    match dtype {
        Bool => f64::from(value != 0),
        _ if is_signed(dtype) => (value << spare >> spare) as f64,
        _ => ((value as u128) << spare >> spare) as f64,
    }
}

/// What a float becomes in a dtype.
pub fn round(value: f64, dtype: DType) -> f64 {
    let span = 1i128 << (8 * dtype.size());
    match dtype {
        F16 => f16::from_f32(value as f32).into(),
        BF16 => bf16::from_f32(value as f32).into(),
        F32 => (value as f32).into(),
        F64 => value,
        Bool => f64::from(value != 0.0),
        _ if is_signed(dtype) => (value as i128).clamp(-span / 2, span / 2 - 1) as f64,
        _ => (value as i128).clamp(0, span - 1) as f64,
    }
}

pub fn or_f32(dtype: DType) -> DType {
    if dtype.is_float() { dtype } else { F32 }
}

pub fn or_i64(dtype: DType) -> DType {
    if dtype.is_float() { dtype } else { I64 }
}

/// `value`, give or take one rounding to a float dtype, and one rounding of `scale` in the type that it is computed in.
pub fn about(value: f64, scale: f64, dtype: DType) -> Cell {
    // Devices may flush denormals, apart from those of f16.
    let (spacing, tiny) = match dtype {
        F16 => (2f64.powi(-10), 2f64.powi(-24)),
        BF16 => (2f64.powi(-7), f32::MIN_POSITIVE.into()),
        F32 => (f32::EPSILON.into(), f32::MIN_POSITIVE.into()),
        _ => (f64::EPSILON, f64::MIN_POSITIVE),
    };
    let slack = spacing * value.abs() + spacing.min(f32::EPSILON.into()) * scale.abs() + tiny;
    match [value.abs() - slack, value.abs() + slack].map(|end| round(end, dtype).is_finite()) {
        [true, true] => Cell { value, slack },
        [true, false] => Cell::ANYTHING,
        _ if value.is_finite() && slack == f64::INFINITY => Cell::ANYTHING,
        _ => exactly(round(value, dtype)),
    }
}

/// A sum of products, in any order.
#[derive(Clone, Copy, Default)]
pub struct Sum {
    integers: i128,
    pub floats: f64,
    pub magnitude: f64,
    count: f64,
    has_fine_terms: bool,
}

impl Sum {
    pub fn of(terms: impl IntoIterator<Item = f64>) -> Sum {
        terms.into_iter().fold(Sum::default(), |sum, term| sum.plus(term, 1.0))
    }

    pub fn plus(self, x: f64, y: f64) -> Sum {
        Sum {
            integers: self.integers.wrapping_add((x as i128).wrapping_mul(y as i128)),
            floats: self.floats + x * y,
            magnitude: self.magnitude + (x * y).abs(),
            count: self.count + 1.0,
            // A product may look coarse only because it was rounded, which a fused multiply-add would not do.
            has_fine_terms: self.has_fine_terms || (x * y * 256.0).fract() != 0.0 || x.mul_add(y, -(x * y)) != 0.0,
        }
    }

    /// The scale of its rounding errors, for [`about`].
    pub fn error(self) -> f64 {
        self.magnitude * (2.0 + self.count.sqrt())
    }

    /// It is exact where f32 holds every sum of some of the terms, so that results can be built on without being read.
    pub fn cell(self, dtype: DType) -> Cell {
        if !dtype.is_float() {
            exactly(wrap(self.integers, dtype))
        } else if self.has_fine_terms || self.magnitude >= 65_536.0 {
            about(self.floats, self.error(), dtype)
        } else {
            exactly(round(self.floats, dtype))
        }
    }
}
