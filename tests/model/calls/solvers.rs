//! Solvers, on matrices that are built from their singular values. `tests/numerics` has the hard and the large ones.

use super::array::{Array, about, broadcast, exactly};
use super::{Script, Value};
use cltensor::{DType, MatrixNorm, Result, Tensor, Triangle};

type Method = fn(&Tensor) -> Result<Tensor>;

/// Each matrix is `H S G`, where `H` and `G` are reflections and the diagonal of `S` falls from at most 2 to above 1.
struct Built {
    batch: Vec<usize>,
    size: usize,
    dtype: DType,
    /// The normals of the two reflections, which are equal for a symmetric matrix.
    normals: [Vec<f64>; 2],
}

impl Built {
    fn new(script: &mut Script<'_>, is_symmetric: bool) -> Built {
        let batch = Vec::from_iter((0..script.random.below(3)).map(|_| script.random.pick(&[0, 1, 1, 2, 2, 2, 3, 3])));
        let size = script.random.pick(&[1, 2, 3, 4, 5, 9]);
        let mut normals =
            [(); 2].map(|()| Vec::from_iter((0..size).map(|_| script.random.pick(&[-2.0, -1.0, 1.0, 3.0]))));
        if is_symmetric {
            normals[1] = normals[0].clone();
        }
        Built { batch, size, dtype: script.dtype(|dtype| matches!(dtype, DType::F32 | DType::F64)), normals }
    }

    fn values(&self, entry: &[usize]) -> Vec<f64> {
        // The index may be one of a batch that this one broadcasts to.
        let own = entry.iter().rev().zip(self.batch.iter().rev()).map(|(&at, &size)| at % size);
        let spread = 1.0 / own.fold(1, |number, at| 3 * number + at) as f64;
        (0..self.size).map(|at| 1.0 + spread * (self.size - at) as f64 / self.size as f64).collect()
    }

    /// An element of `H S^power G`. With its row and column exchanged and a power of -1, it is one of the inverse.
    fn element(&self, entry: &[usize], [row, column]: [usize; 2], power: i32) -> f64 {
        let reflection = |normal: &[f64], i: usize, j: usize| {
            f64::from(i == j) - 2.0 * normal[i] * normal[j] / normal.iter().map(|x| x * x).sum::<f64>()
        };
        let [left, right] = &self.normals;
        let term =
            |(at, value): (usize, f64)| reflection(left, row, at) * value.powi(power) * reflection(right, at, column);
        self.values(entry).into_iter().enumerate().map(term).sum()
    }

    /// Results of so many axes after the batch, which are right to a few roundings of 1 or of themselves.
    fn results(&self, batch: &[usize], shape: &[usize], value: impl Fn(&[usize], &[usize]) -> f64) -> Array {
        Array::from_fn(&[batch, shape].concat(), self.dtype, |index| {
            let value = value(&index[..batch.len()], &index[batch.len()..]);
            about(value, 32.0 * self.size as f64 * (1.0 + value.abs()), self.dtype)
        })
    }

    fn power(&self, power: i32) -> Array {
        let place = |at: &[usize]| if power < 0 { [at[1], at[0]] } else { [at[0], at[1]] };
        self.results(&self.batch, &[self.size; 2], |entry, at| self.element(entry, place(at), power))
    }

    fn of_values(&self, function: fn(Vec<f64>) -> f64) -> Array {
        self.results(&self.batch, &[], |entry, _| function(self.values(entry)))
    }

    fn operand(&self, script: &mut Script<'_>) -> Result<Value> {
        let values = self.power(1).map(self.dtype, |value| exactly(super::array::round(value, self.dtype)));
        script.arrange(&values.shape, self.dtype, Some(&values), &|_| f64::NAN)
    }
}

fn transposed(x: &Tensor) -> Result<Tensor> {
    x.transpose(-2, -1)
}

pub fn of_one_matrix(script: &mut Script<'_>) -> Result<Value> {
    let which = script.random.below(15);
    let built = Built::new(script, which < 4);
    let a = built.operand(script)?;
    let batch = &built.batch;
    let size = built.size;
    let falling = || built.results(batch, &[size], |entry, at| built.values(entry)[at[0]]);
    let rising = || built.results(batch, &[size], |entry, at| built.values(entry)[size - 1 - at[0]]);
    let (name, expected, method): (_, _, Method) = match which {
        0 => ("cholesky", built.power(1), |a| a.cholesky().and_then(|l| l.matmul(&transposed(&l)?))),
        1 => ("eigh", built.power(1), |a| a.eigh().and_then(|(w, v)| (&v * w.unsqueeze(-2)?).matmul(&transposed(&v)?))),
        2 => ("eigvalsh", rising(), Tensor::eigvalsh),
        3 => ("matrix_power", built.power(-3), |a| a.matrix_power(-3)),
        4 => ("lu", built.power(1), |a| a.lu().and_then(|(p, l, u)| p.matmul(&l)?.matmul(&u))),
        5 => ("qr", built.power(1), |a| a.qr().and_then(|(q, r)| q.matmul(&r))),
        6 => ("svd", built.power(1), |a| a.svd().and_then(|(u, s, vh)| (u * s.unsqueeze(-2)?).matmul(&vh))),
        7 => ("svdvals", falling(), Tensor::svdvals),
        8 => ("inv", built.power(-1), Tensor::inv),
        9 => ("pinv", built.power(-1), |a| a.pinv(None)),
        10 => ("det", built.of_values(|values| values.iter().product()), Tensor::det),
        11 => ("slogdet", built.of_values(|values| values.iter().product::<f64>().ln()), |a| {
            a.slogdet().map(|(sign, log)| sign * log)
        }),
        12 => ("matrix_norm", built.of_values(|values| values.iter().sum()), |a| a.matrix_norm(MatrixNorm::Nuclear)),
        13 => ("matrix_norm", built.of_values(|values| values.into_iter().fold(0.0, f64::hypot)), |a| {
            a.matrix_norm(MatrixNorm::Frobenius)
        }),
        _ => ("matrix_rank", Array::from_fn(batch, DType::I64, |_| exactly(size as f64)), |a| a.matrix_rank(None)),
    };
    script.call(name, &[&a], (), expected, || method(&a.tensor))
}

pub fn system(script: &mut Script<'_>) -> Result<Value> {
    let which = script.random.below(5);
    let built = Built::new(script, which < 2);
    let a = built.operand(script)?;
    let size = built.size;
    // With as many axes as the matrices, the right-hand sides cannot be taken for vectors.
    let other = |size: usize, script: &mut Script<'_>| script.random.pick(&[size, if size == 1 { 2 } else { 1 }]);
    let mut shape = Vec::from_iter(built.batch.iter().map(|&size| other(size, script)));
    let batch = broadcast(&built.batch, &shape).unwrap();
    let columns = script.random.pick(&[1, 2, 5]);
    shape.extend([size, columns]);
    let b = script.arrange(&shape, built.dtype, None, &|script| script.number(built.dtype) / 4.0)?;
    let expected = built.results(&batch, &[size, columns], |entry, place| {
        let side = |row: usize| b.at(&[entry, &[row, place[1]]].concat());
        if which > 0 {
            return (0..size).map(|row| built.element(entry, [row, place[0]], -1) * side(row)).sum();
        }
        let mut solved: Vec<f64> = Vec::new();
        for row in 0..=place[0] {
            let at = |column: usize| a.at(&[entry, &[row, column]].concat());
            solved.push((side(row) - (0..row).map(|column| at(column) * solved[column]).sum::<f64>()) / at(row));
        }
        solved[place[0]]
    });
    let (name, solution) = match which {
        0 => ("solve_triangular", a.tensor.solve_triangular(&b.tensor, Triangle::Lower)),
        1 => ("cholesky_solve", a.tensor.cholesky()?.cholesky_solve(&b.tensor)),
        2 => ("solve", a.tensor.solve(&b.tensor)),
        3 => ("lu_factor", a.tensor.lu_factor()?.solve(&b.tensor)),
        _ => ("lstsq", a.tensor.lstsq(&b.tensor, None)),
    };
    script.call(name, &[&a, &b], (), expected, || solution)
}
