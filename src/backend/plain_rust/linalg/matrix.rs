//! A dense column-major matrix, and the loops over its columns.

use std::ops::{Index, IndexMut};

use multiversion::multiversion;

pub(super) struct Matrix<'a> {
    elements: &'a mut [f64],
    pub rows: usize,
    pub columns: usize,
}

impl<'a> Matrix<'a> {
    pub fn new(elements: &'a mut [f64], rows: usize) -> Matrix<'a> {
        Matrix { rows, columns: elements.len() / rows, elements }
    }

    pub fn column(&self, column: usize) -> &[f64] {
        &self.elements[column * self.rows..][..self.rows]
    }

    pub fn column_mut(&mut self, column: usize) -> &mut [f64] {
        &mut self.elements[column * self.rows..][..self.rows]
    }

    /// Two different columns.
    pub fn pair(&mut self, columns: [usize; 2]) -> [&mut [f64]; 2] {
        let ranges = columns.map(|column| column * self.rows..(column + 1) * self.rows);
        self.elements.get_disjoint_mut(ranges).expect("the columns differ")
    }

    /// The columns from `first` on.
    pub fn columns_mut(&mut self, first: usize) -> impl Iterator<Item = &mut [f64]> {
        self.elements.chunks_mut(self.rows).skip(first)
    }
}

impl Index<[usize; 2]> for Matrix<'_> {
    type Output = f64;

    fn index(&self, [row, column]: [usize; 2]) -> &f64 {
        &self.elements[column * self.rows + row]
    }
}

impl IndexMut<[usize; 2]> for Matrix<'_> {
    fn index_mut(&mut self, [row, column]: [usize; 2]) -> &mut f64 {
        &mut self.elements[column * self.rows + row]
    }
}

/// `y -= factor * x`, an AXPY.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn subtract_multiple(y: &mut [f64], x: &[f64], factor: f64) {
    y.iter_mut().zip(x).for_each(|(y, x)| *y -= x * factor);
}

#[multiversion(targets("x86_64+avx2"))]
pub(super) fn dot(x: &[f64], y: &[f64]) -> f64 {
    let (x, x_rest) = x.as_chunks::<8>();
    let (y, y_rest) = y.as_chunks::<8>();
    let mut sums = [0.0; 8];
    for (x, y) in x.iter().zip(y) {
        sums = std::array::from_fn(|lane| sums[lane] + x[lane] * y[lane]);
    }
    sums.iter().sum::<f64>() + x_rest.iter().zip(y_rest).map(|(x, y)| x * y).sum::<f64>()
}

/// Applies a Givens rotation to two columns.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn rotate(x: &mut [f64], y: &mut [f64], cosine: f64, sine: f64) {
    x.iter_mut().zip(y).for_each(|(x, y)| (*x, *y) = (cosine * *x + sine * *y, cosine * *y - sine * *x));
}
