//! Hard matrices on the host, and LAPACK's measures of what a solver makes of them.

use std::f64::consts::PI;

use cltensor::{DType, Result, Tensor};
use ndarray::{Array1, Array2};

use crate::common::random::Random;
use crate::numerics::{dtypes, epsilon, is_emulated, noise, read, tensor};

pub type Matrix = Array2<f64>;

/// The ratio from which LAPACK's own tests fail.
const THRESHOLD: f64 = 30.0;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Random,
    /// Singular values that fall evenly over half of the digits.
    Graded,
    /// Two groups of singular values, each a few roundings wide.
    Clustered,
    Huge,
    Tiny,
    /// Rows and columns scaled over half of the digits.
    Unbalanced,
    Diagonal,
    /// Wilkinson's, whose eigenvalues come in close pairs.
    Tridiagonal,
    HalfRank,
    Ones,
    Zero,
    Identity,
    /// Wilkinson's of 7 x 7, in a chain with weak links, so that each eigenvalue becomes a tight cluster.
    Glued,
    /// Its two halves have the same eigenvalues.
    Toeplitz,
    /// Two bands whose elements fall over twice the digits.
    Fading,
    /// Ones beside a diagonal of zeros.
    Shift,
    /// Singular values near 0 and 1. The QR iteration meets a corner that has one of √½, a shift that is half way.
    Stalling,
}

impl Kind {
    pub const ALL: &[Kind] = {
        use Kind::*;
        &[Random, Graded, Clustered, Huge, Tiny, Unbalanced, Diagonal, Tridiagonal, HalfRank, Ones, Zero]
    };
    pub const REGULAR: &[Kind] = Kind::ALL.split_at(7).0;
    /// More that are already reduced to bands, and in which divide and conquer deflates much or finds close roots.
    pub const BANDED: &[Kind] =
        &[Kind::Identity, Kind::Glued, Kind::Toeplitz, Kind::Fading, Kind::Shift, Kind::Stalling];
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    General,
    Symmetric,
    Positive,
}

pub fn uniform(random: &mut Random, rows: usize, columns: usize) -> Matrix {
    Matrix::from_shape_vec((rows, columns), noise(random, rows * columns)).unwrap()
}

/// Some columns of the cosine transform, which is dense, after a random reflection on each side.
pub fn orthonormal(random: &mut Random, rows: usize, columns: usize) -> Matrix {
    let cosine = |(row, column): (usize, usize)| {
        let weight = if column == 0 { 1.0 } else { 2.0 } / rows as f64;
        weight.sqrt() * (PI * ((2 * row + 1) * column % (4 * rows)) as f64 / (2 * rows) as f64).cos()
    };
    let mut reflect = |a: Matrix| {
        let v = uniform(random, a.nrows(), 1);
        (&a - (&v * (2.0 / v.t().dot(&v)[[0, 0]])).dot(&v.t().dot(&a))).reversed_axes()
    };
    let once = reflect(Matrix::from_shape_fn((rows, columns), cosine));
    reflect(once)
}

/// `left * diag(values) * rightᵀ`.
pub fn composed(left: &Matrix, values: &[f64], right: &Matrix) -> Matrix {
    (left * &Array1::from(values.to_vec())).dot(&right.t())
}

fn draw(kind: Kind, form: Form, [rows, columns]: [usize; 2], dtype: DType, random: &mut Random) -> Matrix {
    let count = rows.min(columns);
    let epsilon = epsilon(dtype);
    let falling = |at: usize, of: usize| epsilon.powf(0.5 * at as f64 / of as f64);
    let value = |at: usize| match kind {
        Kind::Graded => falling(at, count),
        Kind::Clustered => [1.0, 0.01][at % 2] * (1.0 + (at % 5) as f64 * epsilon),
        Kind::HalfRank if at % 2 == 1 => 0.0,
        _ => 1.0 - 0.9 * at as f64 / count as f64,
    };
    let values = Vec::from_iter(
        (0..count).map(|at| if form == Form::Symmetric && at % 3 == 1 { -value(at) } else { value(at) }),
    );
    let mut dense = || {
        let left = orthonormal(random, rows, count);
        composed(
            &left,
            &values,
            &if form == Form::General { orthonormal(random, columns, count) } else { left.clone() },
        )
    };
    let entries = |entry: &dyn Fn(usize, usize) -> f64| Matrix::from_shape_fn((rows, columns), |(i, j)| entry(i, j));
    let bands = |diagonal: &dyn Fn(usize) -> f64, beside: &dyn Fn(usize) -> f64| {
        entries(&|i, j| match if form == Form::General { j.checked_sub(i) } else { i.checked_sub(j) } {
            Some(0) => diagonal(i),
            Some(1) => beside(i.min(j)),
            _ => 0.0,
        })
    };
    // Squares of these leave the dtype's range.
    let huge = 2f64.powi(if dtype == DType::F64 { 900 } else { 80 });
    let a = match kind {
        Kind::Random if form != Form::Positive => uniform(random, rows, columns),
        Kind::Huge => dense() * huge,
        Kind::Tiny => dense() / huge,
        Kind::Unbalanced => dense() * entries(&|i, j| falling(rows - i, rows) * falling(columns - j, columns)),
        Kind::Diagonal => entries(&|i, j| if i == j { values[i * 5 % count] } else { 0.0 }),
        Kind::Tridiagonal => {
            entries(&|i, j| if i == j { i.abs_diff(count / 2) as f64 } else { f64::from(i.abs_diff(j) == 1) })
        }
        Kind::Ones => entries(&|_, _| 1.0),
        Kind::Zero => entries(&|_, _| 0.0),
        Kind::Identity => bands(&|_| 1.0, &|_| 0.0),
        Kind::Glued => bands(&|i| (i % 7).abs_diff(3) as f64, &|i| if i % 7 == 6 { epsilon.sqrt() } else { 1.0 }),
        Kind::Toeplitz => bands(&|_| 2.0, &|_| -1.0),
        Kind::Fading => bands(&|i| falling(4 * i, count), &|i| falling(4 * i + 2, count)),
        Kind::Shift => bands(&|_| 0.0, &|_| 1.0),
        Kind::Stalling => {
            let tiny = epsilon.powf(0.6 + 0.3 * random.fraction());
            bands(&|_| tiny, &|i| if i % 6 == 5 { tiny } else { 1.0 })
        }
        _ => dense(),
    };
    let a = if form == Form::General { a } else { entries(&|i, j| a[[i.max(j), i.min(j)]]) };
    if dtype == DType::F64 { a } else { a.mapv(|value| f64::from(value as f32)) }
}

/// The matrices of one call.
pub struct Batch {
    pub dtype: DType,
    pub kinds: Vec<Kind>,
    pub matrices: Vec<Matrix>,
}

impl Batch {
    pub fn new(kinds: &[Kind], form: Form, shape: [usize; 2], dtype: DType) -> Batch {
        let mut random = Random((1000 * shape[0] + shape[1]) as u64);
        let matrices = kinds.iter().map(|&kind| draw(kind, form, shape, dtype, &mut random)).collect();
        Batch { dtype, kinds: kinds.into(), matrices }
    }

    /// The matrices, or those that `change` makes of them. A single one has no axis for the batch.
    pub fn upload(&self, change: impl FnMut(&Matrix) -> Matrix) -> Result<Tensor> {
        let matrices = Vec::from_iter(self.matrices.iter().map(change));
        let shape = [matrices.len(), matrices[0].nrows(), matrices[0].ncols()];
        tensor(&Vec::from_iter(matrices.iter().flatten().copied()), &shape[usize::from(shape[0] == 1)..], self.dtype)
    }

    /// Each entry's part of a result, which must have this shape after the batch. A vector becomes a row.
    pub fn download(&self, result: &Tensor, shape: &[usize]) -> Result<Vec<Matrix>> {
        let whole = [&[self.kinds.len()], shape].concat();
        assert_eq!((result.shape(), result.dtype()), (&whole[usize::from(whole[0] == 1)..], self.dtype));
        let count = shape.iter().product::<usize>();
        let columns = shape.last().map_or(1, |&columns| columns);
        let matrix = |values: &[f64]| Matrix::from_shape_vec((count / columns, columns), values.into()).unwrap();
        Ok(read(result)?.chunks(count).map(matrix).collect())
    }

    pub fn shape(&self) -> [usize; 2] {
        self.matrices[0].dim().into()
    }

    #[track_caller]
    pub fn require(&self, entry: usize, what: &str, holds: bool) {
        let kind = self.kinds[entry];
        let count = self.kinds.len();
        assert!(holds, "{what}: {kind:?} {} {:?}, in a batch of {count}", self.dtype, self.shape());
    }

    /// Holds the norm of `residual` to a small multiple of the size, the epsilon and `scale`.
    #[track_caller]
    pub fn require_small(&self, entry: usize, what: &str, residual: Matrix, scale: f64) {
        let size = self.shape()[0].max(self.shape()[1]) as f64;
        let norm = norm(&residual);
        let ratio = if norm == 0.0 { 0.0 } else { norm / scale / (size * epsilon(self.dtype)) };
        self.require(entry, &format!("{what} has the ratio {ratio:.1e}"), ratio < THRESHOLD);
    }

    #[track_caller]
    pub fn require_orthonormal(&self, entry: usize, what: &str, q: &Matrix) {
        self.require_small(entry, &format!("the orthogonality of {what}"), q.t().dot(q) - Matrix::eye(q.ncols()), 1.0);
    }
}

/// The largest sum of a column's magnitudes, or NaN if there is one.
pub fn norm(a: &Matrix) -> f64 {
    let sums = a.columns().into_iter().map(|column| column.iter().map(|value| value.abs()).sum::<f64>());
    sums.max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or(0.0)
}

/// NaN above the diagonal, where a solver must not look.
pub fn lower_half(a: &Matrix) -> Matrix {
    Matrix::from_shape_fn(a.dim(), |(row, column)| if column > row { f64::NAN } else { a[[row, column]] })
}

/// Sizes around each likely edge of a block: every kind at once while they are small, and then one at a time.
pub fn batches(kinds: &[Kind], form: Form, rectangles: bool) -> impl Iterator<Item = Batch> {
    let (small, large): (&[usize], &[usize]) = match is_emulated() {
        true => (&[1, 2, 8, 9, 17], &[32, 33, 70]),
        false => (&[1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33], &[5, 24, 63, 64, 65, 66, 127, 128, 129, 130, 131]),
    };
    let [mut small, mut large] = [small, large].map(|sizes| Vec::from_iter(sizes.iter().map(|&size| [size; 2])));
    if rectangles {
        small.extend([[1, 6], [5, 2], [9, 16], [40, 7], [17, 33]].iter().flat_map(|&[a, b]| [[a, b], [b, a]]));
        large.extend(if is_emulated() {
            &[[70, 33], [33, 70]][..]
        } else {
            &[[130, 65], [64, 129], [600, 9], [33, 300]]
        });
    }
    let together = small.into_iter().flat_map(|shape| dtypes().into_iter().map(move |dtype| (shape, dtype)));
    let alone = large.into_iter().enumerate().flat_map(|(turn, shape)| {
        dtypes().into_iter().enumerate().map(move |(wide, dtype)| (turn + 4 * wide, shape, dtype))
    });
    let largest =
        (!is_emulated()).then_some((0, [601; 2], dtypes()[usize::from(form == Form::General) % dtypes().len()]));
    let alone = alone
        .chain(largest)
        .map(move |(turn, shape, dtype)| Batch::new(&[kinds[turn % kinds.len()]], form, shape, dtype));
    together.map(move |(shape, dtype)| Batch::new(kinds, form, shape, dtype)).chain(alone)
}
